"""Defines the operators that move elements and compute nothing. They keep the quantization."""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, Op, Shape, Tensor, TensorType, require


def require_axis(axis: int, x: TensorType) -> None:
    require(0 <= axis < x.rank, f"axis {axis} is outside a tensor of rank {x.rank}")


def require_one_scale(x: TensorType) -> None:
    require(x.quantization is None or x.quantization.axis is None, "scales run along an axis")


def replace_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


@dataclass(frozen=True)
class Reshape(Op):
    """Gives the same elements, in row-major order, another shape."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        require_one_scale(x)
        require(math.prod(self.shape) == x.size, f"{x.shape} cannot become {self.shape}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Tensor) -> Array:
        return x.data.reshape(self.shape)


@dataclass(frozen=True)
class Transpose(Op):
    """Axis `i` of the result is axis `permutation[i]` of the input."""

    permutation: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require_one_scale(x)
        require(sorted(self.permutation) == list(range(x.rank)), "not a permutation of the axes")
        return x.with_shape([x.shape[axis] for axis in self.permutation])

    def evaluate(self, x: Tensor) -> Array:
        return x.data.transpose(self.permutation)


@dataclass(frozen=True)
class Broadcast(Op):
    """Repeats axes of extent 1. The rank stays."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        require_one_scale(x)
        require(len(self.shape) == x.rank, "a broadcast keeps the rank")
        fits = all(old in (1, new) for old, new in zip(x.shape, self.shape, strict=True))
        require(fits, f"{x.shape} does not broadcast to {self.shape}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Tensor) -> Array:
        return np.broadcast_to(x.data, self.shape)


@dataclass(frozen=True)
class Slice(Op):
    """Takes `shape[i]` elements of each axis, from `start[i]`. A negative step reverses."""

    start: tuple[int, ...]
    shape: Shape
    step: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require_one_scale(x)
        require(len(self.start) == len(self.shape) == len(self.step) == x.rank, "wrong rank")
        for start, count, step, extent in zip(
            self.start, self.shape, self.step, x.shape, strict=True
        ):
            inside = 0 <= start < extent and 0 <= start + (count - 1) * step < extent
            require(step != 0 and (count == 0 or inside), "a slice leaves its input")
        return x.with_shape(self.shape)

    def evaluate(self, x: Tensor) -> Array:
        from_start = tuple(
            slice(s, None, step) for s, step in zip(self.start, self.step, strict=True)
        )
        return x.data[from_start][tuple(slice(count) for count in self.shape)]


@dataclass(frozen=True)
class Concat(Op):
    """Joins its operands along one axis."""

    axis: int

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        require_axis(self.axis, first)
        require_one_scale(first)
        parts = (first, *others)
        require(all(part.rank == first.rank for part in parts), "the parts differ in rank")
        across = {part.with_shape(replace_extent(part.shape, self.axis)) for part in parts}
        require(len(across) == 1, "the parts differ in more than the joined axis")
        total = sum(part.shape[self.axis] for part in parts)
        return first.with_shape(replace_extent(first.shape, self.axis, total))

    def evaluate(self, *parts: Tensor) -> Array:
        return np.concatenate([part.data for part in parts], self.axis)


@dataclass(frozen=True)
class Pad(Op):
    """Adds `(before, after)` elements to each axis. `value` is stored as it is: a code, if any."""

    padding: tuple[tuple[int, int], ...]
    value: int | float = 0

    def infer(self, x: TensorType) -> TensorType:
        require_one_scale(x)
        require(len(self.padding) == x.rank, "one pair of paddings for each axis")
        require(all(min(pair) >= 0 for pair in self.padding), "negative padding")
        if not x.dtype.is_float:
            low, high = x.dtype.limits
            fits = isinstance(self.value, int) and low <= self.value <= high
            require(fits, f"the padding value is no {x.dtype.value}")
        return x.with_shape([n + sum(pair) for n, pair in zip(x.shape, self.padding, strict=True)])

    def evaluate(self, x: Tensor) -> Array:
        if not self.padding:
            return x.data
        return np.pad(x.data, self.padding, constant_values=np.array(self.value, x.data.dtype))
