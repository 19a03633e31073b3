"""Spells the expression language on vectors, for float32 and for integers of up to 32 bits.

An expression with any other type is not supported, and its loop nest uses scalars.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinsmith.kernels.code import Index, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Apply, Expression, Literal, Scale, TableEntry
from tinsmith.kernels.isa.derived import LANE_BY_LANE, MOVED
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.scalar import COMPARISONS

# A bool is 0 or 1, as in memory.
_COMPARISONS = {name: f"(vi)({{0}} {symbol} {{1}}) & 1" for name, symbol in COMPARISONS.items()}
_UNARY = ("abs", "floor", "ceil", "trunc", "round", "sqrt", "nearest", "sigmoid", "silu", "gelu")

_FLOAT = {
    **_COMPARISONS,
    **{name: f"v_{name}({{0}})" for name in (*_UNARY, "gelu_tanh", "hardsigmoid", "hardswish")},
    **{
        name: f"v_{name}({{0}}, {{1}})" if "y[i]" in call else f"v_{name}({{0}})"
        for name, call in LANE_BY_LANE.items()
    },
    "exp_negative": "v_exp_negative({0})",
    "exp_subnormal": "v_exp_subnormal({0}, -104.0f)",
    "larger": "v_max({0}, {1})",
    "smaller": "v_min({0}, {1})",
    "whole": "v_nearest({0})",
    "neg": "-{0}",
    "sign": "v_to_float(({0} < 0.0f) - ({0} > 0.0f))",
    "rsqrt": "1.0f / v_sqrt({0})",
    "reciprocal": "1.0f / {0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "max": "(vf)((vi)v_max({0}, {1}) | ({0} != {0}))",
    "min": "(vf)((vi)v_min({0}, {1}) | ({0} != {0}))",
    "at_least": "v_max({1}, {0})",
    "at_most": "v_min({1}, {0})",
    "select": "v_select({0} != 0, {1}, {2})",
}

_EXACT = {
    **_COMPARISONS,
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "max": "vi_max({0}, {1})",
    "min": "vi_min({0}, {1})",
    "at_least": "vi_max({0}, {1})",
    "at_most": "vi_min({0}, {1})",
    "select": "vi_select({0} != 0, {1}, {2})",
    "shift_right": "{0} >> vi_select((vu){1} < 32, {1}, vi_splat(31))",
}
_WRAPPING = {
    "add": "(vi)((vu){0} + (vu){1})",
    "sub": "(vi)((vu){0} - (vu){1})",
    "mul": "(vi)((vu){0} * (vu){1})",
    "neg": "(vi)(-(vu){0})",
    "abs": "vi_max({0}, (vi)(-(vu){0}))",
    "not": "~{0}",
    "shift_left": "(vi)((vu){0} << ((vu){1} & 31)) & ((vu){1} < 32)",
}

_ROUNDING_BIAS = 0x4B400000
"""The bits of 1.5 * 2^23. A float that large is a whole number, which its low bits hold."""


class VectorLanes(Lanes):
    def __init__(self, unit: VectorUnit) -> None:
        self.unit = unit
        self.count = unit.lanes
        self.registers = unit.registers

    def type(self, element: Element) -> str:
        return "vf" if element.is_float else "vi"

    def splat(self, element: Element, scalar: str) -> str:
        return f"{'v' if element.is_float else 'vi'}_splat({scalar})"

    def load(self, element: Element, pointer: str, index: Index, width: int | None = None) -> str:
        return self._move("load", element, [total(pointer, index)], width)

    def store(
        self, element: Element, pointer: str, index: Index, value: str, width: int | None = None
    ) -> str:
        return self._move("store", element, [total(pointer, index), value], width) + ";"

    def multiply_add(self, element: Element, a: str, b: str, addend: str) -> str:
        if element.is_float:
            return f"v_fma({a}, {b}, {addend})"
        return f"(vi)((vu){addend} + (vu){a} * (vu){b})"

    def fold(self, function: str, value: str) -> str:
        return f"v_fold_{function}({value})"

    def filled(self, value: str, width: int, fill: float) -> str:
        if width == self.count:
            return value
        return (
            f"v_select(v_lane_numbers() < {width}, {value}, {self.literal(Element.FLOAT32, fill)})"
        )

    def call(self, function: str, element: Element, *operands: str) -> str:
        if element.is_float:
            return _FLOAT[function].format(*operands)
        if function in _EXACT:
            return _EXACT[function].format(*operands)
        return _wrapped(element, _WRAPPING[function].format(*operands))

    def supports(self, expression: Expression) -> bool:
        return all(map(_is_supported, expression.walk()))

    def _prepared(self, expression: Expression) -> Expression:
        return expression.transform(self._simplified)

    def _simplified(self, part: Expression) -> Expression:
        """Spares a scaling through floats the trip of its operand to an integer and back."""
        if not isinstance(part, Scale) or not part.is_cheap:
            return part
        x, multiplier, shift = part.operands
        if isinstance(x, Apply) and x.function == "whole" and "v_scale_31" not in self.unit.rows:
            (x,) = x.operands
        return replace(part, operands=(x, multiplier, shift))

    def _left_to_store(self, expression: Expression) -> Expression:
        if not isinstance(expression, Apply):
            return expression
        source = expression.operands[0]
        saturates = expression.function == "saturate"
        rounds = expression.function == "cast" and expression.element is Element.FLOAT16
        return source if saturates or (rounds and source.element.is_float) else expression

    def _compute(self, k: KernelBuilder, part: Expression, operands: Sequence[str]) -> str:
        if isinstance(part, TableEntry):
            table = k.constant(part.table.astype(np.int32), "table")
            return f"v_lookup({total(table, part.first)}, {operands[0]})"
        if isinstance(part, Scale):
            return self._scale(part, *operands)
        assert isinstance(part, Apply)
        source = part.operands[-1].element
        if part.function == "cast":
            return _cast(source, part.element, operands[0])
        if part.function == "saturate":
            low, high = (part.element.literal(limit) for limit in part.element.limits)
            return f"vi_clamp({operands[0]}, {low}, {high})"
        return self.call(part.function, source, *operands)

    def _scale(self, part: Scale, x: str, multiplier: str, shift: str) -> str:
        if not part.is_cheap:
            return f"v_scale({x}, {multiplier}, {shift}) + {part.zero_point}"
        if "v_scale_31" in self.unit.rows:
            return f"v_scale_31({x}, {multiplier}) + {part.zero_point}"
        if not part.operands[0].element.is_float:
            x = f"v_to_float({x})"
        biased = f"v_fma({x}, v_to_float({multiplier}) * 0x1p-31f, v_splat(0x1.8p23f))"
        if part.reach >= 2**23:
            biased = f"v_max(v_splat(0.0f), {biased})"
        return f"(vi){biased} - {_ROUNDING_BIAS - part.zero_point:#x}"

    def _move(self, verb: str, element: Element, arguments: list[Index], width: int | None) -> str:
        name = "uint8" if element is Element.BOOL else element.value
        if width is not None and width < self.count:
            name, arguments = f"some_{name}", [*arguments, width]
        return f"v_{verb}_{name}({', '.join(map(str, arguments))})"


def _is_supported(part: Expression) -> bool:
    if part.element not in (*MOVED, Element.BOOL):
        return False
    if not isinstance(part, Apply) or part.function == "saturate":
        return True
    last = part.operands[-1]
    if part.function == "cast":
        return part.element.is_float or part.element is Element.BOOL or not last.element.is_float
    if part.function.startswith("shift"):
        is_short = isinstance(last, Literal) and 0 <= last.value < 32
        return is_short or part.element is Element.INT32
    return part.function in (_FLOAT if last.element.is_float else _EXACT | _WRAPPING)


def _wrapped(element: Element, x: str) -> str:
    if element is Element.INT32:
        return x
    low, high = element.limits
    spare = 32 - 8 * element.size
    return f"({x}) & {high}" if low == 0 else f"(vi)((vu)({x}) << {spare}) >> {spare}"


def _cast(source: Element, result: Element, x: str) -> str:
    if result is Element.BOOL:
        return f"(vi)({x} != 0) & 1"
    if result.is_float:
        real = x if source.is_float else f"v_to_float({x})"
        return f"v_round_to_half({real})" if result is Element.FLOAT16 else real
    fits = result.limits[0] <= source.limits[0] and source.limits[1] <= result.limits[1]
    return x if fits else _wrapped(result, x)
