"""Generates the kernels that take statistics along rows: softmax, norms, sums and quantization.

Each makes a few passes over a row, with vectors where the target has them.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from tinsmith.kernels.code import Index, ceil_div, least, offset, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import EVERYTHING, NeededRegion
from tinsmith.kernels.view import View

FLOAT = Element.FLOAT32
_FOLDS = {"add": ("add", 0.0), "max": ("larger", -math.inf), "min": ("smaller", math.inf)}
_CHAINS = 4
"""Independent partial results, to hide the latency of an addition."""
_MOST_ROWS = 16
_BATCH_ELEMENTS = 2048


@dataclass(frozen=True)
class Row:
    """Writes passes over `length` float32 elements.

    With `used`, a fold covers only that many, which is a whole number of vectors.
    """

    k: KernelBuilder
    lanes: Lanes
    length: int
    used: str | None = None

    def let(self, value: str, hint: str = "t") -> str:
        return self.k.let(f"const {self.lanes.type(FLOAT)}", hint, value)

    def splat(self, scalar: str, hint: str) -> str:
        return self.let(self.lanes.splat(FLOAT, scalar), hint)

    def fold(self, hint: str, function: str, term: Callable[[Index, int], str]) -> str:
        """Combines `term(index, width)` over the row, by `add`, `max` or `min`, into a scalar."""
        k, lanes, (combine, neutral) = self.k, self.lanes, _FOLDS[function]
        chains = min(_CHAINS, ceil_div(self.length, lanes.count))
        first = lanes.literal(FLOAT, neutral)
        partials = [k.let(lanes.type(FLOAT), "partial", first) for _ in range(chains)]
        for start, size in self._pieces(chains * lanes.count):
            for partial, at in zip(partials, range(0, size, lanes.count), strict=False):
                width = min(lanes.count, size - at)
                value = self.let(lanes.filled(term(total(start, at), width), width, neutral))
                k.line(f"{partial} = {lanes.call(combine, FLOAT, partial, value)};")
        for partial in partials[1:]:
            k.line(f"{partials[0]} = {lanes.call(combine, FLOAT, partials[0], partial)};")
        return k.let("const float", hint, lanes.fold(function, partials[0]))

    def _pieces(self, step: int) -> Iterator[tuple[Index, int]]:
        k, count = self.k, self.lanes.count
        if self.used is None:
            yield from k.pieces("i", self.length, step)
            return
        whole = k.index("whole", f"{self.used} / {step} * {step}")
        with k.loop("i", whole, step=step) as start:
            yield start, step
        with k.loop("i", self.used, whole, count) as start:
            yield start, count

    def reader(self, pointer: str) -> Callable[[Index, int], str]:
        return lambda at, width: self.lanes.load(FLOAT, pointer, at, width)

    def exponentials(self, x: str, shift: str, y: str | None, function: str) -> str:
        """Returns the sum of `exp(x - shift)`, and stores its terms at `y`."""
        lanes, wide = self.lanes, self.splat(shift, "shift")

        def term(at: Index, width: int) -> str:
            below = self.let(f"{lanes.load(FLOAT, x, at, width)} - {wide}")
            power = self.let(lanes.call(function, FLOAT, below))
            if y:
                self.k.line(lanes.store(FLOAT, y, at, power, width))
            return power

        return self.fold("total", "add", term)


@dataclass(frozen=True)
class Batch:
    """A few neighbouring rows. A pass over a short row mostly waits for its own fold, so each pass
    takes all of these rows, whose waits then overlap."""

    k: KernelBuilder
    first: Index
    count: Index
    capacity: int

    @staticmethod
    @contextmanager
    def items(k: KernelBuilder, lanes: Lanes, x: View, region: NeededRegion) -> Iterator["Batch"]:
        rows = x.size // x.shape[-1]
        most = _MOST_ROWS if lanes.count > 1 else 1
        size = max(min(most, _BATCH_ELEMENTS // x.shape[-1], rows), 1)
        needed, work = region.leading(-1).read(k), ceil_div(rows, size)
        with k.items(work, needed=needed.items(work, size)) as item:
            first = k.index("first", times(item, size))
            count = least(f"{rows} - {first}", size) if rows % size else size
            with needed.touches(first, size):
                yield Batch(k, first, k.index("count", count), most)

    def scalars(self, hint: str) -> str:
        """Declares a float for each row."""
        name = self.k.name(hint)
        self.k.line(f"float {name}[{self.capacity}] = {{0}};")
        return name

    def each(self) -> AbstractContextManager[Index]:
        return self.k.loop("r", self.count)

    def start(self, view: View, row: Index) -> Index:
        return offset(total(self.first, row), view.axes[:-1])

    def source(self, view: View, row: Index) -> str:
        start = total(self.k.reads(view), self.start(view, row))
        return self.k.let(f"const {view.element.stored} *", "row", start)

    def destination(self, view: View, row: Index) -> str:
        start = total(self.k.writes(view), self.start(view, row))
        return self.k.let(f"{view.element.stored} *", "row", start)


def softmax(
    machine: Machine, x: View, output: View, log: bool, flushes: bool, region: NeededRegion
) -> Kernel:
    """Generates a softmax or its logarithm. If it `flushes`, a subnormal power becomes zero."""
    k, lanes = KernelBuilder("softmax"), machine.lanes
    row = Row(k, lanes, x.shape[-1])
    exponential = "exp_negative" if log or flushes else "exp_subnormal"
    if x.axes == output.axes:
        k.may_overlap(output, x)
    with Batch.items(k, lanes, x, region) as batch:
        bests, factors = batch.scalars("bests"), batch.scalars("factors")
        with batch.each() as r:
            k.line(f"{bests}[{r}] = {row.fold('best', 'max', row.reader(batch.source(x, r)))};")
        with batch.each() as r:
            y = None if log else batch.destination(output, r)
            total_ = row.exponentials(batch.source(x, r), f"{bests}[{r}]", y, exponential)
            k.line(f"{factors}[{r}] = {f'logf({total_})' if log else f'1 / {total_}'};")
        with batch.each() as r:
            y, factor = batch.destination(output, r), row.splat(f"{factors}[{r}]", "factor")
            read = row.reader(batch.source(x, r) if log else y)
            rest = f"- {bests}[{r}] - {factor}" if log else f"* {factor}"
            for at, width in k.pieces("i", row.length, lanes.count):
                k.line(lanes.store(FLOAT, y, at, f"{read(at, width)} {rest}", width))
    return k.finish(16 * x.size)


def normalize(
    machine: Machine,
    x: View,
    output: View,
    epilogue: Expression,
    epsilon: float,
    centered: bool,
    region: NeededRegion = EVERYTHING,
) -> Kernel:
    """Divides each row, less its mean if `centered`, by its root mean square.

    The epilogue's accumulator is that quotient.
    """
    k, lanes = KernelBuilder("norm"), machine.lanes_for(epilogue)
    row = Row(k, lanes, x.shape[-1])
    if x.axes == output.axes and output.element is FLOAT:
        k.may_overlap(output, x)

    def deviations(r: Index) -> Callable[[Index, int], str]:
        read = row.reader(batch.source(x, r))
        less = f" - {row.splat(f'{means}[{r}]', 'mean')}" if centered else ""
        return lambda at, width: row.let(read(at, width) + less)

    with Batch.items(k, lanes, x, region) as batch:
        means, factors = batch.scalars("means") if centered else "", batch.scalars("factors")
        if centered:
            with batch.each() as r:
                total_ = row.fold("total", "add", row.reader(batch.source(x, r)))
                k.line(f"{means}[{r}] = {total_} / {row.length};")
        with batch.each() as r:
            deviation = deviations(r)
            squares = row.fold("squares", "add", lambda at, n: "{0} * {0}".format(deviation(at, n)))
            k.line(f"{factors}[{r}] = {squares} / {row.length} + {FLOAT.literal(epsilon)};")
        with batch.each() as r:
            k.line(f"{factors}[{r}] = 1 / sqrtf({factors}[{r}]);")
        with batch.each() as r:
            deviation, factor = deviations(r), row.splat(f"{factors}[{r}]", "factor")
            starts = {v: k.index("at", batch.start(v, r)) for v in (output, *epilogue.views)}
            for at, width in k.pieces("i", row.length, lanes.count):
                places = {v: total(start, times(at, v.strides[-1])) for v, start in starts.items()}
                value = f"{deviation(at, width)} * {factor}"
                lanes.assign(k, output, epilogue, places.__getitem__, width, value)
    return k.finish(8 * x.size)


def sum_codes(machine: Machine, x: View, output: View, epilogue: Expression, first: int) -> Kernel:
    """Sums the middle axis of `[outer, rows, columns]` onto `first`, as int32."""
    k, lanes = KernelBuilder("sum"), machine.lanes_for(epilogue)
    sums = Element.INT32
    outer, rows, columns = x.shape
    span = min(columns, lanes.count * (8 if lanes.count > 1 else 1))
    whole, rest = divmod(columns, span)

    def tile(size: int) -> None:
        starts = range(0, size, lanes.count)
        widths = [min(lanes.count, size - at) for at in starts]
        totals = [k.let(lanes.type(sums), "sum", lanes.literal(sums, first)) for _ in starts]
        with k.loop("row", rows) as row:
            here = total(times(batch, x.strides[0]), times(row, x.strides[1]), column)
            for name, at, width in zip(totals, starts, widths, strict=True):
                value = k.let(
                    f"const {lanes.type(sums)}",
                    "t",
                    lanes.load(x.element, k.reads(x), total(here, at), width),
                )
                k.line(f"{name} = {lanes.call('add', sums, name, value)};")
        for name, at, width in zip(totals, starts, widths, strict=True):
            places = {
                view: total(
                    times(batch, view.strides[0]), times(total(column, at), view.strides[2])
                )
                for view in (output, *epilogue.views)
            }
            lanes.assign(k, output, epilogue, places.__getitem__, width, name)

    with k.items(outer * ceil_div(columns, span)) as item:
        batch, piece = (
            k.index("at", at) for at in unflatten(item, [outer, ceil_div(columns, span)])
        )
        column = k.index("column", times(piece, span))
        with k.block(f"if ({piece} < {whole})" if rest else ""):
            tile(span)
        if rest:
            with k.block("else"):
                tile(rest)
    return k.finish(2 * x.size)
