"""Takes a routine's results to the layer's output, through the rest of the epilogue.

If the routine does the whole epilogue and the output is laid out as it writes, it writes the
output itself. Otherwise it writes a few rows of scratch, and row steps or an expression take them
from there.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Index, round_up, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, cast
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.mcu import moves
from tinsmith.kernels.mcu.row_steps import RowStep, row_start, row_steps
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.view import Array, View


@dataclass(frozen=True)
class Remainder:
    """What is left of an epilogue after a routine: some row steps, or else an expression."""

    y: View
    """The layer's output, which has dense rows."""
    element: Element = Element.INT8
    """The type of the routine's results."""
    steps: Sequence[RowStep] = ()
    expression: Expression | None = None
    afterwards: Sequence[RowStep] = ()
    """Steps that run on the whole output in place, and so cost only one call each."""
    lanes: Lanes = SCALAR
    """What computes the expression."""

    @staticmethod
    def after(
        layer: LayerSpec, stages: int, element: Element, lanes: Lanes = SCALAR
    ) -> "Remainder":
        """Returns what is left once a routine has done this many stages, and given `element`."""
        y, epilogue = layer.output, layer.epilogue
        has_steps = element is Element.INT8 and epilogue.is_all_stages and lanes.count == 1
        steps = row_steps(epilogue.stages[stages:]) if has_steps else None
        if stages == 0 and element is not layer.sums:  # The routine has summed in a wider type.
            sums = cast(Accumulator(element), layer.sums)
            whole = epilogue.expression.transform(
                lambda e: sums if isinstance(e, Accumulator) else e
            )
            return Remainder(y, element, expression=whole, lanes=lanes)
        if steps is None:
            return Remainder(y, element, expression=epilogue.after(stages), lanes=lanes)
        # A step with another operand cannot wait, as the output may be replacing that operand.
        early = len(steps)
        while y.is_dense and early and steps[early - 1].other is None:
            early -= 1
        return Remainder(y, element, steps[:early], afterwards=steps[early:])

    @property
    def operands(self) -> Sequence[View]:
        if self.expression:
            return self.expression.views
        return [step.other for step in self.steps if step.other]

    def is_written_directly(self, pitch: int) -> bool:
        """Says whether a routine whose rows have `pitch` elements can write the output itself."""
        is_plain = not self.steps and self.expression is None
        return is_plain and self.y.is_dense and pitch == self.y.shape[-1]

    def finish(self, k: KernelBuilder, rows: str, pitch: int, first: Index, count: int) -> None:
        """Takes `count` rows to the pixels from `first` on. Steps may overwrite those rows."""
        channels = self.y.shape[-1]
        is_one_run = pitch == channels and all(view.is_dense for view in (self.y, *self.operands))
        if is_one_run and self.expression is None:
            self._apply_steps(k, rows, first, count * channels)
            return
        with k.loop("staged", count) as row:
            pixel = k.index("pixel", total(first, row))
            if self.expression is None:
                self._apply_steps(k, total(rows, times(row, pitch)), pixel, channels)
            else:
                for channel, width in k.pieces("channel", channels, self.lanes.count):
                    at = total(times(row, pitch), channel)
                    value = self.lanes.load(self.element, rows, at, width)
                    assign(k, self.y, self.expression, pixel, channel, value, self.lanes, width)

    def conclude(self, k: KernelBuilder) -> None:
        """Writes the steps that wait until the last pixel is done."""
        for step in self.afterwards:
            step.write(k, k.writes(self.y), k.writes(self.y), 0, self.y.size)

    def offer_overlaps(self, k: KernelBuilder, x: View, reads_from: Array, rows: int) -> None:
        """Lets the output replace a residual, or follow the input as calls of `rows` use it up.

        `reads_from` is the lowest element of `x` that each pixel reads.
        """
        y = self.y
        if any(view.storage is x.storage for view in self.operands):
            return
        for view in self.operands:
            if view.element is y.element and view.axes == y.axes:
                k.may_overlap(y, view)
        if y.is_dense:
            needed_from = np.minimum.accumulate(reads_from[::-1])[::-1][::rows] * x.element.size
            written_to = np.arange(1, len(needed_from) + 1) * rows * y.shape[-1] * y.element.size
            k.may_overlap(y, x, int((written_to - needed_from).max()))

    def _apply_steps(self, k: KernelBuilder, rows: Index, pixel: Index, count: int) -> None:
        y = total(k.writes(self.y), row_start(self.y, pixel))
        for number, step in enumerate(self.steps, 1):
            step.write(k, y if number == len(self.steps) else rows, rows, pixel, count)
        if not self.steps:
            k.line(moves.copy(y, rows, count, self.element))


class Destination:
    """Tells a routine of `rows` by `pitch` results where to write, and then finishes them."""

    def __init__(self, k: KernelBuilder, remainder: Remainder, rows: int, pitch: int) -> None:
        self._k, self._remainder, self._rows, self._pitch = k, remainder, rows, pitch
        self._stage: str | None = None

    @contextmanager
    def pixels(self, first: Index, count: int) -> Iterator[Index]:
        """Gives a pointer for the routine's results, of which the first `count` rows are kept."""
        k, remainder = self._k, self._remainder
        if count == self._rows and remainder.is_written_directly(self._pitch):
            yield total(k.writes(remainder.y), times(first, self._pitch))
            return
        size = round_up(self._rows * self._pitch, 4)
        self._stage = self._stage or k.scratch(remainder.element, [size], "stage")
        yield self._stage
        remainder.finish(k, self._stage, self._pitch, first, count)


def map_codes(y: View, x: View, steps: Sequence[RowStep]) -> Kernel:
    """Applies steps to a dense tensor of codes. Only the first step may have another operand."""
    k = KernelBuilder("map")
    remainder = Remainder(y, steps=steps[:1], afterwards=steps[1:])
    remainder.finish(k, k.reads(x), y.shape[-1], 0, y.size // y.shape[-1])
    remainder.conclude(k)
    for operand in (x, *remainder.operands):
        if operand.axes == y.axes:
            k.may_overlap(y, operand)
    return k.finish(cost=y.size)


def assign(
    k: KernelBuilder,
    y: View,
    expression: Expression,
    pixel: Index,
    channel: Index,
    value: str,
    lanes: Lanes = SCALAR,
    width: int | None = None,
) -> None:
    """Sets one element or vector of `y` to an expression of an accumulator, which holds `value`."""

    def locate(view: View) -> Index:
        return total(row_start(view, pixel), times(channel, view.strides[-1]))

    lanes.assign(k, y, expression, locate, width, value)
