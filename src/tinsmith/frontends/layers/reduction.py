"""Builds reductions, statistics and running sums. Reduced axes stay, with extent 1."""

import math
from collections.abc import Callable, Sequence

from tinsmith.frontends.layers.functions import log_add_exp
from tinsmith.frontends.layers.movement import flip, full
from tinsmith.frontends.layers.padding import padded
from tinsmith.ir import Builder, DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Comparison, UnaryFunction
from tinsmith.ops.reduction import Reduction, Scan

_ON_BOOL = {Reduction.SUM: Reduction.MAX, Reduction.PROD: Reduction.MIN}


def neutral(reduction: Reduction, dtype: DType) -> float:
    """Returns what the reduction of no elements gives."""
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    of_nothing = {Reduction.PROD: 1, Reduction.MAX: least, Reduction.MIN: greatest}
    return math.nan if reduction is Reduction.MEAN else of_nothing.get(reduction, 0)


def reduced(b: Builder, reduction: Reduction, x: Value, axes: Sequence[int]) -> Value:
    """Reduces any tensor, an empty one too. On bool, a sum is `any` and a product is `all`."""
    if not x.type.size:
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        return full(b, shape, neutral(reduction, x.dtype), x.dtype)
    if x.dtype is DType.BOOL:
        reduction = _ON_BOOL.get(reduction, reduction)
    return c.reduce(b, reduction, x, axes) if axes else x


def moments(b: Builder, x: Value, axes: Sequence[int], correction: float) -> tuple[Value, Value]:
    """Returns the variance and the mean, in two passes, so that a large mean costs no precision."""
    count = math.prod(x.shape[axis] for axis in axes)
    mean = c.reduce(b, Reduction.MEAN, x, axes)
    deviation = c.sub(b, x, mean)
    variance = c.reduce(b, Reduction.MEAN, c.mul(b, deviation, deviation), axes)
    if correction:
        factor = count / (count - correction) if count > correction else math.inf
        variance = c.mul(b, variance, factor)
    return variance, mean


def statistics(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """Returns the mean, and the reciprocal of the standard deviation."""
    variance, mean = moments(b, x, axes, correction=0)
    return mean, c.unary(b, UnaryFunction.RSQRT, c.add(b, variance, epsilon))


def vector_norm(b: Builder, x: Value, order: float, axes: Sequence[int]) -> Value:
    """Returns the p-norm over the axes. Order 0 counts the elements that are not zero."""
    if order == 2:
        return c.unary(b, UnaryFunction.SQRT, reduced(b, Reduction.SUM, c.mul(b, x, x), axes))
    if order == 0:
        counted = c.cast(b, c.compare(b, Comparison.NOT_EQUAL, x, 0), x.dtype)
        return reduced(b, Reduction.SUM, counted, axes)
    magnitude = c.unary(b, UnaryFunction.ABS, x)
    if math.isinf(order):
        return reduced(b, Reduction.MAX if order > 0 else Reduction.MIN, magnitude, axes)
    if order == 1:
        return reduced(b, Reduction.SUM, magnitude, axes)
    total = reduced(b, Reduction.SUM, c.binary(b, BinaryFunction.POW, magnitude, order), axes)
    return c.binary(b, BinaryFunction.POW, total, 1 / order)


def cumulative(b: Builder, op: Scan, x: Value, exclusive: bool, reverse: bool) -> Value:
    """Returns a running sum or product. An `exclusive` one leaves each element itself out."""
    if reverse:
        return flip(b, cumulative(b, op, flip(b, x, op.axis), exclusive, False), op.axis)
    if exclusive:
        shift = [(1, -1) if axis == op.axis else (0, 0) for axis in range(x.rank)]
        x = padded(b, x, shift, neutral(op.reduction, x.dtype))
    return b.add(op, x)


def parallel_scan(
    b: Builder,
    parts: Sequence[Value],
    axis: int,
    join: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    """Returns a running `join(earlier, later)`, built by steps that each double their span."""
    extent, span = parts[0].shape[axis], 1
    while span < extent:
        earlier, later = (
            [c.narrow(b, part, axis, start, extent - span) for part in parts] for start in (0, span)
        )
        pairs = zip(parts, join(earlier, later), strict=True)
        parts = [c.concat(b, [c.narrow(b, old, axis, 0, span), new], axis) for old, new in pairs]
        span *= 2
    return list(parts)


def running_log_sum_exp(b: Builder, x: Value, axis: int) -> Value:
    return parallel_scan(b, [x], axis, lambda old, new: [log_add_exp(b, old[0], new[0])])[0]
