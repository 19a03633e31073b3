"""Resamples an axis by tables of places and weights, for the forms that `Resize` does not have."""

import functools

import numpy as np

from tinsmith.ir import Array, Builder, DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.indexing import Take


def picked(b: Builder, x: Value, axis: int, places: Array) -> Value:
    """Takes these places of an axis. A place outside it takes the nearest edge."""
    return b.add(Take(axis), x, constant(places.clip(0, x.shape[axis] - 1), DType.INT32))


def blended(
    b: Builder, x: Value, axis: int, places: Array, weights: Array, dtype: DType | None = None
) -> Value:
    """Makes each output a weighted sum of places of an axis. Both tables are `[taps, outputs]`.

    The sum is in `dtype`, or else in that of `x`.
    """
    dtype = dtype or x.dtype
    weights = weights.reshape(*weights.shape, *(1,) * (x.rank - axis - 1))
    terms = [
        c.mul(b, c.cast(b, picked(b, x, axis, place), dtype), constant(weight, dtype))
        for place, weight in zip(places, weights, strict=True)
    ]
    return functools.reduce(functools.partial(c.add, b), terms)


def triangle_filter(distance: Array) -> Array:
    """Returns the weight of linear interpolation at each distance from a sample."""
    return np.asarray(np.maximum(1 - distance, 0))


def cubic_filter(distance: Array, a: float = -0.5) -> Array:
    """Returns the weight of Keys' cubic at each distance. Pillow uses the default `a`."""
    near = np.polyval([a + 2, -a - 3, 0, 1], distance)
    far = np.polyval([a, -5 * a, 8 * a, -4 * a], np.minimum(distance, 2))
    return np.where(distance < 1, near, far)
