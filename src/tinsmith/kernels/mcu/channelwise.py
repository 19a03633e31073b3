"""The loop nests of depthwise convolution, pooling and sums, where channels do not mix.

A window routine reads through a table of pointers, one for each tap. Taps in the padding point to
one pixel of padding. Windows that touch no padding differ only by an offset, so a row of them
takes one table and one call.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tinsmith.kernels.code import Index, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.mcu import moves
from tinsmith.kernels.mcu.results import Destination, Remainder, assign
from tinsmith.kernels.mcu.windows import ImageWindows, inside_test
from tinsmith.kernels.routine import WindowRoutine
from tinsmith.kernels.view import View

_WIDE_SUMS = 64
"""The most channels that `sum_columns` takes."""


def slide(machine: Machine, layer: LayerSpec, routine: WindowRoutine) -> Kernel:
    """Returns the kernel that calls a routine for every window of the layer."""
    k = KernelBuilder("max_pool" if layer.operation is Operation.MAX_POOL else "depthwise")
    k.uses(routine.function)
    windows, element = ImageWindows.of(layer), layer.x.element
    lanes = machine.lanes_for(layer.epilogue.expression)
    remainder = Remainder.after(layer, routine.stages, element, lanes)
    remainder.offer_overlaps(k, windows.x, windows.reads_from, 1)
    destination = Destination(k, remainder, 1, windows.channels)
    address = Element.INT32 if machine.target.is_microcontroller else Element.INT64
    table = k.scratch(address, [windows.taps], "table")
    pointers = f"const {element.stored} **"
    taps = k.let(pointers, "taps", f"({pointers}){table}")
    padding = _padding_pixel(k, layer) if windows.is_padded else None
    columns = windows.across.outputs
    with (
        _output_rows(k, machine, windows) as (image, row, first),
        k.block(
            f"for (int column = 0, count; column < {columns}; column += count, {first} += count)"
        ),
    ):
        is_direct = remainder.is_written_directly(windows.channels)
        k.line(f"count = {_run_length(windows, row) if is_direct else 1};")
        top = k.index("top", windows.down.start(row))
        left = k.index("left", windows.across.start("column"))
        with windows.each_tap(k, top, left) as (tap, y, x):
            pixel = f"{k.reads(windows.x)} + ({windows.place(image, y, x)})"
            test = windows.on_input_test(y, x)
            k.line(f"{taps}[{tap}] = {f'{test} ? {pixel} : {padding}' if test else pixel};")
        with destination.pixels(first, 1) as target:
            constants = "" if routine.constants is None else f", {k.constant(routine.constants)}"
            k.line(f"{routine.function.name}({target}, {taps}, count{constants});")
    remainder.conclude(k)
    return k.finish(cost=windows.pixels * windows.taps * windows.channels)


@contextmanager
def _output_rows(
    k: KernelBuilder, machine: Machine, windows: ImageWindows
) -> Iterator[tuple[Index, Index, str]]:
    """Loops over the output's rows, which are work items unless this is a microcontroller.

    It gives each one's image and row, and a variable that starts at the number of its first pixel.
    """
    if machine.target.is_microcontroller:
        first = k.let("int", "first", 0)
        with windows.output_rows(k) as (image, row):
            yield image, row, first
        return
    images, rows = windows.x.shape[0], windows.down.outputs
    with k.items(images * rows) as item:
        image, row = (k.index("at", at) for at in unflatten(item, [images, rows]))
        yield image, row, k.let("int", "first", times(item, windows.across.outputs))


def column_sums(machine: Machine, x: View, y: View, epilogue: Expression) -> Kernel:
    """Sums the stored int8 codes of `[images, pixels, channels]` over the pixels.

    It takes four channels at a time, or more if the instruction set has `sum_columns`. Each element
    of `y` is the epilogue of its sum.
    """
    k = KernelBuilder("sum")
    images, pixels, channels = x.shape
    is_wide = machine.offers("sum_columns")
    width = min(channels, _WIDE_SUMS) if is_wide else 4
    sums = k.scratch(Element.INT32, [width], "sums")
    with k.loop("image", images) as image, k.overlapping("group", channels, width) as group:
        source = total(k.reads(x), times(image, x.strides[0]), group)
        columns = f"{sums}, {source}, {pixels}, {x.strides[1]}"
        k.line(f"sum_columns({columns}, {width});" if is_wide else f"sum_four_columns({columns});")
        with k.loop("lane", width) as lane:
            assign(k, y, epilogue, image, total(group, lane), f"{sums}[{lane}]")
    return k.finish(cost=x.size)


def _padding_pixel(k: KernelBuilder, layer: LayerSpec) -> str:
    """Returns a pointer to one pixel of the value that padding has."""
    element = layer.x.element
    pixel = k.scratch(element, [layer.channels], "padding")
    value = element.limits[0] if layer.operation is Operation.MAX_POOL else layer.zero_point
    if value == 0 or element.size == 1:
        k.line(moves.fill(pixel, value, layer.channels, element))
    else:
        with k.loop("channel", layer.channels) as channel:
            k.line(f"{pixel}[{channel}] = {value};")
    return pixel


def _run_length(windows: ImageWindows, row: Index) -> Index:
    """Returns how many windows one call takes, from `column` on."""
    inside = windows.across.inside
    if len(inside) <= 1:
        return 1
    starts_run = " && ".join([f"column == {inside.start}", *inside_test(windows.down, row)])
    return f"{starts_run} ? {len(inside)} : 1"
