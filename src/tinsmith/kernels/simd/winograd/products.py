"""Writes the matrix product of each point, for a block of patches and a panel of channels."""

import itertools
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, round_up, times, total
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.simd.winograd.combining import Combiner
from tinsmith.kernels.simd.winograd.square_design import SquareDesign, plane
from tinsmith.kernels.view import Array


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
        self, k: KernelBuilder, design: SquareDesign, inputs: Planes, products: Planes
    ) -> None:
        self.k, self.design, self.inputs, self.products = k, design, inputs, products
        self.weights = k.constant(_packed(design))
        pitch = plane(design.chunk * design.panel, design.dot.weights.size)
        shape = (design.across.points, pitch)
        row = "" if design.is_prepared else k.scratch(design.dot.weights, shape, "row")
        self.row = Planes(row, pitch, 0)

    def multiply(self, tile: RegisterTile, column: Index, first: Index, stop: Index) -> None:
        """Fills the products of the panel that starts at this column."""
        k, design = self.k, self.design
        planes = design.points if design.is_prepared else design.taps
        weights = total(self.weights, times(column, planes * design.inputs))
        plane_size = design.chunk * tile.pitch // design.dot.depth
        if design.is_prepared:
            with k.loop("point", design.points) as point:
                self._add(tile, point, 0, total(weights, times(point, plane_size)), first, stop)
            return
        if design.chunk < design.inputs:
            size = design.points * self.products.pitch * design.dot.sums.size
            k.line(f"memset({self.products.pointer}, 0, {size});")
        with (
            k.loop("chunk", design.inputs // design.chunk) as chunk,
            k.loop("i", design.down.points) as i,
        ):
            start = total(weights, times(chunk, planes * plane_size))
            taps = k.let(f"const {design.stored.weights.stored} *", "taps", start)
            self._transform(tile, taps, i)
            with k.loop("j", design.across.points) as j:
                point = k.index("point", total(times(i, design.across.points), j))
                share = ceil_div(planes * plane_size, design.points)
                ahead = total(taps, planes * plane_size, times(point, share))
                self._add(tile, point, chunk, self.row.at(j, 0), first, stop, (ahead, share))

    def _transform(self, tile: RegisterTile, taps: str, number: Index) -> None:
        """Turns a chunk's taps into the row of points that has this number."""
        k, design, dot = self.k, self.design, self.design.dot
        width, vector = design.window.size[1], dot.lanes.count * dot.depth
        for index, coefficients in enumerate(design.down.weights):
            with (
                k.block(f"if ({number} == {index})"),
                k.loop("at", design.chunk * tile.pitch // dot.depth, step=vector) as at,
            ):
                places = (total(times(at, design.taps), tap * vector) for tap in range(design.taps))
                loads = [f"({design.vector}){design.stored.load(taps, place)}" for place in places]
                combiner = Combiner(k, design.vector)
                half = [combiner.apply((coefficients,), loads[j::width])[0] for j in range(width)]
                for j, point in enumerate(combiner.apply(design.across.weights, half)):
                    k.line(f"v_store_raw({total(self.row.at(j, 0), at)}, (vi)({point}));")

    def _add(
        self,
        wide: RegisterTile,
        point: Index,
        chunk: Index,
        weights: Index,
        first: Index,
        stop: Index,
        later: tuple[Index, int] | None = None,
    ) -> None:
        """Adds a chunk to one point of each patch. It fetches so many `later` weights meanwhile."""
        k, design, dot = self.k, self.design, self.design.dot
        for row, tile in wide.down(k, first, stop, design.patches):
            patch = k.index("within", f"{row} - {first}")
            start = total(self.inputs.at(point, patch), times(chunk, design.chunk))
            to = k.let(f"{dot.sums.stored} *", "to", self.products.at(point, patch))
            # A chunk of floats that is summed on its own rounds less than one that continues a sum.
            is_partial = design.chunk < design.inputs
            resumes = is_partial and not dot.sums.is_float
            sums = tile.resume(k, to, design.panel) if resumes else tile.start(k)
            starts = [total(start, i * design.inputs) for i in range(tile.rows)]
            prefetch = None
            if later:
                per_row = ceil_div(later[1], round_up(design.block, wide.rows))
                fetched = per_row * wide.rows * design.stored.weights.size
                per_step = ceil_div(fetched, design.chunk // dot.depth * dot.weights.size)
                prefetch = f"(const void *)({total(later[0], times(patch, per_row))})", per_step
            tile.multiply(k, sums, starts, [(design.chunk, 1)], weights, prefetch=prefetch)
            if is_partial and not resumes:
                for (i, own), j in itertools.product(enumerate(sums), range(len(tile.widths))):
                    earlier = dot.lanes.load(dot.sums, to, i * design.panel + j * dot.lanes.count)
                    own[j] = f"{earlier} + {own[j]}"
            tile.set_aside(k, sums, to, design.panel)


def _packed(design: SquareDesign) -> Array:
    """Packs panels of points, or else of taps, with all the taps of a vector side by side."""
    weights, stored = design.layer.weights, design.stored
    if design.is_prepared:
        down, across = (np.array(axis.weights, float) for axis in (design.down, design.across))
        points = np.einsum("pr,qc,orci->opqi", down, across, weights, optimize=True)
        return design.dot.pack(points.reshape(design.outputs, -1), design.panel)
    taps = weights.reshape(design.outputs, design.taps, -1).swapaxes(0, 1)
    vectors = stored.pack(taps, design.panel).reshape(
        design.taps, -1, stored.lanes.count * stored.depth
    )
    return np.ascontiguousarray(vectors.swapaxes(0, 1)).reshape(-1)
