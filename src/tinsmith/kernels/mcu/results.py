"""What happens to a tile's codes on their way to the output: the rest of a layer's epilogue.

A tile ends with saturated int8 codes. If more follows, or the output is not laid out as the tile
writes, the codes go to a few rows of scratch, and steps take them from there.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tinsmith.kernels.code import Index, offset, round_up, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.mcu.plain import Core
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.view import Array, View


@dataclass(frozen=True)
class Combine:
    """Calls a core's function of two rows of codes, and clamps what it gives."""

    function: str
    other: View | None
    """With dense rows, which may repeat. If None, the codes stand in for it."""
    terms: tuple[int, int, int, int]
    low: int = -128
    high: int = 127

    @staticmethod
    def add(other: View | None, multipliers: tuple[int, int], offset: int, shift: int) -> "Combine":
        """`(code * multipliers[0] + other * multipliers[1] + offset) >> shift`."""
        return Combine("add_codes", other, (*multipliers, offset, shift))

    @staticmethod
    def multiply(
        other: View, zeros: tuple[int, int], multiplier: int, zero_point: int
    ) -> "Combine":
        """`(code - zeros[0]) * (other - zeros[1])`, requantized as `Filters` are."""
        return Combine("multiply_codes", other, (*zeros, multiplier, zero_point))

    def write(self, k: KernelBuilder, y: Index, x: Index, pixel: Index, count: int) -> None:
        terms = k.constant(np.array([count, *self.terms, self.low, self.high], np.int32), "terms")
        other = total(k.reads(self.other, "other"), _row(self.other, pixel)) if self.other else x
        k.line(f"{self.function}({y}, {x}, {other}, {terms});")


@dataclass(frozen=True, eq=False)
class LookUp:
    table: Array
    """Indexed by `code + 128`."""
    other = None

    def write(self, k: KernelBuilder, y: Index, x: Index, pixel: Index, count: int) -> None:
        table = k.constant(np.roll(self.table, 128), "table")
        k.line(f"look_up_codes({y}, {x}, {table}, {count});")


Step: TypeAlias = Combine | LookUp
UNCHANGED = Combine.add(None, (1, 0), 0, 0)


@dataclass(frozen=True)
class Results:
    """An output with dense rows, and how to get there from codes: by steps, or by an expression."""

    y: View
    steps: Sequence[Step] = ()
    expression: Expression | None = None
    afterwards: Sequence[Step] = ()
    """Steps on the whole output in place, which cost one call each."""

    @staticmethod
    def by_steps(y: View, steps: Sequence[Step]) -> "Results":
        """A step with another operand cannot wait, as the output may be replacing that operand."""
        staged = len(steps)
        while y.is_dense and staged and steps[staged - 1].other is None:
            staged -= 1
        return Results(y, steps[:staged], afterwards=steps[staged:])

    @property
    def operands(self) -> Sequence[View]:
        if self.expression:
            return self.expression.views
        return [step.other for step in self.steps if step.other]

    def takes_directly(self, pitch: int) -> bool:
        """Whether a tile whose rows have `pitch` codes can write the output itself."""
        is_plain = not self.steps and self.expression is None
        return is_plain and self.y.is_dense and pitch == self.y.shape[-1]

    def finish(self, k: KernelBuilder, codes: str, pitch: int, first: Index, count: int) -> None:
        """Takes `count` rows of codes to the pixels from `first` on. Steps but the last work on
        those rows in place."""
        channels = self.y.shape[-1]
        is_one_run = pitch == channels and all(view.is_dense for view in (self.y, *self.operands))
        if is_one_run and self.expression is None:
            self._apply_steps(k, codes, first, count * channels)
            return
        with k.loop("staged", count) as row:
            pixel = k.index("pixel", total(first, row))
            if self.expression is None:
                self._apply_steps(k, total(codes, times(row, pitch)), pixel, channels)
            else:
                with k.loop("channel", channels) as channel:
                    code = f"{codes}[{total(times(row, pitch), channel)}]"
                    assign(k, self.y, self.expression, pixel, channel, code)

    def conclude(self, k: KernelBuilder) -> None:
        """Follows the last pixel."""
        for step in self.afterwards:
            step.write(k, k.writes(self.y), k.writes(self.y), 0, self.y.size)

    def offer_overlaps(self, k: KernelBuilder, x: View, reads_from: Array, rows: int) -> None:
        """Lets the output replace a residual, or follow the input as tiles of `rows` use it up.

        `reads_from` is the lowest element of `x` that each pixel reads.
        """
        y = self.y
        if any(view.storage is x.storage for view in self.operands):
            return
        for view in self.operands:
            if view.element is y.element and view.axes == y.axes:
                k.may_overlap(y, view)
        if y.is_dense:
            needed_from = np.minimum.accumulate(reads_from[::-1])[::-1][::rows]
            written_to = np.arange(1, len(needed_from) + 1) * rows * y.shape[-1] * y.element.size
            k.may_overlap(y, x, int((written_to - needed_from).max()))

    def _apply_steps(self, k: KernelBuilder, codes: Index, pixel: Index, count: int) -> None:
        y = total(k.writes(self.y), _row(self.y, pixel))
        for number, step in enumerate(self.steps, 1):
            step.write(k, y if number == len(self.steps) else codes, codes, pixel, count)
        if not self.steps:
            k.line(f"copy_bytes({y}, {codes}, {count});")


class Writer:
    """Tells a tile of `rows` by `pitch` codes where to write, and sees its results home."""

    def __init__(self, k: KernelBuilder, results: Results, rows: int, pitch: int) -> None:
        self._k, self._results, self._rows, self._pitch = k, results, rows, pitch
        self._stage: str | None = None

    @contextmanager
    def pixels(self, first: Index, count: int) -> Iterator[Index]:
        """A pointer for the tile. Only its first `count` rows are kept."""
        k, results = self._k, self._results
        if count == self._rows and results.takes_directly(self._pitch):
            yield total(k.writes(results.y), times(first, self._pitch))
            return
        size = round_up(self._rows * self._pitch, 4)
        self._stage = self._stage or k.scratch(Element.INT8, [size], "stage")
        yield self._stage
        results.finish(k, self._stage, self._pitch, first, count)


def stand_alone(core: Core, y: View, x: View, steps: Sequence[Step]) -> Kernel:
    """From one dense tensor of codes to another. Only the first step has another operand."""
    k = KernelBuilder("map")
    k.uses(*core.helpers)
    results = Results(y, steps[:1], afterwards=steps[1:])
    results.finish(k, k.reads(x), y.shape[-1], 0, y.size // y.shape[-1])
    results.conclude(k)
    for operand in (x, *results.operands):
        if operand.axes == y.axes:
            k.may_overlap(y, operand)
    return k.finish(cost=y.size)


def assign(
    k: KernelBuilder, y: View, expression: Expression, pixel: Index, channel: Index, value: str
) -> None:
    """Sets one element of `y` to an expression of an accumulator, which holds `value`."""

    def locate(view: View) -> Index:
        return total(_row(view, pixel), times(channel, view.strides[-1]))

    SCALAR.assign(k, y, expression, locate, accumulator=value)


def _row(view: View, pixel: Index) -> Index:
    return offset(pixel, view.axes[:-1])
