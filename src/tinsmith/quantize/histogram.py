"""Records the distribution of a tensor's values, and finds the range that quantizes it best."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.ir import Array, DType, Quantization, TensorType

# A bin is a float32's sign, exponent and first five fraction bits. So bins are 3% wide at the
# most, cover every magnitude, and do not depend on the order of the samples.
_DROPPED_BITS = 18
_BINS = 1 << (32 - _DROPPED_BITS)
_OUTER_EDGES = ((np.arange(_BINS, dtype=np.uint32) + 1 << _DROPPED_BITS) - 1).view(np.float32)

_TAIL_POINTS = np.arange(0.5, 8)
_TAIL_ELEMENTS = 4
_MOST_KEPT_VALUES = 4096
_LEAST_GAPS, _MOST_GAPS = 8, 64
_OPEN_TAIL_GROWTH = 0.7
"""In a normal tail, the gap after the n-th largest value goes about as n to minus this power."""
_LEAST_EVIDENCE = 2.0
"""Data counts as bounded if that is more likely than an open tail by this many nats."""
_STRETCHES = np.arange(0.0, 8, 1.5)
_BANDWIDTH = 2.0
_CANDIDATES = np.geomspace(2.0**-6, 1, 193)
_CLIPPING_WEIGHT = 2.0
_WORD_HEADROOM = 1.25
_LEAST_LEVELS = 16
_LEAST_SCALE = 2.0**-60
_LEAST_SENTINEL = 9e3


def fits_codes(array: Array) -> bool:
    """Tells whether all is finite, and no huge number stands for infinity, as -1e9 does in a mask.

    Such a sentinel lies so far from the other values that they would all share one code.
    """
    peak = float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    if peak < _LEAST_SENTINEL or not math.isfinite(peak):
        return math.isfinite(peak)
    others = np.abs(array[np.abs(array) < peak / 2])
    return not others.size or bool(others.max() > peak / 256)


class Histogram:
    """Counts the nonzero finite values of a stream of arrays, in a fixed amount of memory."""

    def __init__(self) -> None:
        self.low, self.high = math.inf, -math.inf
        self.fits_codes = True
        self._counts = np.zeros(_BINS, np.int64)
        # For the arrays' least and greatest values: their count, sum and sum of squares.
        self._extremes = np.zeros((3, 2))
        self._size = 1
        self._few: Array | None = np.zeros(0, np.float32)

    def add(self, array: Array) -> None:
        values = np.ravel(array, "K").astype(np.float32, copy=False)
        if not fits_codes(values):
            self.fits_codes = False
            values = values[np.isfinite(values)]
        if values.size:
            extremes = np.array([values.min(), values.max()], np.float64)
            self.low, self.high = min(self.low, extremes[0]), max(self.high, extremes[1])
            self._size = values.size
            self._extremes += extremes ** np.arange(3)[:, None]
            self._counts += np.bincount(values.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)
            self._counts[:: _BINS // 2] = 0
            if self._few is not None:
                has_room = self._few.size + values.size <= _MOST_KEPT_VALUES
                self._few = np.append(self._few, values) if has_room else None

    def weighted_points(self) -> tuple[Array, Array]:
        """Returns values and how often they occur, with a guess at the tails that no sample
        reached.

        One more value is expected beyond each extreme, at a distance that falls off as the
        largest values, or the samples' own extremes, do.
        """
        (bins,) = self._counts.nonzero()
        if not bins.size:
            return np.zeros(1), np.zeros(1)
        points = np.clip(_OUTER_EDGES[bins].astype(np.float64), self.low, self.high)
        order = np.argsort(points)
        points, counts = points[order], self._counts[bins][order]
        below = _mean_excess(points, counts) * (self.low < 0)
        above = _mean_excess(points[::-1], counts[::-1]) * (self.high > 0)
        variation = self._variation()
        if self._few is not None and (gaps := _gaps_at_hard_edges(self._few)):
            below, above = gaps[0] * (self.low < 0), gaps[1] * (self.high > 0)
            variation = np.zeros(2)
        tails = (self.low - below * _TAIL_POINTS, self.high + above * _TAIL_POINTS)
        odds = np.exp(-_TAIL_POINTS)
        points, weights = np.concatenate([points, *tails]), np.concatenate([counts, odds, odds])
        growth = variation[(points > 0).astype(int)]
        stretched = points * (1 + growth * _STRETCHES[:, None])
        return stretched.ravel(), np.outer(np.exp(-_STRETCHES), weights).ravel()

    def _variation(self) -> Array:
        """Returns how much the arrays' extremes vary for their size, less as more are seen.

        In an array of a few elements that is chance, which the tails already allow for.
        """
        arrays, total, squares = self._extremes
        deviation = np.sqrt(np.maximum(squares / arrays - (total / arrays) ** 2, 0))
        largest = np.maximum(np.abs([self.low, self.high]), _LEAST_SCALE)
        bandwidth = _BANDWIDTH * arrays**-0.2 * (1 - self._size**-0.5)
        return np.asarray(np.minimum(deviation / largest, 1) * bandwidth)


class Lattice:
    """Finds out whether all values are whole steps from 0, few enough for int8, as pixels are."""

    def __init__(self) -> None:
        self._levels: Array | None = np.zeros(1)

    def add(self, array: Array) -> None:
        if self._levels is not None:
            levels = np.union1d(self._levels, array)
            self._levels = levels if len(levels) <= 256 and np.isfinite(levels).all() else None

    def snapped(self, low: float, high: float) -> tuple[float, float]:
        """Returns a nearby range in which int8 holds every level exactly, if there is one."""
        levels = self._levels
        if levels is None or len(levels) < _LEAST_LEVELS:
            return low, high
        span = levels[-1] - levels[0]
        count = round(span / np.diff(levels).min())
        steps = levels * count / span
        if count > 255 or np.abs(steps - np.rint(steps)).max() > 0.01:
            return low, high
        scale = span / count / max(int(255 * span / count / (high - low)), 1)
        spare = max(255 * scale - span, 0)
        start = levels[0] - scale * int(min(max(levels[0] - low, 0), spare) / scale)
        return float(start), float(start + 255 * scale)


def _gaps_at_hard_edges(values: Array) -> tuple[float, float] | None:
    """Returns the typical gap between the outermost values at each end, if the data is bounded.

    Towards a bound the gaps stay even, and in an open tail they grow. This compares how likely
    the gaps are under each. An end at 0, where a ReLU or a magnitude stops, counts for neither.
    """
    ordered = np.sort(values[values != 0]).astype(np.float64)
    count = min(len(ordered) // 3, _MOST_GAPS)
    if count < _LEAST_GAPS:
        return None
    growth = np.arange(1, count + 1) ** _OPEN_TAIL_GROWTH
    gaps = np.array([np.diff(ordered[: count + 1]), -np.diff(ordered[::-1][: count + 1])])
    gaps += _LEAST_SCALE
    evidence = count * np.log((gaps * growth).mean(1) / gaps.mean(1)) - np.log(growth).sum()
    counted = evidence[[ordered[0] < 0, ordered[-1] > 0]]
    is_bounded = counted.sum() > _LEAST_EVIDENCE and counted.min() > -1
    low, high = (gaps.mean(1) / 2).tolist()
    return (low, high) if is_bounded else None


def _mean_excess(points: Array, counts: Array) -> float:
    """Returns how far the first few values lie, on average, beyond the next one."""
    ranks = np.arange(min(_TAIL_ELEMENTS + 1, counts.sum()))
    first = points[np.searchsorted(counts.cumsum(), ranks, side="right")]
    return float(np.abs(first - first[-1]).mean())


def best_range(parts: Sequence[tuple[Array, Array]], dtype: DType) -> tuple[float, float]:
    """Returns the range, with 0 in it, where rounding and clipping weighted points cost least."""
    points, weights = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    if dtype is DType.INT16:
        return min(points.min(), 0) * _WORD_HEADROOM, max(points.max(), 0) * _WORD_HEADROOM
    lows, low_costs = _clipping_costs(-points, weights)
    highs, high_costs = _clipping_costs(points, weights)
    rounding = weights.sum() * ((lows[:, None] + highs) / 255) ** 2 / 12
    costs = rounding + _CLIPPING_WEIGHT * (low_costs[:, None] + high_costs)
    low, high = np.unravel_index(costs.argmin(), costs.shape)
    return -float(lows[low]), float(highs[high])


def _clipping_costs(points: Array, weights: Array) -> tuple[Array, Array]:
    limits = max(points.max(), 0) * _CANDIDATES
    beyond = points > limits[0]
    return limits, np.maximum(points[beyond] - limits[:, None], 0) ** 2 @ weights[beyond]


def spanning(low: float, high: float, dtype: DType) -> TensorType:
    """Returns the element type whose codes span a range and 0. Only int16 is symmetric."""
    low, high = min(low, 0.0), max(high, 0.0)
    if low == high:
        low, high = -1.0, 1.0
    exact = (high - low) / 255 if dtype is DType.INT8 else max(-low, high) / 32767
    scale = float(np.float32(max(exact, _LEAST_SCALE)))
    zero_point = round(-low / scale) - 128 if dtype is DType.INT8 else 0
    return TensorType(dtype, (), Quantization((scale,), zero_point))
