"""Defines the operators of object detectors: non-maximum suppression, and RoIAlign.

A box is four floats: its two low coordinates, then its two high ones. These operators have no
integer form, so a quantized model runs them in float, on boxes that it has dequantized.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import (
    Array,
    Builder,
    Composite,
    DType,
    Op,
    Tensor,
    TensorType,
    Value,
    constant,
    require,
)
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import require_plain
from tinsmith.ops.reduction import Reduction

MOST_BIN_SAMPLES = 4096
"""The most samples that `RoiAlign` takes along each side of a bin, however large the box is."""


def _require_boxes(boxes: TensorType, other: TensorType) -> int:
    """Checks the boxes and the other float operand, and returns how many boxes there are."""
    require_plain(boxes, other)
    require(boxes.dtype.is_float and boxes.shape[1:] == (4,), "the boxes are not [count, 4] floats")
    return boxes.shape[0]


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Keeps the best candidate, drops those of its group that overlap it, and repeats.

    A box overlaps another if their intersection over their union is above `threshold`. Of equal
    scores the earlier wins, and NaN wins over numbers. The results are the indices of up to `limit`
    kept boxes, from the best down and then zeros, and their count.
    """

    threshold: float
    limit: int

    def infer(
        self, boxes: TensorType, scores: TensorType, candidates: TensorType, groups: TensorType
    ) -> tuple[TensorType, TensorType]:
        shape = (_require_boxes(boxes, scores),)
        require(scores.shape == shape, "there is not one score for each box")
        require(candidates == TensorType(DType.BOOL, shape), "the candidates are not a mask")
        require(groups == TensorType(DType.INT32, shape), "the groups are not int32")
        require(self.limit >= 0, "the limit is negative")
        return TensorType(DType.INT32, (self.limit,)), TensorType(DType.INT32, ())

    def evaluate(
        self, boxes: Tensor, scores: Tensor, candidates: Tensor, groups: Tensor
    ) -> tuple[Array, Array]:
        low, high = boxes.wide[:, :2], boxes.wide[:, 2:]
        areas, waiting = (high - low).prod(1), np.flatnonzero(candidates.data)
        kept, count = np.zeros(self.limit, np.int32), 0
        while waiting.size and count < self.limit:
            best = kept[count] = waiting[scores.data[waiting].argmax()]
            starts = np.where(low[best] < low[waiting], low[waiting], low[best])
            stops = np.where(high[waiting] < high[best], high[waiting], high[best])
            shared = np.fmax(stops - starts, 0).prod(1)
            ratios = shared / (areas[best] + areas[waiting] - shared)
            is_rival = groups.data[waiting] == groups.data[best]
            dropped = is_rival & (ratios.astype(np.float64) > self.threshold)
            waiting, count = waiting[~dropped & (waiting != best)], count + 1
        return kept, np.array(count)


def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    threshold: float,
    *,
    limit: int | None = None,
    candidates: Value | None = None,
    groups: Value | None = None,
) -> tuple[Value, Value]:
    """Adds a `NonMaxSuppression`, and returns its indices and their count.

    By default every box is a candidate, all are in one group, and all may be kept.
    """
    candidates = c.broadcast(b, candidates or constant(True), scores.shape)
    groups = c.broadcast(b, c.cast(b, groups or constant(np.int32(0)), DType.INT32), scores.shape)
    op = NonMaxSuppression(threshold, scores.shape[0] if limit is None else limit)
    indices, count = b.add_multiple(op, boxes, c.cast(b, scores, boxes.dtype), candidates, groups)
    return indices, count


@dataclass(frozen=True)
class SeparateGroups(Composite):
    """Moves each box by its group times one more than the largest coordinate of all boxes.

    This is how torchvision keeps classes apart. It stays whole so that it is never quantized.
    """

    def expand(self, b: Builder, boxes: Value, groups: Value) -> Value:
        count = _require_boxes(boxes.type, boxes.type)
        pitch = c.add(b, c.reduce(b, Reduction.MAX, boxes, [0, 1]), 1)
        factors = c.reshape(b, c.cast(b, groups, boxes.dtype), (count, 1))
        return c.add(b, boxes, c.mul(b, factors, pitch))


class _AxisSamples(NamedTuple):
    """The samples of one box along one axis that lie inside the image, and a bin's full count."""

    bins: Array
    taps: tuple[tuple[Array, Array], tuple[Array, Array]]
    per_bin: int


@dataclass(frozen=True)
class RoiAlign(Op):
    """Pools bilinear samples of `[batch, height, width, channels]` into bins over each box.

    The operands are the images, boxes of `(left, top, right, bottom)`, and each box's image. The
    result is `[boxes, *bins, channels]`. Coordinates are multiplied by `scale`. If `aligned`, they
    then move back by half a pixel, and otherwise a box is at least one pixel wide.

    A bin has `samples` along each side, or one for each pixel if that is 0. It gives their mean or,
    with `maximum`, the largest weighted tap, as ONNX does. A sample outside the image is 0.
    """

    bins: tuple[int, int]
    scale: float
    samples: int
    aligned: bool
    maximum: bool = False

    def infer(self, x: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        count = _require_boxes(boxes, x)
        require(x.rank == 4 and x.size, "the input is not a batch of images")
        require(images == TensorType(DType.INT32, (count,)), "the images are not int32 indices")
        require(min(self.bins) >= 1 and 0 <= self.samples <= MOST_BIN_SAMPLES, "bad settings")
        return x.with_shape((count, *self.bins, x.shape[3]))

    def evaluate(self, x: Tensor, boxes: Tensor, images: Tensor) -> Array:
        features = x.wide
        if ((images.data < 0) | (images.data >= len(features))).any():
            raise InputError(f"a box's image is out of range for a batch of {len(features)}")
        corners = boxes.wide * self.scale - 0.5 * self.aligned
        result = np.empty((len(corners), *self.bins, features.shape[3]), features.dtype)
        for pooled, image, box in zip(result, images.data, corners, strict=True):
            rows = self._samples(box[1], box[3], self.bins[0], features.shape[1])
            columns = self._samples(box[0], box[2], self.bins[1], features.shape[2])
            pooled[...] = self._pooled(features[image], rows, columns)
        return result

    def _samples(self, start: Array, stop: Array, bins: int, extent: int) -> _AxisSamples:
        length = stop - start if self.aligned else np.maximum(stop - start, 1)
        width = length / bins
        count = self.samples or int(np.fmin(np.fmax(np.ceil(width), 0), MOST_BIN_SAMPLES))
        numbers, steps = np.indices((bins, count), start.dtype).reshape(2, -1)
        places = start + numbers * width + (steps + 0.5) * width / count
        inside = (places >= -1) & (places <= extent)
        places = places[inside].clip(0, extent - 1)
        low, fraction = places.astype(int), places % 1
        taps = (low, 1 - fraction), (np.minimum(low + 1, extent - 1), fraction)
        return _AxisSamples(numbers[inside].astype(int), taps, count)

    def _pooled(self, image: Array, rows: _AxisSamples, columns: _AxisSamples) -> Array:
        combine, neutral = (np.maximum, -np.inf) if self.maximum else (np.add, 0)
        terms = [
            image[np.ix_(ys, xs)] * np.outer(y_weights, x_weights)[..., None]
            for ys, y_weights in rows.taps
            for xs, x_weights in columns.taps
        ]
        places, count = np.ix_(rows.bins, columns.bins), max(rows.per_bin * columns.per_bin, 1)
        pooled = np.full((*self.bins, image.shape[2]), neutral, image.dtype)
        combine.at(pooled, places, combine.reduce(terms))
        if not self.maximum:
            return np.asarray(pooled / count)
        seen = np.zeros((*self.bins, 1), int)
        np.add.at(seen, places, 1)
        return np.where(seen < count, np.maximum(pooled, 0), pooled)
