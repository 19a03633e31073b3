"""Tells which int8 weights are safe for an instruction that adds two products in 16 bits.

AVX2's `vpmaddubsw` does that, and saturates. It is exact for any activations while the two
neighbouring weights add up to `LARGEST_PAIR` at the most. A vector of weights with a larger pair
needs a further step, so the instruction pays only where few vectors have one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST_PAIR = 128
MOST_UNSAFE = 0.35
"""With no unsafe vector a layer takes 0.72 of the time, and with 0.4 of them it gains nothing."""


def pair_sums(filters: NDArray[Any]) -> NDArray[np.float32]:
    """Returns the magnitude of the sum of each two neighbours along the last axis."""
    return np.asarray(np.abs(np.add(filters[..., ::2], filters[..., 1::2], dtype=np.float32)))


def unsafe_vectors(filters: NDArray[Any], lanes: int = 8, depth: int = 4) -> NDArray[np.bool_]:
    """Says of each `lanes` filters and `depth` of their weights whether they hold a large pair.

    The filters are `[outputs, inputs]`, and the result is `[vectors of outputs, steps]`.
    """
    large = np.pad(pair_sums(filters) > LARGEST_PAIR, [(0, -len(filters) % lanes), (0, 0)])
    return np.asarray(large.reshape(len(large) // lanes, lanes, -1, depth // 2).any((1, 3)))
