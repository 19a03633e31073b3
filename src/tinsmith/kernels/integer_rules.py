"""Rewrites the integer arithmetic of an expression so that vectors need fewer instructions.

A lane holds any integer in 32 bits. The rules know the interval of each part, and every one keeps
the result's bits. They add these functions to the expression language:

    scale_as_float(x, y, start)   the bits of the float `x * y + start`, rounded once
    multiply_high(x, y)           (x * y) >> 32
    dot_pairs(sum, x, y)          sum plus the products of the int16 halves of x and of y
    short_shift_left(x, n)        a shift by 0 to 31, and likewise short_shift_right
"""

import itertools
import math
import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from tinsmith.arithmetic.intervals import Interval
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Apply, Expression, Literal, Load, Scale, TableEntry

FLOAT_BIAS = 0x5AC00000
"""The bits of 1.5 * 2^54. The low bits of a float that large count whole multiples of 2^31."""

_INT32 = Interval.of_type(Element.INT32)
_INT16 = Interval.of_type(Element.INT16)
_SHIFTS = Interval(0, 31)
_AT_CORNERS: Mapping[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "at_least": max,
    "at_most": min,
    "short_shift_left": operator.lshift,
    "short_shift_right": operator.rshift,
    "multiply_high": lambda x, y: x * y >> 32,
}
"""The functions that are least and greatest where both operands are at an end of their interval."""


def _call(function: str, *operands: Expression | int) -> Apply:
    parts = (Literal(Element.INT32, x) if isinstance(x, int) else x for x in operands)
    return Apply(Element.INT32, function, operands=tuple(parts))


def _split(x: Expression, function: str) -> tuple[Expression, int | None]:
    """Returns the operands of `function(operand, literal)` in 32 bits, or else `x` and None."""
    is_call = isinstance(x, Apply) and x.function == function and x.element is Element.INT32
    if is_call and isinstance(number := x.operands[1], Literal):
        return x.operands[0], int(number.value)
    return x, None


def _is_call(x: Expression, function: str) -> bool:
    return isinstance(x, Apply) and x.function == function


def _one_lookup(part: Apply) -> TableEntry | None:
    """Turns arithmetic on literals, and on tables that share their index, into one table."""
    x, y = part.operands
    if not isinstance(x, TableEntry):
        return None
    if isinstance(y, Literal):
        other = np.full_like(x.table, y.value, np.int32)
    elif isinstance(y, TableEntry) and (y.operands, y.first) == (x.operands, x.first):
        other = y.table.astype(np.int32)
    else:
        return None
    combine = np.add if part.function == "add" else np.multiply
    return replace(x, element=Element.INT32, table=combine(x.table.astype(np.int32), other))


class IntegerRules:
    """Simplifies expressions for a vector unit that has these rows."""

    def __init__(self, rows: Collection[str]) -> None:
        self._rows = rows
        self._simplified: dict[Expression, Expression] = {}
        self._intervals: dict[Expression, Interval] = {}

    def simplified(self, expression: Expression) -> Expression:
        if expression not in self._simplified:
            self._simplified[expression] = expression.transform(self._rewritten)
        return self._simplified[expression]

    def low_half(self, x: Expression) -> Expression | None:
        """Returns what has `x` in its low 16 bits, if `x` fits them, and is no dearer than `x`."""
        if not self._interval(x).within(_INT16):
            return None
        rest, number = _split(x, "add")
        return rest if number is not None and number % 2**16 == 0 else x

    def _interval(self, x: Expression) -> Interval:
        if x not in self._intervals:
            found, whole = self._unwrapped(x), Interval.of_type(x.element)
            self._intervals[x] = found if found and found.within(whole) else whole
        return self._intervals[x]

    def _unwrapped(self, x: Expression) -> Interval | None:
        """Returns the interval that an integer would have if nothing wrapped, where it is known."""
        match x:
            case Literal():
                return Interval.around(int(x.value))
            case Load() if (data := x.view.storage.data) is not None and data.size:
                return Interval(int(data.min()), int(data.max()))
            case Apply(function="count_leading_zeros"):
                return Interval(0, 8 * x.element.size)
            case TableEntry():
                return Interval(int(x.table.min()), int(x.table.max()))
            case Scale():
                reach = math.ceil(x.reach) + 1
                return Interval(x.zero_point - reach, x.zero_point + reach)
            case Apply() if x.function in _AT_CORNERS:
                ends = ((y.low, y.high) for y in map(self._interval, x.operands))
                corners = itertools.starmap(_AT_CORNERS[x.function], itertools.product(*ends))
                return Interval.around(*corners)
        return None

    def _fits(self, x: Expression) -> bool:
        """Says whether the last step of `x` is sure not to wrap."""
        found = self._unwrapped(x)
        return found is not None and found.within(_INT32)

    def _as(self, result: Expression, original: Expression) -> Expression:
        """Returns `result`, and remembers what is known of an expression with the same value."""
        own, other = self._interval(result), self._interval(original)
        self._intervals[result] = Interval(max(own.low, other.low), min(own.high, other.high))
        return result

    def _rewritten(self, part: Expression) -> Expression:
        if isinstance(part, Scale):
            return self._as(self._scaled(part), part)
        if not isinstance(part, Apply) or any(x.element.is_float for x in (part, *part.operands)):
            return part
        x, y = part.operands[0], part.operands[-1]
        number = int(y.value) if isinstance(y, Literal) else None
        match part.function:
            case "cast" if self._interval(x).within(Interval.of_type(part.element)):
                return x
            case "saturate":
                return self._clamped(x, Interval.of_type(part.element))
            case "at_least" if number is not None:
                return self._clamped(x, Interval(number, _INT32.high))
            case "at_most" if number is not None:
                return self._clamped(x, Interval(_INT32.low, number))
            case _ if part.element is not Element.INT32:
                return part
            case "add" | "mul" if (entry := _one_lookup(part)) is not None:
                return entry
            case "add":
                return self._sum(x, y)
            case "sub" if number is not None and -number in _INT32:
                return self._plus(x, -number)
            case "sub" if (added := _split(x, "add"))[1]:
                return self._as(self._plus(_call("sub", added[0], y), added[1]), part)
            case "mul":
                return self._product(x, y)
            case "shift_left" if self._interval(y).within(_SHIFTS):
                return _call("short_shift_left", x, y)
            case "shift_right" if self._interval(y).within(_SHIFTS):
                return self._shifted(x, y if number is None else number)
        return part

    def _clamped(self, x: Expression, limits: Interval) -> Expression:
        """Joins neighbouring clamps, drops bounds that cannot bite, and adds a literal last."""
        rest, number = _split(x, "add")
        if number is not None and self._fits(x):
            low, high = max(limits.low - number, _INT32.low), min(limits.high - number, _INT32.high)
            if low <= high:
                return self._plus(self._clamped(rest, Interval(low, high)), number)
        rest, most = _split(x, "at_most")
        rest, least = _split(rest, "at_least")
        low = max(limits.low, _INT32.low if least is None else least)
        high = min(limits.high, _INT32.high if most is None else most)
        x, low, high = (rest, low, high) if low <= high else (x, limits.low, limits.high)
        x = _call("at_least", x, low) if self._interval(x).low < low else x
        return _call("at_most", x, high) if self._interval(x).high > high else x

    def _plus(self, x: Expression, number: int) -> Expression:
        """Adds a literal, where possible to one that `x` already has."""
        plain = _call("add", x, number)
        if number == 0:
            return x
        rest, known = _split(x, "add")
        if known is not None and known + number in _INT32:
            return self._as(self._plus(rest, known + number), plain)
        if isinstance(x, Literal) and int(x.value) + number in _INT32:
            return Literal(Element.INT32, int(x.value) + number)
        if _is_call(x, "dot_pairs"):
            start, *factors = x.operands
            return self._as(_call("dot_pairs", self._plus(start, number), *factors), plain)
        rest, count = _split(x, "short_shift_right")
        if count and number << count in _INT32 and self._fits(_call("add", rest, number << count)):
            return self._as(self._shifted(self._plus(rest, number << count), count), plain)
        return plain

    def _sum(self, x: Expression, y: Expression) -> Expression:
        plain = _call("add", x, y)
        if isinstance(y, Literal):
            return self._plus(x, int(y.value))
        for product, other in ((x, y), (y, x)):
            if _is_call(product, "dot_pairs") and isinstance(product.operands[0], Literal):
                start, *factors = product.operands
                return self._as(_call("dot_pairs", self._sum(other, start), *factors), plain)
        # Half of a number, rounded up, is spelled so that it cannot overflow.
        whole, mask = _split(y, "and")
        (half, count), (source, before) = (_split(z, "short_shift_right") for z in (x, whole))
        is_halved = mask == 1 and half is source and count == (before or 0) + 1
        if is_halved and self._interval(whole).high < _INT32.high:
            return self._shifted(self._plus(whole, 1), 1)
        return plain

    def _product(self, x: Expression, y: Expression) -> Expression:
        """Multiplies in 16 bits where it can. The high half of one factor must then be zero."""
        plain = _call("mul", x, y)
        if isinstance(y, Literal) and y.value > 0 and int(y.value).bit_count() == 1:
            count = int(y.value).bit_length() - 1
            return _call("short_shift_left", x, count) if count else x
        if "v_dot_pairs" not in self._rows:
            return plain
        for first, second in ((x, y), (y, x)):
            short, known = self.low_half(first), self._interval(second)
            if short and known.within(_INT16) and (known.low >= 0 or isinstance(second, Literal)):
                factor = known.low % 2**16 if isinstance(second, Literal) else second
                return self._as(_call("dot_pairs", 0, short, factor), plain)
        return plain

    def _shifted(self, x: Expression, count: Expression | int) -> Expression:
        rest, before = _split(x, "short_shift_right")
        if isinstance(count, int) and before is not None and before + count in _SHIFTS:
            x, count = rest, before + count
        return x if count == 0 else _call("short_shift_right", x, count)

    def _scaled(self, part: Scale) -> Expression:
        x, multiplier, shift = part.operands
        if part.is_cheap:
            return part if "v_scale_31" in self._rows else self._scaled_as_float(part)
        if isinstance(multiplier, Literal) and isinstance(shift, Literal):
            factor, count = int(multiplier.value), int(shift.value)
            zeros = min((factor & -factor).bit_length() - 1, count - 1) if factor else 0
            factor, count = factor >> zeros, count - zeros
            if count in _SHIFTS and self._interval(x).magnitude * factor + 2**count in _INT32:
                product = self._product(x, Literal(Element.INT32, factor))
                rounded = self._shifted(self._plus(product, 1 << count - 1), count)
                return self._plus(rounded, part.zero_point)
        # The high half of the product is enough if the rounding bit lies in it.
        shifts = self._interval(shift)
        lift = max(33 - shifts.low, 0)
        has_room = self._interval(x).magnitude << lift <= 2**31 - bool(lift)
        if "v_multiply_high" not in self._rows or not has_room or shifts.high + lift > 62:
            return part
        high = _call("multiply_high", _call("short_shift_left", x, lift) if lift else x, multiplier)
        before = self._plus(shift, lift - 33)
        halves = self._shifted(high, int(before.value) if isinstance(before, Literal) else before)
        return self._plus(self._shifted(self._plus(halves, 1), 1), part.zero_point)

    def _scaled_as_float(self, part: Scale) -> Expression:
        """Scales by one fused multiply-add. Where that is not exact, the result saturates."""
        x, multiplier, _ = part.operands
        x = x.operands[0] if _is_call(x, "whole") else x
        start = Literal(Element.FLOAT32, 1.5 * 2**54 + part.zero_point * 2**31)
        biased: Expression = _call("scale_as_float", x, multiplier, start)
        if part.reach < 2**21:
            found = self._interval(part)
            self._intervals[biased] = Interval(found.low + FLOAT_BIAS, found.high + FLOAT_BIAS)
        elif part.reach < 2**23:
            self._intervals[biased] = Interval(0, _INT32.high)
        else:
            biased = _call("at_least", biased, 0)
        return self._plus(biased, -FLOAT_BIAS)
