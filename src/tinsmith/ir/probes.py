"""Makes up inputs like a model's example, so that a check does not rest on the example alone.

People pass zeros as an example, and zeros hide most faults. A made-up input may be one that the
model cannot take, so a caller runs the user's model on it first, and drops it if that fails.
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.ir.types import Array

_LEAST_MASKED = 1e4
"""A float this far below zero, beside zeros alone, marks a masked position."""
_FLAT_SCALES = (1.0, 10.0, 0.1)
"""These are the sizes of the noise that stands in for zeros, which give no size of their own."""


def is_flat(array: Array) -> bool:
    """Says whether an input holds only zeros, or one value many times, as a placeholder does."""
    return bool(array.size) and not (array != (array.flat[0] if array.size > 1 else 0)).any()


def is_placeholder(inputs: Sequence[Array]) -> bool:
    """Says whether the largest float input is flat or, if there is none, every input is.

    A flat input beside a larger one is usually real: an empty mask, or a first hidden state.
    """
    floats = [array for array in inputs if array.dtype.kind == "f" and array.size]
    if floats:
        return is_flat(max(floats, key=lambda array: (array.size, not is_flat(array))))
    return any(array.size for array in inputs) and all(is_flat(x) for x in inputs if x.size)


def probe(example: Sequence[Array], number: int, cautious: bool = False) -> list[Array]:
    """Returns made-up inputs, which are the same for the same `number`.

    `cautious` ones suit more models: floats keep their signs, zeros become positive, and integers
    stay as they are.
    """
    random = np.random.default_rng([number, cautious])
    return [
        _floats(array, number, cautious, random)
        if array.dtype.kind == "f"
        else (array if cautious else _integers(array, random))
        for array in example
    ]


def noise_like(example: Array, scale: float, random: np.random.Generator) -> Array:
    """Returns normal noise of `scale` times the example's RMS. Huge values, as in masks, stay."""
    ordinary = _is_ordinary(example)
    power = np.square(example[ordinary], dtype=np.float64).sum() / max(ordinary.sum(), 1)
    noise = random.standard_normal(example.shape) * scale * (np.sqrt(power) or 1)
    return np.where(ordinary, noise, example).astype(example.dtype)


def _is_ordinary(x: Array) -> Array:
    return np.asarray(np.abs(x) < np.sqrt(np.finfo(x.dtype).max))


def _floats(example: Array, number: int, cautious: bool, random: np.random.Generator) -> Array:
    if not example.any():
        if cautious:
            return np.asarray(random.uniform(0.1, 1, example.shape), example.dtype)
        return noise_like(example, _FLAT_SCALES[number % len(_FLAT_SCALES)], random)
    others = example[example != 0]
    if not is_flat(example) and ((others == 1).all() or (others <= -_LEAST_MASKED).all()):
        return example
    if number % 2 == 0 and not cautious:
        return noise_like(example, 1, random)
    # Each element keeps its sign and its rough size, which suits inputs in raw units.
    factors = random.uniform(0.5, 1 if cautious else 3, example.shape)
    return np.asarray(example * np.where(_is_ordinary(example), factors, 1), example.dtype)


def _integers(example: Array, random: np.random.Generator) -> Array:
    """Varies integers, but not masks, offsets and positions, whose patterns models rely on."""
    if not example.size:
        return example
    low, high = int(example.min()), int(example.max())
    if low == high and example.dtype.kind != "b" and example.dtype.itemsize <= 2:
        # Such narrow types hold pixels or audio, and not indices.
        limits = np.iinfo(example.dtype)
        return np.asarray(random.integers(limits.min, limits.max, example.shape, example.dtype))
    if example.size == 1:
        return np.asarray(random.integers(0, max(high, 1) + 1, example.shape), example.dtype)
    if low == high != 1:
        drawn = np.sort(random.integers(0, max(high, 1) + 1, example.shape))
        if drawn.shape[-1] > 1:
            drawn[..., 0] = 0
        return drawn.astype(example.dtype)
    if (low >= 0 and high <= 1) or (example[..., 1:] >= example[..., :-1]).all():
        return example
    return random.permuted(example, axis=-1)
