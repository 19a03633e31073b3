"""Imports reads and writes at indices. An index that comes at run time is checked then."""

import math
from collections.abc import Sequence

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.layers.indexing import AdvancedIndex, gather_elements
from tinsmith.frontends.layers.movement import overwritten
from tinsmith.frontends.torch.rule import Site, along, aten
from tinsmith.frontends.torch.rules.arithmetic import add
from tinsmith.ir import Builder, DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.indexing import Combine, Put, Take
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


@aten("gather")
def gather(b: Site, x: Value, dim: int, indices: Value, *, sparse_grad: bool = False) -> Value:
    x, axis = along(b, x, dim)
    return gather_elements(b, x, axis, c.with_rank(b, indices, x.rank))


@aten("index _unsafe_index")
def index(b: Site, x: Value, indices: Indices) -> Value:
    return AdvancedIndex.of(b, x, indices).read(b)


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
    place = AdvancedIndex.of(b, x, indices)
    how = Combine.ADD if accumulate else Combine.REPLACE
    return place.write(b, _trimmed(b, values, len(place.shape)), how)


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
