"""What happens to a layer's sums on their way to its output.

An epilogue is an expression of the sums, which any loop nest can compute. Its first operations
are also listed as *stages*: the common forms, such as a requantization or a clamp, that a
microkernel or a library can recognise and do in its own way. Whatever follows the stages that a
microkernel does is again an expression, of the microkernel's result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, Load, load
from tinsmith.kernels.view import Array, View


@dataclass(frozen=True, eq=False)
class Requantize:
    """`saturate(((x * multiplier + (1 << (shift - 1))) >> shift) + zero_point)`, as `element`.

    There is one multiplier and shift, or one for each channel.
    """

    multipliers: Array
    shifts: Array
    element: Element
    zero_point: int

    def high_multipliers(self) -> Array | None:
        """Returns equal multipliers for a shift of 31, which one rounding high multiply applies.

        That is None unless they exist, are below `2**30`, and the result is int8.
        """
        multipliers = np.ldexp(self.multipliers, 31 - self.shifts)
        is_exact = (multipliers % 1 == 0).all() and multipliers.max() < 2**30
        return multipliers.astype(np.int64) if is_exact and self.element is Element.INT8 else None


@dataclass(frozen=True)
class RoundToHalf:
    """Rounds a float32 sum to float16."""


@dataclass(frozen=True)
class Clip:
    """Keeps a value within bounds, of which either may be absent. NaN passes both."""

    low: float | None
    high: float | None


@dataclass(frozen=True)
class AddCodes:
    """Adds two int8 tensors, each less its zero point and times its multiplier, and rounds."""

    other: View
    """It has the output's shape. In each pair below, its number is the second."""
    zero_points: tuple[int, int]
    multipliers: tuple[int, int]
    shift: int
    zero_point: int


@dataclass(frozen=True)
class MultiplyCodes:
    """Multiplies two int8 tensors, each less its zero point, and requantizes the product."""

    other: View
    zero_points: tuple[int, int]
    requantize: Requantize


@dataclass(frozen=True, eq=False)
class LookUpCodes:
    """Replaces each int8 code by entry `code + 128` of a table."""

    table: Array


EpilogueStage: TypeAlias = Requantize | RoundToHalf | Clip | AddCodes | MultiplyCodes | LookUpCodes


@dataclass(frozen=True)
class Epilogue:
    expression: Expression
    """The whole epilogue, in which an `Accumulator` stands for the sum."""
    stages: tuple[EpilogueStage, ...] = ()
    results: tuple[Expression, ...] = ()
    """For each stage, the part of `expression` that is its result."""

    @property
    def is_all_stages(self) -> bool:
        """Whether nothing follows the last stage."""
        return self.after(len(self.stages)) is None

    def after(self, count: int) -> Expression | None:
        """Returns what follows the first `count` stages, or None if nothing does."""
        rest = self.expression
        if count:
            done = self.results[count - 1]
            rest = rest.rebuilt(lambda part: part, {done: Accumulator(done.element)})[rest]
        return None if isinstance(rest, Accumulator) else rest

    def up_to(self, count: int, sums: Element) -> "Epilogue":
        """Returns the first `count` stages as an epilogue of their own."""
        last = self.results[count - 1] if count else Accumulator(sums)
        return Epilogue(last, self.stages[:count], self.results[:count])

    def with_views(self, change: Callable[[View], View]) -> "Epilogue":
        """Returns the same epilogue, with each tensor that it reads replaced."""
        new = self.expression.rebuilt(
            lambda part: load(change(part.view)) if isinstance(part, Load) else part
        )
        stages = (
            replace(stage, other=change(stage.other))
            if isinstance(stage, AddCodes | MultiplyCodes)
            else stage
            for stage in self.stages
        )
        return Epilogue(
            new[self.expression], tuple(stages), tuple(map(new.__getitem__, self.results))
        )
