"""Multiplies integers by a real scale, as `(x * multiplier + half) >> shift`.

A real scale goes in, and an integer multiplier and shift come out. Every target computes this one
formula, which is why they all give the same bits.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

SHIFTS = range(2, 63)
MULTIPLIER_BITS = 31
SHORT_MULTIPLIER_BITS = 15
"""The magnitude of a multiplier for 48-bit sums, and of each multiplier of an add."""

CHEAP_SHIFT = 31
CHEAP_BOUND = 2**30
LEAST_CHEAP_SCALE = 2.0**-16
_FLOAT32_BITS = 24


def rescale(x: ArrayLike, multiplier: ArrayLike, shift: ArrayLike) -> NDArray[np.int64]:
    """Scales integers with TOSA's single rounding, which goes to the nearest and ties upwards."""
    shifts = np.asarray(shift, np.int64)
    product = np.asarray(x, np.int64) * np.asarray(multiplier, np.int64)
    return np.asarray(((product >> (shifts - 1)) + 1) >> 1)


def largest_scale(bound: float) -> float:
    """Returns the largest scale whose rescale is defined for all operands up to `bound`."""
    return min(2.0**12, 2.0**28 / max(bound, 1))


def nearest_multiplier(scale: float, bits: int = MULTIPLIER_BITS) -> tuple[int, int]:
    """Returns the multiplier below `2**bits`, and the shift, that come closest to a scale."""
    shift = min(bits - math.frexp(scale)[1], SHIFTS[-1])
    multiplier = round(math.ldexp(scale, shift))
    return (multiplier >> 1, shift - 1) if multiplier >> bits else (multiplier, shift)


def cheap_multiplier(scale: float) -> tuple[int, int] | None:
    """Returns a multiplier and a shift for which `is_cheap` holds, if the scale allows it.

    They move an int8 result by under 0.01 of a step.
    """
    if not LEAST_CHEAP_SCALE <= scale < 0.5:
        return None
    multiplier = int(math.ldexp(scale, CHEAP_SHIFT))
    dropped = _dropped_bits(multiplier)
    return (multiplier >> dropped | 1) << dropped, CHEAP_SHIFT


def is_cheap(multiplier: int, shift: int) -> bool:
    """Tells whether one instruction does this rescale exactly, to int8 and for `|x| < 2**30`.

    The shift is that of a rounding high multiply, and twice the multiplier fits int32. The
    multiplier is also a float32 whose last bit is set, so no unsaturated result is a tie and a
    fused multiply-add rounds as TOSA does.
    """
    in_range = LEAST_CHEAP_SCALE <= math.ldexp(multiplier, -shift) < 0.5
    lowest_bit = multiplier & -multiplier
    return shift == CHEAP_SHIFT and in_range and lowest_bit == 1 << _dropped_bits(multiplier)


def _dropped_bits(multiplier: int) -> int:
    return max(multiplier.bit_length() - _FLOAT32_BITS, 0)


def paired_multipliers(first: float, second: float, bound: int) -> tuple[tuple[int, int], int]:
    """Returns two signed 15-bit multipliers and their shared shift, for operands up to `bound`.

    The sum of both products and the rounding half fits int32.
    """
    largest = max(abs(first), abs(second))
    shift = min(nearest_multiplier(largest, SHORT_MULTIPLIER_BITS)[1], 30)
    while True:
        pair = round(math.ldexp(first, shift)), round(math.ldexp(second, shift))
        if pair_fits(pair, shift, bound):
            return pair, shift
        shift -= 1


def pair_fits(pair: tuple[int, int], shift: int, bound: int) -> bool:
    """Tells whether a weighted sum of two operands, and its rounding half, fit int32."""
    return (abs(pair[0]) + abs(pair[1])) * bound + 2.0 ** (shift - 1) < 2**31


def sum_bounds(
    weight: NDArray[Any], bias: ArrayLike, low: int, high: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns the least and the greatest sum of each output channel (the weight's first axis).

    Inputs lie in `low..high`, after their zero point is taken off. With 0 in that range, the
    bounds also hold for every partial sum that starts from the bias.
    """
    rows = weight.reshape(len(weight), math.prod(weight.shape[1:]))
    positive = np.maximum(rows, 0).sum(1, np.int64)
    negative = np.minimum(rows, 0).sum(1, np.int64)
    start = np.asarray(bias, np.int64)
    return start + positive * low + negative * high, start + positive * high + negative * low
