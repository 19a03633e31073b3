"""Imports the elementwise operators of several operands, and the changes of type."""

from ai_edge_litert import schema_py_generated as schema

from tinsmith.frontends.codes import plain
from tinsmith.frontends.tflite.rule import OperatorCall, activated, imports, in_16_bits, magnitude
from tinsmith.frontends.tflite.tensors import as_stored
from tinsmith.ir import Builder, DType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Comparison, UnaryFunction

_WITH_ACTIVATION = {
    "ADD": (BinaryFunction.ADD, schema.AddOptionsT),
    "SUB": (BinaryFunction.SUB, schema.SubOptionsT),
    "MUL": (BinaryFunction.MUL, schema.MulOptionsT),
    "DIV": (BinaryFunction.DIV, schema.DivOptionsT),
}
_FUNCTIONS = {
    "ATAN2": BinaryFunction.ATAN2,
    "BITWISE_XOR": BinaryFunction.XOR,
    "FLOOR_MOD": BinaryFunction.REMAINDER,
    "LOGICAL_AND": BinaryFunction.AND,
    "LOGICAL_OR": BinaryFunction.OR,
    "MAXIMUM": BinaryFunction.MAX,
    "MINIMUM": BinaryFunction.MIN,
    "POW": BinaryFunction.POW,
}
_COMPARISONS = {
    "EQUAL": Comparison.EQUAL,
    "NOT_EQUAL": Comparison.NOT_EQUAL,
    "LESS": Comparison.LESS,
    "LESS_EQUAL": Comparison.LESS_EQUAL,
}
_REVERSED_COMPARISONS = {"GREATER": Comparison.LESS, "GREATER_EQUAL": Comparison.LESS_EQUAL}


@imports(*_WITH_ACTIVATION)
def _arithmetic(b: Builder, op: OperatorCall, x: Value, y: Value) -> Value:
    function, options = _WITH_ACTIVATION[op.name]
    return activated(b, c.binary(b, function, x, y), op.options(options).fusedActivationFunction)


@imports(*_FUNCTIONS)
def _function(b: Builder, op: OperatorCall, x: Value, y: Value) -> Value:
    return c.binary(b, _FUNCTIONS[op.name], x, y)


@imports("FLOOR_DIV")
def _floor_div(b: Builder, op: OperatorCall, x: Value, y: Value) -> Value:
    """Unlike Python, the kernel rounds a float quotient before it takes the floor."""
    if x.dtype.is_float:
        return c.unary(b, UnaryFunction.FLOOR, c.div(b, x, y))
    return c.binary(b, BinaryFunction.FLOOR_DIV, x, y)


@imports("ADD_N")
def _add_n(b: Builder, op: OperatorCall, total: Value, *others: Value) -> Value:
    for count, x in enumerate(others, 1):
        if op.output.holds_codes and count > 1:
            total = in_16_bits(b, total, sum(magnitude(op.input(i)) for i in range(count)))
        total = c.add(b, total, x)
    return total


@imports("SQUARED_DIFFERENCE")
def _squared_difference(b: Builder, op: OperatorCall, x: Value, y: Value) -> Value:
    difference = c.sub(b, x, y)
    if op.output.holds_codes:
        # A larger difference would saturate the result anyway.
        difference = in_16_bits(b, difference, magnitude(op.output) ** 0.5)
    return c.mul(b, difference, difference)


@imports(*_COMPARISONS, *_REVERSED_COMPARISONS)
def _compare(b: Builder, op: OperatorCall, x: Value, y: Value) -> Value:
    if op.name in _COMPARISONS:
        return c.compare(b, _COMPARISONS[op.name], x, y)
    return c.compare(b, _REVERSED_COMPARISONS[op.name], y, x)


@imports("SELECT", "SELECT_V2", copies_codes=True)
def _select(b: Builder, op: OperatorCall, condition: Value, x: Value, y: Value) -> Value:
    if op.name == "SELECT" and condition.rank == 1:  # It picks whole slices of the first axis.
        condition = c.reshape(b, condition, (*condition.shape, *(1,) * (x.rank - 1)))
    return c.select(b, condition, x, y)


@imports("CAST")
def _cast(b: Builder, op: OperatorCall, x: Value) -> Value:
    """A cast reads codes as the plain integers that they are."""
    return c.cast(b, plain(b, as_stored(b, op.input(0), x)), op.output.dtype)


@imports("QUANTIZE", "DEQUANTIZE")
def _change_representation(b: Builder, op: OperatorCall, x: Value) -> Value:
    """The number stays the same. The importer rounds it if the output is quantized."""
    require(x.dtype.is_float, "its input has no scale")
    return c.cast(b, x, DType.FLOAT32)
