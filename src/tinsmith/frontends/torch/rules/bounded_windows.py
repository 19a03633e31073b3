"""Imports pooling, resizing and rolling along an axis whose size is known only at run time.

The usual rules work out divisors and source places from extents, which here are only bounds.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tinsmith.frontends.layers.sequences import rearranged
from tinsmith.frontends.layers.windows import over_channels_first
from tinsmith.frontends.torch import refusals, rule
from tinsmith.frontends.torch.rule import Site, per_axis
from tinsmith.frontends.torch.rules import pooling
from tinsmith.frontends.torch.rules.bounded import own_aten
from tinsmith.frontends.torch.rules.pooling import Setting
from tinsmith.frontends.torch.symbols import expression_of
from tinsmith.ir import DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.elementwise import BinaryFunction, Clamp
from tinsmith.ops.movement import Pad
from tinsmith.ops.pooling import AveragePool
from tinsmith.ops.reduction import ArgReduce, Reduction


def _spatial_rank(b: Site) -> int:
    return int(b.operator[-2])


def _unless_only_batch(own: Callable[..., Any]) -> Callable[..., Any]:
    """Leaves a call to the usual rule if none of its spatial axes varies."""

    @functools.wraps(own)
    def choose(b: Site, x: Value, *others: Any) -> Any:
        rank, (example, *_) = _spatial_rank(b), _results(b)
        varies = any(b.sizes(x)[-rank:]) or not all(type(n) is int for n in example.shape[-rank:])
        usual = rule.find_rule(b.target)
        assert usual is not None
        return (own if varies else usual)(b, x, *others)

    return choose


def _results(b: Site) -> Sequence[Any]:
    example = b.node.meta["val"]
    return example if isinstance(example, tuple | list) else [example]


@own_aten("avg_pool1d avg_pool2d avg_pool3d")
@_unless_only_batch
def average_pool(
    b: Site,
    x: Value,
    size: Setting,
    stride: Setting,
    padding: Setting,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    """Where the edge changes a window's divisor, it is found by pooling a tensor of ones."""
    rank = _spatial_rank(b)
    amounts = per_axis(padding, rank)

    def pooled(values: Value, stated: Setting, by: int) -> Value:
        extents = values.shape[-rank:], b.result.shape[-rank:]
        window = pooling.pooling_window(*extents, size, stride, stated, [1])
        result = over_channels_first(b, AveragePool(window, ((0, 0),) * rank, by), values, rank)
        return b.padded(c.reshape(b, result, result.shape[-x.rank :]))

    if divisor or not (ceil_mode or (any(amounts) and not counts_padding)):
        return pooled(x, amounts, divisor or math.prod(per_axis(size, rank)))
    outer = x.rank - rank
    ones = b.full((1,) * outer + x.shape[outer:], 1)
    ones = b.with_sizes(ones, (None,) * outer + b.sizes(x)[outer:])
    if counts_padding:
        pairs = ((0, 0),) * outer + tuple((amount, amount) for amount in amounts)
        counts = pooled(b.add(Pad(pairs, 1.0), ones), [0], 1)
    else:
        counts = pooled(ones, amounts, 1)
    return c.div(b, pooled(x, amounts, 1), b.add(Clamp(1.0), counts))


@own_aten("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d")
@own_aten("adaptive_max_pool1d")
@_unless_only_batch
def adaptive_pool(b: Site, x: Value, counts: Sequence[Any]) -> list[Value]:
    if any(count != 1 for count in counts):
        raise refusals.needs_fixed_shapes(b.target)
    axes = range(x.rank - _spatial_rank(b), x.rank)
    if "avg" in b.operator:
        return [c.reduce(b, Reduction.MEAN, x, axes)]
    return [c.reduce(b, Reduction.MAX, x, axes), b.add(ArgReduce(x.rank - 1), x)]


@own_aten("upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec")
@own_aten("upsample_linear1d.vec upsample_bilinear2d.vec")
@_unless_only_batch
def resize(b: Site, x: Value, _size: object, *settings: Any) -> Value:
    """Works out each output's place in the input in float32, as PyTorch does."""
    *corners, factors = settings
    if corners and not x.dtype.is_float:
        raise refusals.needs_fixed_shapes(b.target)
    for index, axis in enumerate(range(2, x.rank)):
        extent = expression_of(_results(b)[0].shape[axis])
        size = b.symbols.size(b, extent)
        old, new, places = (
            b.typed(n, DType.FLOAT32)
            for n in (b.size(x, axis), size or b.result.shape[axis], iota(b.result.shape[axis]))
        )
        step = b.typed(1 / factors[index], DType.FLOAT32) if factors else c.div(b, old, new)
        if corners == [True]:
            places = c.mul(
                b, places, c.div(b, c.sub(b, old, 1), b.add(Clamp(1.0), c.sub(b, new, 1)))
            )
        elif corners:
            places = b.add(Clamp(0.0), c.sub(b, c.mul(b, c.add(b, places, 0.5), step), 0.5))
        else:
            places = c.mul(b, places, step)
        x = _sampled(b, b.wide(x), axis, places, size, is_linear=bool(corners))
    return x


def _sampled(
    b: Site, x: Value, axis: int, places: Value, size: Value | None, is_linear: bool
) -> Value:
    last = c.sub(b, b.size(x, axis), 1)
    low = c.binary(b, BinaryFunction.MIN, c.cast(b, places, DType.INT32), last)
    before = rearranged(b, x, axis, low, size)
    if not is_linear:
        return before
    after = rearranged(b, x, axis, c.binary(b, BinaryFunction.MIN, c.add(b, low, 1), last), size)
    share = b.add(Clamp(0.0, 1.0), c.sub(b, places, c.cast(b, low, DType.FLOAT32)))
    share = c.reshape(b, b.wide(share), (*share.shape, *(1,) * (x.rank - axis - 1)))
    return c.add(b, c.mul(b, before, c.sub(b, 1, share)), c.mul(b, after, share))


@own_aten("roll")
def roll(b: Site, x: Value, shifts: Sequence[Any], dims: Sequence[int]) -> Value:
    if not dims:
        raise refusals.needs_fixed_shapes(b.target)
    for shift, dim in zip(shifts, dims, strict=True):
        axis = dim % x.rank
        places = c.sub(b, iota(x.shape[axis]), b.typed(shift, DType.INT32))
        places = c.binary(b, BinaryFunction.REMAINDER, places, b.add(Clamp(1), b.size(x, axis)))
        x = rearranged(b, x, axis, places, b.sizes(x)[axis])
    return x
