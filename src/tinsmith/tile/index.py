"""Defines integers that are known only when a kernel runs, and the spans of axes."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from tinsmith.tile.source import KernelError, require

Environment: TypeAlias = Mapping[str, int]
"""The value of each variable, by name."""

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def _operator(symbol: str, swapped: bool = False) -> Callable[["Index", "Index | int"], "Index"]:
    def apply(self: "Index", other: "Index | int") -> "Index":
        if not isinstance(other, Index | int):
            return NotImplemented
        return Formula(other, symbol, self) if swapped else Formula(self, symbol, other)

    return apply


class Index:
    """A run-time integer. It adds, subtracts, multiplies and compares."""

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]

    def __bool__(self) -> NoReturn:
        raise KernelError("this is known only at run time\nUse `with tile.when(condition):`.")

    def __index__(self) -> NoReturn:
        raise KernelError("this is known only at run time\nLoop with `tile.steps(count)`.")


Integer: TypeAlias = Index | int


@dataclass(frozen=True, eq=False)
class Variable(Index):
    name: str


@dataclass(frozen=True, eq=False)
class Formula(Index):
    left: Integer
    symbol: str
    right: Integer


def evaluate(index: Integer, environment: Environment) -> int:
    if isinstance(index, Variable):
        return environment[index.name]
    if isinstance(index, Formula):
        left, right = evaluate(index.left, environment), evaluate(index.right, environment)
        return int(_OPERATORS[index.symbol](left, right))
    assert isinstance(index, int)
    return index


def variables(index: object) -> Iterator[str]:
    if isinstance(index, Variable):
        yield index.name
    elif isinstance(index, Formula):
        yield from variables(index.left)
        yield from variables(index.right)


def substitute(index: Integer, known: Environment) -> Integer:
    """Replaces the known variables in an index, and folds what becomes constant."""
    if isinstance(index, Variable):
        return known.get(index.name, index)
    if not isinstance(index, Formula):
        return index
    left, right = substitute(index.left, known), substitute(index.right, known)
    match left, index.symbol, right:
        case int(), symbol, int():
            return int(_OPERATORS[symbol](left, right))
        case (int(0), "+", other) | (other, "+" | "-", int(0)):
            return other
        case (int(1), "*", other) | (other, "*", int(1)):
            return other
        case (int(0), "*", _) | (_, "*", int(0)):
            return 0
    return Formula(left, index.symbol, right)


def spell(index: Integer, known: Environment | None = None) -> str:
    """Writes the index as an expression in C or C++."""

    def text(part: Integer, bare: tuple[str, ...]) -> str:
        if isinstance(part, Formula):
            left = text(part.left, ("*",) if part.symbol == "*" else ("*", "+", "-"))
            whole = f"{left} {part.symbol} {text(part.right, ('*',))}"
            return whole if part.symbol in bare else f"({whole})"
        return part.name if isinstance(part, Variable) else str(part)

    return text(substitute(index, known or {}), tuple(_OPERATORS))


@dataclass(frozen=True, eq=False)
class Span:
    """`count` positions from `start`, for a tile that has room for `capacity` of them.

    Loops make spans. Adding an integer shifts one.
    """

    start: Integer
    count: Integer
    capacity: int

    def __post_init__(self) -> None:
        numbers = isinstance(self.start, Integer) and isinstance(self.count, Integer)
        require(numbers, "a span's start and count are integers")
        fixed = isinstance(self.capacity, int) and self.capacity >= 1
        require(fixed, "a span's capacity is a positive Python integer")
        if isinstance(self.count, int):
            fits = 1 <= self.count <= self.capacity
            require(fits, f"a count of {self.count} is outside a capacity of {self.capacity}")

    def __add__(self, shift: Integer) -> "Span":
        return Span(self.start + shift, self.count, self.capacity)

    @property
    def is_single(self) -> bool:
        """Tells whether it is one position whatever the tiling. Only such a span broadcasts."""
        return isinstance(self.count, int) and self.capacity == 1


SINGLE = Span(0, 1, 1)
