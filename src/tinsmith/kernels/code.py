"""Writes indented C, and the index arithmetic in it.

An index is a Python integer while it is known, and a C expression otherwise. The functions here
fold what is known, so that the generated code has no `+ 0` or `* 1`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

Index: TypeAlias = int | str
"""An `int` of C: a number that is known now, or an expression."""

Axes: TypeAlias = Sequence[tuple[int, int]]
"""The extent and the stride of each axis, outermost first."""


class Code:
    """The statements of one function. Names that it hands out are unique within it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._names: Counter[str] = Counter()

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def name(self, hint: str) -> str:
        self._names[hint] += 1
        return hint if self._names[hint] == 1 else f"{hint}_{self._names[hint]}"

    def line(self, text: str) -> None:
        self._lines += ["    " * self._depth + line for line in text.splitlines()]

    def let(self, c_type: str, hint: str, value: Index) -> str:
        """Declares a variable, and gives its name."""
        name = self.name(hint)
        self.line(f"{c_type}{'' if c_type.endswith('*') else ' '}{name} = {value};")
        return name

    def index(self, hint: str, value: Index) -> Index:
        """Names an index, unless it is a number or a name already."""
        return value if _is_atom(value) else self.let("const int", hint, value)

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, hint: str, stop: Index, start: Index = 0, step: int = 1) -> Iterator[Index]:
        """Counts from `start` up to `stop`. A loop of one known turn is only its body."""
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield start
            return
        name = self.name(hint)
        advance = f"++{name}" if step == 1 else f"{name} += {step}"
        with self.block(f"for (int {name} = {start}; {name} < {stop}; {advance})"):
            yield name

    @contextmanager
    def overlapping(self, hint: str, extent: int, step: int) -> Iterator[Index]:
        """Covers an extent in whole steps. A last that would be short is moved back."""
        with self.loop(hint, extent, step=step) as start:
            if extent > step and extent % step:
                last = extent - step
                start = self.index(hint, f"{start} < {last} ? {start} : {last}")
            yield start

    def pieces(self, hint: str, extent: int, step: int) -> Iterator[tuple[Index, int]]:
        """Covers an extent in steps: gives the start and size inside a loop, then of the rest."""
        whole = extent - extent % step
        if whole:
            with self.loop(hint, whole, step=step) as start:
                yield start, step
        if extent > whole:
            yield whole, extent - whole


def _is_atom(index: Index) -> bool:
    return re.fullmatch(r"-?\w+", str(index)) is not None


def _factor(index: Index) -> str:
    """Returns the index in a form that is safe as the left operand of `*`, `/` or `%`."""
    return f"({index})" if re.search(r" [-+?] ", str(index)) else str(index)


def total(*terms: Index) -> Index:
    """Returns the sum of the indices."""
    known = sum(term for term in terms if isinstance(term, int))
    text = " + ".join(term for term in terms if isinstance(term, str))
    if not text:
        return known
    return f"{text} {'+' if known > 0 else '-'} {abs(known)}" if known else text


def times(index: Index, factor: int) -> Index:
    if isinstance(index, int):
        return index * factor
    return 0 if factor == 0 else index if factor == 1 else f"{_factor(index)} * {factor}"


def quotient(index: Index, divisor: int) -> Index:
    if isinstance(index, int):
        return index // divisor
    return index if divisor == 1 else f"{_factor(index)} / {divisor}"


def remainder(index: Index, divisor: int) -> Index:
    if isinstance(index, int):
        return index % divisor
    return 0 if divisor == 1 else f"{_factor(index)} % {divisor}"


def least(a: Index, b: Index) -> Index:
    """Returns the smaller of two indices."""
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return f"({a} < {b} ? {a} : {b})"


def unflatten(index: Index, extents: Sequence[int]) -> list[Index]:
    """Returns the coordinates of a row-major index."""
    coordinates: list[Index] = []
    inner, outer = 1, 1
    for extent in extents:
        outer *= extent
    for extent in reversed(extents):
        outer //= extent
        above = quotient(index, inner)
        coordinates.append(above if outer == 1 and extent > 1 else remainder(above, extent))
        inner *= extent
    return coordinates[::-1]


def coalesce(axes: Axes) -> list[tuple[int, int]]:
    """Returns the same walk through memory, on the fewest axes."""
    merged: list[tuple[int, int]] = []
    for extent, stride in axes:
        if merged and merged[-1][1] == extent * stride:
            merged[-1] = (merged[-1][0] * extent, stride)
        elif extent != 1:
            merged.append((extent, stride))
    return merged


def offset(index: Index, axes: Axes) -> Index:
    """Returns the place in memory of the element with this row-major index."""
    merged = coalesce(axes)
    coordinates = unflatten(index, [extent for extent, _ in merged])
    return total(*(times(at, stride) for at, (_, stride) in zip(coordinates, merged, strict=True)))


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple
