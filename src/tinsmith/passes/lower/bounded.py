"""Lowers float16 functions for NPUs whose own are right only for operands of a limited size.

Such a target takes the function only where `is_bounded` or `is_within_a_turn` holds for its
operand. These rules make it hold.
"""

import math

from tinsmith.ir import DType, Node, Replacement, Rewriter, Value, rule
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Unary, UnaryFunction
from tinsmith.ops.movement import Reshape, Transpose
from tinsmith.passes.matching import argument, operands

F = UnaryFunction
_BOUNDS = {F.EXP: Clamp(-18.0, 11.08), F.TANH: Clamp(-18.0, 18.0), F.SIGMOID: Clamp(-18.0, 18.0)}
"""Beyond these, the exponential leaves float16 and the other two are constant in it."""
_TURN_IN_PARTS = (4, 2, 1 / 4, 1 / 32, math.tau - 6 - 9 / 32)
"""These add up to a turn. All but the last are powers of two, whose multiples are exact."""


def is_bounded(x: Value, function: UnaryFunction) -> bool:
    """Tells whether `x` has been clamped as these rules do for the function."""
    clamp = _before_movement(x).made_by(Clamp)
    return clamp is not None and clamp.op == _BOUNDS[function]


def is_within_a_turn(angle: Value) -> bool:
    """Tells whether `angle` is what remains after whole turns were taken off."""
    difference = operands(_before_movement(angle), BinaryFunction.SUB)
    product = operands(_before_movement(difference[1]), BinaryFunction.MUL) if difference else ()
    return bool(product and argument(_before_movement(product[0]), F.ROUND))


def _before_movement(x: Value) -> Value:
    while x.producer and isinstance(x.producer.op, Reshape | Transpose):
        x = x.producer.inputs[0]
    return x


def _of_bounded(b: Rewriter, function: UnaryFunction, x: Value) -> Value:
    return c.unary(b, function, b.add(_BOUNDS[function], x))


@rule(Unary)
def with_bounded_operand(b: Rewriter, node: Node[Unary]) -> Replacement:
    """exp(x) -> exp(Clamp(x)), and the like for the functions that are made of exponentials.

    A lone sigmoid is built from the exponential, which keeps its smallest results.
    """
    (x,), function = node.inputs, node.op.function
    if x.dtype is not DType.FLOAT16:
        return None
    if function is F.SILU:
        return c.mul(b, x, _of_bounded(b, F.SIGMOID, x))
    if function is F.SIGMOID:
        return c.unary(b, F.RECIPROCAL, c.add(b, _of_bounded(b, F.EXP, c.unary(b, F.NEG, x)), 1))
    return _of_bounded(b, function, x) if function in _BOUNDS else None


@rule(Unary)
def within_a_turn(b: Rewriter, node: Node[Unary]) -> Replacement:
    """sin(x) -> sin(x less its whole turns), taken off in steps that lose nothing of a large x."""
    (angle,), function = node.inputs, node.op.function
    if angle.dtype is not DType.FLOAT16 or function not in (F.SIN, F.COS):
        return None
    turns = c.unary(b, F.ROUND, c.mul(b, angle, 1 / math.tau))
    for part in _TURN_IN_PARTS:
        angle = c.sub(b, angle, c.mul(b, turns, part))
    return c.unary(b, function, angle)


RULES = (with_bounded_operand, within_a_turn)
