"""Judges whether two arrays are the same result."""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType

RELATIVE_TOLERANCE = {DType.FLOAT16: 1e-2, DType.FLOAT32: 1e-4}
"""Of an element's magnitude plus its tensor's typical one, by the dtype that was computed in."""

_SMALLEST_TYPICAL = 1e-2
_SPREAD_MARGIN = 4


@dataclass(frozen=True)
class Tolerance:
    """Floats may differ by rounding in `dtype`, and integers not at all.

    With `sqnr_db`, floats need only reach that as a whole, or keep
    their RMS error to `noise_floor`.
    """

    dtype: DType = DType.FLOAT32
    sqnr_db: float | None = None
    noise_floor: float = 0.0


def sqnr_db(expected: Array, actual: Array) -> float:
    """Signal over noise, in decibels. A NaN or an infinity counts only if it is not matched."""
    signal, given = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    finite = np.isfinite(signal)
    if not (np.isfinite(given[finite]).all() and _equal(signal, given)[~finite].all()):
        return -math.inf
    with np.errstate(all="ignore"):
        noise = np.square(signal[finite] - given[finite]).sum()
        return float(10 * np.log10(np.square(signal[finite]).sum() / noise)) if noise else math.inf


def difference(
    expected: Array, actual: Array, tolerance: Tolerance, spread: Array | None = None
) -> str | None:
    """How `actual` is wrong, in words, or None if it is right.

    `spread` is how far rounding alone can move each element. It excuses as much, with a margin.
    """
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return (
            f"expected {expected.dtype} of shape {expected.shape},"
            f" but got {actual.dtype} of shape {actual.shape}"
        )
    wrong = ~_equal(expected, actual)
    if not wrong.any():
        return None
    if expected.dtype.kind != "f":
        return _described(expected, actual, wrong if spread is None else wrong & (spread == 0))
    with np.errstate(all="ignore"):
        error = np.abs(expected.astype(np.float64) - actual)
        wrong &= ~(error <= _allowance(expected, tolerance, spread))
    if spread is not None:
        wrong &= np.isfinite(spread)
    if tolerance.sqnr_db is not None:
        excused = np.where(wrong, actual, expected)
        is_faint = np.square(error[wrong]).sum() <= expected.size * tolerance.noise_floor**2
        if is_faint or sqnr_db(expected, excused) >= tolerance.sqnr_db:
            return None
    return _described(expected, actual, wrong)


def without_jumps(expected: Array, actual: Array, tolerance: Tolerance) -> Array:
    """`actual`, with the expected float wherever it is further off than rounding puts it."""
    if expected.dtype.kind != "f":
        return actual
    with np.errstate(all="ignore"):
        error = np.abs(expected.astype(np.float64) - actual)
    return np.where(error <= _allowance(expected, tolerance, None), actual, expected)


def _equal(expected: Array, actual: Array) -> Array:
    return np.asarray((expected == actual) | ((expected != expected) & (actual != actual)))


def _typical(magnitudes: Array) -> float:
    """The median, since a few huge elements, as in a mask, must not excuse the others."""
    counted = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return float(np.median(counted)) if counted.size else 0.0


def _allowance(expected: Array, tolerance: Tolerance, spread: Array | None) -> Array:
    magnitude = np.where(np.isfinite(expected), np.abs(expected), 0).astype(np.float64)
    relative = RELATIVE_TOLERANCE[tolerance.dtype]
    allowance = relative * (magnitude + max(_typical(magnitude), _SMALLEST_TYPICAL))
    if spread is None:
        return np.asarray(allowance)
    # A few trials underestimate some elements' spread, so each gets the common one as well.
    common = np.quantile(np.where(np.isfinite(spread), spread, 0), 0.25, method="lower")
    return np.asarray(allowance + _SPREAD_MARGIN * (spread + common))


def _described(expected: Array, actual: Array, wrong: Array) -> str | None:
    if not wrong.any():
        return None
    with np.errstate(all="ignore"):
        error = np.nan_to_num(np.abs(expected.astype(np.float64) - actual), nan=math.inf)
    worst = np.unravel_index(np.where(wrong, error, -1).argmax(), wrong.shape)
    text = (
        f"{wrong.sum():,} of {wrong.size:,} elements differ; at {[int(i) for i in worst]},"
        f" expected {expected[worst]!s} but got {actual[worst]!s}"
    )
    if expected.dtype.kind == "f":
        text += f" ({sqnr_db(expected, actual):.1f} dB)"
    return text
