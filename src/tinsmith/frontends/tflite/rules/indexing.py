"""Imports slices, and the operators that read or write at indices."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinsmith.frontends.layers.indexing import index_tuples, one_hot
from tinsmith.frontends.layers.movement import sliced
from tinsmith.frontends.tflite.rule import OperatorCall, axis_within, imports
from tinsmith.ir import Builder, DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.indexing import Gather, Put, Take


def _as_indices(b: Builder, indices: Value) -> Value:
    return c.cast(b, indices, DType.INT32) if indices.dtype is DType.INT16 else indices


def _run_from(b: Builder, starts: Value, axis: int, count: int, latest: int | None = None) -> Value:
    """Returns `count` consecutive indices from `starts[axis]`, which `latest` may clamp."""
    start = c.narrow(b, starts, 0, axis, 1)
    start = start if latest is None else b.add(Clamp(0, latest), start)
    return c.add(b, start, constant(np.arange(count), starts.dtype))


@imports("SLICE", copies_codes=True)
def _slice(b: Builder, op: OperatorCall, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 reaches the end of its axis. Any other lets the start come at run time."""
    counts = op.integers(size, "size")
    require(len(counts) == x.rank, "it has not one size for each axis")
    if begin.data is None and -1 not in counts:
        for axis, count in enumerate(counts):
            require(0 <= count <= x.shape[axis], "the slice leaves its input")
            if count < x.shape[axis]:
                x = b.add(Take(axis), x, _run_from(b, begin, axis, count))
        return x
    for axis, (start, count) in enumerate(zip(op.integers(begin, "size"), counts, strict=True)):
        stop = x.shape[axis] if count == -1 else start + count
        require(0 <= start <= stop <= x.shape[axis], "the slice leaves its input")
        x = sliced(b, x, axis, range(start, stop))
    return x


@imports("STRIDED_SLICE", copies_codes=True)
def _strided_slice(b: Builder, op: OperatorCall, x: Value, *operands: Value) -> Value:
    """It is Python's `x[...]`. Masks mark the entries that are `...`, `None`, or one index."""
    options = op.options(schema.StridedSliceOptionsT)
    entries = list(zip(*(op.integers(value, "bounds") for value in operands), strict=True))
    added = sum(options.newAxisMask >> place & 1 for place in range(len(entries)))
    axis = 0
    shape: list[int] = []
    for place, (start, stop, step) in enumerate(entries):
        if options.ellipsisMask >> place & 1:
            skipped = x.rank - (len(entries) - added - 1)
            shape += x.shape[axis : axis + skipped]
            axis += skipped
        elif options.newAxisMask >> place & 1:
            shape.append(1)
        else:
            everything = range(x.shape[axis])
            first = None if options.beginMask >> place & 1 else start
            last = None if options.endMask >> place & 1 else stop
            if options.offset and last is not None:
                last += everything[first::step].start
            if options.shrinkAxisMask >> place & 1:
                x = c.narrow(b, x, axis, everything[first or 0], 1)
            else:
                x = sliced(b, x, axis, everything[first:last:step])
                shape.append(x.shape[axis])
            axis += 1
    return c.reshape(b, x, (*shape, *x.shape[axis:]))


@imports("DYNAMIC_UPDATE_SLICE", copies_codes=True)
def _update_slice(b: Builder, op: OperatorCall, x: Value, update: Value, starts: Value) -> Value:
    """Each start is clamped so that the update lies inside."""
    room = [whole - part for whole, part in zip(x.shape, update.shape, strict=True)]
    require(min(room, default=0) >= 0, "the update is larger than the tensor")
    narrowed = []
    for axis in np.flatnonzero(room).tolist():
        places = _run_from(b, starts, axis, update.shape[axis], room[axis])
        narrowed.append((axis, x, places))
        x = b.add(Take(axis), x, places)
    for axis, around, places in reversed(narrowed):
        update = b.add(Put(axis), around, places, update)
    return update


@imports("GATHER", copies_codes=True)
def _gather(b: Builder, op: OperatorCall, x: Value, indices: Value) -> Value:
    options, indices = op.options(schema.GatherOptionsT), _as_indices(b, indices)
    axis, shared = axis_within(options.axis, x.rank), options.batchDims
    if not shared:
        return b.add(Take(axis), x, indices)
    # The first axes of both operands are a batch, whose entries each have their own indices.
    shared += indices.rank if shared < 0 else 0
    require(shared <= axis and x.shape[:shared] == indices.shape[:shared], "the batches differ")
    parts = (x.shape[:shared], x.shape[shared:axis], indices.shape[shared:], x.shape[axis + 1 :])
    batch, before, count, after = map(math.prod, parts)
    spread = c.reshape(b, indices, (batch, 1, count, 1))
    source = c.reshape(b, x, (batch, before, x.shape[axis], after))
    picked = b.add(Gather(2), source, c.broadcast(b, spread, (batch, before, count, after)))
    return c.reshape(b, picked, [extent for part in parts for extent in part])


@imports("GATHER_ND", copies_codes=True)
def _gather_nd(b: Builder, op: OperatorCall, x: Value, tuples: Value) -> Value:
    require(0 < tuples.shape[-1] <= x.rank, "an index has more entries than there are axes")
    return index_tuples(b, x, _as_indices(b, tuples)).read(b)


@imports("EMBEDDING_LOOKUP", copies_codes=True)
def _embedding_lookup(b: Builder, op: OperatorCall, indices: Value, table: Value) -> Value:
    return b.add(Take(0), table, indices)


@imports("ONE_HOT")
def _one_hot(
    b: Builder, op: OperatorCall, classes: Value, depth: Value, on: Value, off: Value
) -> Value:
    (count,) = op.integers(depth, "depth")
    require(0 <= count <= max(op.output.shape, default=1 << 20), "the depth is not the result's")
    axis = axis_within(op.options(schema.OneHotOptionsT).axis, classes.rank + 1)
    return one_hot(b, classes, count, axis, on, off)
