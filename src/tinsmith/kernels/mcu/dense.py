"""The loop nest of convolutions and linear layers, whose filters read every input channel.

A product routine multiplies a few pixels at once. It reads a pointwise layer's rows where they
lie. Any other windows are first gathered into patches, just enough of them for one call.
"""

from collections.abc import Iterator

from tinsmith.kernels.code import Index, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.mcu import moves
from tinsmith.kernels.mcu.results import Destination, Remainder
from tinsmith.kernels.mcu.windows import ImageWindows, inside_test
from tinsmith.kernels.routine import ProductRoutine


def convolution(machine: Machine, layer: LayerSpec, routine: ProductRoutine) -> Kernel:
    """Returns the kernel that calls a routine for every few pixels of the layer."""
    return _DenseNest(machine, layer, routine).build()


class _DenseNest:
    def __init__(self, machine: Machine, layer: LayerSpec, routine: ProductRoutine) -> None:
        self._layer, self._routine = layer, routine
        self._windows = windows = ImageWindows.of(layer)
        self._k = k = KernelBuilder("pointwise" if windows.taps == 1 else "convolution")
        self._has_items = not machine.target.is_microcontroller
        lanes = machine.lanes_for(layer.epilogue.expression)
        self._remainder = Remainder.after(layer, routine.stages, routine.writes, lanes)
        self._destination = Destination(k, self._remainder, routine.rows, routine.channels)
        self._x = k.reads(windows.x)
        self._arguments = [k.constant(constants) for constants in routine.constants]
        if routine.panel_words:
            self._arguments.append(k.scratch(Element.INT32, [routine.panel_words], "panel"))
        k.uses(routine.function)
        self._remainder.offer_overlaps(k, windows.x, windows.reads_from, routine.rows)

    def build(self) -> Kernel:
        windows, routine = self._windows, self._routine
        is_pointwise = windows.taps == 1 and windows.pixels * windows.channels == windows.x.size
        if is_pointwise and not windows.is_padded and windows.x.is_dense:
            self._from_rows()
        elif self._has_items:
            self._from_patches_by_items()
        else:
            self._from_patches()
        self._remainder.conclude(self._k)
        return self._k.finish(cost=windows.pixels * routine.depth * routine.channels)

    def _calls(self) -> Iterator[tuple[Index, int]]:
        """Loops over the routine's calls, and gives each one's first pixel and count of pixels."""
        k, pixels, rows = self._k, self._windows.pixels, self._routine.rows
        if not self._has_items:
            yield from k.pieces("first", pixels, rows)
            return
        whole, rest = divmod(pixels, rows)
        needed = self._layer.region.leading(-1).read(k)
        with k.items(whole + bool(rest)) as item:
            first = k.index("first", times(item, rows))
            if whole:
                with k.block(f"if ({item} < {whole})" if rest else ""), needed.touches(first, rows):
                    yield first, rows
            if rest:
                with k.block("else" if whole else ""), needed.touches(first, rest):
                    yield first, rest

    def _multiply(self, rows: Index, first: Index, count: int) -> None:
        with self._destination.pixels(first, count) as y:
            arguments = ", ".join(map(str, [y, rows, *self._arguments]))
            self._k.line(f"{self._routine.function.name}({arguments});")

    def _patches(self) -> str:
        """Allocates the patches. Codes past the layer's depth stay unset, and meet zero weights."""
        routine = self._routine
        return self._k.scratch(routine.reads, [routine.rows, routine.depth], "patches")

    def _move(self, to: Index, source: Index, count: Index) -> None:
        layer, reads = self._layer, self._routine.reads
        self._k.line(moves.convert(to, source, count, layer.x.element, reads, layer.zero_point))

    def _from_rows(self) -> None:
        routine, depth = self._routine, self._windows.channels
        x, patches = self._windows.x, None
        is_aligned = x.offset * x.element.size % routine.alignment == 0
        is_readable = x.element is routine.reads and depth == routine.depth and is_aligned
        for first, count in self._calls():
            rows = total(self._x, times(first, depth))
            if count < routine.rows or not is_readable:
                patches = patches or self._patches()
                for row in range(count):
                    self._move(total(patches, row * routine.depth), total(rows, row * depth), depth)
                rows = patches
            self._multiply(rows, first, count)

    def _from_patches(self) -> None:
        k, windows, routine = self._k, self._windows, self._routine
        patches = self._patches()
        patch = k.let(f"{routine.reads.stored} *", "patch", patches)
        first = k.let("int", "first", 0)
        with (
            windows.output_rows(k) as (image, row),
            k.loop("column", windows.across.outputs) as column,
        ):
            self._gather(patch, image, row, column)
            k.line(f"{patch} += {routine.depth};")
            with k.block(f"if ({patch} == {patches} + {routine.rows * routine.depth})"):
                self._multiply(patches, first, routine.rows)
                k.line(f"{patch} = {patches};\n{first} += {routine.rows};")
        if rest := windows.pixels % routine.rows:
            self._multiply(patches, first, rest)

    def _from_patches_by_items(self) -> None:
        """Works out each window's place from its number, so that a thread can start anywhere."""
        k, windows, routine = self._k, self._windows, self._routine
        patches = self._patches()
        extents = [windows.x.shape[0], windows.down.outputs, windows.across.outputs]
        for first, count in self._calls():
            with k.loop("slot", count) as slot:
                start = total(patches, times(slot, routine.depth))
                patch = k.let(f"{routine.reads.stored} *", "patch", start)
                pixel = k.index("pixel", total(first, slot))
                place = (k.index("at", at) for at in unflatten(pixel, extents))
                self._gather(patch, *place)
            self._multiply(patches, first, count)

    def _gather(self, patch: str, image: Index, row: Index, column: Index) -> None:
        """Copies one window into a patch."""
        k, windows, reads = self._k, self._windows, self._routine.reads
        down, across = windows.down, windows.across
        top, left = k.index("top", down.start(row)), k.index("left", across.start(column))
        padding = self._layer.zero_point if reads is Element.INT8 else 0
        fill = moves.fill(patch, padding, windows.taps * windows.channels, reads)
        if across.dilation > 1 or down.dilation > 1 or across.pitch != windows.channels:
            if windows.is_padded:
                k.line(fill)
            self._copy_taps(patch, image, top, left)
        elif windows.is_padded:
            inside = " && ".join([*inside_test(down, row), *inside_test(across, column)])
            with k.block(f"if ({inside})"):
                self._copy_rows(patch, image, top, left)
            with k.block("else"):
                k.line(fill)
                self._copy_clipped_rows(patch, image, top, left)
        else:
            self._copy_rows(patch, image, top, left)

    def _copy(self, patch: str, tap: Index, source: Index, taps: Index) -> None:
        channels = self._windows.channels
        target = total(patch, times(tap, channels))
        self._move(target, f"{self._x} + ({source})", times(taps, channels))

    def _copy_taps(self, patch: str, image: Index, top: Index, left: Index) -> None:
        k, windows = self._k, self._windows
        with windows.each_tap(k, top, left) as (tap, row, column):
            test = windows.on_input_test(row, column)
            with k.block(f"if ({test})" if test else ""):
                self._copy(patch, tap, windows.place(image, row, column), 1)

    def _copy_rows(self, patch: str, image: Index, top: Index, left: Index) -> None:
        windows, width = self._windows, self._windows.across.size
        corner = self._k.index("corner", windows.place(image, top, left))
        for i in range(windows.down.size):
            self._copy(patch, i * width, total(corner, i * windows.down.pitch), width)

    def _copy_clipped_rows(self, patch: str, image: Index, top: Index, left: Index) -> None:
        k, windows = self._k, self._windows
        down, across = windows.down, windows.across
        skipped = k.index("skipped", f"max_int32(0, -({left}))")
        kept = k.index("kept", f"min_int32({across.size}, {across.extent} - ({left})) - {skipped}")
        stop = k.index("stop", f"{kept} > 0 ? min_int32({down.size}, {down.extent} - ({top})) : 0")
        with k.loop("i", stop, f"max_int32(0, -({top}))") as i:
            source = windows.place(image, total(top, i), total(left, skipped))
            self._copy(patch, total(times(i, across.size), skipped), source, kept)
