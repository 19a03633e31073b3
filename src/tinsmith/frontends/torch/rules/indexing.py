"""Imports reads and writes at indices. An index that comes at run time is checked then."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.torch.rule import Site, along, aten
from tinsmith.frontends.torch.rules.arithmetic import add
from tinsmith.ir import Builder, DType, Shape, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.indexing import Combine, Gather, Put, Take
from tinsmith.ops.movement import replace_extent

Indices = Sequence[Value | None]


@aten("embedding")
def embedding(b: Site, weight: Value, indices: Value, *_: object) -> Value:
    return b.add(Take(0), weight, indices)


@aten("index_select")
def index_select(b: Site, x: Value, dim: int, indices: Value) -> Value:
    x, axis = along(b, x, dim)
    return b.add(Take(axis), x, indices)


@aten("take")
def take(b: Site, x: Value, indices: Value) -> Value:
    return b.add(Take(0, wrap=True), c.reshape(b, x, [x.type.size]), indices)


@aten("select select_copy")
def select(b: Site, x: Value, dim: int, index: int | Value) -> Value:
    if isinstance(index, Value):
        return b.add(Take(dim % x.rank, wrap=True), x, index)
    return c.narrow(b, x, dim % x.rank, index % x.shape[dim], 1)


def corner(b: Builder, x: Value, shape: Shape) -> Value:
    """Returns the part of `x` that has this shape and starts at its first element."""
    for axis, extent in enumerate(shape):
        x = c.narrow(b, x, axis, 0, extent)
    return x


@aten("gather")
def gather(b: Site, x: Value, dim: int, indices: Value, *, sparse_grad: bool = False) -> Value:
    x, axis = along(b, x, dim)
    indices = c.with_rank(b, indices, x.rank)
    return b.add(
        Gather(axis), corner(b, x, replace_extent(indices.shape, axis, x.shape[axis])), indices
    )


@dataclass(frozen=True)
class _AdvancedIndex:
    """Advanced indexing, as one index along one axis of a rearranged tensor.

    The indexed axes merge in place if they are neighbours, and in front otherwise.
    """

    order: list[int]
    merged: Value
    axis: int
    index: Value

    @staticmethod
    def of(b: Builder, x: Value, indices: Indices) -> "_AdvancedIndex":
        used = {axis: index for axis, index in enumerate(indices) if index is not None}
        axes, others = list(used), [axis for axis in range(x.rank) if axis not in used]
        first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        order = [*others[:first], *axes, *others[first:]]
        shape = [x.shape[axis] for axis in others]
        shape.insert(first, stride := math.prod(x.shape[axis] for axis in axes))
        merged = c.reshape(b, c.transpose(b, x, order), shape)
        if len(axes) == 1:
            return _AdvancedIndex(order, merged, first, used[first])
        # Looking each offset up in a table checks and wraps each index against its own axis.
        offsets = []
        for axis, index in used.items():
            stride //= max(x.shape[axis], 1)
            table = constant(np.arange(x.shape[axis]) * stride, DType.INT32)
            offsets.append(b.add(Take(0, wrap=True), table, index))
        total = offsets[0]
        for offset in offsets[1:]:
            total = c.add(b, total, offset)
        return _AdvancedIndex(order, merged, first, total)


@aten("index _unsafe_index")
def index(b: Site, x: Value, indices: Indices) -> Value:
    place = _AdvancedIndex.of(b, x, indices)
    return b.add(Take(place.axis, wrap=True), place.merged, place.index)


def _trimmed(b: Builder, values: Value, rank: int) -> Value:
    """Drops the extra leading axes of extent 1 that PyTorch lets written values have."""
    return c.reshape(b, values, values.shape[max(values.rank - rank, 0) :])


@aten("index_put _unsafe_index_put")
def index_put(b: Site, x: Value, indices: Indices, values: Value, accumulate: bool) -> Value:
    values = b.typed(values)
    used = [index for index in indices if index is not None]
    if not all(index.type.size for index in used):
        return x
    if any(index.dtype in (DType.BOOL, DType.UINT8) for index in used):
        return _masked_put(b, x, indices, values, accumulate)
    place = _AdvancedIndex.of(b, x, indices)
    shape = replace_extent(place.merged.shape, place.axis, *place.index.shape)
    updates = c.broadcast(b, _trimmed(b, values, len(shape)), shape)
    put = Put(place.axis, True, Combine.ADD if accumulate else Combine.REPLACE)
    result = b.add(put, place.merged, place.index, updates)
    result = c.reshape(b, result, [x.shape[axis] for axis in place.order])
    return c.transpose(b, result, np.argsort(place.order).tolist())


def _masked_put(b: Site, x: Value, indices: Indices, values: Value, accumulate: bool) -> Value:
    (first, mask), *others = ((i, index) for i, index in enumerate(indices) if index is not None)
    inner = x.shape[first + mask.rank :]
    if others or math.prod(values.shape[: max(values.rank - len(inner), 0)]) != 1:
        raise UnsupportedError(
            "aten.index_put writes as many values as a mask selects, which depends on the data.\n"
            "Use torch.where or masked_scatter."
        )
    mask = c.reshape(b, c.cast(b, mask, DType.BOOL), (*mask.shape, *(1,) * len(inner)))
    values = _trimmed(b, values, len(inner))
    return c.select(b, mask, add(b, x, values) if accumulate else values, x)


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


@aten("slice_scatter")
def slice_scatter(
    b: Site, x: Value, values: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    return overwritten(b, x, dim % x.rank, range(x.shape[dim])[start:end:step], b.typed(values))


@aten("select_scatter")
def select_scatter(b: Site, x: Value, values: Value, dim: int, index: int | Value) -> Value:
    axis = dim % x.rank
    if isinstance(index, Value):
        return b.add(Put(axis, wrap=True), x, index, b.typed(values))
    values = c.reshape(b, b.typed(values), replace_extent(x.shape, axis, 1))
    return overwritten(b, x, axis, range(x.shape[axis])[index:][:1], values)
