"""Spells the expression language in plain C, for every type, with no undefined behaviour."""

from collections.abc import Sequence

from tinsmith.kernels.code import Index, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Apply, Expression, Literal, Load, Scale, TableEntry
from tinsmith.kernels.kernel import Failure, KernelBuilder
from tinsmith.kernels.lanes import Lanes

_DIVISIONS = ("div", "floor_div", "fmod", "remainder")
COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}

_ANY = {
    "select": "{0} ? {1} : {2}",
    "sign": "({t})(({0} > 0) - ({0} < 0))",
}

LIBM = (
    *("floor", "ceil", "trunc", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh"),
)

# {f} is libm's suffix for the type, which is a literal's too.
_FLOAT = {
    **_ANY,
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in COMPARISONS.items()},
    "select": "SELECT_FLOAT({0}, {1}, {2})",
    "at_least": "SELECT_FLOAT({0} < {1}, {1}, {0})",
    "at_most": "SELECT_FLOAT({0} > {1}, {1}, {0})",
    **{name: f"{name}{{f}}({{0}})" for name in LIBM},
    **{name: f"{name}{{f}}({{0}}, {{1}})" for name in ("fmod", "pow", "atan2")},
    "neg": "-{0}",
    "abs": "fabs{f}({0})",
    "round": "rint{f}({0})",
    "round_to_bfloat16": "round_to_bfloat16({0})",
    "rsqrt": "1 / sqrt{f}({0})",
    "reciprocal": "1 / {0}",
    "sigmoid": "1 / (1 + exp{f}(-{0}))",
    "silu": "{0} / (1 + exp{f}(-{0}))",
    "gelu": "0.5{f} * {0} * (1 + erf{f}({0} * 0.7071067811865476{f}))",
    "gelu_tanh": "0.5{f} * {0} * (1 + tanh{f}(0.7978845608028654{f} * "
    "({0} + 0.044715{f} * {0} * {0} * {0})))",
    "hardsigmoid": "hardsigmoid_{t}({0})",
    "hardswish": "{0} * hardsigmoid_{t}({0})",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "floor_div": "floor_div_{t}({0}, {1})",
    "remainder": "remainder_{t}({0}, {1})",
    "max": "SELECT_FLOAT({0} > {1} || isnan({0}), {0}, {1})",
    "min": "SELECT_FLOAT({0} < {1} || isnan({0}), {0}, {1})",
    "exp_negative": "exp{f}({0})",
    "exp_subnormal": "exp{f}({0})",
    "larger": "{0} > {1} ? {0} : {1}",
    "smaller": "{0} < {1} ? {0} : {1}",
    "nearest": "(int32_t)rint{f}({0})",
    "whole": "(int32_t){0}",
}

# Sums and products go through {u}, an unsigned type of {w} bits, where overflow wraps. Comparisons
# are calls, as one with a constant at the limit of a narrow type would draw a warning.
_INTEGER = {
    **_ANY,
    **{name: f"{name}_int{{w}}({{0}}, {{1}})" for name in COMPARISONS},
    "at_least": "({t})max_int{w}({0}, {1})",
    "at_most": "({t})min_int{w}({0}, {1})",
    "neg": "({t})(0 - ({u}){0})",
    "abs": "({t})({0} < 0 ? 0 - ({u}){0} : ({u}){0})",
    "not": "({t})~{0}",
    "count_leading_zeros": "count_leading_zeros((uint32_t){0})",
    "add": "({t})(({u}){0} + ({u}){1})",
    "sub": "({t})(({u}){0} - ({u}){1})",
    "mul": "({t})(({u}){0} * ({u}){1})",
    **{
        name: f"({{t}}){name}_int{{w}}({{0}}, {{1}})"
        for name in (*_DIVISIONS, "pow", "shift_left", "shift_right", "max", "min")
    },
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
}

_UNSIGNED = {**_INTEGER, "abs": "{0}", "sign": "{0} != 0"}


class ScalarLanes(Lanes):
    count = 1
    registers = 16

    def type(self, element: Element) -> str:
        return element.held

    def splat(self, element: Element, scalar: str) -> str:
        return f"({scalar})" if scalar.startswith("-") else scalar

    def load(self, element: Element, pointer: str, index: Index, width: int | None = None) -> str:
        return self.load_splat(element, pointer, index)

    def store(
        self, element: Element, pointer: str, index: Index, value: str, width: int | None = None
    ) -> str:
        stored = f"float_to_half({value})" if element is Element.FLOAT16 else value
        return f"{pointer}[{index}] = {stored};"

    def multiply_add(self, element: Element, a: str, b: str, addend: str) -> str:
        if element.is_float:
            return f"{addend} + {a} * {b}"
        return self.call("add", element, addend, f"({self.call('mul', element, a, b)})")

    def fold(self, function: str, value: str) -> str:
        return value

    def filled(self, value: str, width: int, fill: float) -> str:
        return value

    def call(self, function: str, element: Element, *operands: str) -> str:
        if element is Element.BOOL and function == "not":
            return f"!{operands[0]}"
        if element.is_float:
            suffix = "" if element is Element.FLOAT64 else "f"
            return _FLOAT[function].format(*operands, t=element.held, f=suffix)
        bits = max(32, 8 * element.size)
        table = _UNSIGNED if element.limits[0] == 0 else _INTEGER
        return table[function].format(*operands, t=element.held, u=f"uint{bits}_t", w=bits)

    def supports(self, expression: Expression) -> bool:
        return True

    def _compute(self, k: KernelBuilder, part: Expression, operands: Sequence[str]) -> str:
        if isinstance(part, TableEntry):
            return f"{k.constant(part.table, 'table')}[{total(operands[0], part.first)}]"
        if isinstance(part, Scale):
            return f"(int32_t)(scale_by({', '.join(operands)}) + {part.zero_point})"
        assert isinstance(part, Apply)
        source = part.operands[-1].element
        if part.function == "cast":
            return _cast(source, part.element, operands[0])
        if part.function == "saturate":
            low, high = (part.element.literal(limit) for limit in part.element.limits)
            return f"({part.element.held})clamp_int32({operands[0]}, {low}, {high})"
        if part.function in _DIVISIONS and not source.is_float and _may_be_zero(part.operands[1]):
            k.fail_if(f"{operands[1]} == 0", Failure.DIVISION_BY_ZERO)
        return self.call(part.function, source, *operands)


def _cast(source: Element, result: Element, x: str) -> str:
    if result is Element.BOOL:
        return f"{x} != 0"
    if result is Element.FLOAT16:
        return f"half_to_float(float_to_half((float){x}))"
    if source.is_float and not result.is_float:
        return f"({result.held})truncate_{source.held}({x})"
    return x if source.held == result.held else f"({result.held}){x}"


def _may_be_zero(divisor: Expression) -> bool:
    if isinstance(divisor, Load) and (data := divisor.view.data) is not None:
        return not data.all()
    return not isinstance(divisor, Literal) or divisor.value == 0


SCALAR = ScalarLanes()
