"""What happens to a tile's codes on their way to the output: the rest of a layer's epilogue.

A tile ends with saturated int8 codes. If more follows, or the output is not laid out as the tile
writes, the codes go to a few rows of scratch, and steps take them from there.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Index, offset, round_up, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.micro.plain import Core
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.view import Array, View


@dataclass(frozen=True)
class Add:
    """`clamp((code * multipliers[0] + other * multipliers[1] + offset) >> shift, low, high)`.

    With nothing to add, it only clamps.
    """

    other: View | None = None
    multipliers: tuple[int, int] = (1, 0)
    offset: int = 0
    shift: int = 0
    low: int = -128
    high: int = 127

    def write(self, k: KernelBuilder, y: Index, x: Index, pixel: Index, count: int) -> None:
        terms = [count, *self.multipliers, self.offset, self.shift, self.low, self.high]
        other = total(k.reads(self.other, "other"), _row(self.other, pixel)) if self.other else x
        k.line(f"add_codes({y}, {x}, {other}, {k.constant(np.array(terms, np.int32), 'terms')});")


@dataclass(frozen=True, eq=False)
class LookUp:
    table: Array
    """Indexed by `code + 128`."""

    def write(self, k: KernelBuilder, y: Index, x: Index, pixel: Index, count: int) -> None:
        table = k.constant(np.roll(self.table, 128), "table")
        k.line(f"look_up_codes({y}, {x}, {table}, {count});")


@dataclass(frozen=True)
class Results:
    """An output with dense rows, and how to get there from codes: by steps, or by an expression."""

    y: View
    steps: Sequence[Add | LookUp] = ()
    expression: Expression | None = None

    @property
    def operands(self) -> Sequence[View]:
        if self.expression:
            return self.expression.views
        return [step.other for step in self.steps if isinstance(step, Add) and step.other]

    def takes_directly(self, pitch: int) -> bool:
        """Whether a tile whose rows have `pitch` codes can write the output itself."""
        is_plain = not self.steps and self.expression is None
        return is_plain and self.y.is_dense and pitch == self.y.shape[-1]

    def finish(self, k: KernelBuilder, codes: str, pitch: int, first: Index, count: int) -> None:
        """Takes `count` rows of codes, which it may overwrite, to the pixels from `first` on."""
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
        for step in self.steps:
            step.write(k, y if step is self.steps[-1] else codes, codes, pixel, count)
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


def stand_alone(core: Core, y: View, x: View, steps: Sequence[Add | LookUp]) -> list[Kernel]:
    """A kernel for each step, from one dense tensor of codes to another."""
    kernels = []
    for step in steps:
        k = KernelBuilder("map")
        k.uses(*core.helpers)
        target = y if step is steps[-1] else View.fresh(y.element, y.shape)
        step.write(k, k.writes(target), k.reads(x), 0, y.size)
        for operand in (x, *Results(y, [step]).operands):
            k.may_overlap(target, operand)
        kernels.append(k.finish(cost=y.size))
        x = target
    return kernels


def assign(
    k: KernelBuilder, y: View, expression: Expression, pixel: Index, channel: Index, value: str
) -> None:
    """Sets one element of `y` to an expression of an accumulator, which holds `value`."""

    def locate(view: View) -> Index:
        return total(_row(view, pixel), times(channel, view.strides[-1]))

    SCALAR.assign(k, y, expression, locate, accumulator=value)


def _row(view: View, pixel: Index) -> Index:
    return offset(pixel, view.axes[:-1])
