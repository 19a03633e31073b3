"""Tracks the real sizes of bounded tensors, and builds the masks that hide their padding."""

import functools
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from tinsmith.ir import Builder, DType, Origin, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Comparison, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Pad

Sizes: TypeAlias = tuple[Value | None, ...]
"""For each axis, its real size as an int32 scalar, or None if that is the extent in the type."""


def iota(extent: int, axis: int = 0, rank: int = 1, dtype: DType = DType.INT32) -> Value:
    """Returns the positions along one axis, shaped to broadcast against a tensor."""
    shape = [extent if index == axis else 1 for index in range(rank)]
    return constant(np.arange(extent).reshape(shape), dtype)


def replace_size(sizes: Sizes, axis: int, *new: Value | None) -> Sizes:
    return (*sizes[:axis], *new, *sizes[axis + 1 :])


class SizeTracker(Builder):
    """A builder that knows which values are bounded, and what their sizes are.

    A bounded value is a handle that no node defines, which stands for a padded value and its
    sizes. So one that slips into a graph unhandled fails the verifier, and cannot show padding.
    """

    def __init__(self, origin: Origin | None = None, like: "SizeTracker | None" = None) -> None:
        """With `like`, the two builders know each other's bounded values."""
        super().__init__(origin)
        self._bounded: dict[Value, tuple[Value, Sizes]] = like._bounded if like else {}

    def is_bounded(self, x: Value) -> bool:
        return x in self._bounded

    def sizes(self, x: Value) -> Sizes:
        return self._bounded[x][1] if x in self._bounded else (None,) * x.rank

    def size(self, x: Value, axis: int) -> Value:
        """Returns the real size of an axis, which is a constant unless the axis is bounded."""
        return self.sizes(x)[axis] or constant(x.shape[axis], DType.INT32)

    def count(self, x: Value, axes: Iterable[int]) -> Value:
        """Returns the product of the real sizes of some axes."""
        one = constant(1, DType.INT32)
        return functools.reduce(
            lambda total, axis: c.mul(self, total, self.size(x, axis)), axes, one
        )

    def padded(self, x: Value) -> Value:
        """Returns the static tensor that holds a bounded one, with its padding in plain sight."""
        return self._bounded[x][0] if x in self._bounded else x

    def with_sizes(self, x: Value, sizes: Sequence[Value | None]) -> Value:
        """Returns the same elements with these sizes, each of which must be within its bound."""
        assert len(sizes) == x.rank
        if not any(sizes):
            return self.padded(x)
        handle = Value(x.type)
        self._bounded[handle] = self.padded(x), tuple(sizes)
        return handle

    def with_size(self, x: Value, axis: int, size: Value | None) -> Value:
        return self.with_sizes(x, replace_size(self.sizes(x), axis, size))

    def with_bound(self, x: Value, axis: int, bound: int) -> Value:
        """Returns the tensor with padding added or dropped. Its size must be within the bound."""
        result, extent = self.padded(x), x.shape[axis]
        if bound > extent:
            amounts = tuple((0, (bound - extent) * (index == axis)) for index in range(x.rank))
            result = self.add(Pad(amounts), result)
        return self.with_sizes(c.narrow(self, result, axis, 0, bound), self.sizes(x))

    def filled(self, x: Value, fill: c.Operand, axes: Iterable[int] | None = None) -> Value:
        """Returns the padded tensor, with `fill` in the padding of these axes, or of all."""
        result, sizes = self.padded(x), self.sizes(x)
        masks = [
            c.compare(self, Comparison.LESS, iota(x.shape[axis], axis, x.rank), size)
            for axis in (range(x.rank) if axes is None else axes)
            if (size := sizes[axis])
        ]
        if not masks:
            return result
        is_real = functools.reduce(functools.partial(c.binary, self, BinaryFunction.AND), masks)
        return c.select(self, is_real, result, fill)

    def checked(self, x: Value, holds: Value) -> Value:
        """Returns `x`, by way of an index that is out of range unless a condition holds.

        That stops the run with an error at this origin, wherever `x` is needed.
        """
        index = c.cast(self, c.unary(self, UnaryFunction.NOT, holds), DType.INT32)
        stacked = c.with_rank(self, self.padded(x), x.rank + 1)
        taken = self.add(Take(0), stacked, c.reshape(self, index, ()))
        return self.with_sizes(taken, self.sizes(x))

    def merged(self, *operands: Sizes) -> Sizes:
        """Returns the sizes that operands of one shape share. Two for one axis must be equal."""

        def agreed(first: Value | None, second: Value | None) -> Value | None:
            if first and second and first is not second:
                return self.checked(first, c.compare(self, Comparison.EQUAL, first, second))
            return first or second

        return tuple(functools.reduce(agreed, sizes) for sizes in zip(*operands, strict=True))
