"""Imports order statistics, searches in sorted rows, and running extremes."""

from collections.abc import Sequence

import numpy as np

from tinsmith.frontends.layers.reduction import parallel_scan, running_log_sum_exp
from tinsmith.frontends.torch.rule import Operand, Site, along, aten
from tinsmith.frontends.torch.rules.logic import isnan, promoted
from tinsmith.ir import DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison
from tinsmith.ops.indexing import Gather, Take
from tinsmith.ops.reduction import ArgReduce, Reduction, TopK


@aten("kthvalue")
def kth_value(b: Site, x: Value, k: int, dim: int, _keepdim: bool = False) -> list[Value]:
    x, axis = along(b, x, dim)
    smallest = b.add_multiple(TopK(k, axis, largest=False), x)
    return [c.narrow(b, part, axis, k - 1, 1) for part in smallest]


@aten("median.dim")
def median(b: Site, x: Value, dim: int, _keepdim: bool = False) -> list[Value]:
    """Gives the lower of the two middle values, or the first NaN if there is one."""
    x, axis = along(b, x, dim)
    value, index = kth_value(b, x, (x.shape[axis] + 1) // 2, axis)
    if not x.dtype.is_float:
        return [value, index]
    greatest = c.reduce(b, Reduction.MAX, x, [axis])
    has_nan = isnan(b, greatest)
    first_nan = b.add(ArgReduce(axis), x)
    return [c.select(b, has_nan, greatest, value), c.select(b, has_nan, first_nan, index)]


@aten("median.default")
def median_of_all(b: Site, x: Value) -> Value:
    if not x.type.size:
        return b.typed(np.nan)
    return median(b, c.reshape(b, x, [x.type.size]), 0)[0]


@aten("searchsorted")
def search_sorted(
    b: Site,
    rows: Value,
    x: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    """Imports a binary search. It halves as PyTorch does, so they agree on unsorted rows too."""
    count, last = rows.shape[-1], rows.rank - 1
    dtype = promoted(rows, x)
    rows, x = b.typed(rows, dtype), b.typed(x, dtype)
    if sorter is not None and count:
        rows = b.add(Gather(last), rows, sorter)
    look_up = Gather(last) if last else Take(0)
    beyond = Comparison.LESS if right or side == "right" else Comparison.LESS_EQUAL
    low, high = (b.full(x.shape, end, DType.INT32) for end in (0, count))
    for _ in range(count.bit_length()):
        middle = c.binary(b, BinaryFunction.SHIFT_RIGHT, c.add(b, low, high), 1)
        middle = b.add(Clamp(0, count - 1), middle)
        is_before = c.compare(b, beyond, x, b.add(look_up, rows, middle))
        # Once the two ends meet, they stay where they are.
        past = c.binary(b, BinaryFunction.MIN, c.add(b, middle, 1), high)
        high = c.select(b, is_before, c.binary(b, BinaryFunction.MAX, middle, low), high)
        low = c.select(b, is_before, low, past)
    return low


@aten("bucketize")
def bucketize(b: Site, x: Operand, edges: Value, **options: bool) -> Value:
    return search_sorted(b, edges, x, right=options.get("right", False))


@aten("cummax cummin")
def running_extreme(b: Site, x: Value, dim: int) -> list[Value]:
    """Imports `cummax` and `cummin`. The last of equal values wins, and NaN wins over numbers."""

    def join(earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        low, high = (earlier, later) if b.operator == "cummax" else (later, earlier)
        wins = c.compare(b, Comparison.LESS_EQUAL, low[0], high[0])
        wins = c.binary(b, BinaryFunction.OR, wins, isnan(b, later[0]))
        return [c.select(b, wins, new, old) for new, old in zip(later, earlier, strict=True)]

    x, axis = along(b, x, dim)
    places = iota(x.shape[axis], axis, x.rank, DType.INT32)
    return parallel_scan(b, [x, c.broadcast(b, places, x.shape)], axis, join)


@aten("logcumsumexp")
def running_logsumexp(b: Site, x: Value, dim: int) -> list[Value]:
    return [running_log_sum_exp(b, *along(b, b.wide(x), dim))]
