"""Computes values during import, where a rule needs numbers and not a tensor.

For a fixed shape, `Shape` gives a constant, and the arithmetic that exporters do on shapes
depends on no input. A small input that steers a shape, such as the `k` of a `TopK`, is fixed at the
example's value. The program then checks, each time it runs, that the input still has that value.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from tinsmith.ir import Array, Node, Op, Origin, Value, constant, evaluate
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import BoundedBuilder
from tinsmith.ops.elementwise import Comparison
from tinsmith.ops.reduction import Reduction

_LARGEST_STEERING_INPUT = 16


class KnownValues:
    """Evaluates values on demand, and each only once. `examples` has the user's example inputs."""

    def __init__(self, examples: Mapping[Value, Array]) -> None:
        self._steerable = {
            value: array
            for value, array in examples.items()
            if value.rank <= 1 and array.size <= _LARGEST_STEERING_INPUT
        }
        self._needs: dict[Value, frozenset[Value] | None] = {}
        self._arrays = dict(self._steerable)
        self.fixed: dict[Value, Array] = {}

    def is_known(self, value: Value) -> bool:
        """Returns whether a value depends on no input, or only on those already fixed."""
        needs = self._inputs_needed(value)
        return needs is not None and needs <= self.fixed.keys()

    def array(self, value: Value) -> Array | None:
        return self._evaluated(value) if self.is_known(value) else None

    def steered(self, value: Value) -> Array | None:
        """Returns a value's data if fixing small inputs at the example's values settles it."""
        needs = self._inputs_needed(value) or ()
        self.fixed.update({x: array for x, array in self._steerable.items() if x in needs})
        return self.array(value)

    def _inputs_needed(self, value: Value) -> frozenset[Value] | None:
        """Returns the small inputs that a value depends on, or None if it depends on others."""

        def needs(x: Value) -> frozenset[Value] | None:
            if x.data is not None:
                return frozenset()
            return frozenset([x]) if x in self._steerable else self._needs.get(x)

        for node in producers(value, self._needs.__contains__):
            parts = [part for x in node.inputs if (part := needs(x)) is not None]
            joined = frozenset().union(*parts) if len(parts) == len(node.inputs) else None
            self._needs.update(dict.fromkeys(node.outputs, joined))
        return needs(value)

    def _evaluated(self, value: Value) -> Array:
        def read(x: Value) -> Array:
            return self._arrays[x] if x.data is None else x.data

        for node in producers(value, self._arrays.__contains__):
            results = evaluate(node, [read(x) for x in node.inputs])
            self._arrays.update(zip(node.outputs, results, strict=True))
        return read(value)


def producers(value: Value, is_done: Callable[[Value], bool]) -> Iterator[Node[Op]]:
    """Yields the nodes behind a value in an order that they can run in.

    The caller must mark each node's results as done before it takes the next.
    """
    pending = [value]
    while pending:
        node = pending[-1].producer
        if node is None or is_done(pending[-1]):
            pending.pop()
        elif waiting := [x for x in node.inputs if x.producer and not is_done(x)]:
            pending += waiting
        else:
            yield node


def guarded(
    b: BoundedBuilder, outputs: Sequence[Value], source: Value, name: str, expected: Array
) -> list[Value]:
    """Returns the same outputs, from a graph that fails unless the input has the expected value."""
    carrier = min((x for x in outputs if x.type.size), key=lambda x: x.type.size, default=None)
    if carrier is None or not expected.size:
        return list(outputs)
    b.origin = Origin(name, code=f"this input steers a shape, so it must be {expected.tolist()}")
    same = c.reshape(b, c.compare(b, Comparison.EQUAL, source, constant(expected)), [expected.size])
    checked = b.checked(carrier, c.reduce(b, Reduction.MIN, same, [0]))
    return [checked if x is carrier else x for x in outputs]
