"""Simplifies by algebra that holds for all inputs: NaN, infinities, signed zeros, wrapping."""

import math

import numpy as np

from tinsmith.ir import DType, Node, Replacement, Rewriter, rule
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import (
    Binary,
    BinaryFunction,
    Cast,
    Clamp,
    Select,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.reduction import Reduce
from tinsmith.passes.matching import argument, either_way, number


def _is_neutral(function: BinaryFunction, operand: float | None, dtype: DType) -> bool:
    if operand is None:
        return False
    match function:
        case BinaryFunction.MUL | BinaryFunction.DIV | BinaryFunction.POW:
            return operand == 1
        case BinaryFunction.ADD | BinaryFunction.SUB if dtype.is_float:
            # -0.0 + 0.0 is 0.0, and a division would turn that into the sign of an infinity.
            negative = math.copysign(1, operand) < 0
            return operand == 0 and negative == (function is BinaryFunction.ADD)
        case BinaryFunction.AND:
            return operand == (True if dtype is DType.BOOL else -1)
    return operand == 0 and function in _ZERO_IS_NEUTRAL


_ZERO_IS_NEUTRAL = {
    BinaryFunction.ADD,
    BinaryFunction.SUB,
    BinaryFunction.OR,
    BinaryFunction.XOR,
    BinaryFunction.SHIFT_LEFT,
    BinaryFunction.SHIFT_RIGHT,
}
_COMMUTATIVE = {
    BinaryFunction.ADD,
    BinaryFunction.MUL,
    BinaryFunction.AND,
    BinaryFunction.OR,
    BinaryFunction.XOR,
}


@rule(Binary)
def drop_neutral(b: Rewriter, node: Node[Binary]) -> Replacement:
    """x * 1 -> x, x - 0 -> x, and so on."""
    (x, y), function = node.inputs, node.op.function
    if _is_neutral(function, number(y), x.dtype):
        return x
    return y if function in _COMMUTATIVE and _is_neutral(function, number(x), x.dtype) else None


@rule(Binary)
def small_power(b: Rewriter, node: Node[Binary]) -> Replacement:
    """x ** 2 -> x * x, and x ** 3 -> x * x * x, which is how PyTorch computes them."""
    x, exponent = node.inputs
    if node.op.function is not BinaryFunction.POW:
        return None
    if number(exponent) == 3 and x.dtype is not DType.FLOAT16:
        return c.mul(b, c.mul(b, x, x), x)
    return c.mul(b, x, x) if number(exponent) == 2 else None


@rule(Binary)
def extreme_as_clamp(b: Rewriter, node: Node[Binary]) -> Replacement:
    """max(x, 0) -> Clamp(x, low=0), and likewise for min."""
    function = node.op.function
    if function in (BinaryFunction.MAX, BinaryFunction.MIN):
        for x, other in either_way(node.output, function):
            if (bound := number(other)) is not None and not math.isnan(bound):
                return b.add(
                    Clamp(bound) if function is BinaryFunction.MAX else Clamp(None, bound), x
                )
    return None


@rule(Clamp)
def merge_clamps(b: Rewriter, node: Node[Clamp]) -> Replacement:
    """Clamp(Clamp(x)) -> Clamp(x), and Clamp(x) -> x if no value of its type is outside."""
    (x,), outer = node.inputs, node.op
    least, greatest = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.limits
    if outer.low in (None, least) and outer.high in (None, greatest):
        return x
    if not (inner := x.made_by(Clamp)):
        return None

    def limited(bound: float | None, otherwise: float | None) -> float | None:
        if bound is None:
            return otherwise
        bound = bound if outer.low is None else max(bound, outer.low)
        return bound if outer.high is None else min(bound, outer.high)

    merged = Clamp(limited(inner.op.low, outer.low), limited(inner.op.high, outer.high))
    return b.add(merged, *inner.inputs)


@rule(Cast)
def drop_cast(b: Rewriter, node: Node[Cast]) -> Replacement:
    """Cast(x) -> x if the type stays, and Cast(Cast(x)) -> x if the middle type loses nothing."""
    (x,) = node.inputs
    if x.dtype is node.op.dtype:
        return x
    inner = x.made_by(Cast)
    if not inner or inner.inputs[0].dtype is not node.op.dtype:
        return None
    # NumPy calls int64 to float64 safe, but it rounds.
    exact = np.can_cast(node.op.dtype.numpy, x.dtype.numpy) and node.op.dtype is not DType.INT64
    return inner.inputs[0] if exact else None


@rule(Unary)
def drop_double_negation(b: Rewriter, node: Node[Unary]) -> Replacement:
    """-(-x) -> x, and not not x -> x."""
    undoes_itself = node.op.function in (UnaryFunction.NEG, UnaryFunction.NOT)
    return argument(node.inputs[0], node.op.function) if undoes_itself else None


@rule(Select)
def known_choice(b: Rewriter, node: Node[Select]) -> Replacement:
    """Select(true, x, y) -> x, and Select(not p, x, y) -> Select(p, y, x)."""
    condition, x, y = node.inputs
    if (known := number(condition)) is not None:
        return c.broadcast(b, x if known else y, node.output.shape)
    opposite = argument(condition, UnaryFunction.NOT)
    return b.add(node.op, opposite, y, x) if opposite else None


@rule(Reduce)
def drop_reduce(b: Rewriter, node: Node[Reduce]) -> Replacement:
    """Reduce(x) -> x, over axes of extent 1."""
    return node.inputs[0] if node.inputs[0].shape == node.output.shape else None


RULES = (
    drop_neutral,
    small_power,
    extreme_as_clamp,
    merge_clamps,
    drop_cast,
    drop_double_negation,
    known_choice,
    drop_reduce,
)
