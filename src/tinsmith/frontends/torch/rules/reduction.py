"""Imports reductions, running sums and sorting. No axes, or an empty list, means every axis."""

import math
from collections.abc import Sequence

from tinsmith.frontends.layers import reduction as layers
from tinsmith.frontends.torch.rule import Site, along, aten
from tinsmith.ir import DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.reduction import ArgReduce, Reduction, Scan, TopK

Dims = int | Sequence[int] | None

_REDUCTIONS = {
    "sum": Reduction.SUM,
    "mean": Reduction.MEAN,
    "prod": Reduction.PROD,
    "amax": Reduction.MAX,
    "max": Reduction.MAX,
    "amin": Reduction.MIN,
    "min": Reduction.MIN,
}


def reduced_axes(x: Value, dims: Dims) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [dim % x.rank for dim in listed] if x.rank else []


def _reduced(b: Site, reduction: Reduction, x: Value, dims: Dims) -> Value:
    return layers.reduced(b, reduction, x, reduced_axes(x, dims))


@aten("sum mean prod amax amin max.default min.default")
def reduce(b: Site, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    return _reduced(b, _REDUCTIONS[b.operator], b.typed(x), dims)


@aten("any all")
def any_or_all(b: Site, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    """Imports `any` and `all`, which unlike the others reduce nothing for an empty list of axes."""
    x = c.cast(b, x, DType.BOOL)
    reduction = Reduction.SUM if b.operator == "any" else Reduction.PROD
    return x if isinstance(dims, Sequence) and not dims else _reduced(b, reduction, x, dims)


@aten("argmax argmin")
def arg_extreme(b: Site, x: Value, dim: int | None, _keepdim: bool) -> Value:
    x, axis = along(b, c.reshape(b, x, [x.type.size]) if dim is None else x, dim or 0)
    return b.add(ArgReduce(axis, largest=b.operator.endswith("max")), x)


@aten("max.dim min.dim")
def extreme(b: Site, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return [reduce(b, x, dim), arg_extreme(b, x, dim, keepdim)]


@aten("var.correction std.correction var_mean.correction std_mean.correction")
def variance_or_deviation(
    b: Site, x: Value, dims: Dims, *, correction: float | None = None, keepdim: bool = False
) -> list[Value]:
    if not x.type.size:
        return [b.full(result.shape, math.nan) for result in b.results]
    x, _ = along(b, b.wide(x), 0)
    variance, mean = layers.moments(
        b, x, reduced_axes(x, dims), 1 if correction is None else correction
    )
    if b.operator.startswith("std"):
        variance = c.unary(b, UnaryFunction.SQRT, variance)
    return [variance, mean][: len(b.results)]


@aten("linalg_vector_norm")
def vector_norm(b: Site, x: Value, order: float, dims: Dims, _keepdim: bool = False) -> Value:
    return layers.vector_norm(b, b.wide(x), order, reduced_axes(x, dims))


@aten("cumsum cumprod")
def scan(b: Site, x: Value, dim: int) -> Value:
    x, axis = along(b, b.typed(x), dim)
    return b.add(Scan(_REDUCTIONS[b.operator.removeprefix("cum")], axis), x)


@aten("topk")
def topk(b: Site, x: Value, k: int, dim: int, largest: bool, _sorted: bool = True) -> list[Value]:
    x, axis = along(b, x, dim)
    return list(b.add_multiple(TopK(min(k, x.shape[axis]) or 1, axis, largest), x))


@aten("sort")
def sort(
    b: Site, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> list[Value]:
    return topk(b, x, x.type.size, dim, descending)


@aten("argsort")
def argsort(
    b: Site, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> Value:
    return sort(b, x, dim, descending)[1]
