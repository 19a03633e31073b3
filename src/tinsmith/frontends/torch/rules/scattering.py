"""Imports scatters, with and without a reduction."""

import math

from tinsmith.frontends.layers.indexing import combination_for, scatter_elements
from tinsmith.frontends.layers.movement import corner
from tinsmith.frontends.torch.rule import Operand, Site, along, aten
from tinsmith.frontends.torch.rules.arithmetic import scaled
from tinsmith.ir import DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Clamp
from tinsmith.ops.indexing import Combine, Put, Scatter, Take
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.reduction import Reduction, Scan

_COMBINATIONS = {
    None: Combine.REPLACE,
    "add": Combine.ADD,
    "sum": Combine.ADD,
    "mean": Combine.ADD,
    "multiply": Combine.MUL,
    "prod": Combine.MUL,
    "amax": Combine.MAX,
    "amin": Combine.MIN,
}


def _combination(name: str | None, dtype: DType) -> Combine:
    return combination_for(_COMBINATIONS[name], dtype)


@aten("scatter")
def scatter(
    b: Site, x: Value, dim: int, indices: Value, values: Operand, *, reduce: str | None = None
) -> Value:
    if not indices.type.size:
        return x
    x, axis = along(b, x, dim)
    indices = c.with_rank(b, indices, x.rank)
    values = b.typed(values, x.dtype)
    values = (
        corner(b, values, indices.shape) if values.rank else b.full(indices.shape, values, x.dtype)
    )
    return scatter_elements(b, Scatter(axis, _combination(reduce, x.dtype)), x, indices, values)


@aten("one_hot")
def one_hot(b: Site, classes: Value, _count: int) -> Value:
    """Imports `one_hot` whole, since its decomposition gives zeros for a class out of range."""
    upright = c.reshape(b, classes, (*classes.shape, 1))
    return scatter(b, b.full(b.result.shape, 0), -1, upright, 1)


@aten("scatter_add")
def scatter_add(b: Site, x: Value, dim: int, indices: Value, values: Value) -> Value:
    return scatter(b, x, dim, indices, values, reduce="add")


@aten("scatter_reduce")
def scatter_reduce(
    b: Site,
    x: Value,
    dim: int,
    indices: Value,
    values: Value,
    how: str,
    *,
    include_self: bool = True,
) -> Value:
    if not include_self:
        least, greatest = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.limits
        neutral = {"prod": 1, "amax": least, "amin": greatest}.get(how, 0)
        x = scatter(b, x, dim, indices, neutral)
    total = scatter(b, x, dim, indices, values, reduce=how)
    if how != "mean":
        return total
    counts = scatter(b, b.full(x.shape, int(include_self)), dim, indices, 1, reduce="add")
    division = BinaryFunction.DIV if x.dtype.is_float else BinaryFunction.FLOOR_DIV
    return c.binary(b, division, total, c.binary(b, BinaryFunction.MAX, counts, 1))


@aten("index_reduce")
def index_reduce(
    b: Site,
    x: Value,
    dim: int,
    indices: Value,
    values: Value,
    how: str,
    *,
    include_self: bool = True,
) -> Value:
    values, axis = along(b, values, dim)
    upright = c.reshape(b, indices, replace_extent((1,) * values.rank, axis, indices.type.size))
    spread = c.broadcast(b, upright, values.shape)
    return scatter_reduce(b, x, dim, spread, values, how, include_self=include_self)


@aten("index_copy index_add")
def index_copy(
    b: Site, x: Value, dim: int, indices: Value, values: Value, *, alpha: float = 1
) -> Value:
    if not indices.type.size:
        return x
    x, axis = along(b, x, dim)
    values = b.typed(scaled(b, values, alpha))
    values = c.reshape(b, values, replace_extent(x.shape, axis, *indices.shape))
    how = _combination("add" if b.operator == "index_add" else None, x.dtype)
    return b.add(Put(axis, combine=how), x, indices, values)


@aten("masked_scatter")
def masked_scatter(b: Site, x: Value, mask: Value, values: Value) -> Value:
    if not values.type.size:
        return c.broadcast(b, x, b.result.shape)
    x, mask = (c.reshape(b, c.broadcast(b, v, b.result.shape), [b.result.size]) for v in (x, mask))
    seen = b.add(Scan(Reduction.SUM, 0), c.cast(b, mask, DType.INT32))
    places = b.add(Clamp(0), c.sub(b, seen, 1))
    return c.select(b, mask, b.add(Take(0), c.reshape(b, values, [values.type.size]), places), x)
