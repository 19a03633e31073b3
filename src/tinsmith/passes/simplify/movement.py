"""Merges neighbouring movement operators, and drops those that move nothing."""

import itertools

from tinsmith.ir import Node, Op, Replacement, Rewriter, Value, rule
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import (
    Broadcast,
    Concat,
    Pad,
    Reshape,
    Slice,
    Transpose,
    replace_extent,
)
from tinsmith.passes.layout.axes import permute
from tinsmith.passes.matching import pointwise_operands


@rule(Reshape, Broadcast, Pad, Slice, Transpose)
def drop_identity(b: Rewriter, node: Node[Op]) -> Replacement:
    """Reshape(x) -> x, if the shape stays, and likewise for the others."""
    (x,) = node.inputs
    match node.op:
        case Transpose(permutation) if list(permutation) != sorted(permutation):
            return None
        case Slice(start) if any(start):
            return None
    return x if x.shape == node.output.shape else None


@rule(Reshape, Broadcast)
def keep_the_last(b: Rewriter, node: Node[Op]) -> Replacement:
    """Reshape(Reshape(x)) -> Reshape(x), and likewise for Broadcast."""
    inner = node.inputs[0].made_by(type(node.op))
    return b.add(node.op, *inner.inputs) if inner else None


@rule(Transpose)
def merge_transposes(b: Rewriter, node: Node[Transpose]) -> Replacement:
    """Transpose(Transpose(x)) -> Transpose(x)."""
    if not (inner := node.inputs[0].made_by(Transpose)):
        return None
    return c.transpose(b, inner.inputs[0], permute(inner.op.permutation, node.op.permutation))


@rule(Slice)
def merge_slices(b: Rewriter, node: Node[Slice]) -> Replacement:
    """Slice(Slice(x)) -> Slice(x)."""
    if not (inner := node.inputs[0].made_by(Slice)):
        return None
    axes = list(zip(inner.op.start, inner.op.step, node.op.start, node.op.step, strict=True))
    starts = tuple(first + stride * start for first, stride, start, _ in axes)
    steps = tuple(stride * step for _, stride, _, step in axes)
    return b.add(Slice(starts, node.op.shape, steps), *inner.inputs)


@rule(Slice)
def slice_one_part(b: Rewriter, node: Node[Slice]) -> Replacement:
    """Slice(Concat(x, y)) -> Slice(x), if it reads nothing of y."""
    if not (concat := node.inputs[0].made_by(Concat)):
        return None
    op, axis = node.op, concat.op.axis
    start = op.start[axis]
    for part in concat.inputs:
        ends = (start, start + (op.shape[axis] - 1) * op.step[axis])
        if all(0 <= end < part.shape[axis] for end in ends):
            return b.add(Slice(replace_extent(op.start, axis, start), op.shape, op.step), part)
        start -= part.shape[axis]
    return None


@rule(Slice)
def slice_before_broadcast(b: Rewriter, node: Node[Slice]) -> Replacement:
    """Slice(Broadcast(x)) -> Broadcast(Slice(x))."""
    if not (broadcast := node.inputs[0].made_by(Broadcast)):
        return None
    (x,), op = broadcast.inputs, node.op
    starts = tuple(0 if n == 1 else start for n, start in zip(x.shape, op.start, strict=True))
    shape = tuple(1 if n == 1 else count for n, count in zip(x.shape, op.shape, strict=True))
    return c.broadcast(b, b.add(Slice(starts, shape, op.step), x), op.shape)


@rule(Concat)
def flatten_concat(b: Rewriter, node: Node[Concat]) -> Replacement:
    """Concat(Concat(x, y), empty, z) -> Concat(x, y, z), and Concat(x) -> x."""
    axis = node.op.axis
    parts: list[Value] = []
    for part in node.inputs:
        inner = part.made_by(Concat)
        if inner and inner.op.axis == axis and b.has_one_use(part):
            parts += inner.inputs
        elif part.shape[axis]:
            parts.append(part)
    if len(parts) > 1 and tuple(parts) == node.inputs:
        return None
    return c.concat(b, parts or node.inputs[:1], axis)


@rule(Take)
def take_as_slice(b: Rewriter, node: Node[Take]) -> Replacement:
    """Take(x, [2, 4, 6]) -> Slice(x)."""
    (x, indices), axis = node.inputs, node.op.axis
    if indices.data is None or not indices.type.size:
        return None
    extent = x.shape[axis]
    places = [i + extent if i < 0 and node.op.wrap else i for i in indices.data.ravel().tolist()]
    step, *others = {right - left for left, right in itertools.pairwise(places)} or {1}
    if others or step == 0 or min(places) < 0 or max(places) >= extent:
        return None
    return c.reshape(b, c.narrow(b, x, axis, places[0], len(places), step), node.output.shape)


@rule(Elementwise)
def broadcast_last(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(Broadcast(x), y) -> f(x, y), with a Broadcast after it if that is too small."""
    operands, others = pointwise_operands(node)
    sources = [inner.inputs[0] if (inner := x.made_by(Broadcast)) else x for x in operands]
    if sources == list(operands):
        return None
    return c.broadcast(b, b.add(node.op, *sources, *others), node.output.shape)


RULES = (
    drop_identity,
    keep_the_last,
    merge_transposes,
    merge_slices,
    slice_one_part,
    slice_before_broadcast,
    flatten_concat,
    take_as_slice,
    broadcast_last,
)
