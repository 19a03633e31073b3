"""Defines the operators that read or write at indices known only at run time.

Indices are int32 or int64. One outside its axis is an error, unless `wrap` lets a negative one
count from the end.
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, DType, Op, Tensor, TensorType, require
from tinsmith.ops.movement import replace_extent, require_axis, require_one_scale


class Combine(Enum):
    """How a written value meets the one that is there. Writes happen in row-major order."""

    REPLACE = "replace"
    ADD = "add"
    MUL = "mul"
    MAX = "max"
    MIN = "min"


_COMBINE: dict[Combine, np.ufunc] = {
    Combine.ADD: np.add,
    Combine.MUL: np.multiply,
    Combine.MAX: np.maximum,
    Combine.MIN: np.minimum,
}


def _require_indexing(axis: int, x: TensorType, indices: TensorType) -> None:
    require_axis(axis, x)
    require_one_scale(x)
    plain = indices.dtype in (DType.INT32, DType.INT64) and indices.quantization is None
    require(plain, "indices are neither int32 nor int64")


def _checked(indices: Array, extent: int, wrap: bool = False) -> Array:
    outside = (indices >= extent) | (indices < (-extent if wrap else 0))
    if outside.any():
        raise InputError(f"index {indices[outside][0]} is out of range for an axis of {extent}")
    return indices


def _written(x: Array, where: tuple[Array | slice, ...], updates: Array, how: Combine) -> Array:
    result = x.copy()
    if how is Combine.REPLACE:
        result[where] = updates
    else:
        _COMBINE[how].at(result, where, updates)  # type: ignore[arg-type, unused-ignore]
    return result


@dataclass(frozen=True)
class Take(Op):
    """Picks whole slices: the axis is replaced by the axes of the indices, as in an embedding."""

    axis: int
    wrap: bool = False

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _require_indexing(self.axis, x, indices)
        return x.with_shape(replace_extent(x.shape, self.axis, *indices.shape))

    def evaluate(self, x: Tensor, indices: Tensor) -> Array:
        checked = _checked(indices.data, x.type.shape[self.axis], self.wrap)
        return np.asarray(x.data[(slice(None),) * self.axis + (checked,)])


@dataclass(frozen=True)
class Put(Op):
    """`x` with the slices that `Take` would read overwritten by, or combined with, `updates`."""

    axis: int
    wrap: bool = False
    combine: Combine = Combine.REPLACE

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require(updates == Take(self.axis).infer(x, indices), "the updates have the wrong type")
        require(x.quantization is None or self.combine is Combine.REPLACE, "codes do not combine")
        return x

    def evaluate(self, x: Tensor, indices: Tensor, updates: Tensor) -> Array:
        checked = _checked(indices.data, x.type.shape[self.axis], self.wrap)
        return _written(x.data, (slice(None),) * self.axis + (checked,), updates.data, self.combine)


@dataclass(frozen=True)
class Gather(Op):
    """Picks one element for each index. The indices match `x` on every other axis."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _require_indexing(self.axis, x, indices)
        require(indices.rank == x.rank, "the indices differ in rank")
        same = replace_extent(x.shape, self.axis) == replace_extent(indices.shape, self.axis)
        require(same, "the indices differ on another axis")
        return x.with_shape(indices.shape)

    def evaluate(self, x: Tensor, indices: Tensor) -> Array:
        checked = _checked(indices.data, x.type.shape[self.axis])
        return np.take_along_axis(x.data, checked, self.axis)


@dataclass(frozen=True)
class Scatter(Op):
    """`x` with what `Gather` would read overwritten by, or combined with, `updates`."""

    axis: int
    combine: Combine = Combine.REPLACE

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require(updates == Gather(self.axis).infer(x, indices), "the updates have the wrong type")
        require(x.quantization is None or self.combine is Combine.REPLACE, "codes do not combine")
        return x

    def evaluate(self, x: Tensor, indices: Tensor, updates: Tensor) -> Array:
        where = list(np.indices(indices.type.shape, sparse=True))
        where[self.axis] = _checked(indices.data, x.type.shape[self.axis])
        return _written(x.data, tuple(where), updates.data, self.combine)
