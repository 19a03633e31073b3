"""Imports elementwise functions that the IR lacks, by writing them with those that it has."""

import math

from tinsmith.frontends.layers.functions import log_add_exp
from tinsmith.frontends.torch.rule import Operand, Site, aten
from tinsmith.frontends.torch.rules.arithmetic import combine
from tinsmith.frontends.torch.rules.logic import isnan
from tinsmith.ir import Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Comparison, UnaryFunction


@aten("exp2")
def exp2(b: Site, x: Value) -> Value:
    return c.binary(b, BinaryFunction.POW, 2, b.wide(x))


@aten("fmax fmin")
def fmax_or_fmin(b: Site, x: Value, y: Value) -> Value:
    """Imports `fmax` and `fmin`, which give NaN only where both operands are NaN."""
    x, y = b.typed(x), b.typed(y)
    extreme = combine(b, BinaryFunction(b.operator.removeprefix("f")), x, y)
    return c.select(b, isnan(b, x), y, c.select(b, isnan(b, y), x, extreme))


@aten("signbit")
def signbit(b: Site, x: Value) -> Value:
    """Imports `signbit`. The reciprocal tells the two zeros apart, and NaN counts as positive."""
    negative = c.compare(b, Comparison.LESS, x, 0)
    if not x.dtype.is_float:
        return negative
    inverse = c.unary(b, UnaryFunction.RECIPROCAL, x)
    return c.binary(b, BinaryFunction.OR, negative, c.compare(b, Comparison.LESS, inverse, 0))


@aten("copysign")
def copysign(b: Site, x: Value, sign: Operand) -> Value:
    magnitude = c.unary(b, UnaryFunction.ABS, b.typed(x))
    negated = c.unary(b, UnaryFunction.NEG, magnitude)
    return c.select(b, signbit(b, b.typed(sign)), negated, magnitude)


@aten("hypot")
def hypot(b: Site, x: Value, y: Value) -> Value:
    """Imports `hypot`, scaled by the longer side so that no square overflows."""
    sides = [c.unary(b, UnaryFunction.ABS, b.wide(side)) for side in (x, y)]
    long, short = (c.binary(b, pick, *sides) for pick in (BinaryFunction.MAX, BinaryFunction.MIN))
    ratio = c.select(b, c.compare(b, Comparison.EQUAL, short, long), 1, c.div(b, short, long))
    length = c.mul(b, long, c.unary(b, UnaryFunction.SQRT, c.add(b, c.mul(b, ratio, ratio), 1)))
    for side in sides:
        length = c.select(b, c.compare(b, Comparison.EQUAL, side, math.inf), math.inf, length)
    return length


@aten("logaddexp")
def logaddexp(b: Site, x: Value, y: Value) -> Value:
    return log_add_exp(b, b.wide(x), b.wide(y))
