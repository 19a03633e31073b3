"""Proves that a layer's sums fit their accumulator, for every input."""

import math

import numpy as np

from tinsmith.arithmetic.rescale import CHEAP_BOUND, sum_bounds
from tinsmith.ir import Array, DType, Node, Op
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.ops.pooling import AveragePool
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.quantize.rounding import full_scales

LARGEST_BIAS = {DType.INT8: CHEAP_BOUND // 2, DType.INT16: 2**38}
"""By the activations' dtype: half of the cheap rescale's range, and inside an Ethos-U's 40 bits."""

_LARGEST_STEP = {DType.INT8: 255, DType.INT16: 2**15}
_PRODUCT_BITS = {DType.INT8: 32, DType.INT16: 48}


def could_overflow(node: Node[Op], dtype: DType) -> bool:
    """Tells whether a float layer's integer form could overflow on activations of this dtype."""
    x, step = node.inputs[0], _LARGEST_STEP[dtype]
    limit = 1 << (_PRODUCT_BITS[dtype] - 1)
    match node.op:
        case AveragePool(window):
            return math.prod(window.size) * step >= 2**31
        case Reduce(Reduction.SUM | Reduction.MEAN, axes):
            # 16-bit codes are coarsened as far as it takes, but not below 8 bits.
            return math.prod(x.shape[axis] for axis in axes) * _LARGEST_STEP[DType.INT8] >= 2**31
        case MatMul():
            return x.shape[-1] * step * step >= limit
        case Weighted() if (weight := node.inputs[1].data) is not None:
            room = (limit - LARGEST_BIAS[dtype]) // step
            return weight[0].size * 128 >= room and _largest_row(weight) >= room
    return False


def _largest_row(weight: Array) -> int:
    """Returns the largest sum of the magnitudes of one output's codes.

    It leaves each code two steps for compensated rounding, whose errors are smaller on average.
    """
    rows = np.abs(weight.reshape(len(weight), -1))
    codes = rows / np.maximum(full_scales(rows), np.finfo(np.float32).tiny)[:, None] + 2
    return int(sum_bounds(codes.astype(np.int64), 0, 0, 1)[1].max())
