"""Defines pooling and resizing, on tensors of `[batch, *spatial, channels]`."""

import functools
import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from tinsmith.ir import Array, Op, Shape, Tensor, TensorType, require
from tinsmith.ops.movement import require_one_scale
from tinsmith.ops.window import Window


def _pooled(window: Window, x: TensorType) -> TensorType:
    return x.with_shape((x.shape[0], *window.output_extents(x), x.shape[-1]))


@dataclass(frozen=True)
class MaxPool(Op):
    """The largest element of each window. Padding never wins, and NaN always does."""

    window: Window

    def infer(self, x: TensorType) -> TensorType:
        require_one_scale(x)
        return _pooled(self.window, x)

    def evaluate(self, x: Tensor) -> Array:
        lowest = -math.inf if x.type.dtype.is_float else x.type.dtype.limits[0]
        return functools.reduce(np.maximum, self.window.taps(x.data, x.type, lowest))


@dataclass(frozen=True)
class AveragePool(Op):
    """The sum of each window, over `divisor` or else over the number of taps that count.

    Taps on the input count, and so do those on the `counted` part of the padding next to it.
    """

    window: Window
    counted: tuple[tuple[int, int], ...]
    divisor: int | None = None

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype.is_float, "only floats are averaged")
        result = _pooled(self.window, x)
        require(set(self.window.dilation) == {1}, "an average has no dilation")
        require(len(self.counted) == self.window.rank, "one counted padding for each axis")
        require(self.divisors(x).all(), "a divisor is zero")
        return result

    def divisors(self, x: TensorType) -> Array:
        """Returns each output's integer divisor, shaped to broadcast against the result."""
        window = self.window
        divisors = np.full((1,) * x.rank, 1 if self.divisor is None else self.divisor)
        if self.divisor is not None:
            return divisors
        for axis, outputs in enumerate(window.output_extents(x)):
            before, after = self.counted[axis]
            starts = np.arange(outputs) * window.stride[axis] - window.padding[axis][0]
            stops = np.minimum(starts + window.size[axis], x.shape[1 + axis] + after)
            counts = np.maximum(stops - np.maximum(starts, -before), 0)
            counts = counts[:1] if (counts == counts[0]).all() else counts
            divisors = divisors * counts.reshape(-1, *(1,) * (window.rank - axis))
        return divisors

    def evaluate(self, x: Tensor) -> Array:
        total = functools.reduce(np.add, self.window.taps(x.wide, x.type))
        return np.asarray(total / self.divisors(x.type).astype(total.dtype))


class Interpolation(Enum):
    NEAREST = "nearest"
    LINEAR = "linear"


@dataclass(frozen=True)
class Resize(Op):
    """Samples each spatial axis `step` input elements apart, in float32 coordinates.

    Output `i` lies at `i * step` or, if `centered`, at `(i + 0.5) * step`. `NEAREST` rounds that
    down. `LINEAR` takes the half off again, and blends the two neighbours.
    """

    interpolation: Interpolation
    extents: Shape
    step: tuple[float, ...]
    centered: bool

    def infer(self, x: TensorType) -> TensorType:
        require_one_scale(x)
        require(len(self.extents) == len(self.step) == x.rank - 2, "one step for each spatial axis")
        require(all(0 <= step < math.inf for step in self.step), "a step is negative")
        require(all(x.shape[1:-1]), "there is nothing to sample")
        require(x.dtype.is_float or self.interpolation is Interpolation.NEAREST, "blending codes")
        return x.with_shape((x.shape[0], *self.extents, x.shape[-1]))

    def samples(self, axis: int, extent: int) -> tuple[Array, Array, Array]:
        """Returns, along one spatial axis, each output's two sources and the second's weight."""
        half = np.float32(0.5 * self.centered)
        places = (np.arange(self.extents[axis], dtype=np.float32) + half) * np.float32(
            self.step[axis]
        )
        if self.interpolation is Interpolation.NEAREST:
            nearest = np.minimum(places.astype(np.int32), extent - 1)
            return nearest, nearest, np.zeros_like(places)
        places = np.maximum(places - half, 0)
        first = np.minimum(places.astype(np.int32), extent - 1)
        share = np.clip(places - first.astype(np.float32), 0, 1)
        return first, np.minimum(first + 1, extent - 1), share

    def evaluate(self, x: Tensor) -> Array:
        blends = self.interpolation is Interpolation.LINEAR
        data = x.wide if blends else x.data
        for axis in reversed(range(len(self.extents))):
            first, second, share = self.samples(axis, x.type.shape[1 + axis])
            share = share.reshape(-1, *(1,) * (len(self.extents) - axis))
            near = data.take(first, 1 + axis)
            data = near * (1 - share) + data.take(second, 1 + axis) * share if blends else near
        return data
