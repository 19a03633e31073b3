"""Imports elementwise arithmetic. Operands take the result's dtype, which settles promotion."""

import math

from tinsmith.frontends.torch.rule import Number, Operand, Site, aten
from tinsmith.ir import DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Clamp, UnaryFunction

_BINARY = {
    "mul": BinaryFunction.MUL,
    "true_divide": BinaryFunction.DIV,
    "floor_divide": BinaryFunction.FLOOR_DIV,
    "fmod": BinaryFunction.FMOD,
    "remainder": BinaryFunction.REMAINDER,
    "atan2": BinaryFunction.ATAN2,
    "maximum": BinaryFunction.MAX,
    "max": BinaryFunction.MAX,
    "minimum": BinaryFunction.MIN,
    "min": BinaryFunction.MIN,
    "bitwise_and": BinaryFunction.AND,
    "and": BinaryFunction.AND,
    "bitwise_or": BinaryFunction.OR,
    "or": BinaryFunction.OR,
    "bitwise_xor": BinaryFunction.XOR,
    "xor": BinaryFunction.XOR,
    "bitwise_left_shift": BinaryFunction.SHIFT_LEFT,
    "lshift": BinaryFunction.SHIFT_LEFT,
    "bitwise_right_shift": BinaryFunction.SHIFT_RIGHT,
    "rshift": BinaryFunction.SHIFT_RIGHT,
}
_ON_BOOL = {
    BinaryFunction.ADD: BinaryFunction.OR,
    BinaryFunction.MAX: BinaryFunction.OR,
    BinaryFunction.MUL: BinaryFunction.AND,
    BinaryFunction.MIN: BinaryFunction.AND,
}


def combine(b: Site, function: BinaryFunction, x: Operand, y: Operand) -> Value:
    if b.result.dtype is DType.BOOL:
        function = _ON_BOOL.get(function, function)
    # PyTorch does not round a number to float16 before it uses it.
    alike = all(isinstance(v, Value) and v.dtype is b.result.dtype for v in (x, y))
    convert = b.typed if alike else b.wide
    return c.binary(b, function, convert(x), convert(y))


@aten("neg sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 erf sigmoid tanh")
@aten("sin cos tan asin acos atan sinh cosh asinh acosh atanh silu hardsigmoid hardswish")
def unary(b: Site, x: Value) -> Value:
    return c.unary(b, UnaryFunction(b.operator), b.typed(x))


@aten("abs sign")
def signed(b: Site, x: Value) -> Value:
    return x if x.dtype is DType.BOOL else unary(b, x)


@aten("floor ceil trunc round.default")
def rounded(b: Site, x: Value) -> Value:
    return unary(b, x) if x.dtype.is_float else x


@aten("round.decimals")
def round_decimals(b: Site, x: Value, *, decimals: int) -> Value:
    up, down = (c.mul, c.div) if decimals >= 0 else (c.div, c.mul)
    scale = 10.0 ** abs(decimals)
    return down(b, c.unary(b, UnaryFunction.ROUND, up(b, b.wide(x), scale)), scale)


@aten("mul true_divide floor_divide fmod remainder atan2 maximum minimum max.other min.other")
@aten("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift")
@aten("__and__ __or__ __xor__ __lshift__ __rshift__")
def binary(b: Site, x: Operand, y: Operand) -> Value:
    return combine(b, _BINARY[b.operator], x, y)


def scaled(b: Site, x: Operand, factor: Operand) -> Operand:
    return x if factor == 1 else combine(b, BinaryFunction.MUL, x, factor)


@aten("add")
def add(b: Site, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return combine(b, BinaryFunction.ADD, x, scaled(b, y, alpha))


@aten("sub")
def sub(b: Site, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return combine(b, BinaryFunction.SUB, x, scaled(b, y, alpha))


@aten("rsub")
def rsub(b: Site, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return sub(b, y, x, alpha)


@aten("addcmul")
def addcmul(b: Site, x: Value, y: Value, z: Value, *, value: Operand = 1) -> Value:
    return add(b, x, combine(b, BinaryFunction.MUL, scaled(b, y, value), z))


@aten("div")
def div(b: Site, x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return combine(b, BinaryFunction.FLOOR_DIV, x, y)
    quotient = combine(b, BinaryFunction.DIV, x, y)
    if rounding_mode == "trunc" and quotient.dtype.is_float:
        return c.unary(b, UnaryFunction.TRUNC, b.typed(quotient))
    return quotient


@aten("square")
def square(b: Site, x: Value) -> Value:
    return power(b, x, 2)


@aten("pow")
def power(b: Site, x: Operand, exponent: Operand) -> Value:
    """Imports a power with PyTorch's special cases, which differ from `pow` at -0.0 and -inf."""
    base = b.wide(x)
    match exponent:
        case 0:
            return b.full(b.result.shape, 1)
        case 1:
            return base
        case 2:
            return c.mul(b, base, base)
        case 3:
            return c.mul(b, c.mul(b, base, base), base)
        case 0.5:
            return c.unary(b, UnaryFunction.SQRT, base)
        case -0.5:
            return c.unary(b, UnaryFunction.RSQRT, base)
        case -1 if base.dtype.is_float:
            return c.unary(b, UnaryFunction.RECIPROCAL, base)
    return combine(b, BinaryFunction.POW, base, exponent)


@aten("clamp clip hardtanh")
def clamp(b: Site, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = b.typed(x)
    bounds = [bound for bound in (low, high) if bound is not None]
    numbers = [n for n in bounds if not isinstance(n, Value) and not math.isnan(n)]
    if x.dtype is not DType.BOOL and sorted(numbers) == bounds:
        return b.add(Clamp(_bound(low, x.dtype), _bound(high, x.dtype)), x)
    x = x if low is None else combine(b, BinaryFunction.MAX, x, low)
    return x if high is None else combine(b, BinaryFunction.MIN, x, high)


def _bound(bound: Operand | None, dtype: DType) -> Number | None:
    if bound is None or isinstance(bound, Value):
        return None
    if dtype.is_float:
        return float(bound)
    least, greatest = dtype.limits
    return int(min(max(bound, least), greatest))


@aten("clamp_min")
def clamp_min(b: Site, x: Value, low: Operand) -> Value:
    return clamp(b, x, low, None)


@aten("clamp_max")
def clamp_max(b: Site, x: Value, high: Operand) -> Value:
    return clamp(b, x, None, high)
