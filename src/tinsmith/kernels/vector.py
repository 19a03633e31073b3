"""Spells the expression language on vectors, for float32 and for integers of up to 32 bits.

An expression with any other type is not supported, and its loop nest uses scalars.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.code import Index, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Apply, Expression, Literal, Scale, TableEntry
from tinsmith.kernels.integer_rules import IntegerRules
from tinsmith.kernels.isa.derived import LANE_BY_LANE, MOVED
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Lanes, Run
from tinsmith.kernels.scalar import COMPARISONS
from tinsmith.kernels.view import View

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
    "round_to_bfloat16": "v_round_to_bfloat16({0})",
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
    "short_shift_right": "{0} >> {1}",
    "short_shift_left": "(vi)((vu){0} << (vu){1})",
    "multiply_high": "v_multiply_high({0}, {1})",
    # This reads a float's exponent. With its second bit clear, no number rounds up to a power of 2.
    "count_leading_zeros": (
        "vi_min(158 - ((vi)v_to_float({0} & ~({0} >> 1)) >> 23), vi_splat(32)) & ({0} >= 0)"
    ),
    "dot_pairs": "v_dot_pairs({0}, {1}, {2})",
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

_BYTES_IN_LANE = 4


class VectorLanes(Lanes):
    def __init__(self, unit: VectorUnit) -> None:
        self.unit = unit
        self.count = unit.lanes
        self.registers = unit.registers
        self._rules = IntegerRules(unit.rows)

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
            return self.unit.float_spellings.get(function, _FLOAT[function]).format(*operands)
        if function in _EXACT:
            return _EXACT[function].format(*operands)
        return _wrapped(element, _WRAPPING[function].format(*operands))

    def supports(self, expression: Expression) -> bool:
        return all(map(_is_supported, expression.walk()))

    def stored_at_once(self, element: Element) -> int:
        return _BYTES_IN_LANE if element is Element.INT8 and "v_pack" in self.unit.rows else 1

    def assign_runs(
        self, k: KernelBuilder, output: View, expression: Expression, runs: Sequence[Run]
    ) -> None:
        """Packs four vectors of int8 into one, where any last table looks all of them up."""
        if self.stored_at_once(output.element) == 1:
            return super().assign_runs(k, output, expression, runs)
        codes, table = expression, ""
        if isinstance(expression, TableEntry):
            (codes,), table = expression.operands, self.byte_table(k, expression)
        wide, pack = self._prepared(self._left_to_store(codes)), "v_pack"
        if "v_pack_low_halves" in self.unit.rows and (short := self._rules.low_half(wide)):
            wide, pack = short, "v_pack_low_halves"
        names: dict[str, str] = {}
        vectors = [(run, vector) for run in runs for vector in run.vectors(self.count)]
        for first in range(0, len(vectors), _BYTES_IN_LANE):
            group = vectors[first : first + _BYTES_IN_LANE]
            if len(group) == 1 and not table:
                return self.assign(k, output, expression, *group[0][1])
            values = [self._write(k, wide, *vector, names) for _, vector in group]
            packed = f"{pack}({', '.join((values * _BYTES_IN_LANE)[:_BYTES_IN_LANE])})"
            packed = k.let(
                "const vi", "codes", f"v_lookup_bytes({table}, {packed})" if table else packed
            )
            skipped = 0
            for _, members in itertools.groupby(group, key=lambda member: id(member[0])):
                places, widths, _ = zip(*(vector for _, vector in members), strict=True)
                to = total(k.writes(output), places[0](output))
                k.line(f"v_store_bytes({to}, {packed}, {skipped}, {sum(widths)});")
                skipped += len(widths) * self.count
        return None

    def byte_table(self, k: KernelBuilder, lookup: TableEntry) -> str:
        """Returns a pointer to a table of int8 codes, in the form that `v_lookup_bytes` reads."""
        return k.constant(self.unit.byte_table(np.roll(lookup.table, 128)), "table")

    def _prepared(self, expression: Expression) -> Expression:
        return self._rules.simplified(expression)

    def _left_to_store(self, expression: Expression) -> Expression:
        if not isinstance(expression, Apply):
            return expression
        source = expression.operands[0]
        saturates = expression.function == "saturate"
        rounds = expression.function == "cast" and expression.element is Element.FLOAT16
        return source if saturates or (rounds and source.element.is_float) else expression

    def _compute(self, k: KernelBuilder, part: Expression, operands: Sequence[str]) -> str:
        if isinstance(part, TableEntry) and "v_lookup_halves" in self.unit.rows and _is_small(part):
            entries = np.roll(part.table.astype(np.int16), -part.first).reshape(2, -1)[::-1]
            return f"v_lookup_halves({k.constant(entries.T.ravel(), 'table')}, {operands[0]})"
        if isinstance(part, TableEntry):
            table = k.constant(part.table.astype(np.int32), "table")
            return f"v_lookup({total(table, part.first)}, {operands[0]})"
        if isinstance(part, Scale):
            return self._scale(part, *operands)
        assert isinstance(part, Apply)
        source = part.operands[-1].element
        if part.function == "cast":
            return _cast(source, part.element, operands[0])
        if part.function == "scale_as_float":
            x = _cast(part.operands[0].element, Element.FLOAT32, operands[0])
            return f"(vi)v_fma({x}, v_to_float({operands[1]}), {operands[2]})"
        return self.call(part.function, source if source.is_float else part.element, *operands)

    def _scale(self, part: Scale, x: str, multiplier: str, shift: str) -> str:
        if part.is_cheap:
            return f"v_scale_31({x}, {multiplier}) + {part.zero_point}"
        return f"v_scale({x}, {multiplier}, {shift}) + {part.zero_point}"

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
    if part.function == "count_leading_zeros":
        return last.element is Element.INT32
    if part.function.startswith("shift"):
        is_short = isinstance(last, Literal) and 0 <= last.value < 32
        return is_short or part.element is Element.INT32
    return part.function in (_FLOAT if last.element.is_float else _EXACT | _WRAPPING)


def _is_small(lookup: TableEntry) -> bool:
    """Says whether a table has 256 entries, which fit int16."""
    return len(lookup.table) == 256 and np.array_equal(lookup.table.astype(np.int16), lookup.table)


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
