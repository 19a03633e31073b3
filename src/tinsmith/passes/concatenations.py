"""Lets a concatenation build on an earlier one that holds its first parts, as in DenseNet."""

from collections.abc import Sequence

from tinsmith.ir import Builder, Graph, Node, Op, Value
from tinsmith.ops.movement import Concat


def nest_concatenations(graph: Graph) -> Graph:
    """Before: `p = Concat(a, b); q = Concat(a, b, c)`. After: `q = Concat(p, c)`.

    Then `p` can lie inside `q`, or else takes one copy in place of one for each part.
    """
    known: dict[tuple[Op | Value, ...], Value] = {}
    nested = False

    def on_earlier(b: Builder, node: Node[Op], parts: list[Value]) -> Sequence[Value] | None:
        nonlocal nested
        if not isinstance(node.op, Concat):
            return None
        counts = reversed(range(2, len(parts)))
        count = next((n for n in counts if (node.op, *parts[:n]) in known), 0)
        own = [known[(node.op, *parts[:count])], *parts[count:]] if count else parts
        nested |= bool(count)
        known[(node.op, *parts)] = b.add(node.op, *own)
        return [known[(node.op, *parts)]]

    builder, new = Builder(), dict[Value, Value]()
    builder.copy(graph.nodes, new, on_earlier)
    return builder.finish_like(graph, new) if nested else graph
