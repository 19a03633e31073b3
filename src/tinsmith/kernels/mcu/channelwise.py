"""Depthwise convolution, pooling and sums, where each channel keeps to itself.

A window tile reads through a table of pointers, one for each tap. Taps in the padding point to
one pixel of padding. Windows that touch no padding differ only by an offset, so a row of them
takes one table and one call.
"""

from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.mcu.filters import Filters, Sweep, WindowTile
from tinsmith.kernels.mcu.plain import Core
from tinsmith.kernels.mcu.results import Results, Writer, assign
from tinsmith.kernels.mcu.sliding import Sliding
from tinsmith.kernels.view import View


def depthwise(core: Core, window: Sliding, filters: Filters, results: Results) -> Kernel:
    return _slide("depthwise", core, core.depthwise(filters, _sweep(window)), window, results)


def max_pool(core: Core, window: Sliding, results: Results) -> Kernel:
    return _slide("max_pool", core, core.maximum(_sweep(window)), window, results)


def column_sums(core: Core, x: View, y: View, epilogue: Expression) -> Kernel:
    """Sums the stored codes of `[images, pixels, channels]` over its pixels, four channels at a
    time. `y` is the epilogue of each sum."""
    k = KernelBuilder("sum")
    k.uses(*core.helpers)
    images, pixels, channels = x.shape
    sums = k.scratch(Element.INT32, [4], "sums")
    with k.loop("image", images) as image, k.loop("group", channels, step=4) as group:
        source = total(k.reads(x), times(image, x.strides[0]), group)
        k.line(f"sum_four_columns({sums}, {source}, {pixels}, {x.strides[1]});")
        with k.loop("lane", 4) as lane:
            assign(k, y, epilogue, image, total(group, lane), f"{sums}[{lane}]")
    return k.finish(cost=x.size)


def _sweep(window: Sliding) -> Sweep:
    return Sweep(window.taps, window.channels, window.across.stride * window.across.pitch)


def _slide(kind: str, core: Core, tile: WindowTile, window: Sliding, results: Results) -> Kernel:
    k = KernelBuilder(kind)
    k.uses(*core.helpers, tile.routine)
    results.offer_overlaps(k, window.x, window.reads_from, 1)
    writer = Writer(k, results, 1, window.channels)
    table = k.scratch(Element.INT32, [window.taps], "table")
    taps = k.let("const int8_t **", "taps", f"(const int8_t **){table}")
    padding = _padding(k, window)
    first = k.let("int", "first", 0)
    columns = window.across.outputs
    with (
        window.output_rows(k) as (image, row),
        k.block(
            f"for (int column = 0, count; column < {columns}; column += count, {first} += count)"
        ),
    ):
        k.line(f"count = {_run(window, row) if results.takes_directly(window.channels) else 1};")
        top = k.index("top", window.down.start(row))
        left = k.index("left", window.across.start("column"))
        with window.each_tap(k, top, left) as (tap, y, x):
            pixel = f"{k.reads(window.x)} + ({window.place(image, y, x)})"
            test = window.holds_test(y, x)
            k.line(f"{taps}[{tap}] = {f'{test} ? {pixel} : {padding}' if test else pixel};")
        with writer.pixels(first, 1) as target:
            stream = "" if tile.stream is None else f", {k.constant(tile.stream)}"
            k.line(f"{tile.routine.name}({target}, {taps}, count{stream});")
    results.conclude(k)
    return k.finish(cost=window.pixels * window.taps * window.channels)


def _padding(k: KernelBuilder, window: Sliding) -> str | None:
    if not window.is_padded:
        return None
    pixel = k.scratch(Element.INT8, [window.channels], "padding")
    k.line(f"fill_bytes({pixel}, {window.padding_code}, {window.channels});")
    return pixel


def _run(window: Sliding, row: Index) -> Index:
    """How many windows one call takes, from `column` on."""
    inside = window.across.inside
    if len(inside) <= 1:
        return 1
    starts_run = " && ".join([f"column == {inside.start}", *window.down.inside_test(row)])
    return f"{starts_run} ? {len(inside)} : 1"
