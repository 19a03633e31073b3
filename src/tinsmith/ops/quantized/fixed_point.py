"""Provides the fixed-point steps that integer composites expand into. They work in plain int32.

Every shift to the right is a `Rescale` by a constant, so it rounds, as an Ethos-U55 requires.
"""

from tinsmith.ir import Builder, DType, TensorType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, UnaryFunction
from tinsmith.ops.quantized.primitives import Rescale

ONE = 1 << 14
"""1.0, in what `reciprocal` and `reciprocal_root` give."""


def scaled(b: Builder, x: Value, scale: float = 1.0, dtype: DType = DType.INT32) -> Value:
    """Returns `x` less its zero point, times `scale`, rounded and saturated to a plain integer."""
    return b.add(Rescale.by([scale], TensorType(dtype, ()), x.dtype), x)


def leading_zeros(b: Builder, x: Value) -> Value:
    return c.unary(b, UnaryFunction.COUNT_LEADING_ZEROS, x)


def shift_left(b: Builder, x: Value, count: Value) -> Value:
    return c.binary(b, BinaryFunction.SHIFT_LEFT, x, count)


def _product(b: Builder, x: Value, y: Value, unit: int) -> Value:
    return scaled(b, c.mul(b, x, y), 1 / unit)


def reciprocal(b: Builder, x: Value) -> Value:
    """Computes `ONE / (x / 2**31)` for `2**30 <= x < 2**31`, by Newton's method from a line."""
    fraction = scaled(b, x, 2.0**-16)
    estimate = c.sub(b, round(48 / 17 * ONE), scaled(b, fraction, 16 / 17))
    for _ in range(2):
        correction = c.sub(b, 4 * ONE, _product(b, fraction, estimate, ONE))
        estimate = _product(b, estimate, correction, 2 * ONE)
    return estimate


def reciprocal_root(b: Builder, x: Value, iterations: int) -> Value:
    """Computes `ONE / sqrt(x / 2**31)` for `2**29 <= x < 2**31`. Two iterations give 12 bits."""
    fraction = scaled(b, x, 2.0**-16)
    estimate = c.sub(b, round(2.134 * ONE), scaled(b, fraction, 1.22 / 2))
    for _ in range(iterations):
        root = _product(b, fraction, estimate, ONE)
        correction = c.sub(b, 3 * ONE, _product(b, root, estimate, 2 * ONE))
        estimate = _product(b, estimate, correction, 2 * ONE)
    return estimate
