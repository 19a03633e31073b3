"""Judges whether two arrays are the same result, up to rounding.

The tolerance is relative throughout, so a tiny signal is judged as strictly as a large one.
"""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType
from tinsmith.quantize.parts import PartFinder

RELATIVE_TOLERANCE = {DType.FLOAT16: 1e-2, DType.FLOAT32: 1e-4}
"""A float may differ by this share of its own magnitude plus its tensor's typical one."""

_LEAST_NORMAL = float(np.finfo(np.float32).tiny)
"""Many CPUs flush what is below this to zero."""
_FEW_ELEMENTS = 8
_SPREAD_MARGIN = 4


@dataclass(frozen=True)
class Tolerance:
    """Lets floats differ by rounding in `dtype`, and integers not at all.

    With `sqnr_db`, floats need only reach that as a whole, or keep their RMS error to
    `noise_floor`.
    """

    dtype: DType = DType.FLOAT32
    sqnr_db: float | None = None
    noise_floor: float = 0.0


def sqnr_db(expected: Array, actual: Array) -> float:
    """Returns signal over noise in decibels. A NaN or an infinity counts only if unmatched."""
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
    """Says how `actual` is wrong, or returns None if it is right.

    `spread` is how far rounding alone can move each element. That much is excused, with a margin.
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
    """Returns `actual` with the expected value wherever it is further off than rounding."""
    if expected.dtype.kind != "f" or not expected.size:
        return actual
    with np.errstate(all="ignore"):
        error = np.abs(expected.astype(np.float64) - actual)
    return np.where(error <= _allowance(expected, tolerance, None), actual, expected)


def _equal(expected: Array, actual: Array) -> Array:
    return np.asarray((expected == actual) | ((expected != expected) & (actual != actual)))


def _typical(magnitudes: Array) -> Array:
    """Returns the size that each element's rounding error is expected to scale with.

    That is the median of its tensor, or of its part if that is smaller: neither the huge elements
    of a mask nor boxes in pixels may excuse the others. A few elements may differ in their units.
    """
    if magnitudes.size <= _FEW_ELEMENTS:
        return np.asarray(magnitudes.min(initial=magnitudes.max(), where=magnitudes > 0))
    typical = np.full(magnitudes.shape, _median(magnitudes))
    finder = PartFinder(magnitudes.shape)
    finder.add(magnitudes)
    for part in finder.parts():
        place = (*[slice(None)] * part.axis, list(part.indices))
        typical[place] = np.minimum(typical[place], _median(magnitudes[place]))
    return typical


def _median(magnitudes: Array) -> float:
    counted = magnitudes[magnitudes > 0]
    return float(np.quantile(counted, 0.5, method="lower")) if counted.size else 0.0


def _allowance(expected: Array, tolerance: Tolerance, spread: Array | None) -> Array:
    """Returns the error that each element may have."""
    magnitude = np.where(np.isfinite(expected), np.abs(expected), 0).astype(np.float64)
    relative = RELATIVE_TOLERANCE[tolerance.dtype]
    allowance = relative * (magnitude + _typical(magnitude)) + _LEAST_NORMAL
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
