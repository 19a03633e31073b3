"""Defines the operators that combine or order elements along axes. Reduced axes keep extent 1."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from tinsmith.ir import Array, DType, Op, Tensor, TensorType, require
from tinsmith.ops.movement import replace_extent, require_axis, require_one_scale


class Reduction(Enum):
    SUM = "sum"
    MEAN = "mean"
    PROD = "prod"
    MAX = "max"
    MIN = "min"


def _accumulator(x: Tensor) -> np.dtype[np.generic]:
    return np.dtype(np.float64) if x.type.dtype.is_float else x.data.dtype


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces the axes, which are in ascending order. On bool, `MAX` is any and `MIN` is all."""

    reduction: Reduction
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(list(self.axes) == sorted(set(self.axes)), "the axes are not in order")
        for axis in self.axes:
            require_axis(axis, x)
        if self.reduction in (Reduction.MAX, Reduction.MIN):
            require_one_scale(x)
            require(all(x.shape[axis] for axis in self.axes), "an empty axis has no extreme")
        else:
            require(x.quantization is None and x.dtype is not DType.BOOL, "not a plain number")
            require(x.dtype.is_float or self.reduction is not Reduction.MEAN, "an integer mean")
        return x.with_shape([1 if axis in self.axes else n for axis, n in enumerate(x.shape)])

    def evaluate(self, x: Tensor) -> Array:
        match self.reduction:
            case Reduction.MAX:
                return np.asarray(x.data.max(self.axes, keepdims=True))
            case Reduction.MIN:
                return np.asarray(x.data.min(self.axes, keepdims=True))
            case Reduction.PROD:
                return np.asarray(x.data.prod(self.axes, _accumulator(x), keepdims=True))
        total = np.asarray(x.data.sum(self.axes, _accumulator(x), keepdims=True))
        if self.reduction is Reduction.MEAN:
            return np.asarray(total / np.prod([x.type.shape[axis] for axis in self.axes]))
        return total


@dataclass(frozen=True)
class Scan(Op):
    """The running sum or product along an axis, each element included."""

    reduction: Reduction
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        require_axis(self.axis, x)
        require(self.reduction in (Reduction.SUM, Reduction.PROD), "only sums and products scan")
        require(x.quantization is None and x.dtype is not DType.BOOL, "not a plain number")
        return x

    def evaluate(self, x: Tensor) -> Array:
        scan = np.cumsum if self.reduction is Reduction.SUM else np.cumprod
        return np.asarray(scan(x.data, self.axis, _accumulator(x)))


@dataclass(frozen=True)
class ArgReduce(Op):
    """The index of the first largest, or smallest, element. NaN wins either way."""

    axis: int
    largest: bool = True
    index_dtype: DType = DType.INT64

    def infer(self, x: TensorType) -> TensorType:
        return TopK(1, self.axis, self.largest, self.index_dtype).infer(x)[1]

    def evaluate(self, x: Tensor) -> Array:
        search = np.argmax if self.largest else np.argmin
        return np.asarray(search(x.data, self.axis, keepdims=True))


@dataclass(frozen=True)
class TopK(Op):
    """The `k` largest, or smallest, values in order, and their indices.

    Equal values keep their order, so with `k` the whole axis this is a stable sort. NaN is the
    largest value.
    """

    k: int
    axis: int
    largest: bool = True
    index_dtype: DType = DType.INT64

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        require_axis(self.axis, x)
        require_one_scale(x)
        require(0 <= self.k <= x.shape[self.axis], f"k = {self.k} is outside the axis")
        require(self.index_dtype in (DType.INT32, DType.INT64), "indices are int32 or int64")
        shape = replace_extent(x.shape, self.axis, self.k)
        return x.with_shape(shape), TensorType(self.index_dtype, shape)

    def evaluate(self, x: Tensor) -> tuple[Array, Array]:
        if self.largest:
            backwards = np.argsort(np.flip(x.data, self.axis), self.axis, kind="stable")
            order = x.type.shape[self.axis] - 1 - np.flip(backwards, self.axis)
        else:
            order = np.argsort(x.data, self.axis, kind="stable")
        indices = order[(slice(None),) * self.axis + (slice(self.k),)]
        return np.take_along_axis(x.data, indices, self.axis), indices
