"""Spells the elementwise operators in TOSA, rescales and tables included."""

import math

import numpy as np

from tinsmith.arithmetic.tables import BYTE_KNOTS
from tinsmith.backends.tosa.model import Keyword, TosaTensor, TosaType, TosaWriter, constant, expect
from tinsmith.backends.tosa.spelling import element_of, spells
from tinsmith.ir import DType, Node
from tinsmith.ops.elementwise import (
    Binary,
    BinaryFunction,
    Cast,
    Clamp,
    Compare,
    Comparison,
    Select,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.quantized.primitives import Reinterpret, Rescale, Table

_UNARY = {
    UnaryFunction.ABS: "ABS",
    UnaryFunction.NOT: "BITWISE_NOT",
    UnaryFunction.FLOOR: "FLOOR",
    UnaryFunction.CEIL: "CEIL",
    UnaryFunction.RSQRT: "RSQRT",
    UnaryFunction.RECIPROCAL: "RECIPROCAL",
    UnaryFunction.EXP: "EXP",
    UnaryFunction.LOG: "LOG",
    UnaryFunction.SIN: "SIN",
    UnaryFunction.COS: "COS",
    UnaryFunction.TANH: "TANH",
    UnaryFunction.ERF: "ERF",
    UnaryFunction.SIGMOID: "SIGMOID",
    UnaryFunction.COUNT_LEADING_ZEROS: "CLZ",
}

# POW is left out: TOSA does not define it for a negative base, or for one that is not finite.
_BINARY = {
    BinaryFunction.ADD: "ADD",
    BinaryFunction.SUB: "SUB",
    BinaryFunction.DIV: "INTDIV",
    BinaryFunction.AND: "BITWISE_AND",
    BinaryFunction.OR: "BITWISE_OR",
    BinaryFunction.XOR: "BITWISE_XOR",
    BinaryFunction.SHIFT_LEFT: "LOGICAL_LEFT_SHIFT",
}


def _named_for(name: str, x: TosaTensor) -> str:
    return name.replace("BITWISE", "LOGICAL") if x.element is TosaType.BOOL else name


@spells(Unary)
def _unary(w: TosaWriter, node: Node[Unary], x: TosaTensor) -> TosaTensor:
    function = node.op.function
    if function is UnaryFunction.NEG:
        return w.add("NEGATE", x, constant(0, x.element), constant(0, x.element))
    expect(function in _UNARY, f"TOSA has no {function.value}")
    return w.add(_named_for(_UNARY[function], x), x)


@spells(Binary)
def _binary(w: TosaWriter, node: Node[Binary], a: TosaTensor, b: TosaTensor) -> TosaTensor:
    function, shape = node.op.function, np.broadcast_shapes(a.shape, b.shape)
    match function:
        case BinaryFunction.MUL:
            return w.add("MUL", a, b, constant(0, TosaType.INT8), shape=shape)
        case BinaryFunction.MAX | BinaryFunction.MIN:
            return w.add(f"{function.name}IMUM", a, b, shape=shape, nan_mode=Keyword.PROPAGATE)
        case BinaryFunction.SHIFT_RIGHT:
            return w.add("ARITHMETIC_RIGHT_SHIFT", a, b, shape=shape, round=False)
        case BinaryFunction.XOR if b.data is not None and b.data.size == 1:
            # This gives a camera's bytes their sign. An Ethos-U55 has tables, and no XOR.
            if a.element is TosaType.INT8:
                return w.add("TABLE", a, constant(BYTE_KNOTS ^ b.data.item(), a.element))
    expect(function in _BINARY, f"TOSA has no {function.value} on {a.element}")
    return w.add(_named_for(_BINARY[function], a), a, b, shape=shape)


@spells(Compare)
def _compare(w: TosaWriter, node: Node[Compare], a: TosaTensor, b: TosaTensor) -> TosaTensor:
    comparison, shape = node.op.comparison, np.broadcast_shapes(a.shape, b.shape)
    name = {Comparison.LESS: "GREATER", Comparison.LESS_EQUAL: "GREATER_EQUAL"}.get(comparison)
    expect(comparison is not Comparison.NOT_EQUAL, "TOSA has no test of inequality")
    return w.add(name or "EQUAL", b, a, shape=shape, element=TosaType.BOOL)


@spells(Select)
def _select(
    w: TosaWriter, node: Node[Select], condition: TosaTensor, a: TosaTensor, b: TosaTensor
) -> TosaTensor:
    expect(a.element is not TosaType.INT48, "TOSA has no int64")
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    return w.add("SELECT", condition, a, b, shape=shape, element=a.element)


@spells(Clamp)
def _clamp(w: TosaWriter, node: Node[Clamp], x: TosaTensor) -> TosaTensor:
    dtype, low, high = x.element.dtype, node.op.low, node.op.high
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return w.clamp(x, least if low is None else low, greatest if high is None else high)


@spells(Cast)
def _cast(w: TosaWriter, node: Node[Cast], x: TosaTensor) -> TosaTensor:
    source, result = x.element, element_of(node.op.dtype)
    dtypes = source.dtype, result.dtype
    is_defined = DType.BOOL not in dtypes or not any(dtype.is_float for dtype in dtypes)
    expect(is_defined, "TOSA has no cast between bool and floats")
    return w.cast(x, result)


@spells(Reinterpret)
def _reinterpret(w: TosaWriter, node: Node[Reinterpret], x: TosaTensor) -> TosaTensor:
    return x


@spells(Rescale)
def _rescale(w: TosaWriter, node: Node[Rescale], x: TosaTensor) -> TosaTensor:
    op, result = node.op, element_of(node.op.dtype)
    per_channel, scale32 = len(op.multipliers) > 1, x.element is not TosaType.INT48
    if per_channel and x.shape[-1] != len(op.multipliers):
        x = w.reshape(x, node.output.shape)
    return w.add(
        "RESCALE",
        x,
        constant(op.multipliers, TosaType.INT32 if scale32 else TosaType.INT16),
        constant(op.shifts, TosaType.INT8),
        constant(node.inputs[0].type.zero_point, x.element),
        constant(node.output.type.zero_point, result),
        element=result,
        scale32=scale32,
        rounding_mode=Keyword.SINGLE_ROUND,
        per_channel=per_channel,
        input_unsigned=False,
        output_unsigned=False,
    )


@spells(Table)
def _table(w: TosaWriter, node: Node[Table], x: TosaTensor, table: TosaTensor) -> TosaTensor:
    return w.add("TABLE", x, table, element=element_of(node.output.dtype))
