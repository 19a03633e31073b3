"""Finds the parts of a tensor that differ in size, such as boxes in pixels beside their scores.

One SQNR for such a tensor describes only its largest part, and one scale serves only that part.
Samples of the tensor go in, and groups of indices along an axis come out.

Sizes also differ by chance: one logit of a classifier may always be near zero, and one class may
never occur in the samples. The rules here are meant to leave those tensors whole.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, Shape

_LEAST_GAP = 10.0
"""Slices are in different parts if their magnitudes differ this much, with none in between."""
_WIDEST_PART = 3.0
"""The standard deviations of the slices in one part differ by at most this factor."""
_LEAST_CONTRAST = 4.0
"""Standard deviations split an axis only if those of its outermost parts differ this much."""
_LEAST_FOR_MAGNITUDE, _LEAST_FOR_DEVIATION = 4, 16
"""A slice needs this many nonzero elements, in all samples together, for each estimate."""
_LEAST_SHARE = 0.01
"""Fewer small slices than this share of an axis are dead features, and not a part."""
_LEAST_SCORES = 8
"""This many slices between 0 and 1 are class scores, of which rare classes have small ones."""
_MOST_RANGES_SHOWN = 4


@dataclass(frozen=True)
class Part:
    """The slices of a tensor at these `indices` along `axis`."""

    axis: int
    indices: tuple[int, ...]

    def __str__(self) -> str:
        runs = itertools.groupby(enumerate(self.indices), lambda pair: pair[1] - pair[0])
        spans = [[index for _, index in run] for _, run in runs]
        texts = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
        shown = texts[:_MOST_RANGES_SHOWN] + ["..."] * (len(texts) > _MOST_RANGES_SHOWN)
        return f"{'indices' if len(self.indices) > 1 else 'index'} {', '.join(shown)}"


def slice_sums(array: Array, axis: int) -> Array:
    """Returns the sum of each slice along `axis`, as float64."""
    others = tuple(other for other in range(array.ndim) if other != axis)
    return np.asarray(array.sum(others, np.float64))


class PartFinder:
    """Gathers the sizes of a float tensor's slices, along every axis, from a stream of samples."""

    def __init__(self, shape: Shape) -> None:
        self.axes = [axis for axis, extent in enumerate(shape) if extent > 1 and all(shape)]
        self._sums = {axis: np.zeros((4, shape[axis])) for axis in self.axes}
        self._distributions = set(self.axes)

    def add(self, array: Array) -> None:
        """Takes one sample. Zeros and elements that are not finite say nothing about size."""
        x = np.where(np.isfinite(array), array, 0).astype(np.float64)
        is_no_score = (x < 0) | (x > 1)
        terms = x != 0, x, np.square(x), is_no_score
        for axis in self.axes:
            self._sums[axis] += [slice_sums(term, axis) for term in terms]
        self._distributions = {
            axis
            for axis in self._distributions
            if not is_no_score.any() and np.allclose(x.sum(axis), 1, atol=1e-2)
        }

    def along(self, axis: int) -> list[Part]:
        """Returns the parts that together cover this axis, or none if its slices are alike.

        Probabilities that sum to 1 along the axis are one whole, however small some are.
        """
        if axis not in self._sums or axis in self._distributions:
            return []
        counts, sums, squares, non_scores = self._sums[axis]
        power = squares / np.maximum(counts, 1)
        deviations = np.sqrt(np.maximum(power - np.square(sums / np.maximum(counts, 1)), 0))
        varies = (counts >= _LEAST_FOR_DEVIATION) & (deviations > 1e-6 * np.sqrt(power))
        if (scores := varies & (non_scores == 0)).sum() >= _LEAST_SCORES:
            deviations[scores] = deviations[scores].max()
        by_magnitude = _split_at_gaps(np.where(counts >= _LEAST_FOR_MAGNITUDE, np.sqrt(power), 0))
        by_deviation = _split_into_bands(np.where(varies, deviations, 0))
        labels = by_magnitude * len(counts) + by_deviation
        groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        return [Part(axis, tuple(group.tolist())) for group in groups] if len(groups) > 1 else []

    def parts(self) -> list[Part]:
        """Returns the parts along all axes. It is empty for a tensor of one size."""
        return [part for axis in self.axes for part in self.along(axis)]


def _split_at_gaps(sizes: Array) -> Array:
    """Labels each size, starting a new label at each wide gap between neighbouring sizes."""
    falling = np.sort(sizes[sizes > 0])[::-1]
    return _labels(sizes, falling[1:][falling[:-1] >= _LEAST_GAP * falling[1:]].tolist())


def _split_into_bands(sizes: Array) -> Array:
    """Labels each size by its band. All get one label unless the bands differ greatly."""
    tops: list[float] = []
    remaining = sizes[sizes > 0]
    while remaining.size:
        tops.append(float(remaining.max()))
        remaining = remaining[remaining < tops[-1] / _WIDEST_PART]
    labels = _labels(sizes, tops[1:])
    if not labels.any():
        return labels
    first, last = (sizes[(labels == label) & (sizes > 0)].mean() for label in (0, labels.max()))
    return labels if first >= _LEAST_CONTRAST * last else np.zeros_like(labels)


def _labels(sizes: Array, tops: list[float]) -> Array:
    """Counts, for each size, the `tops` that it is at or below. An unknown size of 0 gets 0."""
    labels = np.zeros(len(sizes), np.int64)
    for top in tops:
        below = (sizes > 0) & (sizes <= top)
        if below.mean() >= _LEAST_SHARE:
            labels += below
    return labels
