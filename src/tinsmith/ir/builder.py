"""Builds a graph a node at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tinsmith.ir.graph import Graph, Node, Op, Origin, State, Value


class Builder:
    """Collects nodes. Each new one takes the builder's current `origin`."""

    def __init__(self, origin: Origin | None = None) -> None:
        self.origin = origin or Origin()
        self.nodes: list[Node[Op]] = []

    def add(self, op: Op, *inputs: Value) -> Value:
        """Applies an operator that has one result."""
        (output,) = self.add_multiple(op, *inputs)
        return output

    def add_multiple(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        """Applies an operator that has any number of results."""
        return self.append(Node(op, inputs, self.origin))

    def append(self, node: Node[Op]) -> tuple[Value, ...]:
        self.nodes.append(node)
        return node.outputs

    def inline(self, graph: Graph, *inputs: Value) -> tuple[Value, ...]:
        """Copies a graph's nodes in, with their origins. Takes its sources, gives its results."""
        values = dict(zip(graph.sources, inputs, strict=True))
        for node in graph.nodes:
            copy = Node(node.op, [values.get(value, value) for value in node.inputs], node.origin)
            values.update(zip(node.outputs, self.append(copy), strict=True))
        return tuple(values.get(value, value) for value in graph.results)

    def finish(
        self, inputs: Sequence[Value], outputs: Sequence[Value], states: Sequence[State] = ()
    ) -> Graph:
        """The graph, without the nodes that no result depends on."""
        needed = {*outputs, *(state.update for state in states)}
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        return Graph(tuple(inputs), tuple(reversed(kept)), tuple(outputs), tuple(states))

    def finish_like(self, graph: Graph, new: Mapping[Value, Value]) -> Graph:
        """A graph with the interface of another, whose results are replaced as `new` says."""
        outputs = [new.get(value, value) for value in graph.outputs]
        states = [replace(s, update=new.get(s.update, s.update)) for s in graph.states]
        return self.finish(graph.inputs, outputs, states)


def subgraph(nodes: Sequence[Node[Op]], outputs: Sequence[Value]) -> tuple[list[Value], Graph]:
    """What these nodes read from outside, constants apart, and a graph of them that takes it."""
    inside = set(nodes)
    operands = dict.fromkeys(value for node in nodes for value in node.inputs)
    taken = [value for value in operands if value.data is None and value.producer not in inside]
    builder, inputs = Builder(), [Value(value.type) for value in taken]
    results = builder.inline(Graph(tuple(taken), tuple(nodes), tuple(outputs)), *inputs)
    return taken, builder.finish(inputs, results)
