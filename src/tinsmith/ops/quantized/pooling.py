"""Defines sums, means, average pooling and linear resizing on codes."""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import (
    Builder,
    Composite,
    DType,
    Quantization,
    Shape,
    TensorType,
    Value,
    constant,
    require,
)
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, sum_type
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.pooling import Interpolation, Resize
from tinsmith.ops.quantized.fixed_point import ONE, scaled
from tinsmith.ops.quantized.primitives import Rescale, require_codes
from tinsmith.ops.reduction import Reduction
from tinsmith.ops.window import Window

# The longest side of a window that every NPU convolves with.
_LONGEST_SIDE = 64


def _window_sums(b: Builder, x: Value, window: Window) -> Value:
    """Sums each window in int32, by a convolution with ones, since TOSA's average would round."""
    channels = x.shape[-1]
    ones = constant(np.ones((channels, *window.size, 1)), DType.INT8, Quantization((1.0,)))
    sums = sum_type(x.type, ones.type, (channels,))
    bias = constant(np.zeros(channels), sums.dtype, sums.quantization)
    total = b.add(Conv(window, channels), x, ones, bias)
    return total if total.dtype is DType.INT32 else scaled(b, total)


@dataclass(frozen=True)
class QuantizedSum(Composite):
    """Computes `rescale(sum(x - zero_point))` over axes, which stay. A mean is a smaller scale."""

    axes: tuple[int, ...]
    rescale: Rescale

    def expand(self, b: Builder, x: Value) -> Value:
        require_codes(x.type)
        size = tuple(x.shape[axis] if axis in self.axes else 1 for axis in range(1, x.rank - 1))
        spatial = x.rank in (3, 4) and set(self.axes) <= set(range(1, x.rank - 1))
        if spatial and max(size) <= _LONGEST_SIDE:
            ones = (1,) * len(size)
            window = Window(size, ones, ones, ((0, 0),) * len(size))
            return b.add(self.rescale, _window_sums(b, x, window))
        return b.add(self.rescale, c.reduce(b, Reduction.SUM, scaled(b, x), self.axes))


@dataclass(frozen=True)
class QuantizedAveragePool(Composite):
    """Computes `rescale(sum(x - zero_point))` over each window, whose padding reads as 0.0.

    Where the divisor differs between windows, each sum is first multiplied by its int32 factor.
    """

    window: Window
    rescale: Rescale

    def expand(self, b: Builder, x: Value, factors: Value | None = None) -> Value:
        require_codes(x.type)
        sums = _window_sums(b, x, self.window)
        return b.add(self.rescale, c.mul(b, scaled(b, sums), factors) if factors else sums)


@dataclass(frozen=True)
class QuantizedResize(Composite):
    """A linear `Resize` that keeps its input's quantization. Shares have 14 bits.

    It blends an axis at a time, the last first, and holds int16 in between.
    """

    extents: Shape
    step: tuple[float, ...]
    centered: bool

    def expand(self, b: Builder, x: Value) -> Value:
        require_codes(x.type)
        require(x.rank >= 3, "there is no spatial axis")
        geometry = Resize(Interpolation.LINEAR, self.extents, self.step, self.centered)
        geometry.infer(TensorType(DType.FLOAT32, x.shape))
        finer = 128 if x.dtype is DType.INT8 else 1
        blend, unit = _blend(b, x, geometry, x.rank - 2), ONE
        for axis in reversed(range(1, x.rank - 2)):
            between = scaled(b, blend, finer / unit, DType.INT16)
            blend, unit = _blend(b, between, geometry, axis), ONE * finer
        result = Rescale((1 << 30,), (30 + int(math.log2(unit)),), x.dtype, x.type.quantization)
        return b.add(result, blend)


def _blend(b: Builder, x: Value, geometry: Resize, axis: int) -> Value:
    """Mixes each output's two neighbours along one axis, with shares that sum to `ONE`."""
    first, second, share = geometry.samples(axis - 1, x.shape[axis])
    far = np.rint(share * ONE).astype(np.int32).reshape(replace_extent((1,) * x.rank, axis, -1))
    near_part, far_part = (
        c.mul(b, scaled(b, b.add(Take(axis), x, constant(sources))), constant(shares))
        for sources, shares in ((first, ONE - far), (second, far))
    )
    return c.add(b, near_part, far_part)
