"""Imports the operators that join, cut, pad and rearrange tensors."""

import math

from ai_edge_litert import schema_py_generated as schema

from tinsmith.frontends.layers import movement
from tinsmith.frontends.layers.padding import Border, bordered, cropped, padded
from tinsmith.frontends.tflite.rule import OperatorCall, activated, axis_within, imports
from tinsmith.ir import Builder, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.movement import replace_extent


@imports("CONCATENATION")
def _concatenation(b: Builder, op: OperatorCall, *parts: Value) -> Value:
    options = op.options(schema.ConcatenationOptionsT)
    filled = [part for part in parts if part.type.size] or parts
    joined = c.concat(b, filled, axis_within(options.axis, parts[0].rank))
    return activated(b, joined, options.fusedActivationFunction)


@imports("PACK")
def _pack(b: Builder, op: OperatorCall, *parts: Value) -> Value:
    axis = axis_within(op.options(schema.PackOptionsT).axis, parts[0].rank + 1)
    return movement.stack(b, parts, axis)


@imports("UNPACK", copies_codes=True)
def _unpack(b: Builder, op: OperatorCall, x: Value) -> list[Value]:
    axis = axis_within(op.options(schema.UnpackOptionsT).axis, x.rank)
    require(x.shape[axis] == len(op.operator.outputs), "it has more or fewer outputs")
    parts = movement.split(b, x, axis, [1] * x.shape[axis])
    return [c.reshape(b, part, replace_extent(x.shape, axis)) for part in parts]


@imports("SPLIT", copies_codes=True)
def _split(b: Builder, op: OperatorCall, axis: Value, x: Value) -> list[Value]:
    (along,), count = op.axes(axis, x.rank), len(op.operator.outputs)
    require(x.shape[along] % count == 0, "the axis does not divide evenly")
    return movement.split(b, x, along, [x.shape[along] // count] * count)


@imports("SPLIT_V", copies_codes=True)
def _split_v(b: Builder, op: OperatorCall, x: Value, sizes: Value, axis: Value) -> list[Value]:
    (along,), counts = op.axes(axis, x.rank), op.integers(sizes, "sizes")
    if -1 in counts:
        counts[counts.index(-1)] = x.shape[along] - sum(counts) - 1
    require(sum(counts) == x.shape[along] and min(counts) >= 0, "the sizes do not fill the axis")
    return movement.split(b, x, along, counts)


@imports("TRANSPOSE", copies_codes=True)
def _transpose(b: Builder, op: OperatorCall, x: Value, permutation: Value) -> Value:
    return c.transpose(b, x, op.axes(permutation, x.rank))


@imports("REVERSE_V2", copies_codes=True)
def _reverse(b: Builder, op: OperatorCall, x: Value, axes: Value) -> Value:
    for axis in op.axes(axes, x.rank):
        x = movement.flip(b, x, axis)
    return x


def _amounts(op: OperatorCall, pairs: Value) -> list[tuple[int, int]]:
    flat = op.integers(pairs, "padding")
    require(min(flat, default=0) >= 0, "the padding is negative")
    return list(zip(flat[::2], flat[1::2], strict=True))


@imports("PAD", "PADV2", copies_codes=True)
def _pad(b: Builder, op: OperatorCall, x: Value, pairs: Value, fill: Value | None = None) -> Value:
    amounts = _amounts(op, pairs)
    if fill is None or fill.data is not None:
        return padded(b, x, amounts, 0 if fill is None or fill.data is None else fill.data.item())
    for axis, pair in enumerate(amounts):
        head, tail = (replace_extent(x.shape, axis, count) for count in pair)
        ends = [c.broadcast(b, c.reshape(b, fill, ()), shape) for shape in (head, tail)]
        x = c.concat(b, [ends[0], x, ends[1]], axis)
    return x


@imports("MIRROR_PAD", copies_codes=True)
def _mirror_pad(b: Builder, op: OperatorCall, x: Value, pairs: Value) -> Value:
    reflects = op.options(schema.MirrorPadOptionsT).mode == schema.MirrorPadMode.REFLECT
    return bordered(b, x, _amounts(op, pairs), Border.REFLECT if reflects else Border.SYMMETRIC)


@imports("DEPTH_TO_SPACE", copies_codes=True)
def _depth_to_space(b: Builder, op: OperatorCall, x: Value) -> Value:
    return movement.depth_to_space(b, x, op.options(schema.DepthToSpaceOptionsT).blockSize)


@imports("SPACE_TO_DEPTH", copies_codes=True)
def _space_to_depth(b: Builder, op: OperatorCall, x: Value) -> Value:
    return movement.space_to_depth(b, x, op.options(schema.SpaceToDepthOptionsT).blockSize)


@imports("SPACE_TO_BATCH_ND", copies_codes=True)
def _space_to_batch(b: Builder, op: OperatorCall, x: Value, block: Value, pairs: Value) -> Value:
    """Each place within a block becomes a batch of its own, before the old batch axis."""
    sides = op.integers(block, "block")
    x = padded(b, x, [(0, 0), *_amounts(op, pairs), (0, 0)])
    batch, *extents, channels = x.shape
    counts = [extent // side for extent, side in zip(extents, sides, strict=True)]
    parted = [n for pair in zip(counts, sides, strict=True) for n in pair]
    last = len(parted) + 1
    order = (*range(2, last, 2), 0, *range(1, last, 2), last)
    moved = c.transpose(b, c.reshape(b, x, (batch, *parted, channels)), order)
    return c.reshape(b, moved, (batch * math.prod(sides), *counts, channels))


@imports("BATCH_TO_SPACE_ND", copies_codes=True)
def _batch_to_space(b: Builder, op: OperatorCall, x: Value, block: Value, crops: Value) -> Value:
    sides = op.integers(block, "block")
    (batches, *counts, channels), rank = x.shape, len(sides)
    batch = batches // math.prod(sides)
    interleaved = (axis for side in range(rank) for axis in (rank + 1 + side, side))
    blocks = c.reshape(b, x, (*sides, batch, *counts, channels))
    moved = c.transpose(b, blocks, (rank, *interleaved, 2 * rank + 1))
    extents = [count * side for count, side in zip(counts, sides, strict=True)]
    amounts = [(-before, -after) for before, after in _amounts(op, crops)]
    return cropped(b, c.reshape(b, moved, (batch, *extents, channels)), [(0, 0), *amounts])
