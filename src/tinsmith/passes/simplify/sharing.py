"""Computes each common subexpression once."""

from collections import defaultdict
from collections.abc import Hashable

from tinsmith.ir import Graph, Node, Op, Replacement, Rewriter, Value, rewrite, rule

_SAMPLE = 64


class _Constants:
    """Gives one Value for all constants of the same type and bits."""

    def __init__(self) -> None:
        self._first: dict[Value, Value] = {}
        self._similar: dict[Hashable, list[Value]] = defaultdict(list)

    def first_equal(self, value: Value) -> Value:
        if value.data is None:
            return value
        if value not in self._first:
            sample = value.data.flat[:: value.type.size // _SAMPLE + 1].tobytes()
            similar = self._similar[value.type, sample]
            equal = (x for x in similar if _same_bits(x, value))
            self._first[value] = next(equal, value)
            if self._first[value] is value:
                similar.append(value)
        return self._first[value]


def _same_bits(first: Value, second: Value) -> bool:
    assert first.data is not None and second.data is not None
    return first.data.tobytes() == second.data.tobytes()


def share(graph: Graph) -> Graph:
    constants = _Constants()
    seen: dict[Hashable, Node[Op]] = {}

    @rule(Op)
    def reuse(b: Rewriter, node: Node[Op]) -> Replacement:
        """f(x), f(x) -> f(x)."""
        inputs = tuple(map(constants.first_equal, node.inputs))
        if inputs != node.inputs:
            return b.add_multiple(node.op, *inputs)
        # The text tells an attribute of 0.0 from one of -0.0, which compare equal.
        first = seen.setdefault((node.op, repr(node.op), inputs), node)
        return None if first is node else first.outputs

    return rewrite(graph, [reuse])
