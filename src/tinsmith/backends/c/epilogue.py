"""Translates elementwise nodes into the expression language of the kernels.

Quantized operators become the integer arithmetic that defines them, so every loop nest and every
instruction set computes the same bits.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tinsmith.arithmetic.tables import FRACTION_BITS
from tinsmith.backends.c.tensors import element_of
from tinsmith.ir import Node, Op, Shape, TensorType, Value
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import (
    Accumulator,
    Apply,
    Expression,
    Literal,
    Scale,
    TableEntry,
    apply,
    cast,
    load,
)
from tinsmith.kernels.view import Array, View
from tinsmith.ops.elementwise import Binary, Cast, Clamp, Compare, Select, Unary
from tinsmith.ops.quantized.binary import AnchoredAdd, QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.primitives import (
    Dequantize,
    Quantize,
    Reinterpret,
    Rescale,
    Table,
    scale_of,
    step_bound,
)

TRANSLATED = (
    *(Unary, Binary, Compare, Select, Clamp, Cast),
    *(Quantize, Dequantize, Reinterpret, Rescale, Table),
    *(QuantizedAdd, AnchoredAdd, QuantizedMultiply),
)


class Translator:
    """Builds one expression of this shape. `fetch` gives the view of a value from outside it."""

    def __init__(self, fetch: Callable[[Value], View], shape: Shape) -> None:
        self.fetch = fetch
        self._shape = shape
        self._known: dict[Value, Expression] = {}
        self._bounds: dict[Value, float] = {}

    def seed(self, value: Value, expression: Expression | None, bound: float | None) -> None:
        """Gives a value its expression, by default an `Accumulator`, and a bound on its size."""
        self._known[value] = expression or Accumulator(element_of(value.dtype))
        if bound is not None:
            self._bounds[value] = bound

    def of(self, value: Value) -> Expression:
        """Returns a value's expression, which is a load if it comes from outside."""
        if value not in self._known:
            self._known[value] = load(self.fetch(value))
        return self._known[value]

    def translate(self, nodes: Sequence[Node[Op]]) -> Expression:
        """Returns the expression for the result of the last node."""
        for node in nodes:
            self._known[node.output] = self._expression(node)
        return self._known[nodes[-1].output]

    def rescaled(self, x: Expression, op: Rescale, bound: float) -> Expression:
        """Applies `op` to an int32 or int64 of at most this magnitude, with no zero point."""
        zero_point = op.quantization.zero_point if op.quantization else 0
        multiplier, shift = op.multipliers[0], op.shifts[0]
        is_uniform = len(set(zip(op.multipliers, op.shifts, strict=True))) == 1
        if is_uniform and x.element is Element.INT32 and multiplier % (1 << shift) == 0:
            scaled = _plus(_times(x, multiplier >> shift), zero_point)
        elif is_uniform and x.element is Element.INT32 and multiplier.bit_count() == 1:
            halves = apply("shift_right", x, min(shift - multiplier.bit_length(), 31))
            scaled = _plus(
                apply("add", apply("shift_right", halves, 1), apply("and", halves, 1)), zero_point
            )
        else:
            operands = (
                x,
                self._per_channel(op.multipliers, np.int32),
                self._per_channel(op.shifts, np.int8),
            )
            reach = bound * float(np.ldexp(op.multipliers, np.negative(op.shifts)).max())
            scaled = Scale(Element.INT32, zero_point, op.is_cheap, reach, operands=operands)
        return _saturated(scaled, element_of(op.dtype))

    def _per_channel(self, numbers: Sequence[int], dtype: type[np.generic]) -> Expression:
        data = np.array(numbers[:1] if len(set(numbers)) == 1 else numbers, dtype)
        return load(View.constant(data).broadcast(self._shape or (1,)))

    def _steps(self, value: Value) -> Expression:
        """Returns a value less its zero point, as int32 if that is known to hold it."""
        x = self.of(value)
        if isinstance(x, Apply) and x.function == "cast" and x.element is Element.INT64:
            x = x.operands[0] if x.operands[0].element is Element.INT32 else x
        return (
            x
            if x.element is Element.INT64
            else _plus(cast(x, Element.INT32), -value.type.zero_point)
        )

    def _expression(self, node: Node[Op]) -> Expression:
        op, inputs, result = node.op, node.inputs, element_of(node.output.dtype)
        match op:
            case Unary() | Binary():
                operands = [_wide(self.of(value)) for value in inputs]
                return cast(apply(op.function.value, *operands), result)
            case Compare():
                return apply(op.comparison.value, *map(self.of, inputs), to=result)
            case Select():
                return apply("select", *map(self.of, inputs), to=result)
            case Clamp():
                x = self.of(inputs[0])
                x = x if op.low is None else apply("at_least", x, op.low)
                return x if op.high is None else apply("at_most", x, op.high)
            case Cast() | Reinterpret():
                return cast(self.of(inputs[0]), result)
            case Quantize():
                return encoded(self.of(inputs[0]), node.output.type)
            case Dequantize():
                steps = cast(self._steps(inputs[0]), Element.FLOAT32)
                return apply("mul", steps, scale_of(inputs[0].type))
            case Rescale():
                bound = self._bounds.get(inputs[0], step_bound(inputs[0].type))
                return self.rescaled(self._steps(inputs[0]), op, bound)
            case Table():
                assert inputs[1].data is not None
                return looked_up(self.of(inputs[0]), inputs[1].data)
            case QuantizedMultiply():
                bound = step_bound(inputs[0].type) * step_bound(inputs[1].type)
                return self.rescaled(apply("mul", *map(self._steps, inputs)), op.rescale, bound)
            case AnchoredAdd():
                bound = sum(map(step_bound, (value.type for value in inputs)))
                total = apply("add", *map(_times, map(self._steps, inputs), op.multipliers))
                return self.rescaled(total, op.rescale, bound * max(map(abs, op.multipliers)))
        assert isinstance(op, QuantizedAdd)
        terms = list(zip(inputs, op.multipliers, strict=True))
        products = (_times(cast(self.of(value), Element.INT32), by) for value, by in terms)
        offset = (1 << (op.shift - 1)) - sum(value.type.zero_point * by for value, by in terms)
        rounded = apply("shift_right", _plus(apply("add", *products), offset), op.shift)
        return _saturated(_plus(rounded, op.quantization.zero_point), result)


def encoded(x: Expression, type_: TensorType) -> Expression:
    """Returns the codes of a float32, as `TensorType.encode` has them."""
    low, high = (limit - type_.zero_point for limit in type_.dtype.limits)
    steps = apply("div", x, scale_of(type_))
    above = apply("less", low, steps, to=Element.BOOL)
    inside = apply(
        "select", above, apply("at_most", steps, high), Literal(x.element, low), to=x.element
    )
    codes = _plus(apply("nearest", inside, to=Element.INT32), type_.zero_point)
    return _saturated(codes, element_of(type_.dtype))


def _wide(x: Expression) -> Expression:
    return cast(x, Element.FLOAT32) if x.element is Element.FLOAT16 else x


def _plus(x: Expression, number: int) -> Expression:
    return apply("add", x, number) if number else x


def _times(x: Expression, number: int) -> Expression:
    return x if number == 1 else apply("mul", x, number)


def _saturated(x: Expression, element: Element) -> Expression:
    return x if element is Element.INT32 else apply("saturate", x, to=element)


def looked_up(x: Expression, table: Array) -> Expression:
    """Returns a table's entry for an int8 code, or interpolates between two for an int16 one."""
    if x.element is Element.INT8:
        return TableEntry(Element.INT8, table, 128, operands=(x,))
    code = cast(x, Element.INT32)
    index = apply("shift_right", code, FRACTION_BITS)
    base, following = (
        TableEntry(Element.INT32, table, first, operands=(index,)) for first in (256, 257)
    )
    rise = apply("mul", apply("sub", following, base), apply("and", code, (1 << FRACTION_BITS) - 1))
    return apply("add", apply("shift_left", base, FRACTION_BITS), rise)
