"""Transforms a patch's columns of inputs into points, for Winograd's method down the rows."""

import numpy as np

from tinsmith.kernels.code import Index, least, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.simd.winograd.band_design import BandDesign
from tinsmith.kernels.simd.winograd.combining import Combiner
from tinsmith.kernels.view import dense_strides

FLOAT = Element.FLOAT32


def corner(k: KernelBuilder, design: BandDesign, patch: Index) -> tuple[Index, Index, Index]:
    """Returns a patch's image, and its first output row and column."""
    image, band, piece = unflatten(patch, design.grid)
    top, left = times(band, design.down.size), times(piece, design.length)
    return image, k.index("top", top), k.index("left", left)


class InputPoints:
    """Scratch of `[chunks, points, patches, columns, channels]` for one group of a block.

    The last two axes are swapped if they are in the input.
    """

    def __init__(self, k: KernelBuilder, design: BandDesign) -> None:
        self.k, self.design, columns = k, design, len(design.columns)
        chunks = design.inputs // design.chunk
        shape = (chunks, design.down.points, design.block, columns, design.chunk)
        self.source, self.pointer = k.reads(design.layer.x), k.scratch(FLOAT, shape, "points")
        self.strides = dense_strides(shape)
        if not design.layer.x.has_dense_rows:
            self.strides = (*self.strides[:3], 1, columns)

    def at(self, *coordinates: Index) -> Index:
        return total(self.pointer, *map(times, coordinates, self.strides))

    def fill(self, patch: Index, slot: Index, group: Index) -> None:
        k, design, (rows, across) = self.k, self.design, self.design.layer.axes
        image, top, left = corner(k, design, patch)
        top = k.index("top", total(times(top, rows.stride), -rows.before))
        left = total(times(left, across.stride), design.columns.start - across.before)
        start = total(self.source, design.layer.x.at(image, 0, 0, times(group, design.inputs)))
        fill = self._by_pixels if design.is_by_pixels else self._by_runs
        fill(start, top, k.index("left", left), slot)

    def _by_pixels(self, image: Index, top: Index, left: Index, slot: Index) -> None:
        k, design, x = self.k, self.design, self.design.layer.x
        with k.loop("j", len(design.columns)) as j:
            column = k.index("column", total(left, j))
            is_inside = f" && (unsigned){column} < {x.shape[2]}"
            rows = self._rows(total(image, x.at(0, 0, column)), top, design.inputs, is_inside)
            with (
                k.loop("chunk", design.inputs // design.chunk) as chunk,
                k.overlapping("at", design.chunk, design.dot.lanes.count) as at,
            ):
                place, to = total(times(chunk, design.chunk), at), self.at(chunk, 0, slot, j, at)
                self._transform(rows, place, to, min(design.chunk, design.dot.lanes.count))

    def _by_runs(self, image: Index, top: Index, left: Index, slot: Index) -> None:
        """Takes vectors along the rows: of each channel, or of all if they lie side by side."""
        k, design, x = self.k, self.design, self.design.layer.x
        (_, across), columns, pitch = design.layer.axes, len(design.columns), self.strides[3]
        lefts = np.arange(design.grid[2]) * design.length * across.stride + design.columns.start
        ends = np.clip(np.add.outer(lefts - across.before, [0, columns]), 0, across.extent)
        width = min([design.dot.lanes.count, *(pitch * int(b - a) for a, b in ends if a < b)])
        low = k.let("const int", "low", f"{left} < 0 ? -({left}) * {pitch} : 0")
        high = k.let(
            "const int", "high", times(least(f"{across.extent} - ({left})", columns), pitch)
        )
        with (
            k.block(f"if ({high} - {low} < {columns * pitch})"),
            k.loop("point", design.down.points) as point,
        ):
            k.line(f"memset({self.at(0, point, slot)}, 0, {self.strides[2] * FLOAT.size});")
        with k.loop("run", design.inputs // pitch) as run:
            rows = self._rows(total(image, x.at(0, 0, 0, run)), top, across.extent * pitch)
            with k.loop("next", high, low, width) as next_:
                at = k.index("at", least(next_, f"{high} - {width}"))
                to = total(self.at(0, 0, slot, 0, run), at)
                self._transform(rows, total(times(left, pitch), at), to, width)

    def _rows(self, start: Index, top: Index, length: int, condition: str = "") -> str:
        """Declares a pointer into each row that a patch reads. Padding is so many zeros."""
        k, x, span = self.k, self.design.layer.x, self.design.down.span
        blank, rows = k.constant(np.zeros(length, np.float32), "blank"), k.name("rows")
        k.line(f"const float *{rows}[{span}];")
        with k.loop("i", span) as i:
            row = k.index("row", total(top, i))
            is_inside = f"(unsigned){row} < {x.shape[1]}{condition}"
            k.line(f"{rows}[{i}] = {is_inside} ? {total(start, x.at(0, row))} : {blank};")
        return rows

    def _transform(self, rows: str, at: Index, to: Index, width: int) -> None:
        k, lanes, down = self.k, self.design.dot.lanes, self.design.down
        at = k.index("at", at)
        values = [lanes.load(FLOAT, f"{rows}[{i}]", at, width) for i in range(down.span)]
        for point, value in enumerate(Combiner(k, "vf").apply(down.inputs, values)):
            k.line(lanes.store(FLOAT, str(to), point * self.strides[1], value, width))
