"""Convolutions and linear layers, where every output channel reads every input channel.

A product tile multiplies a few pixels at once. It reads a pointwise layer's rows where they lie.
Any other windows are first gathered into patches, just enough of them for one tile.
"""

from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.mcu.filters import Filters
from tinsmith.kernels.mcu.plain import Core
from tinsmith.kernels.mcu.results import Results, Writer
from tinsmith.kernels.mcu.sliding import Sliding


def convolution(core: Core, window: Sliding, filters: Filters, results: Results) -> Kernel:
    return _Convolution(core, window, filters, results).build()


class _Convolution:
    def __init__(self, core: Core, window: Sliding, filters: Filters, results: Results) -> None:
        self._k = k = KernelBuilder("pointwise" if window.taps == 1 else "convolution")
        self._window, self._results = window, results
        self._tile = tile = core.product(filters, window.pixels)
        self._writer = Writer(k, results, tile.rows, tile.channels)
        self._x = k.reads(window.x)
        self._arguments = [k.constant(tile.stream)]
        if tile.panel_words:
            self._arguments.append(k.scratch(Element.INT32, [tile.panel_words], "panel"))
        k.uses(*core.helpers, tile.routine)
        results.offer_overlaps(k, window.x, window.reads_from, tile.rows)

    def build(self) -> Kernel:
        window, tile = self._window, self._tile
        is_pointwise = window.taps == 1 and window.pixels * window.channels == window.x.size
        if is_pointwise and not window.is_padded and window.x.is_dense:
            self._from_rows()
        else:
            self._from_patches()
        self._results.conclude(self._k)
        return self._k.finish(cost=window.pixels * tile.depth * tile.channels)

    def _multiply(self, rows: Index, first: Index, count: int) -> None:
        with self._writer.pixels(first, count) as y:
            arguments = ", ".join(map(str, [y, rows, *self._arguments]))
            self._k.line(f"{self._tile.routine.name}({arguments});")

    def _patches(self) -> str:
        """Codes beyond the layer's depth are never set: their weights are zero."""
        return self._k.scratch(Element.INT8, [self._tile.rows, self._tile.depth], "patches")

    def _from_rows(self) -> None:
        k, tile, depth = self._k, self._tile, self._window.channels
        patches = None
        for first, count in k.pieces("first", self._window.pixels, tile.rows):
            rows = total(self._x, times(first, depth))
            if count < tile.rows or depth < tile.depth:  # The tile would read past them.
                patches = patches or self._patches()
                for row in range(count):
                    source = total(rows, row * depth)
                    k.line(f"copy_bytes({total(patches, row * tile.depth)}, {source}, {depth});")
                rows = patches
            self._multiply(rows, first, count)

    def _from_patches(self) -> None:
        k, window, tile = self._k, self._window, self._tile
        patches = self._patches()
        patch, first = k.let("int8_t *", "patch", patches), k.let("int", "first", 0)
        with (
            window.output_rows(k) as (image, row),
            k.loop("column", window.across.outputs) as column,
        ):
            self._gather(patch, image, row, column)
            k.line(f"{patch} += {tile.depth};")
            with k.block(f"if ({patch} == {patches} + {tile.rows * tile.depth})"):
                self._multiply(patches, first, tile.rows)
                k.line(f"{patch} = {patches};\n{first} += {tile.rows};")
        if rest := window.pixels % tile.rows:
            self._multiply(patches, first, rest)

    def _gather(self, patch: str, image: Index, row: Index, column: Index) -> None:
        k, window = self._k, self._window
        down, across = window.down, window.across
        top, left = k.index("top", down.start(row)), k.index("left", across.start(column))
        fill = f"fill_bytes({patch}, {window.padding_code}, {window.taps * window.channels});"
        if across.dilation > 1 or down.dilation > 1 or across.pitch != window.channels:
            if window.is_padded:
                k.line(fill)
            self._copy_taps(patch, image, top, left)
        elif window.is_padded:
            inside = " && ".join([*down.inside_test(row), *across.inside_test(column)])
            with k.block(f"if ({inside})"):
                self._copy_rows(patch, image, top, left)
            with k.block("else"):
                k.line(fill)
                self._copy_clipped_rows(patch, image, top, left)
        else:
            self._copy_rows(patch, image, top, left)

    def _copy(self, patch: str, tap: Index, source: Index, taps: Index) -> None:
        channels = self._window.channels
        target = total(patch, times(tap, channels))
        self._k.line(f"copy_bytes({target}, {self._x} + ({source}), {times(taps, channels)});")

    def _copy_taps(self, patch: str, image: Index, top: Index, left: Index) -> None:
        k, window = self._k, self._window
        with window.each_tap(k, top, left) as (tap, row, column):
            test = window.holds_test(row, column)
            with k.block(f"if ({test})" if test else ""):
                self._copy(patch, tap, window.place(image, row, column), 1)

    def _copy_rows(self, patch: str, image: Index, top: Index, left: Index) -> None:
        window, width = self._window, self._window.across.size
        corner = self._k.index("corner", window.place(image, top, left))
        for i in range(window.down.size):
            self._copy(patch, i * width, total(corner, i * window.down.pitch), width)

    def _copy_clipped_rows(self, patch: str, image: Index, top: Index, left: Index) -> None:
        k, window = self._k, self._window
        down, across = window.down, window.across
        skipped = k.index("skipped", f"max_int32(0, -({left}))")
        kept = k.index("kept", f"min_int32({across.size}, {across.extent} - ({left})) - {skipped}")
        stop = k.index("stop", f"{kept} > 0 ? min_int32({down.size}, {down.extent} - ({top})) : 0")
        with k.loop("i", stop, f"max_int32(0, -({top}))") as i:
            source = window.place(image, total(top, i), total(left, skipped))
            self._copy(patch, total(times(i, across.size), skipped), source, kept)
