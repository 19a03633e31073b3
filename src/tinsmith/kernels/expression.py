"""Defines the elementwise language in which epilogues and maps are written.

Expressions form a DAG, and compare by identity. `Lanes` turns one into C.

`Apply` names its function as the IR does, or by one of these:

    select(condition, a, b)     at_least(x, bound)    at_most(x, bound)    (NaN passes both)
    cast(x)                     wraps integers, and truncates floats
    saturate(x)                 an int32, clamped to the result's range
    nearest(x)                  a float32 that fits int32, rounded half to even
    whole(x)                    a float32 that is an int32 already
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tinsmith.kernels.element import Element
from tinsmith.kernels.view import Array, View


@dataclass(frozen=True, eq=False)
class Expression:
    element: Element
    operands: tuple["Expression", ...] = field(default=(), kw_only=True)

    def walk(self) -> Iterator["Expression"]:
        """Yields each part once, with operands before their users."""
        seen: set[Expression] = set()

        def visit(part: Expression) -> Iterator[Expression]:
            if part not in seen:
                seen.add(part)
                for operand in part.operands:
                    yield from visit(operand)
                yield part

        return visit(self)

    @property
    def views(self) -> tuple[View, ...]:
        return tuple(dict.fromkeys(part.view for part in self.walk() if isinstance(part, Load)))

    def transform(self, change: Callable[["Expression"], "Expression"]) -> "Expression":
        """Returns the expression with `change` applied to each part, operands first."""
        return self.rebuilt(change)[self]

    def rebuilt(
        self,
        change: Callable[["Expression"], "Expression"],
        given: Mapping["Expression", "Expression"] | None = None,
    ) -> dict["Expression", "Expression"]:
        """Maps each part to what `transform` makes of it. Parts in `given` are replaced whole."""
        new = dict(given or {})
        for part in self.walk():
            if part not in new:
                operands = tuple(new[operand] for operand in part.operands)
                new[part] = change(replace(part, operands=operands))
        return new

    def with_views(self, change: Callable[[View], View]) -> "Expression":
        return self.transform(
            lambda leaf: load(change(leaf.view)) if isinstance(leaf, Load) else leaf
        )


@dataclass(frozen=True, eq=False)
class Literal(Expression):
    value: float


@dataclass(frozen=True, eq=False)
class Load(Expression):
    """The element of a view, which has the result's shape, at the place being computed."""

    view: View


@dataclass(frozen=True, eq=False)
class Accumulator(Expression):
    """Stands, in an epilogue, for the value that the kernel has computed."""


@dataclass(frozen=True, eq=False)
class Apply(Expression):
    function: str


@dataclass(frozen=True, eq=False)
class Scale(Expression):
    """`((x * multiplier + (1 << (shift - 1))) >> shift) + zero_point`, of those three operands.

    `x` is int32 or int64, and the result is int32.
    """

    zero_point: int
    is_cheap: bool
    """It will be saturated to 8 bits, and its multipliers have the form that a float32 holds."""
    reach: float
    """A bound on the result's magnitude."""


@dataclass(frozen=True, eq=False)
class TableEntry(Expression):
    """Entry `first + index` of a table, which is known to be inside it."""

    table: Array
    first: int = 0


def load(view: View) -> Expression:
    """Returns a load of a view, or a literal if the view repeats one constant."""
    data = view.data
    if data is not None and view.size and all(n == 1 or stride == 0 for n, stride in view.axes):
        return Literal(view.element, data.flat[0].item())
    return Load(view.element, view)


def apply(function: str, *operands: Expression | float, to: Element | None = None) -> Expression:
    """Applies a function. Numbers, and by default the result, take the first expression's type."""
    element = next(operand.element for operand in operands if isinstance(operand, Expression))
    parts = tuple(x if isinstance(x, Expression) else Literal(element, x) for x in operands)
    return Apply(to or element, function, operands=parts)


def cast(x: Expression, element: Element) -> Expression:
    return x if x.element is element else apply("cast", x, to=element)
