"""Builds graphs a node at a time, either from nothing or as changed copies of other graphs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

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

    def copy(
        self, nodes: Iterable[Node[Op]], new: dict[Value, Value], change: "Change | None" = None
    ) -> None:
        """Builds each node again, with its origin, on the operands that `new` maps its own to.

        `new` gains what became of each result. `change` may build something else in a node's place.
        """
        outer_origin = self.origin
        for node in nodes:
            self.origin = node.origin
            operands = [new.get(value, value) for value in node.inputs]
            results = change(self, node, operands) if change else None
            if results is None:
                results = self.add_multiple(node.op, *operands)
            new.update(zip(node.outputs, results, strict=True))
        self.origin = outer_origin

    def inline(self, graph: Graph, *inputs: Value) -> tuple[Value, ...]:
        """Copies a graph in, with `inputs` for its sources, and returns its results."""
        new = dict(zip(graph.sources, inputs, strict=True))
        self.copy(graph.nodes, new)
        return tuple(new.get(value, value) for value in graph.results)

    def finish(
        self, inputs: Sequence[Value], outputs: Sequence[Value], states: Sequence[State] = ()
    ) -> Graph:
        """Returns the graph, without the nodes that no result depends on."""
        needed = {*outputs, *(state.update for state in states)}
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        return Graph(tuple(inputs), tuple(reversed(kept)), tuple(outputs), tuple(states))

    def finish_like(self, graph: Graph, new: Mapping[Value, Value]) -> Graph:
        """Returns a graph with the sources of `graph`, and the results that `new` maps its to."""
        outputs = [new.get(value, value) for value in graph.outputs]
        states = [replace(s, update=new.get(s.update, s.update)) for s in graph.states]
        return self.finish(graph.inputs, outputs, states)


Change: TypeAlias = Callable[[Builder, Node[Op], list[Value]], Sequence[Value] | None]
"""Takes an original node and its new operands, and returns new results, or None to copy it."""


def rebuilt(graph: Graph, change: Change) -> tuple[Graph, dict[Value, Value]]:
    """Returns the graph with `change` applied to each node, and what became of each result.

    Unlike a rewrite rule, `change` sees the original node, so it can act on facts about that.
    """
    builder, new = Builder(), dict[Value, Value]()
    builder.copy(graph.nodes, new, change)
    return builder.finish_like(graph, new), new


def subgraph(nodes: Sequence[Node[Op]], outputs: Sequence[Value]) -> tuple[list[Value], Graph]:
    """Returns the non-constant values that the nodes read from outside, and a graph of the nodes.

    The graph has one input for each of those values.
    """
    inside = set(nodes)
    operands = dict.fromkeys(value for node in nodes for value in node.inputs)
    taken = [value for value in operands if value.data is None and value.producer not in inside]
    builder, inputs = Builder(), [Value(value.type) for value in taken]
    results = builder.inline(Graph(tuple(taken), tuple(nodes), tuple(outputs)), *inputs)
    return taken, builder.finish(inputs, results)
