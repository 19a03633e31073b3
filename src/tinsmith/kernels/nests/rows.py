"""Kernels that take statistics along an axis: softmax, norms, sums, and quantization by rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tinsmith.kernels.code import Index, ceil_div, offset, round_up, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.nests.dot import Dot
from tinsmith.kernels.view import View

FLOAT = Element.FLOAT32
_FOLDS = {"add": ("add", 0.0), "max": ("larger", -math.inf), "min": ("smaller", math.inf)}
_CHAINS = 4
"""Independent partial results, to hide the latency of an addition."""


@dataclass(frozen=True)
class Row:
    """Writes passes over `length` float32 elements."""

    k: KernelBuilder
    lanes: Lanes
    length: int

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
        for start, size in k.pieces("i", self.length, chains * lanes.count):
            for partial, at in zip(partials, range(0, size, lanes.count), strict=False):
                width = min(lanes.count, size - at)
                value = self.let(lanes.filled(term(total(start, at), width), width, neutral))
                k.line(f"{partial} = {lanes.call(combine, FLOAT, partial, value)};")
        for partial in partials[1:]:
            k.line(f"{partials[0]} = {lanes.call(combine, FLOAT, partials[0], partial)};")
        return k.let("const float", hint, lanes.fold(function, partials[0]))

    def reader(self, pointer: str) -> Callable[[Index, int], str]:
        return lambda at, width: self.lanes.load(FLOAT, pointer, at, width)

    def exponentials(self, x: str, shift: str, y: str | None) -> str:
        """The sum of `exp(x - shift)`, whose terms are stored at `y`."""
        lanes, wide = self.lanes, self.splat(shift, "shift")

        def term(at: Index, width: int) -> str:
            below = self.let(f"{lanes.load(FLOAT, x, at, width)} - {wide}")
            power = self.let(lanes.call("exp_negative", FLOAT, below))
            if y:
                self.k.line(lanes.store(FLOAT, y, at, power, width))
            return power

        return self.fold("total", "add", term)


def _row_pointer(k: KernelBuilder, pointer: str, view: View, row: Index, is_const: bool) -> str:
    start = total(pointer, offset(row, view.axes[:-1]))
    return k.let(f"{'const ' * is_const}{view.element.stored} *", "row", start)


def softmax(machine: Machine, x: View, output: View, log: bool) -> Kernel:
    k, lanes = KernelBuilder("softmax"), machine.lanes
    row = Row(k, lanes, x.shape[-1])
    if x.axes == output.axes:
        k.may_overlap(output, x)
    with k.items(x.size // row.length) as item:
        source = _row_pointer(k, k.reads(x), x, item, True)
        y = _row_pointer(k, k.writes(output), output, item, False)
        best = row.fold("best", "max", row.reader(source))
        total_ = row.exponentials(source, best, None if log else y)
        factor = row.splat(f"logf({total_})" if log else f"1 / {total_}", "factor")
        for at, width in k.pieces("i", row.length, lanes.count):
            value = lanes.load(FLOAT, source if log else y, at, width)
            k.line(
                lanes.store(
                    FLOAT,
                    y,
                    at,
                    f"{value} - {best} - {factor}" if log else f"{value} * {factor}",
                    width,
                )
            )
    return k.finish(16 * x.size)


def normalize(
    machine: Machine, x: View, output: View, epilogue: Expression, epsilon: float, centered: bool
) -> Kernel:
    """The accumulator is a row, less its mean if `centered`, over its root mean square."""
    k, lanes = KernelBuilder("norm"), machine.lanes_for(epilogue)
    row = Row(k, lanes, x.shape[-1])
    if x.axes == output.axes and output.element is FLOAT:
        k.may_overlap(output, x)
    with k.items(x.size // row.length) as item:
        read = row.reader(_row_pointer(k, k.reads(x), x, item, True))
        mean = (
            row.splat(f"{row.fold('total', 'add', read)} / {row.length}", "mean")
            if centered
            else ""
        )

        def deviation(at: Index, width: int) -> str:
            return row.let(f"{read(at, width)} - {mean}" if centered else read(at, width))

        squares = row.fold("squares", "add", lambda at, n: "{0} * {0}".format(deviation(at, n)))
        factor = row.splat(
            f"1 / sqrtf({squares} / {row.length} + {FLOAT.literal(epsilon)})", "factor"
        )
        starts = {v: k.index("at", offset(item, v.axes[:-1])) for v in (output, *epilogue.views)}
        for at, width in k.pieces("i", row.length, lanes.count):
            places = {v: total(start, times(at, v.strides[-1])) for v, start in starts.items()}
            lanes.assign(
                k, output, epilogue, places.__getitem__, width, f"{deviation(at, width)} * {factor}"
            )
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


@dataclass(frozen=True)
class QuantizedRows:
    """`x = (codes - zeros) * scales`, with codes in a dot's form, and the others `[..., 1]`."""

    kernel: Kernel
    codes: View
    scales: View
    zeros: View | None
    """None where the codes are wide enough to have their zero taken off."""


def quantize_rows(dot: Dot, x: View, least_scale: float) -> QuantizedRows:
    """Spreads each row, and zero, over 256 codes. A row that is not finite gets a NaN scale."""
    k, lanes = KernelBuilder("quantize_rows"), dot.lanes
    *outer, length = x.shape
    row = Row(k, lanes, length)
    codes = View.fresh(dot.activations, [*outer, round_up(length, dot.depth)])
    scales = View.fresh(FLOAT, [*outer, 1])
    zeros = None if dot.activations is Element.INT16 else View.fresh(Element.INT32, [*outer, 1])
    with k.items(x.size // length) as item:
        read = row.reader(_row_pointer(k, k.reads(x), x, item, True))
        y = _row_pointer(k, k.writes(codes), codes, item, False)
        low = k.let("const float", "low", f"fminf({row.fold('least', 'min', read)}, 0)")
        high = k.let("const float", "high", f"fmaxf({row.fold('most', 'max', read)}, 0)")
        scale = k.let(
            "const float", "scale", f"fmaxf(({high} - {low}) / 255, {FLOAT.literal(least_scale)})"
        )
        zero = k.let("const float", "zero", f"fminf(rintf(-{low} * (1 / {scale})), 255)")
        inverse, top = row.splat(f"1 / {scale}", "inverse"), row.splat(f"255 - {zero}", "top")
        shift = (
            k.let("const int", "shift", f"(int){zero} + {dot.activations.limits[0]}")
            if zeros
            else ""
        )
        lanes_shift = lanes.splat(Element.INT32, shift) if shift else ""

        def encode(at: Index, width: int) -> str:
            value = row.let(read(at, width))
            steps = row.let(lanes.call("smaller", FLOAT, row.let(f"{value} * {inverse}"), top))
            code = lanes.call("nearest", FLOAT, steps)
            k.line(
                lanes.store(
                    dot.activations, y, at, f"{code} + {lanes_shift}" if shift else code, width
                )
            )
            return f"{value} * 0.0f"

        poison = row.fold("poison", "add", encode)
        k.line(f"{k.writes(scales, 'scales')}[{item}] = {scale} + {poison};")
        if zeros:
            k.line(f"{k.writes(zeros, 'zeros')}[{item}] = {shift};")
    return QuantizedRows(k.finish(8 * x.size), codes, scales, zeros)
