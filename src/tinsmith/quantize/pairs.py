"""Coarsens the scales of some weights a little, so that AVX2's fastest dot product is exact.

The codes do not depend on the target. A layer gets coarser scales only if it is large, the noise
that they add is a small share of what it has anyway, and enough of its pairs then become safe.
"""

import math

import numpy as np

from tinsmith.arithmetic.pairs import LARGEST_PAIR, MOST_UNSAFE, pair_sums, unsafe_vectors
from tinsmith.ir import Array, Node, Op
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.quantize.rounding import InputMoments

_LEAST_PRODUCTS = 1 << 20
_LEAST_ROWS = 8
_ADDED_NOISE = 0.12
"""The share by which the noise of a layer's weights and its input, together, may grow."""
_ROUNDING_ROOM = 2
"""How far rounding, with its compensation, seldom moves the sum of two codes."""
DYNAMIC_GROWTH = 1.1
"""The most that a scale grows where the steps of the input are not known ahead of time."""


def gains_by_small_pairs(node: Node[Op]) -> bool:
    """Says whether a layer is a plain matrix product that spends its time on arithmetic."""
    if not isinstance(node.op, Conv | Linear):
        return False
    outputs, *window, inputs = node.inputs[1].shape
    is_plain = math.prod(window) == 1 and inputs == node.inputs[0].shape[-1] and inputs % 4 == 0
    size = node.output.type.size
    return is_plain and size >= _LEAST_ROWS * outputs and size * inputs >= _LEAST_PRODUCTS


def affordable_growth(weight: Array, scales: Array, moments: InputMoments, step: float) -> float:
    """Returns the most that the scales may grow, for an input that is rounded to this step."""
    of_input = step**2 * float(np.square(weight, dtype=np.float64).sum())
    of_weights = float(np.square(scales).sum() * moments.variances().sum())
    return math.sqrt(1 + _ADDED_NOISE * (1 + of_input / of_weights)) if of_weights > 0 else 1.0


def scales_for_small_pairs(weight: Array, scales: Array, growth: float) -> Array:
    """Returns scales at most `growth` times as coarse, or the same ones if that is no use."""
    filters = weight.reshape(len(weight), -1)
    needed = pair_sums(filters).max(1) / (LARGEST_PAIR - _ROUNDING_ROOM)
    coarser = np.clip(needed, scales, growth * scales)
    steps = filters / np.maximum(coarser, np.finfo(np.float32).tiny).astype(np.float32)[:, None]
    return coarser if unsafe_vectors(steps).mean() < 0.8 * MOST_UNSAFE else scales
