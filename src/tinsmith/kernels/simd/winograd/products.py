"""Writes the matrix product of each point, for a block of patches and a panel of channels."""

import itertools
from dataclasses import dataclass

from tinsmith.kernels.code import Index, ceil_div, times, total
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.simd.winograd.design import LINE_BYTES, WinogradDesign, plane


@dataclass(frozen=True)
class Planes:
    """Scratch of `[points][patches][width]`, with `pitch` elements from one point to the next."""

    pointer: str
    pitch: int
    width: int

    def at(self, point: Index, patch: Index) -> Index:
        return total(self.pointer, times(point, self.pitch), times(patch, self.width))


class PointProducts:
    """Transforms a chunk of the input channels' weights, and spends it on the whole block."""

    def __init__(
        self, k: KernelBuilder, design: WinogradDesign, inputs: Planes, products: Planes
    ) -> None:
        self.k, self.design, self.inputs, self.products = k, design, inputs, products
        dot, self.chunk = design.dot, design.chunk
        pitch = plane(self.chunk * design.panel, dot.weights.size)
        self.row = Planes(k.scratch(dot.weights, (design.across.points, pitch), "row"), pitch, 0)

    def multiply(self, tile: RegisterTile, weights: Index, first: Index, stop: Index) -> None:
        k, design, stored = self.k, self.design, self.design.stored.weights
        chunk_size = 9 * self.chunk * tile.pitch // design.dot.depth
        if self.chunk < design.inputs:
            size = design.points * self.products.pitch * design.dot.sums.size
            k.line(f"memset({self.products.pointer}, 0, {size});")
        with (
            k.loop("chunk", design.inputs // self.chunk) as chunk,
            k.loop("i", design.down.points) as i,
        ):
            start = total(weights, times(chunk, chunk_size))
            taps = k.let(f"const {stored.stored} *", "taps", start)
            self._transform(tile, taps, i)
            with k.loop("j", design.across.points) as j:
                point = k.index("point", total(times(i, design.across.points), j))
                share = ceil_div(chunk_size, design.points)
                with k.loop("line", share, step=LINE_BYTES // stored.size) as line:
                    ahead = total(taps, chunk_size, times(point, share), line)
                    k.line(f"PREFETCH({ahead});")
                for row, part in tile.down(k, first, stop, design.patches):
                    self._add(part, point, k.index("within", f"{row} - {first}"), chunk, j)

    def _transform(self, tile: RegisterTile, taps: str, row: Index) -> None:
        k, design, dot = self.k, self.design, self.design.dot
        for number, formula in enumerate(design.down.weights):
            with (
                k.block(f"if ({row} == {number})"),
                k.loop("step", self.chunk // dot.depth) as step,
            ):
                for at in range(0, tile.pitch, dot.lanes.count * dot.depth):
                    first = total(times(step, 9 * tile.pitch), at)
                    for j, point in enumerate(self._row_of_points(tile, formula, taps, first)):
                        to = total(self.row.at(j, 0), times(step, tile.pitch), at)
                        k.line(f"v_store_raw({to}, (vi)({point}));")

    def _row_of_points(
        self, tile: RegisterTile, formula: str, taps: str, first: Index
    ) -> list[str]:
        design, vector = self.design, self.design.vector
        places = (total(first, tap * tile.pitch) for tap in range(9))
        loads = [f"({vector}){design.stored.load(taps, place)}" for place in places]
        values = [
            self.k.let(f"const {vector}", "t", formula.format(*loads[j::3])) for j in range(3)
        ]
        return [across.format(*values) for across in design.across.weights]

    def _add(
        self, tile: RegisterTile, point: Index, patch: Index, chunk: Index, column: Index
    ) -> None:
        k, design, dot = self.k, self.design, self.design.dot
        start = total(self.inputs.at(point, patch), times(chunk, self.chunk))
        to = k.let(f"{dot.sums.stored} *", "to", self.products.at(point, patch))
        places = [
            [row * design.panel + at for at in range(0, tile.columns, dot.lanes.count)]
            for row in range(tile.rows)
        ]
        sums = tile.resume(k, to, places) if self.chunk < design.inputs else tile.start(k)
        starts = [total(start, row * design.inputs) for row in range(tile.rows)]
        tile.multiply(k, sums, starts, [(self.chunk, 1)], self.row.at(column, 0))
        for at, value in zip(itertools.chain(*places), itertools.chain(*sums), strict=True):
            k.line(dot.lanes.store(dot.sums, to, at, value))
