"""Small graph tools for steps that act on what they measured of particular nodes and values."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from tinsmith.ir import Builder, Graph, Node, Op, Value


def rebuilt(
    graph: Graph, rebuild: Callable[[Builder, Node[Op], list[Value]], tuple[Value, ...]]
) -> tuple[Graph, dict[Value, Value]]:
    """Builds each node anew from its new operands. Also gives what became of each result.

    Unlike a rewrite rule, `rebuild` sees the original node.
    """
    b = Builder()
    new: dict[Value, Value] = {}
    for node in graph.nodes:
        b.origin = node.origin
        results = rebuild(b, node, [new.get(value, value) for value in node.inputs])
        new.update(zip(node.outputs, results, strict=True))
    return b.finish_like(graph, new), new


def between(inputs: tuple[Value, ...], output: Value) -> Graph:
    """The nodes that compute `output` from `inputs`. It runs, but shares its parent's values."""
    nodes: dict[Node[Op], None] = {}
    pending = [(output, False)]
    while pending:
        value, has_operands = pending.pop()
        if value in inputs or (node := value.producer) is None or node in nodes:
            continue
        if has_operands:
            nodes[node] = None
        else:
            pending += [(value, True), *((operand, False) for operand in reversed(node.inputs))]
    return Graph(inputs, tuple(nodes), (output,))


def connected(pairs: Iterable[tuple[Value, Value]]) -> dict[Value, tuple[Value, ...]]:
    """For each value in a pair, all that pairs link it to, in an order that is always the same."""
    neighbours: dict[Value, list[Value]] = defaultdict(list)
    for first, second in pairs:
        neighbours[first].append(second)
        neighbours[second].append(first)
    groups: dict[Value, tuple[Value, ...]] = {}
    for start in neighbours:
        if start not in groups:
            members, pending = {start: None}, [start]
            while pending:
                found = [value for value in neighbours[pending.pop()] if value not in members]
                members.update(dict.fromkeys(found))
                pending += found
            groups.update(dict.fromkeys(members, tuple(members)))
    return groups
