"""Hides from a loop nest whether it computes on scalars or on vectors.

A nest asks its `Lanes` for the C of each load, store and operation. So it is written once, for
plain C and for every vector unit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, Literal, Load
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.view import View

Locate = Callable[[View], Index]
"""Where in a view the first lane's element lies. Further lanes follow the last axis."""


_LONGEST_REPEATED = 28
"""An expression of more parts gains too little from shared stores to be worth more code."""


@dataclass(frozen=True)
class Run:
    """`length` neighbours along the last axis, with any accumulator of each of their vectors."""

    locate: Locate
    length: int
    accumulators: Sequence[str] = ()

    def vectors(self, lanes: int) -> Iterator[tuple[Locate, int, str]]:
        """Yields where each vector lies, how many of its lanes are used, and its accumulator."""
        for number, first in enumerate(range(0, self.length, lanes)):

            def locate(view: View, first: int = first) -> Index:
                return total(self.locate(view), first and times(first, view.strides[-1]))

            accumulator = self.accumulators[number] if self.accumulators else ""
            yield locate, min(lanes, self.length - first), accumulator


class Lanes(ABC):
    """Spells C for `count` elements at once. A `width` below that uses only the first lanes."""

    count: int
    registers: int

    @abstractmethod
    def type(self, element: Element) -> str: ...

    @abstractmethod
    def splat(self, element: Element, scalar: str) -> str:
        """Returns a scalar in every lane. It must have the element's type for variables."""

    @abstractmethod
    def load(self, element: Element, pointer: str, index: Index, width: int | None = None) -> str:
        """Returns a load of neighbouring elements. Unused lanes are zero."""

    @abstractmethod
    def store(
        self, element: Element, pointer: str, index: Index, value: str, width: int | None = None
    ) -> str:
        """Returns a statement that stores the used lanes."""

    @abstractmethod
    def multiply_add(self, element: Element, a: str, b: str, addend: str) -> str: ...

    @abstractmethod
    def fold(self, function: str, value: str) -> str:
        """Returns the float32 lanes combined into a scalar, by `add`, `max` or `min`."""

    @abstractmethod
    def filled(self, value: str, width: int, fill: float) -> str:
        """Returns the float32 value with `fill` in its unused lanes."""

    @abstractmethod
    def call(self, function: str, element: Element, *operands: str) -> str:
        """Returns a function of the expression language, applied to operands that are names.

        For operands up to zero there is also `exp_subnormal`, and `exp_negative`, which may flush a
        subnormal result to zero. `larger` and `smaller` need not pass NaN on.
        """

    @abstractmethod
    def supports(self, expression: Expression) -> bool: ...

    @abstractmethod
    def _compute(self, k: KernelBuilder, part: Expression, operands: Sequence[str]) -> str: ...

    def _prepared(self, expression: Expression) -> Expression:
        """Returns an equal expression that is cheaper on these lanes."""
        return expression

    def _left_to_store(self, expression: Expression) -> Expression:
        """Returns the expression without a last step that the store does anyway."""
        return expression

    def literal(self, element: Element, value: float) -> str:
        return self.splat(element, element.literal(value))

    def load_splat(self, element: Element, pointer: str, index: Index) -> str:
        stored = f"{pointer}[{index}]"
        is_half = element is Element.FLOAT16
        return self.splat(element, f"half_to_float({stored})" if is_half else stored)

    def evaluate(
        self,
        k: KernelBuilder,
        expression: Expression,
        locate: Locate,
        width: int | None = None,
        accumulator: str = "",
    ) -> str:
        """Writes the statements that compute an expression, and gives its value."""
        return self._write(k, self._prepared(expression), locate, width, accumulator, {})

    def _write(
        self,
        k: KernelBuilder,
        expression: Expression,
        locate: Locate,
        width: int | None,
        accumulator: str,
        names: dict[str, str],
    ) -> str:
        """Does as `evaluate`, for a prepared expression. `names` holds what is computed already."""
        values: dict[Expression, str] = {}
        for part in expression.walk():
            if isinstance(part, Literal):
                values[part] = self.literal(part.element, part.value)
                continue
            if isinstance(part, Accumulator):
                text = accumulator
            elif isinstance(part, Load):
                text = self.read(k, part.view, locate(part.view), width)
            else:
                text = self._compute(k, part, [values[operand] for operand in part.operands])
            if not text.isidentifier() and text not in names:
                names[text] = k.let(f"const {self.type(part.element)}", "t", text)
            values[part] = names.get(text, text)
        return values[expression]

    def assign(
        self,
        k: KernelBuilder,
        output: View,
        expression: Expression,
        locate: Locate,
        width: int | None = None,
        accumulator: str = "",
    ) -> None:
        """Writes the statements that compute an expression and store it in `output`."""
        value = self.evaluate(k, self._left_to_store(expression), locate, width, accumulator)
        k.line(self.store(output.element, k.writes(output), locate(output), value, width))

    def stored_at_once(self, element: Element) -> int:
        """Returns how many vectors of this type `assign_runs` narrows together, if it has them."""
        return 1

    def run_length(self, output: View, expression: Expression) -> int:
        """Returns how many elements each turn of a loop should assign."""
        is_short = len(list(self._prepared(expression).walk())) <= _LONGEST_REPEATED
        return self.count * (self.stored_at_once(output.element) if is_short else 1)

    def assign_runs(
        self, k: KernelBuilder, output: View, expression: Expression, runs: Sequence[Run]
    ) -> None:
        """Does as `assign` for every vector of the runs, which for bytes takes fewer instructions.

        The runs must not overlap each other.
        """
        for run in runs:
            for locate, width, accumulator in run.vectors(self.count):
                self.assign(k, output, expression, locate, width, accumulator)

    def read(self, k: KernelBuilder, view: View, index: Index, width: int | None) -> str:
        pointer = k.reads(view, "operand" if view.storage.data is None else "constants")
        if view.rank and view.strides[-1] == 0:
            return self.load_splat(view.element, pointer, index)
        return self.load(view.element, pointer, index, width)
