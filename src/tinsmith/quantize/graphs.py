"""Provides small graph tools for steps that act on what they measured of particular values."""

from collections import defaultdict
from collections.abc import Iterable

from tinsmith.ir import Graph, Node, Op, Value


def between(inputs: tuple[Value, ...], output: Value) -> Graph:
    """Returns a graph that computes `output` from `inputs`. It shares its parent's values."""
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
    """Maps each value to all those that the pairs link it to, in an order that never varies."""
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
