"""Lowers elementwise functions and reductions to the few that an NPU has."""

import math
from collections.abc import Callable

import numpy as np

from tinsmith.ir import (
    Array,
    Builder,
    DType,
    Node,
    Op,
    Replacement,
    Rewriter,
    TensorType,
    Value,
    constant,
    rule,
)
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import (
    Binary,
    BinaryFunction,
    Clamp,
    Compare,
    Comparison,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Pad, replace_extent
from tinsmith.ops.quantized.primitives import Dequantize, Quantize, Reinterpret
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, Scan
from tinsmith.passes.matching import number

F = UnaryFunction
_HIGHEST_PRODUCT = 16


def _less(b: Builder, x: c.Operand, y: c.Operand) -> Value:
    return c.compare(b, Comparison.LESS, x, y)


def _round(b: Builder, x: Value) -> Value:
    below = c.unary(b, F.FLOOR, x)
    half = c.mul(b, below, 0.5)
    is_odd = _less(b, c.unary(b, F.FLOOR, half), half)
    tie = c.add(b, below, 0.5)
    rises = c.select(b, is_odd, c.compare(b, Comparison.LESS_EQUAL, tie, x), _less(b, tie, x))
    return c.select(b, rises, c.unary(b, F.CEIL, x), below)


def _sign(b: Builder, x: Value) -> Value:
    positive, negative = (c.cast(b, _less(b, *pair), x.dtype) for pair in ((0, x), (x, 0)))
    return c.sub(b, positive, negative)


def _expm1(b: Builder, x: Value) -> Value:
    """Builds `exp(x) - 1`. Near 0, where that would cancel, it uses four terms of the series."""
    series = x
    for order in (4, 3, 2):
        series = c.mul(b, x, c.add(b, c.mul(b, series, 1 / order), 1))
    is_small = _less(b, c.unary(b, F.ABS, x), 1 / 16)
    return c.select(b, is_small, series, c.sub(b, c.unary(b, F.EXP, x), 1))


def _log1p(b: Builder, x: Value) -> Value:
    """Builds `log(1 + x)`. Near 0 it adds back what the sum has rounded away."""
    total = c.add(b, x, 1)
    plain = c.unary(b, F.LOG, total)
    lost = c.div(b, c.sub(b, x, c.sub(b, total, 1)), total)
    return c.select(b, _less(b, c.unary(b, F.ABS, x), 1), c.add(b, plain, lost), plain)


def _gelu(b: Builder, x: Value, odd: Value) -> Value:
    return c.mul(b, c.mul(b, x, 0.5), c.add(b, odd, 1))


def _gelu_tanh(b: Builder, x: Value) -> Value:
    cubic = c.add(b, x, c.mul(b, c.mul(b, c.mul(b, x, x), x), 0.044715))
    return _gelu(b, x, c.unary(b, F.TANH, c.mul(b, cubic, math.sqrt(2 / math.pi))))


def _mirrored(b: Builder, function: UnaryFunction, x: Value) -> tuple[Value, Value]:
    return c.unary(b, function, x), c.unary(b, function, c.unary(b, F.NEG, x))


_FORMULAS: dict[UnaryFunction, Callable[[Builder, Value], Value]] = {
    F.ROUND: _round,
    F.SIGN: _sign,
    F.EXPM1: _expm1,
    F.LOG1P: _log1p,
    F.GELU_TANH: _gelu_tanh,
    F.TRUNC: lambda b, x: c.select(
        b, _less(b, x, 0), c.unary(b, F.CEIL, x), c.unary(b, F.FLOOR, x)
    ),
    F.SQRT: lambda b, x: c.unary(b, F.RECIPROCAL, c.unary(b, F.RSQRT, x)),
    F.LOG2: lambda b, x: c.mul(b, c.unary(b, F.LOG, x), 1 / math.log(2)),
    F.LOG10: lambda b, x: c.mul(b, c.unary(b, F.LOG, x), 1 / math.log(10)),
    F.TAN: lambda b, x: c.div(b, c.unary(b, F.SIN, x), c.unary(b, F.COS, x)),
    F.SINH: lambda b, x: c.mul(b, c.sub(b, *_mirrored(b, F.EXPM1, x)), 0.5),
    F.COSH: lambda b, x: c.mul(b, c.add(b, *_mirrored(b, F.EXP, x)), 0.5),
    F.ATANH: lambda b, x: c.mul(b, c.sub(b, *_mirrored(b, F.LOG1P, x)), 0.5),
    F.SILU: lambda b, x: c.mul(b, x, c.unary(b, F.SIGMOID, x)),
    F.GELU: lambda b, x: _gelu(b, x, c.unary(b, F.ERF, c.mul(b, x, math.sqrt(0.5)))),
    F.HARDSIGMOID: lambda b, x: c.div(b, b.add(Clamp(0.0, 6.0), c.add(b, x, 3)), 6),
    F.HARDSWISH: lambda b, x: c.mul(b, x, c.unary(b, F.HARDSIGMOID, x)),
}
_GOOD_IN_FLOAT16 = frozenset({F.TRUNC, F.EXPM1, F.LOG1P, F.LOG2, F.LOG10})
"""The formulas that bear the rounding of each step, for a target that has no float32."""


@rule(Unary)
def by_formula(b: Rewriter, node: Node[Unary]) -> Replacement:
    """silu(x) -> x * sigmoid(x), and so on."""
    formula, (x,) = _FORMULAS.get(node.op.function), node.inputs
    is_accurate = x.dtype is not DType.FLOAT16 or node.op.function in _GOOD_IN_FLOAT16
    return formula(b, x) if formula and is_accurate else None


@rule(Binary)
def division(b: Rewriter, node: Node[Binary]) -> Replacement:
    """x / y -> x * (1 / y) on floats. On integers, the other divisions from the one that truncates.

    A float's floor or remainder is left alone: a last bit of the quotient would move it by a step.
    """
    (x, y), function = node.inputs, node.op.function
    if function is BinaryFunction.DIV and x.dtype is DType.FLOAT32:
        return c.mul(b, x, c.unary(b, F.RECIPROCAL, y))
    derived = (BinaryFunction.FMOD, BinaryFunction.FLOOR_DIV, BinaryFunction.REMAINDER)
    if function not in derived or not x.dtype.is_integer:
        return None
    quotient = c.div(b, x, y)
    rest = c.sub(b, x, c.mul(b, quotient, y))
    if function is BinaryFunction.FMOD:
        return rest
    overshot = c.cast(b, c.select(b, _less(b, y, 0), _less(b, 0, rest), _less(b, rest, 0)), x.dtype)
    if function is BinaryFunction.FLOOR_DIV:
        return c.sub(b, quotient, overshot)
    return c.add(b, rest, c.mul(b, overshot, y))


@rule(Binary)
def power(b: Rewriter, node: Node[Binary]) -> Replacement:
    """x ** y -> products, or exp(y * log(x)), where a constant shows that the sign is right."""
    x, y = node.inputs
    if node.op.function is not BinaryFunction.POW or x.dtype is not DType.FLOAT32:
        return None
    exponent = number(y)
    if exponent and exponent.is_integer() and abs(exponent) <= _HIGHEST_PRODUCT:
        product = x
        for _ in range(int(abs(exponent)) - 1):
            product = c.mul(b, product, x)
        return product if exponent > 0 else c.unary(b, F.RECIPROCAL, product)
    is_root = exponent and math.isfinite(exponent) and not exponent.is_integer()
    if is_root or (x.data is not None and ((x.data > 0) & (x.data != 1)).all()):
        return c.unary(b, F.EXP, c.mul(b, y, c.unary(b, F.LOG, x)))
    return None


@rule(Unary, Binary, Compare, Reduce)
def through_int32(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(x: int8) -> Cast(f(Cast(x, int32)), int8), which wraps as f does."""
    x = node.inputs[0]
    is_short = x.dtype in (DType.INT8, DType.INT16) and not x.type.quantization
    if not (is_short or (x.dtype is DType.BOOL and isinstance(node.op, Compare))):
        return None
    wide = [c.cast(b, operand, DType.INT32) for operand in node.inputs]
    return c.cast(b, b.add(node.op, *wide), node.output.dtype)


@rule(Reduce)
def mean_as_sum(b: Rewriter, node: Node[Reduce]) -> Replacement:
    """mean(x) -> sum(x) / count."""
    (x,), axes = node.inputs, node.op.axes
    if node.op.reduction is not Reduction.MEAN or x.dtype is DType.FLOAT16:
        return None
    return c.div(b, c.reduce(b, Reduction.SUM, x, axes), math.prod(x.shape[a] for a in axes))


@rule(ArgReduce)
def argmin_as_argmax(b: Rewriter, node: Node[ArgReduce]) -> Replacement:
    """argmin(x) -> argmax(-x), or argmax(~x) on integers, whose least has no negative."""
    (x,), op = node.inputs, node.op
    if op.largest:
        return None
    if x.type.quantization:
        x = b.add(Reinterpret(), x)
    reversed_ = c.unary(b, F.NEG if x.dtype.is_float else F.NOT, x)
    return b.add(ArgReduce(op.axis, True, op.index_dtype), reversed_)


@rule(Scan)
def scan_by_doubling(b: Rewriter, node: Node[Scan]) -> Replacement:
    """Scan(x) -> x + x shifted by 1, that + itself shifted by 2, and so on."""
    (x,), axis = node.inputs, node.op.axis
    if x.dtype is DType.FLOAT16:
        return None
    combine, neutral = (c.add, 0) if node.op.reduction is Reduction.SUM else (c.mul, 1)
    extent = x.shape[axis]
    for shift in (1 << step for step in range((extent - 1).bit_length())):
        padding = tuple((n, 0) for n in replace_extent((0,) * x.rank, axis, shift))
        x = combine(b, x, b.add(Pad(padding, neutral), c.narrow(b, x, axis, 0, extent - shift)))
    return x


@rule(Dequantize)
def dequantize_by_casting(b: Rewriter, node: Node[Dequantize]) -> Replacement:
    """Dequantize(x) -> (Cast(x) - zero point) * scale."""
    (x,) = node.inputs
    assert x.type.quantization is not None
    codes = c.cast(b, b.add(Reinterpret(), x), DType.FLOAT32)
    return c.mul(b, c.sub(b, codes, x.type.zero_point), x.type.quantization.scale)


@rule(Quantize)
def quantize_by_threshold(b: Rewriter, node: Node[Quantize]) -> Replacement:
    """Quantize(x) -> about the code below x, and one more if x reaches that code's threshold.

    This gives the very codes of a division on a target that has only reciprocals.
    """
    (x,), result = node.inputs, node.output.type
    low, high = result.dtype.limits
    known = c.select(b, c.compare(b, Comparison.EQUAL, x, x), x, -math.inf)
    steps = c.add(b, c.mul(b, known, 1 / node.op.quantization.scale), result.zero_point - low)
    estimate = c.cast(b, b.add(Clamp(0.0, high - low - 1.0), steps), DType.INT32)
    below = b.add(Clamp(0, high - low - 1), estimate)
    threshold = b.add(Take(0), constant(_thresholds(result.with_shape(()))), below)
    rises = c.cast(b, c.compare(b, Comparison.LESS_EQUAL, threshold, x), DType.INT32)
    codes = c.cast(b, c.add(b, c.add(b, below, rises), low), result.dtype)
    return b.add(Reinterpret(result.quantization), codes)


def _thresholds(codes: TensorType) -> Array:
    """Returns, for each code but the lowest, the least float32 that quantizes to it."""
    assert codes.quantization is not None
    low, high = codes.dtype.limits
    wanted = np.arange(low + 1, high + 1)
    ties = ((wanted - codes.zero_point - 0.5) * codes.quantization.scale).astype(np.float32)
    # Rounding the scale, the tie and the quotient moves a threshold by a few floats at the most.
    near = ties + np.arange(-8, 9, dtype=np.float32)[:, None] * np.abs(np.spacing(ties)) / 2
    return np.asarray(np.where(codes.encode(near) >= wanted, near, np.float32(np.inf)).min(0))


RULES = (
    by_formula,
    division,
    power,
    through_int32,
    mean_as_sum,
    argmin_as_argmax,
    scan_by_doubling,
    dequantize_by_casting,
    quantize_by_threshold,
)
