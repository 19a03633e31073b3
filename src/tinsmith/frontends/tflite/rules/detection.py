"""Imports the custom operator that ends an SSD: it decodes boxes, and suppresses overlapping ones.

Its outputs are the boxes, their classes, their scores and their count, all as floats. The entries
past the count are zeros.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flatbuffers import flexbuffers

from tinsmith.frontends.layers.padding import padded
from tinsmith.frontends.tflite.rule import OperatorCall, imports
from tinsmith.ir import Builder, DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.control import scan
from tinsmith.ops.detection import non_max_suppression
from tinsmith.ops.elementwise import Comparison, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.reduction import Reduction, TopK

_MOST_DETECTIONS = 1 << 16


@dataclass(frozen=True)
class _DetectionOptions:
    """The operator's options, under their names in the file."""

    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.0
    num_classes: int = 0
    y_scale: float = 0.0
    x_scale: float = 0.0
    h_scale: float = 0.0
    w_scale: float = 0.0

    @staticmethod
    def of(raw: memoryview) -> "_DetectionOptions":
        stored = flexbuffers.GetRoot(bytes(raw)).AsMap
        found = {}
        for name, default in vars(_DetectionOptions()).items():
            with contextlib.suppress(KeyError):
                entry = stored[name]
                require(entry.IsNumeric or entry.IsBool, f"its option {name} is no number")
                found[name] = type(default)(entry.Value)
        return _DetectionOptions(**found)


@dataclass(frozen=True)
class _Detections:
    """For each place in the outputs: its anchor, class and score, and whether it holds anything."""

    anchors: Value
    classes: Value
    scores: Value
    is_filled: Value
    count: Value


@imports("TFLite_Detection_PostProcess")
def _post_process(
    b: Builder, op: OperatorCall, encodings: Value, scores: Value, anchors: Value
) -> list[Value]:
    options = _DetectionOptions.of(op.operator.options)
    (batch, count, columns), classes = scores.shape, options.num_classes
    require(batch == 1 and 0 <= columns - classes <= 1, "the scores do not fit the options")
    places = options.max_detections * options.max_classes_per_detection
    limits = (options.max_detections, places, options.detections_per_class)
    require(all(0 < limit <= _MOST_DETECTIONS for limit in limits), "a limit is out of range")
    boxes = _corners(b, options, c.reshape(b, encodings, encodings.shape[1:]), anchors)
    # A further first column is the background's.
    scores = c.narrow(b, c.reshape(b, scores, (count, columns)), 1, columns - classes, classes)
    found = (_by_class if options.use_regular_nms else _by_anchor)(b, options, boxes, scores)

    def output(rows: Value) -> Value:
        mask = c.reshape(b, found.is_filled, (rows.shape[0], *(1,) * (rows.rank - 1)))
        kept = c.select(b, mask, c.cast(b, rows, DType.FLOAT32), 0.0)
        spare = [(0, places - rows.shape[0]), *[(0, 0)] * (rows.rank - 1)]
        return c.with_rank(b, padded(b, kept, spare), rows.rank + 1)

    parts = b.add(Take(0), boxes, found.anchors), found.classes, found.scores
    return [*map(output, parts), c.reshape(b, c.cast(b, found.count, DType.FLOAT32), (1,))]


def _corners(b: Builder, options: _DetectionOptions, encodings: Value, anchors: Value) -> Value:
    """Both operands have a row for each box, which starts with its centre and then its size."""
    shift, growth, centre, size = (
        c.narrow(b, rows, 1, start, 2) for rows in (encodings, anchors) for start in (0, 2)
    )
    shift = c.div(b, shift, constant([options.y_scale, options.x_scale], DType.FLOAT32))
    growth = c.div(b, growth, constant([options.h_scale, options.w_scale], DType.FLOAT32))
    middle = c.add(b, c.mul(b, shift, size), centre)
    half = c.mul(b, c.unary(b, UnaryFunction.EXP, growth), c.mul(b, size, 0.5))
    return c.concat(b, [c.sub(b, middle, half), c.add(b, middle, half)], 1)


def _suppressed(
    b: Builder, options: _DetectionOptions, boxes: Value, scores: Value, limit: int
) -> tuple[Value, Value, Value]:
    """Returns the kept boxes' indices, which of those entries are real, and how many are."""
    candidates = c.compare(b, Comparison.LESS_EQUAL, options.nms_score_threshold, scores)
    indices, count = non_max_suppression(
        b, boxes, scores, options.nms_iou_threshold, limit=limit, candidates=candidates
    )
    places = constant(np.arange(limit), DType.INT32)
    return indices, c.compare(b, Comparison.LESS, places, count), count


def _by_anchor(b: Builder, options: _DetectionOptions, boxes: Value, scores: Value) -> _Detections:
    """Suppresses once, by each box's best score, and then lists each kept box's best classes."""
    best = c.reshape(b, c.reduce(b, Reduction.MAX, scores, [1]), scores.shape[:1])
    anchors, is_filled, count = _suppressed(b, options, boxes, best, options.max_detections)
    each = options.max_classes_per_detection
    listed = min(each, options.num_classes)
    top = b.add_multiple(TopK(listed, 1, True, DType.INT32), b.add(Take(0), scores, anchors))

    def flat(rows: Value) -> Value:
        """Gives each box `each` places, of which the first `listed` hold its entries."""
        columns = c.reshape(b, rows, (rows.shape[0], rows.type.size // rows.shape[0]))
        spread = padded(b, c.broadcast(b, columns, top[0].shape), [(0, 0), (0, each - listed)])
        return c.reshape(b, spread, (spread.type.size,))

    return _Detections(flat(anchors), flat(top[1]), flat(top[0]), flat(is_filled), count)


def _by_class(b: Builder, options: _DetectionOptions, boxes: Value, scores: Value) -> _Detections:
    """Suppresses within each class, and then keeps the best of all classes."""
    limit = min(options.detections_per_class, options.max_detections, scores.shape[0])

    def one_class(
        inner: Builder, _: Sequence[Value], column: Sequence[Value]
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        anchors, is_filled, _count = _suppressed(inner, options, boxes, column[0], limit)
        kept = inner.add(Take(0), column[0], anchors)
        return (), (anchors, c.select(inner, is_filled, kept, -np.inf))

    _, found = scan(b, one_class, [], [c.move_axis(b, scores, 0, 1)])
    anchors, kept = (c.reshape(b, rows, (rows.type.size,)) for rows in found)
    top = TopK(min(options.max_detections, kept.type.size), 0, True, DType.INT32)
    best, places = b.add_multiple(top, kept)
    is_filled = c.compare(b, Comparison.LESS, -np.inf, best)
    count = c.reduce(b, Reduction.SUM, c.cast(b, is_filled, DType.INT32), [0])
    classes = c.div(b, places, limit)
    return _Detections(b.add(Take(0), anchors, places), classes, best, is_filled, count)
