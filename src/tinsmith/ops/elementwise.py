"""Defines the operators that compute each element from the elements at the same place.

Operands have one rank, and an extent of 1 broadcasts. There is no promotion. Integers wrap.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from tinsmith.arithmetic.bfloat16 import round_to_bfloat16
from tinsmith.errors import InputError
from tinsmith.ir import Array, DType, Op, Shape, Tensor, TensorType, require


class Elementwise(Op):
    """Any operator that does not care how its operands' axes are arranged."""


def broadcast_shape(*types: TensorType) -> Shape:
    require(len({type_.rank for type_ in types}) == 1, "operands differ in rank")
    shape = []
    for extents in zip(*(type_.shape for type_ in types), strict=True):
        sizes = set(extents) - {1}
        require(len(sizes) <= 1, f"extents {extents} do not broadcast")
        shape.append(sizes.pop() if sizes else 1)
    return tuple(shape)


def require_plain(*types: TensorType) -> None:
    """Requires unquantized operands of one dtype, for an operator with no meaning on codes."""
    require(all(type_.quantization is None for type_ in types), "an operand is quantized")
    require(len({type_.dtype for type_ in types}) == 1, "operands differ in dtype")


class UnaryFunction(Enum):
    NEG = "neg"
    ABS = "abs"
    SIGN = "sign"
    NOT = "not"
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"
    TRUNC = "trunc"
    SQRT = "sqrt"
    RSQRT = "rsqrt"
    RECIPROCAL = "reciprocal"
    EXP = "exp"
    EXPM1 = "expm1"
    LOG = "log"
    LOG1P = "log1p"
    LOG2 = "log2"
    LOG10 = "log10"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    ASIN = "asin"
    ACOS = "acos"
    ATAN = "atan"
    SINH = "sinh"
    COSH = "cosh"
    TANH = "tanh"
    ASINH = "asinh"
    ACOSH = "acosh"
    ATANH = "atanh"
    ERF = "erf"
    SIGMOID = "sigmoid"
    SILU = "silu"
    GELU = "gelu"
    GELU_TANH = "gelu_tanh"
    HARDSIGMOID = "hardsigmoid"
    HARDSWISH = "hardswish"
    COUNT_LEADING_ZEROS = "count_leading_zeros"
    ROUND_TO_BFLOAT16 = "round_to_bfloat16"


_ERF_REACH, _ERF_KNOTS_PER_UNIT = 6, 1024
_ERF_KNOTS = np.linspace(-_ERF_REACH, _ERF_REACH, 2 * _ERF_REACH * _ERF_KNOTS_PER_UNIT + 1)


def _erf(x: Array) -> Array:
    """Computes erf in float64. Many float32 values use a series around the nearest knot instead.

    That is several times faster, and good to 12 digits.
    """
    if x.dtype != np.float32 or x.size < len(_ERF_KNOTS):
        values = np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size)
        return values.reshape(x.shape)
    inside = np.clip(x, -_ERF_REACH, _ERF_REACH)
    knots = np.rint(np.nan_to_num(inside) * _ERF_KNOTS_PER_UNIT) / _ERF_KNOTS_PER_UNIT
    index, step = ((knots + _ERF_REACH) * _ERF_KNOTS_PER_UNIT).astype(np.intp), inside - knots
    bend = step * (step * (2 * knots * knots - 1) / 3 - knots)
    values, slopes = _erf_at_knots()
    return np.asarray(
        values.take(index) + slopes.take(index) * step * (1 + bend.astype(np.float64))
    )


@functools.cache
def _erf_at_knots() -> tuple[Array, Array]:
    return _erf(_ERF_KNOTS), 2 / math.sqrt(math.pi) * np.exp(-(_ERF_KNOTS**2))


def _count_leading_zeros(x: Array) -> Array:
    return np.asarray(32 - np.frexp(x.astype(np.uint32).astype(np.float64))[1])


_UNARY: dict[UnaryFunction, Callable[[Array], Array]] = {
    UnaryFunction.ROUND_TO_BFLOAT16: round_to_bfloat16,
    UnaryFunction.NEG: np.negative,
    UnaryFunction.ABS: np.abs,
    UnaryFunction.SIGN: lambda x: (x > 0).astype(np.int8) - (x < 0),
    UnaryFunction.NOT: np.invert,
    UnaryFunction.FLOOR: np.floor,
    UnaryFunction.CEIL: np.ceil,
    UnaryFunction.ROUND: np.rint,
    UnaryFunction.TRUNC: np.trunc,
    UnaryFunction.SQRT: np.sqrt,
    UnaryFunction.RSQRT: lambda x: 1 / np.sqrt(x),
    UnaryFunction.RECIPROCAL: np.reciprocal,
    UnaryFunction.EXP: np.exp,
    UnaryFunction.EXPM1: np.expm1,
    UnaryFunction.LOG: np.log,
    UnaryFunction.LOG1P: np.log1p,
    UnaryFunction.LOG2: np.log2,
    UnaryFunction.LOG10: np.log10,
    UnaryFunction.SIN: np.sin,
    UnaryFunction.COS: np.cos,
    UnaryFunction.TAN: np.tan,
    UnaryFunction.ASIN: np.arcsin,
    UnaryFunction.ACOS: np.arccos,
    UnaryFunction.ATAN: np.arctan,
    UnaryFunction.SINH: np.sinh,
    UnaryFunction.COSH: np.cosh,
    UnaryFunction.TANH: np.tanh,
    UnaryFunction.ASINH: np.arcsinh,
    UnaryFunction.ACOSH: np.arccosh,
    UnaryFunction.ATANH: np.arctanh,
    UnaryFunction.ERF: _erf,
    UnaryFunction.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
    UnaryFunction.SILU: lambda x: x / (1 + np.exp(-x)),
    UnaryFunction.GELU: lambda x: 0.5 * x * (1 + _erf(x * math.sqrt(0.5))),
    UnaryFunction.GELU_TANH: lambda x: (
        0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    ),
    UnaryFunction.HARDSIGMOID: lambda x: np.clip(x + 3, 0, 6) / 6,
    UnaryFunction.HARDSWISH: lambda x: x * np.clip(x + 3, 0, 6) / 6,
    UnaryFunction.COUNT_LEADING_ZEROS: _count_leading_zeros,
}


@dataclass(frozen=True)
class Unary(Elementwise):
    """A function of one number. `NOT` is logical on bool; `ROUND` sends ties to even."""

    function: UnaryFunction

    def infer(self, x: TensorType) -> TensorType:
        require_plain(x)
        match self.function:
            case UnaryFunction.NEG | UnaryFunction.ABS | UnaryFunction.SIGN:
                defined = x.dtype is not DType.BOOL
            case UnaryFunction.NOT:
                defined = not x.dtype.is_float
            case UnaryFunction.COUNT_LEADING_ZEROS:
                defined = x.dtype is DType.INT32
            case UnaryFunction.ROUND_TO_BFLOAT16:
                defined = x.dtype is DType.FLOAT32
            case _:
                defined = x.dtype.is_float
        require(defined, f"{self.function.value} is not defined on {x.dtype.value}")
        return x

    def evaluate(self, x: Tensor) -> Array:
        return _UNARY[self.function](x.wide)


TO_BFLOAT16 = Unary(UnaryFunction.ROUND_TO_BFLOAT16)


class BinaryFunction(Enum):
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"
    FLOOR_DIV = "floor_div"
    FMOD = "fmod"
    REMAINDER = "remainder"
    POW = "pow"
    ATAN2 = "atan2"
    MAX = "max"
    MIN = "min"
    AND = "and"
    OR = "or"
    XOR = "xor"
    SHIFT_LEFT = "shift_left"
    SHIFT_RIGHT = "shift_right"


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(np.power(a, b))
    # A negative power of an integer truncates to 0, unless the base is 1 or -1.
    magnitude = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, magnitude)


_BINARY: dict[BinaryFunction, Callable[[Array, Array], Array]] = {
    BinaryFunction.ADD: np.add,
    BinaryFunction.SUB: np.subtract,
    BinaryFunction.MUL: np.multiply,
    BinaryFunction.DIV: _divide,
    BinaryFunction.FLOOR_DIV: np.floor_divide,
    BinaryFunction.FMOD: np.fmod,
    BinaryFunction.REMAINDER: np.remainder,
    BinaryFunction.POW: _power,
    BinaryFunction.ATAN2: np.arctan2,
    BinaryFunction.MAX: np.maximum,
    BinaryFunction.MIN: np.minimum,
    BinaryFunction.AND: np.bitwise_and,
    BinaryFunction.OR: np.bitwise_or,
    BinaryFunction.XOR: np.bitwise_xor,
    BinaryFunction.SHIFT_LEFT: np.left_shift,
    BinaryFunction.SHIFT_RIGHT: np.right_shift,
}

DIVISIONS = frozenset(
    {BinaryFunction.DIV, BinaryFunction.FLOOR_DIV, BinaryFunction.FMOD, BinaryFunction.REMAINDER}
)


@dataclass(frozen=True)
class Binary(Elementwise):
    """A function of two numbers.

    Integer `DIV` truncates. `FMOD` has the dividend's sign and `REMAINDER` the divisor's. `MAX`
    and `MIN` pass NaN on. A shift by a negative count, or by the width or more, shifts all out.
    """

    function: BinaryFunction

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_plain(a, b)
        match self.function:
            case BinaryFunction.AND | BinaryFunction.OR | BinaryFunction.XOR:
                defined = not a.dtype.is_float
            case BinaryFunction.SHIFT_LEFT | BinaryFunction.SHIFT_RIGHT:
                defined = a.dtype.is_integer
            case BinaryFunction.ATAN2:
                defined = a.dtype.is_float
            case _:
                defined = a.dtype is not DType.BOOL
        require(defined, f"{self.function.value} is not defined on {a.dtype.value}")
        return a.with_shape(broadcast_shape(a, b))

    def evaluate(self, a: Tensor, b: Tensor) -> Array:
        divides = self.function in DIVISIONS and b.type.dtype.is_integer
        if divides and a.data.size and not b.data.all():
            raise InputError("integer division by zero")
        return _BINARY[self.function](a.wide, b.wide)


class Comparison(Enum):
    EQUAL = "equal"
    NOT_EQUAL = "not_equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"


@dataclass(frozen=True)
class Compare(Elementwise):
    """Compares two tensors, and gives bool."""

    comparison: Comparison

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_plain(a, b)
        return TensorType(DType.BOOL, broadcast_shape(a, b))

    def evaluate(self, a: Tensor, b: Tensor) -> Array:
        return np.asarray(getattr(np, self.comparison.value)(a.data, b.data))


@dataclass(frozen=True)
class Select(Elementwise):
    """`a` where the condition holds, and `b` elsewhere."""

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        require(condition.dtype is DType.BOOL, "the condition is not bool")
        require(a.with_shape(()) == b.with_shape(()), "the choices differ in type")
        return a.with_shape(broadcast_shape(condition, a, b))

    def evaluate(self, condition: Tensor, a: Tensor, b: Tensor) -> Array:
        return np.where(condition.data, a.data, b.data)


@dataclass(frozen=True)
class Clamp(Elementwise):
    """Limits stored values, so the bounds of a quantized tensor are codes. NaN passes."""

    low: int | float | None = None
    high: int | float | None = None

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype is not DType.BOOL, "bool cannot be clamped")
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        require(bounds == sorted(bounds) and not any(map(math.isnan, bounds)), "bad bounds")
        if x.dtype.is_integer:
            least, greatest = x.dtype.limits
            fit = all(isinstance(bound, int) and least <= bound <= greatest for bound in bounds)
            require(fit, f"a bound is no {x.dtype.value}")
        return x

    def evaluate(self, x: Tensor) -> Array:
        result = x.data if self.low is None else np.maximum(x.data, self.low)
        return result if self.high is None else np.minimum(result, self.high)


@dataclass(frozen=True)
class Cast(Elementwise):
    """Changes the dtype. Integers wrap.

    A float is truncated to int64 first; one that does not fit, or NaN, becomes the least int64.
    """

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        require_plain(x)
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Tensor) -> Array:
        if x.type.dtype.is_float and self.dtype.is_integer:
            return np.where(np.abs(x.wide) < 2.0**63, x.wide, -(2.0**63)).astype(np.int64)
        return x.data
