"""Builds activations and other elementwise functions that the IR has no single operator for."""

import math

from tinsmith.ir import Builder, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Comparison, UnaryFunction


def is_nan(b: Builder, x: Value) -> Value:
    return c.compare(b, Comparison.NOT_EQUAL, x, x)


def is_infinite(b: Builder, x: Value) -> Value:
    return c.compare(b, Comparison.EQUAL, c.unary(b, UnaryFunction.ABS, x), math.inf)


def is_above(b: Builder, x: Value, threshold: float) -> Value:
    return c.compare(b, Comparison.LESS, threshold, x)


def times(b: Builder, x: Value, factor: float) -> Value:
    """Returns `x * factor`, and adds no node for a factor of 1."""
    return x if factor == 1 else c.mul(b, x, factor)


def leaky_relu(b: Builder, x: Value, slope: c.Operand) -> Value:
    """Scales what is not positive by `slope`. With a tensor of slopes, this is PReLU."""
    return c.select(b, is_above(b, x, 0), x, c.mul(b, x, slope))


def elu(b: Builder, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    """Returns `scale * x` above zero, and `scale * alpha * expm1(input_scale * x)` elsewhere."""
    negative = times(b, c.unary(b, UnaryFunction.EXPM1, times(b, x, input_scale)), alpha * scale)
    return c.select(b, is_above(b, x, 0), times(b, x, scale), negative)


def softplus(b: Builder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    """Returns `log1p(exp(beta * x)) / beta`, or `x` itself where `beta * x` passes `threshold`."""
    sharpened = c.mul(b, x, beta)
    smooth = c.unary(b, UnaryFunction.LOG1P, c.unary(b, UnaryFunction.EXP, sharpened))
    return c.select(b, is_above(b, sharpened, threshold), x, c.div(b, smooth, beta))


def log_add_exp(b: Builder, x: Value, y: Value) -> Value:
    """Returns `log(exp(x) + exp(y))` without overflow."""
    high, low = (c.binary(b, pick, x, y) for pick in (BinaryFunction.MAX, BinaryFunction.MIN))
    # Equal infinities have no difference.
    gap = c.select(b, c.compare(b, Comparison.EQUAL, x, y), 0, c.sub(b, low, high))
    return c.add(b, high, c.unary(b, UnaryFunction.LOG1P, c.unary(b, UnaryFunction.EXP, gap)))
