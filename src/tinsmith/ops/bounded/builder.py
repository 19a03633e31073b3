"""Holds the builder that hides padding, and its rule for each operator.

A rule takes the builder, the operator and the operands, of which at least one is bounded. It builds
on padded values, and returns results that have their sizes.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tinsmith.errors import UnsupportedError
from tinsmith.ir import DType, Node, Op, Shape, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import indexing, windows
from tinsmith.ops.bounded.shaping import flattened, sizes_after_reshape
from tinsmith.ops.bounded.sizes import Sizes, SizeTracker, replace_size
from tinsmith.ops.contraction import Convolution, Linear, MatMul
from tinsmith.ops.deformable import DeformableWindows
from tinsmith.ops.detection import NonMaxSuppression, RoiAlign, SeparateGroups
from tinsmith.ops.elementwise import DIVISIONS, Binary, Clamp, Comparison, Elementwise
from tinsmith.ops.indexing import Gather, Put, Scatter, Take
from tinsmith.ops.linear_algebra import Cholesky, Solve
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from tinsmith.ops.normalization import Attention, GroupNorm, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, MaxPool, Resize
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, Scan, TopK
from tinsmith.ops.sampling import GridSample


class BoundedBuilder(SizeTracker):
    """A builder whose operands may be bounded. It refuses an operator that would see padding."""

    def append(self, node: Node[Op]) -> tuple[Value, ...]:
        if not any(map(self.is_bounded, node.inputs)):
            return super().append(node)
        rule = next((_RULES[kind] for kind in type(node.op).__mro__ if kind in _RULES), None)
        if rule is None:
            raise _refusal(node.op)
        results = rule(self, node.op, *node.inputs)
        return (results,) if isinstance(results, Value) else tuple(results)


def _refusal(op: Op) -> UnsupportedError:
    return UnsupportedError(
        f"{op.name} is not supported along an axis whose size varies, or depends on the data.\n"
        "Apply it before the selection, or pad the axis to a fixed size first."
    )


def _require_static(op: Op, sizes: Iterable[Value | None]) -> None:
    if any(sizes):
        raise _refusal(op)


def _broadcast_sizes(b: SizeTracker, shape: Shape, *operands: Value) -> Sizes:
    """Returns the sizes that operands give to the leading axes of a result of this shape."""

    def kept(x: Value) -> Sizes:
        return tuple(b.sizes(x)[i] if x.shape[i] == n else None for i, n in enumerate(shape))

    return b.merged(*map(kept, operands))


def _elementwise(b: SizeTracker, op: Op, *operands: Value) -> Value:
    padded = list(map(b.padded, operands))
    if isinstance(op, Binary) and op.function in DIVISIONS and operands[1].dtype.is_integer:
        padded[1] = b.filled(operands[1], 1)
    result = b.add(op, *padded)
    return b.with_sizes(result, _broadcast_sizes(b, result.shape, *operands))


def _transpose(b: SizeTracker, op: Transpose, x: Value) -> Value:
    return b.with_sizes(b.add(op, b.padded(x)), [b.sizes(x)[axis] for axis in op.permutation])


def _reshape(b: SizeTracker, op: Reshape, x: Value) -> Value:
    if sizes := sizes_after_reshape(b, x, op.shape):
        return b.with_sizes(b.add(op, b.padded(x)), sizes)
    if len(op.shape) > 1:
        raise _refusal(op)
    return flattened(b, x)


def _slice(b: SizeTracker, op: Slice, x: Value) -> Value:
    """Its bounds may have been counted from the end of the padding, so it must keep that whole."""
    axes = zip(b.sizes(x), op.shape, op.step, x.shape, strict=True)
    _require_static(op, (size for size, count, step, whole in axes if (count, step) != (whole, 1)))
    return b.with_sizes(b.add(op, b.padded(x)), b.sizes(x))


def _pad(b: SizeTracker, op: Pad, x: Value) -> Value:
    result = b.add(op, b.filled(x, op.value, (i for i, pair in enumerate(op.padding) if pair[1])))
    axes = zip(b.sizes(x), map(sum, op.padding), strict=True)
    return b.with_sizes(result, [c.add(b, n, added) if n and added else n for n, added in axes])


def _first_as_padding(b: SizeTracker, x: Value, axes: Iterable[int]) -> Value:
    """Returns `x` padded with its first slice, which changes no extreme and needs no infinity."""
    for axis in axes:
        if b.sizes(x)[axis]:
            first = c.narrow(b, b.padded(x), axis, 0, 1)
            x = b.with_sizes(b.filled(x, first, [axis]), b.sizes(x))
    return b.padded(x)


def _reduce(b: SizeTracker, op: Reduce | ArgReduce, x: Value) -> Value:
    """An empty selection has a sum, a product and a mean of NaN, but no extreme."""
    axes = op.axes if isinstance(op, Reduce) else (op.axis,)
    kind, sizes = op.reduction if isinstance(op, Reduce) else None, b.sizes(x)
    if not any(sizes[axis] for axis in axes):
        result = b.add(op, b.padded(x))
    elif kind is Reduction.MEAN:
        total = c.reduce(b, Reduction.SUM, b.filled(c.cast(b, x, _wide(x)), 0, axes), axes)
        result = c.cast(b, c.div(b, total, c.cast(b, b.count(x, axes), total.dtype)), x.dtype)
    elif kind in (Reduction.SUM, Reduction.PROD) or (kind and x.dtype is DType.BOOL):
        result = b.add(op, b.filled(x, kind in (Reduction.PROD, Reduction.MIN), axes))
    else:
        result = b.add(op, _first_as_padding(b, x, axes))
        result = b.checked(result, c.compare(b, Comparison.LESS, 0, b.count(x, axes)))
    return b.with_sizes(result, [None if i in axes else size for i, size in enumerate(sizes)])


def _wide(x: Value) -> DType:
    return DType.FLOAT32 if x.dtype is DType.FLOAT16 else x.dtype


def _top_k(b: SizeTracker, op: TopK, x: Value) -> list[Value]:
    """Pads with the worst value, which ties lose to. The result has at most the input's size."""
    least, greatest = (-math.inf, math.nan) if x.dtype.is_float else x.dtype.limits
    results = b.add_multiple(op, b.filled(x, least if op.largest else greatest, [op.axis]))
    size = b.sizes(x)[op.axis]
    if size and op.k < x.shape[op.axis]:
        size = b.add(Clamp(None, op.k), size)
    return [b.with_sizes(result, replace_size(b.sizes(x), op.axis, size)) for result in results]


def _softmax(b: SizeTracker, op: Softmax, x: Value) -> Value:
    return b.with_sizes(b.add(op, b.filled(x, -math.inf, [op.axis])), b.sizes(x))


def _row_norm(b: SizeTracker, op: Op, x: Value, *parameters: Value) -> Value:
    _require_static(op, b.sizes(x)[-1:])
    return b.with_sizes(b.add(op, b.padded(x), *parameters), b.sizes(x))


def _linear(b: SizeTracker, op: Linear, x: Value, weight: Value, bias: Value) -> Value:
    depth = b.merged(b.sizes(x)[-1:], b.sizes(weight)[-1:])[0]
    rows, columns = (_zero_beyond(b, v, v.rank - 1, depth) for v in (x, weight))
    result = b.add(op, rows, columns, b.padded(bias))
    return b.with_sizes(result, (*b.sizes(x)[:-1], b.sizes(weight)[0]))


def _matmul(b: SizeTracker, op: MatMul, x: Value, y: Value) -> Value:
    depth = b.merged(b.sizes(x)[-1:], b.sizes(y)[-2:-1])[0]
    result = b.add(op, _zero_beyond(b, x, x.rank - 1, depth), _zero_beyond(b, y, y.rank - 2, depth))
    batch = _broadcast_sizes(b, result.shape[:-2], x, y)
    return b.with_sizes(result, (*batch, b.sizes(x)[-2], b.sizes(y)[-1]))


def _zero_beyond(b: SizeTracker, x: Value, axis: int, size: Value | None) -> Value:
    """Both operands of a product need this, since zero times a NaN in the padding is NaN."""
    return b.filled(b.with_size(x, axis, size), 0, [axis])


def _attention(b: SizeTracker, op: Attention, q: Value, k: Value, v: Value, *masks: Value) -> Value:
    _require_static(op, (size for x in (q, k, v) for size in b.sizes(x)[1::2]))
    (keys,) = b.merged(b.sizes(k)[2:3], b.sizes(v)[2:3])
    if keys:
        mask = b.padded(masks[0]) if masks else constant([[[[0]]]], q.dtype)
        mask = c.broadcast(b, mask, (*mask.shape[:3], k.shape[2]))
        masks = (b.filled(b.with_size(mask, 3, keys), -math.inf),)
    pairs = (_zero_beyond(b, x, 2, keys) for x in (k, v))
    return b.with_sizes(b.add(op, b.padded(q), *pairs, *map(b.padded, masks)), b.sizes(q))


def _over_batch(batched: int) -> Callable[..., Sequence[Value]]:
    """Returns the rule for an operator that treats each item of a batch alone.

    Its first `batched` operands and all its results have the batch as their first axis.
    """

    def rule(b: SizeTracker, op: Op, *operands: Value) -> list[Value]:
        _require_static(op, (size for x in operands[:batched] for size in b.sizes(x)[1:]))
        _require_static(op, (size for x in operands[batched:] for size in b.sizes(x)))
        (size,) = b.merged(*(b.sizes(x)[:1] for x in operands[:batched]))
        return [b.with_size(y, 0, size) for y in b.add_multiple(op, *map(b.padded, operands))]

    return rule


def _suppression(b: SizeTracker, op: NonMaxSuppression, *operands: Value) -> Sequence[Value]:
    boxes, scores, candidates, groups = map(b.padded, operands)
    sizes = b.merged(*(b.sizes(x)[:1] for x in operands))
    return b.add_multiple(
        op, boxes, scores, b.filled(b.with_sizes(candidates, sizes), False), groups
    )


def _separate_groups(b: SizeTracker, op: SeparateGroups, boxes: Value, groups: Value) -> Value:
    result = b.add(op, _first_as_padding(b, boxes, [0]), b.padded(groups))
    return b.with_sizes(result, b.sizes(boxes))


def _roi_align(b: SizeTracker, op: RoiAlign, x: Value, boxes: Value, images: Value) -> Value:
    _require_static(op, b.sizes(x))
    (size,) = b.merged(b.sizes(boxes)[:1], b.sizes(images))
    return b.with_size(
        b.add(op, x, *(_zero_beyond(b, v, 0, size) for v in (boxes, images))), 0, size
    )


_RULES: dict[type, Callable[..., Any]] = {
    # A running sum looks only backwards, so like an elementwise operator it never reads padding.
    **dict.fromkeys((Elementwise, Broadcast, Scan), _elementwise),
    **dict.fromkeys((Reduce, ArgReduce), _reduce),
    **dict.fromkeys((LayerNorm, RmsNorm), _row_norm),
    **dict.fromkeys((Put, Scatter), indexing.write),
    **dict.fromkeys((Resize, Cholesky), _over_batch(1)),
    Convolution: windows.convolution,
    MaxPool: windows.max_pool,
    AveragePool: windows.average_pool,
    GroupNorm: windows.group_norm,
    **dict.fromkeys((GridSample, DeformableWindows, Solve), _over_batch(2)),
    Transpose: _transpose,
    Reshape: _reshape,
    Slice: _slice,
    Pad: _pad,
    Concat: indexing.concat,
    Take: indexing.take,
    Gather: indexing.gather,
    TopK: _top_k,
    Softmax: _softmax,
    Linear: _linear,
    MatMul: _matmul,
    Attention: _attention,
    NonMaxSuppression: _suppression,
    SeparateGroups: _separate_groups,
    RoiAlign: _roi_align,
}
