"""Recognises activations that a model spells out, so that each becomes one function."""

import itertools
import math

from tinsmith.ir import Node, Op, Replacement, Rewriter, Value, rule
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Binary, BinaryFunction, Clamp, Unary, UnaryFunction
from tinsmith.passes.matching import argument, either_way, is_about, number, product

_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELUS = {
    UnaryFunction.ERF: (UnaryFunction.GELU, {1: math.sqrt(0.5)}),
    UnaryFunction.TANH: (UnaryFunction.GELU_TANH, {1: _TANH_SLOPE, 3: _TANH_SLOPE * 0.044715}),
}
"""For each odd function, the GELU that uses it, and the polynomial in `x` that it is applied to."""


def _polynomial(value: Value, x: Value, depth: int = 6) -> dict[int, float] | None:
    """Returns the coefficient of each power, if the value is a polynomial in `x`."""
    if value is x:
        return {1: 1.0}
    if (found := number(value)) is not None:
        return {0: found}
    if depth and (negated := argument(value, UnaryFunction.NEG)):
        opposite = _polynomial(negated, x, depth - 1)
        return opposite and {power: -p for power, p in opposite.items()}
    node = value.made_by(Binary)
    if not node or not depth:
        return None
    left, right = (_polynomial(operand, x, depth - 1) for operand in node.inputs)
    if left is None or right is None:
        return None
    match node.op.function:
        case BinaryFunction.ADD:
            terms = [*left.items(), *right.items()]
        case BinaryFunction.SUB:
            terms = [*left.items(), *((power, -p) for power, p in right.items())]
        case BinaryFunction.MUL:
            terms = [(i + j, p * q) for i, p in left.items() for j, q in right.items()]
        case BinaryFunction.DIV if right.keys() == {0} and right[0]:
            terms = [(power, p / right[0]) for power, p in left.items()]
        case _:
            return None
    return {power: sum(p for i, p in terms if i == power) for power, _ in terms}


def _equals(value: Value | None, x: Value, expected: dict[int, float]) -> bool:
    found = _polynomial(value, x) if value else None
    if found is None or found.keys() != expected.keys():
        return False
    return all(is_about(found[power], expected[power]) for power in expected)


def _gate(gate: Value, x: Value) -> tuple[UnaryFunction, float] | None:
    """Returns the activation and the factor for which `x * gate * factor` is that activation."""
    if argument(gate, UnaryFunction.SIGMOID) is x:
        return UnaryFunction.SILU, 1
    if argument(gate, UnaryFunction.HARDSIGMOID) is x:
        return UnaryFunction.HARDSWISH, 1
    if _shifted_relu6(gate) is x:
        return UnaryFunction.HARDSWISH, 1 / 6
    odd = _only_function(gate)
    line = _polynomial(gate, odd.output) if odd and odd.op.function in _GELUS else None
    if odd is None or line is None or line.keys() != {0, 1} or not line[0]:
        return None
    # The gate is a multiple of 1 + f(p(x)), or of 1 - f(-p(x)), as where erfc was written.
    function, inner = _GELUS[odd.op.function]
    sign = math.copysign(1, line[1] / line[0])
    signed = {power: sign * p for power, p in inner.items()}
    is_gelu = is_about(line[1], sign * line[0]) and _equals(odd.inputs[0], x, signed)
    return (function, 0.5 / line[0]) if is_gelu else None


def _only_function(value: Value, depth: int = 3) -> Node[Unary] | None:
    """Returns the function that the value is made from, by arithmetic with numbers."""
    node = value.made_by(Binary) if depth else None
    varying = [operand for operand in node.inputs if operand.data is None] if node else []
    return _only_function(varying[0], depth - 1) if len(varying) == 1 else value.made_by(Unary)


def _shifted_relu6(value: Value) -> Value | None:
    """Returns `x` if the value is `Clamp(x + 3, 0, 6)`."""
    clamp = value.made_by(Clamp)
    if not clamp or clamp.op != Clamp(0, 6):
        return None
    terms = either_way(clamp.inputs[0], BinaryFunction.ADD)
    return next((x for x, shift in terms if number(shift) == 3), None)


@rule(Binary)
def gated_activation(b: Rewriter, node: Node[Op]) -> Replacement:
    """x * sigmoid(x) -> silu(x), 0.5 * x * (1 + erf(x / sqrt(2))) -> gelu(x), and the like."""
    if not node.output.dtype.is_float:
        return None
    coefficient, factors = product(node.output)
    if len(factors) == 1 and is_about(coefficient, 1 / 6) and (x := _shifted_relu6(factors[0])):
        return c.unary(b, UnaryFunction.HARDSIGMOID, x)
    # What is gated may itself be a product, so the factors are tried at each depth.
    for depth in (1, 2, 3):
        coefficient, factors = product(node.output, depth)
        for x, gate in itertools.permutations(factors) if len(factors) == 2 else ():
            if (found := _gate(gate, x)) and is_about(coefficient, found[1]):
                return c.unary(b, found[0], x)
    return None


RULES = (gated_activation,)
