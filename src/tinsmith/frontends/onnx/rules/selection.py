"""Imports the operators whose results have a size that depends on the data.

Such a result is a bounded tensor: see `ops/bounded`. The rules in `TAKES_BOUNDED` work on it, and
it must be reduced or scattered back before it reaches an output.
"""

import numpy as np

from tinsmith.frontends.layers.movement import split, stack
from tinsmith.frontends.onnx.rule import NodeSite, axis_of, onnx
from tinsmith.ir import DType, Value, constant, require
from tinsmith.ops import bounded, control
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.control import Values
from tinsmith.ops.detection import non_max_suppression
from tinsmith.ops.elementwise import BinaryFunction, Comparison
from tinsmith.ops.indexing import Take

_NAMES = (
    "Abs Add And Cast CastLike Ceil Clip Concat Div Equal Erf Exp Floor Gather GatherND Gemm"
    " Greater GreaterOrEqual Identity Less LessOrEqual Log MatMul Max Min Mod Mul Neg Not Or Pow"
    " Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Round"
    " ScatterND Shape Sigmoid Slice Split Sqrt Squeeze Sub Sum Tanh Transpose Unsqueeze Where"
    " Xor"
)
TAKES_BOUNDED = frozenset(_NAMES.split())
"""The operators whose rules never take the bound of an axis for its real size."""


@onnx("NonZero")
def nonzero(b: NodeSite, x: Value) -> Value:
    if (known := b.known.array(x)) is not None:
        return constant(np.argwhere(known).T, DType.INT64)
    return c.cast(b, stack(b, bounded.nonzero(b, x), 0), DType.INT64)


@onnx("Compress")
def compress(b: NodeSite, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = c.reshape(b, x, [x.type.size]) if axis is None else x
    axis = axis_of(axis or 0, x.rank)
    if (known := b.known.array(condition)) is not None:
        return b.add(Take(axis), x, constant(np.flatnonzero(known), DType.INT64))
    return bounded.compress(b, c.narrow(b, x, axis, 0, condition.type.size), condition, axis)


@onnx("NonMaxSuppression")
def suppress(
    b: NodeSite,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Gives a row of image, class and box for each box that is kept, by a loop over the classes."""
    images, classes, count = scores.shape
    limit = min(b.integer(most or 0), count)
    if limit <= 0:
        return constant(np.zeros((0, 3)), DType.INT64)
    threshold = float(b.steering(overlap).item()) if overlap else 0.0
    require(boxes.shape == (images, count, 4), "the boxes do not fit the scores")
    first, second = split(b, boxes, 2, [2, 2])
    if center_point_box:
        half = c.mul(b, second, 0.5)
        first, second = c.sub(b, first, half), c.add(b, first, half)
    sides = [c.binary(b, pick, first, second) for pick in (BinaryFunction.MIN, BinaryFunction.MAX)]
    corners = c.concat(b, sides, 2)

    def one_class(inner: NodeSite, _: Values, slices: Values) -> tuple[Values, Values]:
        own, image = slices
        passes = least_score and c.compare(inner, Comparison.LESS, least_score, own)
        seen = inner.add(Take(0), corners, image)
        return [], non_max_suppression(inner, seen, own, threshold, limit=limit, candidates=passes)

    pairs = np.indices((images, classes)).reshape(2, -1)
    rows = c.reshape(b, scores, (images * classes, count))
    _, (kept, counts) = control.scan(b, one_class, [], [rows, constant(pairs[0], DType.INT32)])
    labels = [constant(labels.repeat(limit), DType.INT32) for labels in pairs]
    table = stack(b, [*labels, c.reshape(b, kept, [kept.type.size])], 1)
    ends = c.reshape(b, counts, (images * classes, 1))
    is_kept = c.compare(b, Comparison.LESS, iota(limit, 1, 2, DType.INT32), ends)
    return c.cast(
        b, bounded.compress(b, table, c.reshape(b, is_kept, table.shape[:1]), 0), DType.INT64
    )
