"""Elementwise operators in TOSA."""

import math

import numpy as np

from tinsmith.backends.tosa.model import Element, Keyword, Tensor, Writer, constant, expect
from tinsmith.backends.tosa.spelling import element_of, spells
from tinsmith.ir import Node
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


def _named_for(name: str, x: Tensor) -> str:
    return name.replace("BITWISE", "LOGICAL") if x.element is Element.BOOL else name


def _scalar(number: float, like: Tensor) -> Tensor:
    return constant(np.full((1,) * len(like.shape), number), like.element)


@spells(Unary)
def _unary(w: Writer, node: Node[Unary], x: Tensor) -> Tensor:
    function = node.op.function
    if function is UnaryFunction.NEG:
        return w.add("NEGATE", x, constant(0, x.element), constant(0, x.element))
    expect(function in _UNARY, f"TOSA has no {function.value}")
    return w.add(_named_for(_UNARY[function], x), x)


@spells(Binary)
def _binary(w: Writer, node: Node[Binary], a: Tensor, b: Tensor) -> Tensor:
    function, shape = node.op.function, np.broadcast_shapes(a.shape, b.shape)
    match function:
        case BinaryFunction.MUL:
            return w.add("MUL", a, b, constant(0, Element.INT8), shape=shape)
        case BinaryFunction.MAX | BinaryFunction.MIN:
            return w.add(f"{function.name}IMUM", a, b, shape=shape, nan_mode=Keyword.PROPAGATE)
        case BinaryFunction.SHIFT_RIGHT:
            return w.add("ARITHMETIC_RIGHT_SHIFT", a, b, shape=shape, round=False)
    expect(function in _BINARY, f"TOSA has no {function.value} on {a.element}")
    return w.add(_named_for(_BINARY[function], a), a, b, shape=shape)


@spells(Compare)
def _compare(w: Writer, node: Node[Compare], a: Tensor, b: Tensor) -> Tensor:
    comparison, shape = node.op.comparison, np.broadcast_shapes(a.shape, b.shape)
    name = {Comparison.LESS: "GREATER", Comparison.LESS_EQUAL: "GREATER_EQUAL"}.get(comparison)
    result = w.add(name or "EQUAL", b, a, shape=shape, element=Element.BOOL)
    return w.add("LOGICAL_NOT", result) if comparison is Comparison.NOT_EQUAL else result


@spells(Select)
def _select(w: Writer, node: Node[Select], condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    expect(a.element is not Element.INT48, "TOSA has no int64")
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    return w.add("SELECT", condition, a, b, shape=shape, element=a.element)


@spells(Clamp)
def _clamp(w: Writer, node: Node[Clamp], x: Tensor) -> Tensor:
    dtype, low, high = x.element.dtype, node.op.low, node.op.high
    if x.element is Element.INT32:
        for name, bound in (("MAXIMUM", low), ("MINIMUM", high)):
            if bound is not None:
                x = w.add(name, x, _scalar(bound, x), nan_mode=Keyword.PROPAGATE)
        return x
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    with np.errstate(over="ignore"):
        min_val, max_val = (
            np.array(default if bound is None else bound, dtype.numpy).tobytes()
            for bound, default in ((low, least), (high, greatest))
        )
    return w.add("CLAMP", x, min_val=[*min_val], max_val=[*max_val], nan_mode=Keyword.PROPAGATE)


@spells(Cast)
def _cast(w: Writer, node: Node[Cast], x: Tensor) -> Tensor:
    source, result = x.element, element_of(node.op.dtype)
    if source.dtype.is_float and result is Element.BOOL:
        return w.add("LOGICAL_NOT", w.add("EQUAL", x, _scalar(0, x), element=Element.BOOL))
    if source is Element.BOOL and result.dtype.is_float:
        x = w.cast(x, Element.INT8)
    if source.dtype.is_float and result.dtype.is_integer:
        # TOSA rounds and saturates, where the IR truncates and wraps.
        is_positive = w.add("GREATER", x, _scalar(0, x), element=Element.BOOL)
        whole = w.add("SELECT", is_positive, w.add("FLOOR", x), w.add("CEIL", x), element=source)
        x = w.cast(whole, Element.INT32)
    return w.cast(x, result)


@spells(Reinterpret)
def _reinterpret(w: Writer, node: Node[Reinterpret], x: Tensor) -> Tensor:
    return x


@spells(Rescale)
def _rescale(w: Writer, node: Node[Rescale], x: Tensor) -> Tensor:
    op, result = node.op, element_of(node.op.dtype)
    per_channel, scale32 = len(op.multipliers) > 1, x.element is not Element.INT48
    if per_channel and x.shape[-1] != len(op.multipliers):
        x = w.reshape(x, node.output.shape)
    return w.add(
        "RESCALE",
        x,
        constant(op.multipliers, Element.INT32 if scale32 else Element.INT16),
        constant(op.shifts, Element.INT8),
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
def _table(w: Writer, node: Node[Table], x: Tensor, table: Tensor) -> Tensor:
    return w.add("TABLE", x, table, element=element_of(node.output.dtype))
