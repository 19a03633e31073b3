"""Reads a quantized model's own codes off the floats that its constants were imported as.

Those floats are whole multiples of a scale, so nothing is rounded again. Going through floats lets
passes transpose and reshape weights without knowing about scales.
"""

import numpy as np

from tinsmith.ir import Array, DType, Quantization, TensorType

_LARGEST_INT8 = 127
_LARGEST_STEPS = 255
"""A byte with a zero point lies at most this many steps from it."""
_RELATIVE_TOLERANCE = 4e-6
_FIRST_TRIED = 16
_DEEPEST_WORD_ROW = 1 << 16


def own_weight_scales(weight: Array) -> Array | None:
    """Returns, for each output channel, a scale that makes all its weights whole numbers.

    It is one scale for the whole tensor if there is one. Weights that had a zero point may then
    need more than 8 bits. None means that the weights were never quantized.
    """
    rows = weight.reshape(len(weight), -1)
    common = _scales(rows.reshape(1, -1))
    return _scales(rows) if common is None else np.repeat(common, len(rows))


def word_scales(weight: Array) -> Array | None:
    """Returns scales for 16-bit weights, as an SVDF has, unless their 48-bit sums could overflow.

    Floats are too coarse to show such codes. But a converter gives the largest weight the largest
    code, and with any other scale the error is still below 2**-16 of that weight.
    """
    if weight[0].size > _DEEPEST_WORD_ROW or not np.isfinite(weight).all():
        return None
    return np.full(len(weight), float(np.abs(weight).max()) / DType.INT16.limits[1])


def own_byte_type(data: Array) -> TensorType | None:
    """Returns an int8 element type that holds these numbers exactly, if there is one."""
    scales = _scales(data.reshape(1, -1))
    if scales is None or not scales[0]:
        return None
    scale = float(np.float32(scales[0]))
    low, high = round(data.min(initial=0) / scale), round(data.max(initial=0) / scale)
    if high - low > _LARGEST_STEPS:
        return None
    zero_point = min(max(0, -_LARGEST_INT8 - 1 - low), _LARGEST_INT8 - high)
    return TensorType(DType.INT8, (), Quantization((scale,), zero_point))


def _scales(rows: Array) -> Array | None:
    """Tries each code for each row's largest number. A row of zeros gets a scale of 0.

    Small codes are multiplied up to fill int8, since a bias is rounded to the same scale.
    """
    if not np.isfinite(rows).all():
        return None
    peaks = np.abs(rows).max(1).astype(np.float64)
    scales, pending = np.zeros(len(rows)), np.flatnonzero(peaks)
    # A few of the numbers rule out most candidates, unless they are zeros.
    few = rows[:, np.flatnonzero(rows.any(0))[:_FIRST_TRIED]]
    for largest in range(1, _LARGEST_STEPS + 1):
        fitting = pending
        for part in (few, rows):
            steps = part[fitting] * (largest / peaks[fitting, None])
            is_whole = np.abs(steps - np.rint(steps)) < _RELATIVE_TOLERANCE * largest
            fitting = fitting[is_whole.all(1)]
        scales[fitting] = peaks[fitting] / (largest * max(_LARGEST_INT8 // largest, 1))
        pending = np.setdiff1d(pending, fitting)
        if not pending.size:
            return scales
    return None
