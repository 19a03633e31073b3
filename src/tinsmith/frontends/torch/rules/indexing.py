"""Imports reads and writes at indices. An index that comes at run time is checked then."""

import math
from collections.abc import Sequence

from tinsmith.frontends.layers.indexing import AdvancedIndex, gather_elements
from tinsmith.frontends.layers.movement import overwritten
from tinsmith.frontends.torch.rule import Site, along, aten
from tinsmith.frontends.torch.rules.arithmetic import add
from tinsmith.frontends.torch.rules.selection import coordinates
from tinsmith.ir import Builder, DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.elementwise import Comparison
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


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (DType.BOOL, DType.UINT8)


def _integer_indices(b: Site, indices: Indices) -> list[Value | None]:
    """Returns the indices with each mask replaced by its coordinates, all of one last extent."""
    given: list[Value | None] = []
    for index in indices:
        given += coordinates(b, index) if index and _is_mask(index) else [index]
    vectors = [index for index in given if index and index.rank and index.shape[-1] > 1]
    fixed = [index.shape[-1] for index in vectors if not b.sizes(index)[-1]]
    length = min(fixed or [index.shape[-1] for index in vectors], default=1)

    def fitted(index: Value) -> Value:
        size = b.sizes(index)[-1] if index.rank else None
        if not size or not fixed:
            return b.with_bound(index, index.rank - 1, length) if size and vectors else index
        # A selection beside a longer index has that length, or else one element to repeat.
        is_one = c.compare(b, Comparison.EQUAL, size, 1)
        taken = b.add(Take(index.rank - 1), index, c.select(b, is_one, 0, iota(length)))
        return b.checked(taken, c.compare(b, Comparison.LESS_EQUAL, size, length))

    return [index and fitted(index) for index in given]


def _advanced_index(b: Site, x: Value, indices: Indices) -> AdvancedIndex:
    indices = _integer_indices(b, indices)
    if sum(index is not None for index in indices) > 1:
        # The indexed axes merge, so each index is first checked against its own real size.
        for axis, index in enumerate(indices):
            if index and (size := b.sizes(x)[axis]):
                places = b.with_size(iota(x.shape[axis]), 0, size)
                indices[axis] = b.add(Take(0, wrap=True), places, index)
                x = b.with_size(x, axis, None)
    return AdvancedIndex.of(b, x, indices)


@aten("index _unsafe_index")
def index(b: Site, x: Value, indices: Indices) -> Value:
    return _advanced_index(b, x, indices).read(b)


def _trimmed(b: Builder, values: Value, rank: int) -> Value:
    """Drops the extra leading axes of extent 1 that PyTorch lets written values have."""
    return c.reshape(b, values, values.shape[max(values.rank - rank, 0) :])


@aten("index_put _unsafe_index_put")
def index_put(b: Site, x: Value, indices: Indices, values: Value, accumulate: bool) -> Value:
    values = b.typed(values)
    used = [index for index in indices if index is not None]
    if not all(index.type.size for index in used):
        return x
    if len(used) == 1 and _is_mask(mask := used[0]):
        inner = x.shape[indices.index(mask) + mask.rank :]
        if math.prod(values.shape[: max(values.rank - len(inner), 0)]) == 1:
            mask = c.reshape(b, c.cast(b, mask, DType.BOOL), (*mask.shape, *(1,) * len(inner)))
            values = _trimmed(b, values, len(inner))
            return c.select(b, mask, add(b, x, values) if accumulate else values, x)
    place = _advanced_index(b, x, indices)
    values = c.with_rank(b, _trimmed(b, values, len(place.shape)), len(place.shape))
    for axis, size in enumerate(b.sizes(place.index), place.axis):
        if (size or b.sizes(values)[axis]) and values.shape[axis] > 1:
            own, bound = b.size(values, axis), place.shape[axis]
            values = b.with_size(b.with_bound(values, axis, bound), axis, own)
            is_as_long = c.compare(b, Comparison.EQUAL, own, size or bound)
            values = values if own is size else b.checked(values, is_as_long)
    return place.write(b, values, Combine.ADD if accumulate else Combine.REPLACE)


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
