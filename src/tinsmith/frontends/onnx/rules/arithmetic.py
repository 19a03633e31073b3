"""Imports elementwise arithmetic, comparisons, logic and casts."""

import functools
import math

from tinsmith.frontends.layers import functions
from tinsmith.frontends.layers.movement import full
from tinsmith.frontends.onnx.rule import NodeSite, in_float32, onnx
from tinsmith.frontends.onnx.tensors import Widened, dtype_of, element_type_of, held_value
from tinsmith.ir import DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison, UnaryFunction


@onnx("Abs Neg Sign Not Sqrt Reciprocal Exp Expm1 Log Log1p Sigmoid HardSwish")
@onnx("Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh BitwiseNot")
def unary(b: NodeSite, x: Value) -> Value:
    return c.unary(b, UnaryFunction(b.operator.removeprefix("Bitwise").lower()), x)


@onnx("Erf")
def erf(b: NodeSite, x: Value) -> Value:
    real = x if x.dtype.is_float else c.cast(b, x, DType.FLOAT64)
    return c.cast(b, c.unary(b, UnaryFunction.ERF, real), x.dtype)


@onnx("Floor Ceil Round")
def rounded(b: NodeSite, x: Value) -> Value:
    return unary(b, x) if x.dtype.is_float else x


@onnx("Add Sub Mul Div And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def binary(b: NodeSite, x: Value, y: Value) -> Value:
    return c.binary(b, BinaryFunction(b.operator.removeprefix("Bitwise").lower()), x, y)


@onnx("Max Min Sum Mean")
def variadic(b: NodeSite, *operands: Value) -> Value:
    function = {"Max": BinaryFunction.MAX, "Min": BinaryFunction.MIN}.get(b.operator)
    combine = functools.partial(c.binary, b, function or BinaryFunction.ADD)
    result = functools.reduce(combine, operands)
    return c.div(b, result, len(operands)) if b.operator == "Mean" else result


@onnx("Mod")
def modulo(b: NodeSite, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return c.binary(b, BinaryFunction.FMOD if fmod else BinaryFunction.REMAINDER, x, y)


@onnx("BitShift")
def shift(b: NodeSite, x: Value, y: Value, *, direction: str) -> Value:
    return c.binary(b, BinaryFunction(f"shift_{direction.lower()}"), x, y)


@onnx("Pow")
@in_float32
def power(b: NodeSite, x: Value, exponent: Value) -> Value:
    """Imports a power, whose result has the base's dtype whatever the exponent's is."""
    exponent = b.folded(exponent)
    if x.dtype.is_float and exponent.data is not None and exponent.type.size == 1:
        roots = {0.5: UnaryFunction.SQRT, -0.5: UnaryFunction.RSQRT, -1: UnaryFunction.RECIPROCAL}
        if root := roots.get(exponent.data.item()):
            return c.unary(b, root, c.with_rank(b, x, max(x.rank, exponent.rank)))
    dtype = DType.FLOAT64 if exponent.dtype.is_float and not x.dtype.is_float else x.dtype
    result = c.binary(b, BinaryFunction.POW, c.cast(b, x, dtype), c.cast(b, exponent, dtype))
    return c.cast(b, result, x.dtype)


@onnx("Clip")
def clip(
    b: NodeSite, x: Value, min: Value | float | None = None, max: Value | float | None = None
) -> Value:
    """Imports `Clip`. If the bounds cross, everything becomes the upper one."""
    for bound, function in ((min, BinaryFunction.MAX), (max, BinaryFunction.MIN)):
        if isinstance(bound, Value):
            x = c.binary(b, function, x, b.folded(c.reshape(b, bound, ())))
        elif bound is not None:
            x = b.add(Clamp(bound) if function is BinaryFunction.MAX else Clamp(None, bound), x)
    return x


@onnx("Equal Less LessOrEqual Greater GreaterOrEqual")
def compare(b: NodeSite, x: Value, y: Value) -> Value:
    if b.operator == "Equal":
        return c.compare(b, Comparison.EQUAL, x, y)
    comparison = Comparison.LESS_EQUAL if b.operator.endswith("Equal") else Comparison.LESS
    return c.compare(b, comparison, *((y, x) if b.operator.startswith("Greater") else (x, y)))


@onnx("Where")
def where(b: NodeSite, condition: Value, x: Value, y: Value) -> Value:
    return c.select(b, condition, x, y)


@onnx("IsNaN")
def is_nan(b: NodeSite, x: Value) -> Value:
    return functions.is_nan(b, x)


@onnx("IsInf")
def is_infinite(
    b: NodeSite, x: Value, *, detect_negative: int = 1, detect_positive: int = 1
) -> Value:
    if detect_negative and detect_positive:
        return functions.is_infinite(b, x)
    if detect_negative or detect_positive:
        return c.compare(b, Comparison.EQUAL, x, math.inf if detect_positive else -math.inf)
    return full(b, x.shape, False, DType.BOOL)


@onnx("Cast", any_item=True)
def cast(
    b: NodeSite, x: Value | Widened, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value | Widened:
    """Imports `Cast`. The last two attributes concern only casts to 8-bit floats."""
    return x if element_type_of(x) == to else c.cast(b, held_value(x), dtype_of(to))


@onnx("CastLike", any_item=True)
def cast_like(
    b: NodeSite,
    x: Value | Widened,
    like: Value | Widened,
    *,
    saturate: int = 1,
    round_mode: str = "up",
) -> Value | Widened:
    return cast(b, x, to=element_type_of(like))


@onnx("BitCast")
def bit_cast(b: NodeSite, x: Value, *, to: int) -> Value:
    dtype, known = dtype_of(to), b.known.array(x)
    require(dtype.itemsize == x.dtype.itemsize, "the types differ in width")
    if known is not None and dtype is not DType.BOOL:
        return constant(known.view(dtype.numpy))
    if dtype is not x.dtype and not (dtype.is_integer and not x.dtype.is_float):
        raise b.refusal(f"from {x.dtype.value} to {dtype.value}")
    return c.cast(b, x, dtype)
