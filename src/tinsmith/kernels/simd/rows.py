"""Generates the kernels that take statistics along rows: softmax, norms and sums.

Each makes a few passes over a row, with vectors where the target has them.
"""

from functools import partial

from tinsmith.kernels.code import Index, ceil_div, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import EVERYTHING, NeededRegion
from tinsmith.kernels.simd.row_batches import FLOAT, Batch, Row, Term
from tinsmith.kernels.view import View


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
        bests = batch.fold(row, "bests", "max", lambda r: row.reader(batch.source(x, r)))

        def powers(r: Index) -> Term:
            y = None if log else batch.destination(output, r)
            return row.powers(batch.source(x, r), f"{bests}[{r}]", y, exponential)

        then = partial(lanes.call, "log" if log else "reciprocal", FLOAT)
        factors = batch.fold(row, "factors", "add", powers, then)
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

    def deviations(r: Index) -> Term:
        read = row.reader(batch.source(x, r))
        less = f" - {row.splat(f'{means}[{r}]', 'mean')}" if centered else ""
        return lambda at, width: row.let(read(at, width) + less)

    def squares(r: Index) -> Term:
        deviation = deviations(r)
        return lambda at, width: "{0} * {0}".format(deviation(at, width))

    def mean(sum_: str) -> str:
        return f"{sum_} / {FLOAT.literal(row.length)}"

    def factor_of(sum_: str) -> str:
        return lanes.call("rsqrt", FLOAT, row.let(f"{mean(sum_)} + {FLOAT.literal(epsilon)}"))

    with Batch.items(k, lanes, x, region) as batch:
        if centered:
            means = batch.fold(row, "means", "add", lambda r: row.reader(batch.source(x, r)), mean)
        factors = batch.fold(row, "factors", "add", squares, factor_of)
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
