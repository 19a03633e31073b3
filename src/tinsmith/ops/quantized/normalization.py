"""Defines softmax, layer norm and RMS norm on codes, in int32 and without a division.

Each shifts a row's total to the left until it fills its bits, inverts it by Newton's method, and
shifts the row's elements by as much. No element exceeds the total, so none overflows.
"""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.arithmetic.tables import BYTE_KNOTS, FRACTION_BITS, WORD_KNOTS
from tinsmith.ir import (
    Builder,
    Composite,
    DType,
    Quantization,
    TensorType,
    Value,
    constant,
    require,
)
from tinsmith.ops import compose as c
from tinsmith.ops.movement import require_axis
from tinsmith.ops.quantized import fixed_point as fixed
from tinsmith.ops.quantized.fixed_point import ONE, scaled
from tinsmith.ops.quantized.primitives import Rescale, Table, require_codes, scale_of
from tinsmith.ops.reduction import Reduction

LONGEST_SOFTMAX = 1 << 18
LONGEST_NORM = 1 << 14
SOFTMAX_DEPTH = 12.0
"""A score this far below its row's best has a weight that rounds to 0 in 16 bits."""
NORM_PARAMETER_BOUND = 1 << 29
"""The limit on a norm's bias, and on its weight times `2 * ONE`."""


@dataclass(frozen=True)
class QuantizedSoftmax(Composite):
    """Softmax along an axis. Its exponentials and its quotients have about 15 bits."""

    axis: int
    dtype: DType
    quantization: Quantization

    def expand(self, b: Builder, x: Value) -> Value:
        require_codes(x.type)
        require_axis(self.axis, x.type)
        require(x.shape[self.axis] <= LONGEST_SOFTMAX, "the axis is too long")
        best = c.reduce(b, Reduction.MAX, x, [self.axis])
        below = c.sub(b, scaled(b, x), scaled(b, best))
        peak = min(2**15 - 1, 2**30 // x.shape[self.axis])
        exponential = _byte_exponential if x.dtype is DType.INT8 else _word_exponential
        powers = exponential(b, below, scale_of(x.type), peak)
        total = c.reduce(b, Reduction.SUM, powers, [self.axis])
        headroom = c.sub(b, fixed.leading_zeros(b, total), 1)
        inverse = fixed.reciprocal(b, fixed.shift_left(b, total, headroom))
        shares = c.mul(b, scaled(b, fixed.shift_left(b, powers, headroom), 2.0**-16), inverse)
        result = TensorType(self.dtype, x.shape, self.quantization)
        return b.add(Rescale.by([1 / (2 * ONE * ONE * scale_of(result))], result), shares)


def _byte_exponential(b: Builder, below: Value, scale: float, peak: int) -> Value:
    """Looks up each byte of an exponential in an 8-bit table: two are half a 16-bit one's size."""
    values = np.rint(peak * np.exp((BYTE_KNOTS - 127) * scale)).astype(np.int32)
    index = b.add(Rescale((1 << 30,), (30,), DType.INT8, Quantization((scale,), 127)), below)
    high, low = (
        b.add(Table(), index, constant(byte - 128, DType.INT8, Quantization((1.0,), -128)))
        for byte in np.divmod(values, 256)
    )
    return c.add(b, scaled(b, high, 256), scaled(b, low))


def _word_exponential(b: Builder, below: Value, scale: float, peak: int) -> Value:
    """Interpolates exponentials in a 16-bit table that spans `SOFTMAX_DEPTH`."""
    step = SOFTMAX_DEPTH / 2**16
    entries = np.rint(32767 * np.exp((WORD_KNOTS - 32768) * step))
    # One input step of the whole depth already saturates, so a larger one changes nothing.
    index = c.add(b, scaled(b, below, min(scale / step, 2.0**13)), 32768)
    values = b.add(Table(), scaled(b, index, 1, DType.INT16), constant(entries, DType.INT16))
    return scaled(b, values, peak / (32767 << FRACTION_BITS))


def standard_scale(length: int) -> float:
    """Returns the real value of one step of a standardized row, which fills at most 15 bits."""
    return math.sqrt(length) / (2 * ONE)


@dataclass(frozen=True)
class QuantizedLayerNorm(Composite):
    """Computes `rescale(standard * weight + bias)` over the last axis, from int32 parameters.

    The standardized row comes in steps of `standard_scale`.
    """

    epsilon: float
    rescale: Rescale

    def expand(self, b: Builder, x: Value, weight: Value, bias: Value) -> Value:
        standard = _standardized(b, x, self.epsilon, centered=True)
        return b.add(self.rescale, c.add(b, c.mul(b, standard, weight), bias))


@dataclass(frozen=True)
class QuantizedRmsNorm(Composite):
    """Computes what `QuantizedLayerNorm` does, without the mean and the bias."""

    epsilon: float
    rescale: Rescale

    def expand(self, b: Builder, x: Value, weight: Value) -> Value:
        standard = _standardized(b, x, self.epsilon, centered=False)
        return b.add(self.rescale, c.mul(b, standard, weight))


def _standardized(b: Builder, x: Value, epsilon: float, centered: bool) -> Value:
    """Divides each row, less its mean if `centered`, by its root mean square."""
    require_codes(x.type)
    require(x.rank >= 1 and 1 <= x.shape[-1] <= LONGEST_NORM, "the row is empty or too long")
    length, narrow = x.shape[-1], x.dtype is DType.INT8
    # The gain makes deviations fill 15 bits, unless epsilon or a very short mean would overflow.
    gain = (128.0 if narrow else 0.5 if centered else 1.0) / (2 if length <= 2 else 1)
    floor = epsilon / scale_of(x.type) ** 2
    gain = min(gain, math.sqrt(2**29 / floor)) if floor > 0 else gain
    deviation = scaled(b, x, gain)
    if centered:
        mean = scaled(b, c.reduce(b, Reduction.SUM, deviation, [-1]), 1 / length)
        deviation = c.sub(b, deviation, mean)
    power = _mean(b, c.mul(b, deviation, deviation), exact=not narrow)
    power = c.add(b, power, max(round(floor * gain**2), 1))
    # Rounding (zeros - 2) / 2 gives the floor of half the spare bits.
    half_room = scaled(b, c.sub(b, fixed.leading_zeros(b, power), 2), 0.5)
    full = fixed.shift_left(b, power, c.add(b, half_room, half_room))
    inverse = fixed.reciprocal_root(b, full, iterations=2 if narrow else 3)
    share = scaled(b, fixed.shift_left(b, deviation, half_room), 1 / math.sqrt(2 * length))
    return scaled(b, c.mul(b, share, inverse), 1 / ONE)


def _mean(b: Builder, squares: Value, exact: bool) -> Value:
    """Divides before it sums, which keeps to int32. `exact` adds back what that rounds away."""
    length = squares.shape[-1]
    parts = scaled(b, squares, 1 / length)
    mean = c.reduce(b, Reduction.SUM, parts, [-1])
    if not exact:
        return mean
    lost = c.reduce(b, Reduction.SUM, c.sub(b, squares, c.mul(b, parts, length)), [-1])
    return c.add(b, mean, scaled(b, lost, 1 / length))
