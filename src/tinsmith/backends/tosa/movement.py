"""Spells in TOSA the operators that move, pick or reduce elements."""

import math

import numpy as np

from tinsmith.backends.tosa.model import Keyword, TosaTensor, TosaType, TosaWriter, expect
from tinsmith.backends.tosa.profile import MOST_AXES, MOST_JOINED
from tinsmith.backends.tosa.spelling import spells
from tinsmith.ir import DType, Node, Shape
from tinsmith.ops.indexing import Combine, Gather, Put, Take
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, replace_extent
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction


@spells(Reshape)
def _reshape(w: TosaWriter, node: Node[Reshape], x: TosaTensor) -> TosaTensor:
    return x


@spells(Transpose)
def _transpose(w: TosaWriter, node: Node[Transpose], x: TosaTensor) -> TosaTensor:
    return w.transpose(x, node.op.permutation)


@spells(Broadcast)
def _broadcast(w: TosaWriter, node: Node[Broadcast], x: TosaTensor) -> TosaTensor:
    expect(x.size, "TOSA has no empty tensors")
    return w.tile(x, node.op.shape or (1,))


@spells(Pad)
def _pad(w: TosaWriter, node: Node[Pad], x: TosaTensor) -> TosaTensor:
    fill = np.array(node.op.value, node.output.dtype.numpy).view(x.element.dtype.numpy)
    return w.pad(x, node.op.padding, fill.item())


@spells(Concat)
def _concat(w: TosaWriter, node: Node[Concat], *parts: TosaTensor) -> TosaTensor:
    axis = node.op.axis
    expect(len(parts) <= MOST_JOINED, f"TOSA joins at most {MOST_JOINED} tensors at once")
    shape = replace_extent(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return w.add("CONCAT", *parts, shape=shape, axis=axis)


def _split_at(shape: Shape, axis: int) -> tuple[int, int, int]:
    """Counts the elements before an axis, along it and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


@spells(Slice)
def _slice(w: TosaWriter, node: Node[Slice], x: TosaTensor) -> TosaTensor:
    op = node.op
    expect(node.output.type.size, "TOSA has no empty tensors")
    reaches = [(count - 1) * step for count, step in zip(op.shape, op.step, strict=True)]
    lowest = [start + min(reach, 0) for start, reach in zip(op.start, reaches, strict=True)]
    x = w.slice(x, lowest, [abs(reach) + 1 for reach in reaches] or [1])
    for axis, (reach, step) in enumerate(zip(reaches, op.step, strict=True)):
        expect(not reach or abs(step) == 1, "TOSA's slices have no step")
        if reach < 0:
            x = w.add("REVERSE", x, axis=axis)
    return x


def _index_rows(w: TosaWriter, indices: TosaTensor, rows: int) -> TosaTensor:
    expect(indices.element is TosaType.INT32, "TOSA's indices are int32")
    expect(indices.size and rows, "TOSA has no empty tensors")
    return w.tile(w.reshape(indices, (1, indices.size)), (rows, indices.size))


@spells(Take)
def _take(w: TosaWriter, node: Node[Take], x: TosaTensor, indices: TosaTensor) -> TosaTensor:
    expect(not node.op.wrap, "TOSA's indices do not count from the end")
    outer, extent, inner = _split_at(x.shape, node.op.axis)
    operands = w.reshape(x, (outer, extent, inner)), _index_rows(w, indices, outer)
    return w.add("GATHER", *operands, shape=(outer, indices.size, inner))


@spells(Put)
def _put(
    w: TosaWriter, node: Node[Put], x: TosaTensor, indices: TosaTensor, updates: TosaTensor
) -> TosaTensor:
    expect(not node.op.wrap, "TOSA's indices do not count from the end")
    expect(node.op.combine is Combine.REPLACE, "TOSA's SCATTER only replaces")
    distinct = 1 if indices.data is None else len(np.unique(indices.data))
    expect(distinct == indices.size, "the indices may repeat, which TOSA's SCATTER forbids")
    outer, extent, inner = _split_at(x.shape, node.op.axis)
    return w.add(
        "SCATTER",
        w.reshape(x, (outer, extent, inner)),
        _index_rows(w, indices, outer),
        w.reshape(updates, (outer, indices.size, inner)),
    )


@spells(Gather)
def _gather(w: TosaWriter, node: Node[Gather], x: TosaTensor, indices: TosaTensor) -> TosaTensor:
    expect(indices.element is TosaType.INT32, "TOSA's indices are int32")
    outer, extent, inner = _split_at(x.shape, node.op.axis)
    count = indices.shape[node.op.axis]

    def swapped(tensor: TosaTensor, *shape: int) -> TosaTensor:
        return w.transpose(w.reshape(tensor, shape), (0, 2, 1))

    rows = w.reshape(swapped(x, outer, extent, inner), (outer * inner, extent, 1))
    places = w.reshape(swapped(indices, outer, count, inner), (outer * inner, count))
    picked = w.add("GATHER", rows, places, shape=(outer * inner, count, 1))
    return swapped(picked, outer, inner, count)


@spells(Reduce)
def _reduce(w: TosaWriter, node: Node[Reduce], x: TosaTensor) -> TosaTensor:
    reduction = node.op.reduction
    expect(reduction is not Reduction.MEAN, "TOSA has no mean")
    shape = x.shape
    for axis in reversed(node.op.axes):
        if len(shape) > MOST_AXES:
            x = _reduce_axis(w, reduction, w.reshape(x, _split_at(shape, axis)), 1)
        else:
            x = _reduce_axis(w, reduction, x, axis)
        shape = replace_extent(shape, axis, 1)
    return x


def _reduce_axis(w: TosaWriter, reduction: Reduction, x: TosaTensor, axis: int) -> TosaTensor:
    shape = replace_extent(x.shape, axis, 1)
    if x.element is TosaType.BOOL:
        name = "REDUCE_ANY" if reduction is Reduction.MAX else "REDUCE_ALL"
    elif reduction in (Reduction.MAX, Reduction.MIN):
        name = f"REDUCE_{reduction.name}"
        return w.add(name, x, shape=shape, axis=axis, nan_mode=Keyword.PROPAGATE)
    else:
        name = "REDUCE_SUM" if reduction is Reduction.SUM else "REDUCE_PRODUCT"
    return w.add(name, x, shape=shape, axis=axis)


@spells(ArgReduce)
def _arg_reduce(w: TosaWriter, node: Node[ArgReduce], x: TosaTensor) -> TosaTensor:
    expect(node.op.largest, "TOSA has no argmin")
    expect(node.op.index_dtype is DType.INT32, "TOSA's indices are int32")
    outer, extent, inner = _split_at(x.shape, node.op.axis)
    kept = (outer,) if inner == 1 else (outer, inner)
    return w.add(
        "ARGMAX",
        w.reshape(x, (outer, extent, *kept[1:])),
        shape=kept,
        element=TosaType.INT32,
        axis=1,
        nan_mode=Keyword.PROPAGATE,
    )
