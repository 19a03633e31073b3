"""Resizes images of bytes exactly as PyTorch does, which is in fixed point, as Pillow does.

The width is resampled first and then the height, and each pass rounds and clamps to bytes. A pass's
weights are 16-bit integers, with as many fraction bits as its largest weight allows.
"""

import math

import numpy as np

from tinsmith.frontends.layers.resizing import blended, cubic_filter, triangle_filter
from tinsmith.ir import Array, Builder, DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Clamp

_MOST_FRACTION_BITS = 22


def antialiased_taps(inputs: int, outputs: int, step: float, cubic: bool) -> tuple[Array, Array]:
    """Returns the `[taps, outputs]` places and weights of a filter that widens with the step, and
    is renormalized where an edge cuts it."""
    profile, radius = (cubic_filter, 2) if cubic else (triangle_filter, 1)
    width, centres = max(step, 1), (np.arange(outputs) + 0.5) * step
    first = np.maximum(np.floor(centres - radius * width + 0.5), 0)
    places = first + np.arange(math.ceil(2 * radius * width) + 1)[:, None]
    weights = profile(np.abs(places + 0.5 - centres) / width) * (places < inputs)
    return places, weights / weights.sum(0)


def plain_taps(
    inputs: int, outputs: int, step: float, cubic: bool, corners: bool
) -> tuple[Array, Array]:
    """Returns the places and weights of a fixed filter. Taps beyond an edge join the edge's own."""
    centres = np.arange(outputs) * step if corners else (np.arange(outputs) + 0.5) * step - 0.5
    centres = centres if cubic else np.maximum(centres, 0)
    low = np.minimum(np.floor(centres.astype(np.float32)), inputs - 1)
    offsets = (np.arange(-1, 3) if cubic else np.arange(2))[:, None]
    distances = np.abs(offsets - (centres - low).clip(0, 1))
    weights = cubic_filter(distances, -0.75) if cubic else triangle_filter(distances)
    places = (low + offsets).clip(0, inputs - 1)
    for tap in range(1, len(places)):
        joined = np.where(places[tap] == places[tap - 1], weights[tap - 1], 0)
        weights[tap] += joined
        weights[tap - 1] -= joined
    return places, weights


def resampled_bytes(b: Builder, x: Value, axis: int, places: Array, weights: Array) -> Value:
    bits = next(
        (n for n in range(_MOST_FRACTION_BITS) if int(0.5 + weights.max() * (2 << n)) >= 1 << 15),
        _MOST_FRACTION_BITS,
    )
    codes = np.trunc(np.ldexp(weights, bits) + np.copysign(0.5, weights))
    total = blended(b, x, axis, places, codes, DType.INT32)
    rounded = c.binary(b, BinaryFunction.SHIFT_RIGHT, c.add(b, total, 1 << bits - 1), bits)
    return c.cast(b, b.add(Clamp(0, 255), rounded), DType.UINT8)
