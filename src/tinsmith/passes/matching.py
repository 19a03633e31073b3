"""Provides the small matchers with which rewrite rules recognise patterns of nodes."""

import math
from collections.abc import Iterator, Sequence

from tinsmith.ir import Node, Op, Value
from tinsmith.ops.elementwise import Binary, BinaryFunction, Clamp, Select, Unary, UnaryFunction
from tinsmith.ops.quantized.binary import QuantizedMultiply
from tinsmith.ops.quantized.primitives import Rescale, Table


def pointwise_operands(node: Node[Op]) -> tuple[Sequence[Value], Sequence[Value]]:
    """Splits an elementwise node's operands into those with the result's axes, and the rest.

    Where scales run along an axis, none can move.
    """
    rescale = node.op.rescale if isinstance(node.op, QuantizedMultiply) else node.op
    if isinstance(rescale, Rescale) and len(rescale.multipliers) > 1:
        return (), node.inputs
    for value in (*node.inputs, *node.outputs):
        if value.type.quantization and value.type.quantization.axis is not None:
            return (), node.inputs
    count = 1 if isinstance(node.op, Table) else len(node.inputs)
    return node.inputs[:count], node.inputs[count:]


def number(value: Value) -> float | None:
    """Returns the number that a plain constant of one element holds."""
    if value.data is None or value.type.size != 1 or value.type.quantization:
        return None
    item: float = value.data.item()
    return item


def is_about(found: float | None, expected: float) -> bool:
    """Tells whether a coefficient is the expected one, to within float32's rounding."""
    return found is not None and math.isclose(found, expected, rel_tol=1e-6)


def argument(value: Value, function: UnaryFunction) -> Value | None:
    """Returns `x` if the value is `function(x)`, and otherwise None."""
    node = value.made_by(Unary)
    return node.inputs[0] if node and node.op.function is function else None


def is_whole(value: Value, depth: int = 6) -> bool:
    """Tells whether a float is known to hold only whole numbers, because they were rounded."""
    if (node := value.producer) is None or not depth:
        return (known := number(value)) is not None and float(known).is_integer()
    match node.op:
        case Unary(function):
            return function.value in ("floor", "ceil", "round", "trunc")
        case Select() | Binary(BinaryFunction.ADD | BinaryFunction.SUB):
            return all(is_whole(x, depth - 1) for x in node.inputs[-2:])
        case Clamp(low, high):
            has_whole_bounds = all(float(bound or 0).is_integer() for bound in (low, high))
            return has_whole_bounds and is_whole(node.inputs[0], depth - 1)
    return False


def operands(value: Value, function: BinaryFunction) -> tuple[Value, ...]:
    """Returns `x` and `y` if the value is `function(x, y)`, and otherwise nothing."""
    node = value.made_by(Binary)
    return node.inputs if node and node.op.function is function else ()


def either_way(value: Value, function: BinaryFunction) -> Iterator[tuple[Value, Value]]:
    """Yields the operands of a commutative function, in both orders."""
    if found := operands(value, function):
        yield found[0], found[1]
        yield found[1], found[0]


def product(value: Value, depth: int = 4) -> tuple[float, list[Value]]:
    """Splits a product into its constant factor and its other factors, however it was bracketed."""
    if (found := number(value)) is not None:
        return found, []
    if depth and (pair := operands(value, BinaryFunction.MUL)):
        (left, first), (right, second) = (product(x, depth - 1) for x in pair)
        return left * right, first + second
    if depth and (pair := operands(value, BinaryFunction.DIV)) and (divisor := number(pair[1])):
        coefficient, factors = product(pair[0], depth - 1)
        return coefficient / divisor, factors
    return 1.0, [value]
