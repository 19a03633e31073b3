"""Builds the layers that only rearrange or repeat elements."""

import itertools
from collections.abc import Sequence

import numpy as np

from tinsmith.ir import Builder, DType, Shape, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.indexing import Put
from tinsmith.ops.movement import replace_extent


def full(b: Builder, shape: Sequence[int], fill: float, dtype: DType) -> Value:
    """Returns a tensor of one number, which is stored once."""
    with np.errstate(all="ignore"):
        return c.broadcast(b, constant(np.array(fill).astype(dtype.numpy)), shape)


def to_channels_last(b: Builder, x: Value, spatial_rank: int) -> Value:
    """Moves the channels of `[batch, channels, *spatial]` last, and adds a missing batch."""
    return c.move_axis(b, c.with_rank(b, x, spatial_rank + 2), 1, -1)


def to_channels_first(b: Builder, x: Value) -> Value:
    return c.move_axis(b, x, -1, 1)


def sliced(b: Builder, x: Value, axis: int, kept: range) -> Value:
    """Returns these places along an axis. Slicing `range(extent)` gives Python's own clamping."""
    if not kept:
        return constant(np.zeros(replace_extent(x.shape, axis, 0), x.dtype.numpy))
    return c.narrow(b, x, axis, kept.start, len(kept), kept.step if len(kept) > 1 else 1)


def corner(b: Builder, x: Value, shape: Shape) -> Value:
    """Returns the part of `x` that has this shape and starts at its first element."""
    for axis, extent in enumerate(shape):
        x = c.narrow(b, x, axis, 0, extent)
    return x


def flip(b: Builder, x: Value, axis: int) -> Value:
    return c.narrow(b, x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def split(b: Builder, x: Value, axis: int, counts: Sequence[int]) -> list[Value]:
    """Cuts an axis into consecutive parts of these extents."""
    edges = itertools.accumulate(counts, initial=0)
    return [sliced(b, x, axis, range(*span)) for span in itertools.pairwise(edges)]


def stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    """Joins tensors of one shape along a new axis."""
    upright = [c.reshape(b, x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    return c.concat(b, upright, axis)


def tile(b: Builder, x: Value, counts: Sequence[int]) -> Value:
    """Repeats the whole of each axis, as a broadcast along a new axis before it."""
    before: list[int] = []
    after: list[int] = []
    for count, extent in zip(counts, x.shape, strict=True):
        splits = count > 1 and extent > 1
        before += [1, extent] if splits else [extent]
        after += [count, extent] if splits else [count * extent]
    shape = [count * extent for count, extent in zip(counts, x.shape, strict=True)]
    return c.reshape(b, c.broadcast(b, c.reshape(b, x, before), after), shape)


def overwritten(b: Builder, x: Value, axis: int, places: range, values: Value) -> Value:
    """Returns `x` with these places along an axis replaced by `values`."""
    if not places:
        return x
    values = c.broadcast(b, values, replace_extent(x.shape, axis, len(places)))
    if places.step > 1:
        return b.add(Put(axis), x, constant(places, DType.INT32), values)
    head = c.narrow(b, x, axis, 0, places.start)
    tail = c.narrow(b, x, axis, places.stop, x.shape[axis] - places.stop)
    return c.concat(b, [part for part in (head, values, tail) if part.type.size], axis)


def depth_to_space(b: Builder, x: Value, block: int) -> Value:
    """Spreads the channels of `[batch, height, width, block * block * channels]` over blocks."""
    batch, height, width, depth = x.shape
    blocks = c.reshape(b, x, (batch * height, width, block, depth // block))
    spread = (batch, height * block, width * block, depth // block**2)
    return c.reshape(b, c.move_axis(b, blocks, 2, 1), spread)


def space_to_depth(b: Builder, x: Value, block: int) -> Value:
    """Gathers each block of `[batch, height, width, channels]` into the channels of one pixel."""
    batch, height, width, depth = x.shape
    blocks = c.reshape(b, x, (batch * (height // block), block, width // block, block * depth))
    gathered = (batch, height // block, width // block, depth * block**2)
    return c.reshape(b, c.move_axis(b, blocks, 1, 2), gathered)
