"""Quantizes each row of a float tensor at run time, into the form that a `Dot` reads."""

from dataclasses import dataclass

from tinsmith.kernels.code import Index, round_up, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.region import NeededRegion
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.row_batches import FLOAT, Batch, Row
from tinsmith.kernels.view import View

_CHAINS = 2


@dataclass(frozen=True)
class QuantizedRows:
    """`x = (codes - zeros) * scales`, with codes in a dot's form, and the others `[..., 1]`."""

    kernel: Kernel
    codes: View
    scales: View
    zeros: View | None
    """None where the codes are wide enough to have their zero taken off."""


def quantize_rows(
    dot: Dot, x: View, gains: View | None, least_scale: float, region: NeededRegion
) -> QuantizedRows:
    """Spreads each row, and zero, over 256 codes. A row that is not finite gets a NaN scale.

    Each row is first multiplied by the `gains`, if there are any.
    """
    k, lanes = KernelBuilder("quantize_rows"), dot.lanes
    *outer, length = x.shape
    row = Row(k, lanes, length)
    codes = View.fresh(dot.activations, [*outer, round_up(length, dot.depth)])
    scales = View.fresh(FLOAT, [*outer, 1])
    zeros = None if dot.activations is Element.INT16 else View.fresh(dot.activations, [*outer, 1])

    def read(source: str, at: Index, width: int) -> str:
        value = lanes.load(FLOAT, source, at, width)
        factor = f" * {lanes.load(FLOAT, k.reads(gains, 'gains'), at, width)}" if gains else ""
        return row.let(value + factor)

    def extremes(source: str) -> list[str]:
        """Returns the least and the greatest of a row and zero, and NaN unless all are finite."""
        zero = lanes.literal(FLOAT, 0)
        chains = [
            [k.let(lanes.type(FLOAT), hint, zero) for hint in ("least", "most", "poison")]
            for _ in range(_CHAINS)
        ]
        for start, size in k.pieces("i", length, _CHAINS * lanes.count):
            for (least, most, poison), at in zip(chains, range(0, size, lanes.count), strict=False):
                value = read(source, total(start, at), min(lanes.count, size - at))
                k.line(f"{least} = {lanes.call('smaller', FLOAT, least, value)};")
                k.line(f"{most} = {lanes.call('larger', FLOAT, most, value)};")
                k.line(f"{poison} = {lanes.multiply_add(FLOAT, value, zero, poison)};")
        steps = (("min", "smaller"), ("max", "larger"), ("add", "add"))
        return [
            k.let("const float", fold, lanes.fold(fold, row.let(lanes.call(step, FLOAT, *pair))))
            for (fold, step), pair in zip(steps, zip(*chains, strict=True), strict=True)
        ]

    def encode(source: str, y: str, step: str, zero: str) -> None:
        inverse, first = row.splat(f"1 / {step}", "inverse"), 0
        # Packing four vectors saturates their codes, which then need no bound of their own.
        if zeros and (vectors := lanes.stored_at_once(Element.INT8)) > 1:
            first = length - length % (vectors * lanes.count)
            for start, size in k.pieces("i", first, vectors * lanes.count):
                places = (total(start, at) for at in range(0, size, lanes.count))
                levels = (f"{read(source, at, lanes.count)} * {inverse}" for at in places)
                signed = lanes.splat(Element.INT32, f"(int){zero} - 128")
                four = (lanes.call("add", Element.INT32, f"v_nearest({v})", signed) for v in levels)
                packed = dot.of_bytes(f"v_pack({', '.join(four)})")
                k.line(f"v_store_raw({total(y, start)}, {packed});")
        lowest = total(f"(int){zero}", dot.activations.limits[0])
        shift = f" + {lanes.splat(Element.INT32, f'({lowest})')}" if zeros else ""
        for at, width in k.pieces("i", length - first, lanes.count):
            level = row.let(f"{read(source, total(first, at), width)} * {inverse}")
            top = row.splat(f"255 - {zero}", "top")
            code = lanes.call("nearest", FLOAT, row.let(lanes.call("smaller", FLOAT, level, top)))
            k.line(lanes.store(dot.activations, y, total(first, at), code + shift, width))

    with Batch.items(k, lanes, x, region) as batch:
        steps, bottoms, poisons = map(batch.scalars, ("steps", "bottoms", "poisons"))
        with batch.each() as r:
            least, most, poison = extremes(batch.source(x, r))
            k.line(f"{bottoms}[{r}] = {least} < 0 ? {least} : 0;")
            k.line(f"{steps}[{r}] = (({most} > 0 ? {most} : 0) - {bottoms}[{r}]) / 255;")
            k.line(f"{poisons}[{r}] = {poison};")
        with batch.each() as r:
            floor, step, here = FLOAT.literal(least_scale), f"{steps}[{r}]", total(batch.first, r)
            k.line(f"{step} = {step} > {floor} ? {step} : {floor};")
            zero = k.let("const float", "zero", f"rintf(-{bottoms}[{r}] * (1 / {step}))")
            k.line(f"{bottoms}[{r}] = {zero} < 255 ? {zero} : 255;")
            k.line(f"{k.writes(scales, 'scales')}[{here}] = {step} + {poisons}[{r}];")
            if zeros:
                code = total(f"(int){bottoms}[{r}]", dot.activations.limits[0])
                k.line(f"{k.writes(zeros, 'zeros')}[{here}] = ({zeros.element.stored})({code});")
        with batch.each() as r:
            source, y = batch.source(x, r), batch.destination(codes, r)
            encode(source, y, f"{steps}[{r}]", f"{bottoms}[{r}]")
    return QuantizedRows(k.finish(8 * x.size), codes, scales, zeros)
