"""Imports reads and writes at indices. A negative index counts from the end of its axis."""

from collections.abc import Callable

from tinsmith.frontends.layers import indexing
from tinsmith.frontends.layers.movement import full, split
from tinsmith.frontends.onnx.rule import NodeSite, axis_of, only_moves, onnx
from tinsmith.frontends.onnx.tensors import require_size
from tinsmith.ir import DType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.elementwise import BinaryFunction, Comparison
from tinsmith.ops.indexing import Combine, Put, Scatter, Take


def _from_front(b: NodeSite, indices: Value, extent: int) -> Value:
    negative = c.compare(b, Comparison.LESS, indices, 0)
    return b.folded(c.select(b, negative, c.add(b, indices, extent), indices))


@onnx("Gather", any_item=True)
@only_moves
def gather(b: NodeSite, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.rank)
    if b.is_bounded(x) or b.known.array(indices) is None:
        return b.add(Take(axis, wrap=True), x, indices)
    return b.add(Take(axis), x, _from_front(b, indices, x.shape[axis]))


@onnx("GatherElements")
def gather_elements(b: NodeSite, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.rank)
    return indexing.gather_elements(b, x, axis, _from_front(b, indices, x.shape[axis]))


@onnx("GatherND")
def gather_nd(b: NodeSite, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    b.require_fixed(x)
    return indexing.index_tuples(b, x, indices, batch_dims).read(b)


def _scattered(
    b: NodeSite,
    write: Callable[[Value, Value, Combine], Value],
    x: Value,
    updates: Value,
    reduction: str,
) -> Value:
    """Applies a scatter's reduction. A mean counts the old element along with its updates."""
    if not updates.type.size:
        return x
    if reduction == "mean":
        b.require_fixed(updates)
        counts = write(
            full(b, x.shape, 1, x.dtype), full(b, updates.shape, 1, x.dtype), Combine.ADD
        )
        division = BinaryFunction.DIV if x.dtype.is_float else BinaryFunction.FLOOR_DIV
        return c.binary(b, division, write(x, updates, Combine.ADD), counts)
    how = Combine.REPLACE if reduction == "none" else Combine(reduction)
    return write(x, updates, indexing.combination_for(how, x.dtype))


@onnx("ScatterElements Scatter")
def scatter_elements(
    b: NodeSite, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = axis_of(axis, x.rank)
    places = _from_front(b, indices, x.shape[axis])

    def write(into: Value, values: Value, how: Combine) -> Value:
        return indexing.scatter_elements(b, Scatter(axis, how), into, places, values)

    return _scattered(b, write, x, updates, reduction)


@onnx("ScatterND")
def scatter_nd(
    b: NodeSite, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    b.require_fixed(x)

    def write(into: Value, values: Value, how: Combine) -> Value:
        if indices.shape[-1]:
            return indexing.index_tuples(b, into, indices).write(b, values, how)
        # A tuple of no indices means the whole tensor.
        whole = c.with_rank(b, into, x.rank + 1)
        zeros = full(b, indices.shape[:-1], 0, DType.INT32)
        return c.reshape(b, b.add(Put(0, combine=how), whole, zeros, values), x.shape)

    return _scattered(b, write, x, updates, reduction)


@onnx("TensorScatter")
def update_cache(
    b: NodeSite,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    """Imports the write of new tokens into a cache, at a position for each item of the batch."""
    require(mode in ("linear", "circular"), f"there is no mode {mode}")
    axis = axis_of(axis, cache.rank)
    places = iota(update.shape[axis], axis, cache.rank, DType.INT64)
    if starts is not None:
        places = c.add(b, places, c.reshape(b, starts, (*starts.shape, *(1,) * (cache.rank - 1))))
    if mode == "circular":
        places = c.binary(b, BinaryFunction.REMAINDER, places, cache.shape[axis])
    if places.shape[0] == 1:
        return b.add(Put(axis), cache, c.reshape(b, places, [update.shape[axis]]), update)
    return b.add(Scatter(axis), cache, c.broadcast(b, places, update.shape), update)


@onnx("OneHot")
def one_hot(b: NodeSite, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count = b.integer(depth)
    require_size([count])
    classes = _from_front(b, c.cast(b, indices, DType.INT64), count)
    off, on = (c.reshape(b, value, ()) for value in split(b, values, 0, [1, 1]))
    return indexing.one_hot(b, classes, count, axis_of(axis, indices.rank + 1), on, off)
