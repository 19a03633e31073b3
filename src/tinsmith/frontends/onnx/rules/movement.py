"""Imports the operators that reshape, cut, join and pad tensors."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.frontends.layers import movement, padding
from tinsmith.frontends.layers.indexing import reverse_sequences
from tinsmith.frontends.onnx.rule import Ints, NodeSite, axis_of, begin_end_pairs, only_moves, onnx
from tinsmith.frontends.onnx.tensors import Item
from tinsmith.ir import DType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.elementwise import Comparison


@onnx("Identity", any_item=True)
def identity(b: NodeSite, x: Item = None) -> Item:
    return x


@onnx("Reshape", any_item=True)
@only_moves
def reshape(b: NodeSite, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """Imports `Reshape`, where 0 keeps the input's extent and -1 takes what is left."""
    extents = [n if n or allowzero else x.shape[axis] for axis, n in enumerate(b.ints(shape))]
    if extents.count(-1) == 1:
        extents[extents.index(-1)] = x.type.size // max(-math.prod(extents), 1)
    return c.reshape(b, x, extents)


@onnx("Flatten", any_item=True)
@only_moves
def flatten(b: NodeSite, x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is outside the tensor")
    return c.reshape(b, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@onnx("Squeeze", any_item=True)
@only_moves
def squeeze(b: NodeSite, x: Value, axes: Ints | None = None) -> Value:
    if axes is None:
        b.require_fixed(x)
        return c.reshape(b, x, [extent for extent in x.shape if extent != 1])
    dropped = {axis_of(axis, x.rank) for axis in b.ints(axes)}
    return c.reshape(b, x, [n for axis, n in enumerate(x.shape) if axis not in dropped])


@onnx("Unsqueeze", any_item=True)
@only_moves
def unsqueeze(b: NodeSite, x: Value, axes: Ints) -> Value:
    shape, added = list(x.shape), b.ints(axes)
    for axis in sorted(axis_of(axis, x.rank + len(added)) for axis in added):
        shape.insert(axis, 1)
    return c.reshape(b, x, shape)


@onnx("Transpose", any_item=True)
@only_moves
def transpose(b: NodeSite, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return c.transpose(b, x, range(x.rank)[::-1] if perm is None else perm)


@onnx("Expand")
def expand(b: NodeSite, x: Value, shape: Value) -> Value:
    return c.broadcast(b, x, np.broadcast_shapes(x.shape, tuple(b.ints(shape))))


@onnx("Tile")
def tile(b: NodeSite, x: Value, repeats: Value) -> Value:
    return movement.tile(b, x, b.ints(repeats))


@onnx("Concat")
def concat(b: NodeSite, *parts: Value, axis: int) -> Value:
    filled = [part for part in parts if part.type.size] or parts
    return c.concat(b, filled, axis_of(axis, filled[0].rank))


@onnx("Split")
def split_axis(
    b: NodeSite, x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    """Imports `Split`. Without sizes, the parts are equal but for a smaller last one."""
    axis = axis_of(axis, x.rank)
    extent, counts = x.shape[axis], [] if split is None else b.ints(split)
    if not counts:
        most = -(-extent // b.output_count)
        counts = [len(range(extent)[i * most : (i + 1) * most]) for i in range(b.output_count)]
    require(sum(counts) == extent and min(counts) >= 0, "the parts do not add up to the axis")
    return movement.split(b, x, axis, counts)


@onnx("Slice", any_item=True)
@only_moves
def slice_axes(
    b: NodeSite,
    x: Value,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Value:
    firsts = b.ints(starts)
    along = range(len(firsts)) if axes is None else b.ints(axes)
    strides = [1] * len(firsts) if steps is None else b.ints(steps)
    for given, start, end, step in zip(along, firsts, b.ints(ends), strides, strict=True):
        axis = axis_of(given, x.rank)
        # Unlike Python, ONNX moves a start that lies before the axis onto its first element.
        start = max(start, -x.shape[axis])
        x = movement.sliced(b, x, axis, range(x.shape[axis])[start:end:step])
    return x


@onnx("Pad")
def pad(
    b: NodeSite,
    x: Value,
    pads: Ints,
    value: Value | float | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
) -> Value:
    along = range(x.rank) if axes is None else [axis_of(axis, x.rank) for axis in b.ints(axes)]
    given = dict(zip(along, begin_end_pairs(b.ints(pads)), strict=True))
    amounts = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode != "constant":
        border = padding.Border(mode)
        return padding.bordered(b, padding.cropped(b, x, amounts), amounts, border)
    if not isinstance(value, Value) or not value.type.size:
        return padding.padded(b, x, amounts, value if isinstance(value, float) else 0)
    if (fill := b.known.array(value)) is not None:
        return padding.padded(b, x, amounts, fill.item())
    inside = padding.padded(b, movement.full(b, x.shape, True, DType.BOOL), amounts)
    return c.select(b, inside, padding.padded(b, x, amounts), c.reshape(b, value, ()))


@onnx("DepthToSpace")
def depth_to_space(b: NodeSite, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "CRD":
        blocks = c.reshape(b, x, (batch * channels, blocksize, blocksize, height, width))
        spread = c.transpose(b, blocks, (0, 3, 1, 4, 2))
        return c.reshape(b, spread, (batch, channels, height * blocksize, width * blocksize))
    require(mode == "DCR", f"there is no mode {mode}")
    spread = movement.depth_to_space(b, movement.to_channels_last(b, x, 2), blocksize)
    return movement.to_channels_first(b, spread)


@onnx("SpaceToDepth")
def space_to_depth(b: NodeSite, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    if mode == "CRD":
        blocks = c.reshape(b, x, (batch * channels, rows, blocksize, columns, blocksize))
        gathered = c.transpose(b, blocks, (0, 2, 4, 1, 3))
        return c.reshape(b, gathered, (batch, channels * blocksize**2, rows, columns))
    require(mode == "DCR", f"there is no mode {mode}")
    gathered = movement.space_to_depth(b, movement.to_channels_last(b, x, 2), blocksize)
    return movement.to_channels_first(b, gathered)


@onnx("Trilu")
def triangle(b: NodeSite, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = (iota(x.shape[axis - 2], axis, 2, DType.INT64) for axis in (0, 1))
    diagonal = c.add(b, rows, 0 if k is None else c.reshape(b, k, ()))
    ordered = (diagonal, columns) if upper else (columns, diagonal)
    return c.select(b, c.compare(b, Comparison.LESS_EQUAL, *ordered), x, 0)


@onnx("ReverseSequence")
def reverse(
    b: NodeSite, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    require({batch_axis, time_axis} == {0, 1}, "time and the batch are not the first two axes")
    return reverse_sequences(b, x, lengths, time_axis, batch_axis)
