"""Float convolution by Winograd's method down the rows, and directly across them.

It suits any filter, stride and groups, few channels, and small images. The register tile is one
point of a patch: a row of neighbouring pixels, by a few vectors of output channels. Each input is
broadcast once for all the filter's columns. Large weights keep their size: a point's are evaluated
in registers by Horner's rule, as they are needed.
"""

import math
from dataclasses import replace

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, least, times, total, unflatten
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Run
from tinsmith.kernels.map import allow_in_place
from tinsmith.kernels.simd.cycles import FIRST_CACHE_BYTES, LINE_BYTES
from tinsmith.kernels.simd.winograd.band_design import BandDesign, column_phases
from tinsmith.kernels.simd.winograd.band_inputs import FLOAT, InputPoints, corner
from tinsmith.kernels.simd.winograd.combining import Combiner
from tinsmith.kernels.simd.winograd.lookahead import Lookahead
from tinsmith.kernels.simd.winograd.patches import assign_inside, locator
from tinsmith.kernels.view import Array, dense_strides


def convolution(design: BandDesign) -> Kernel:
    return _Nest(design).kernel()


class _Nest:
    """A work item is a block of patches, a group and a panel.

    Its scratch of products is `[points, patches, pixels, panel]`.
    """

    def __init__(self, design: BandDesign) -> None:
        self.k, self.design = KernelBuilder("winograd"), design
        self.points = InputPoints(self.k, design)
        products = (design.down.points, design.block, design.length, design.panel)
        self.products = self.k.scratch(FLOAT, products, "products")
        self.product_strides = dense_strides(products)

    def product_at(self, *coordinates: Index) -> Index:
        return total(self.products, *map(times, coordinates, self.product_strides))

    def kernel(self) -> Kernel:
        k, design, layer = self.k, self.design, self.design.layer
        packed = _packed(design)
        weights = k.constant(packed)
        allow_in_place(k, layer.output, layer.epilogue.expression)
        counts = [design.blocks, layer.groups, design.panels]
        chunks, panel_size = design.inputs // design.chunk, packed[0].size // design.panels
        current = k.let("int", "current", -1)
        with k.items(math.prod(counts)) as item:
            block, group, panel = (k.index("at", at) for at in unflatten(item, counts))
            first = k.index("first", times(block, design.block))
            left = total(design.patches, times(first, -1))
            count = least(left, design.block) if design.patches % design.block else design.block
            count = k.index("count", count)
            wanted = total(times(block, layer.groups), group)
            with k.block(f"if ({current} != {wanted})"):
                k.line(f"{current} = {wanted};")
                with k.loop("slot", count) as slot:
                    self.points.fill(total(first, slot), slot, group)
            if chunks > 1:
                size = design.down.points * self.product_strides[0] * FLOAT.size
                k.line(f"memset({self.products}, 0, {size});")
            start = total(weights, times(group, packed[0].size), times(panel, panel_size))
            part = total(times(group, design.panels), panel)
            turns = chunks * design.down.points * design.block
            turn = k.let("int", "turn", times(part, turns))
            k.line(f"(void){turn};")  # A layer with nothing to prefetch only counts.
            self.lookahead = Lookahead(k, design, first, turns * math.prod(counts[1:]), turn)
            with k.loop("chunk", chunks) as chunk:
                self._multiply(total(start, times(chunk, panel_size // chunks)), chunk, count)
            whole, rest = divmod(design.outputs, design.panel)
            column = k.index(
                "column", total(times(group, design.outputs), times(panel, design.panel))
            )
            for test, columns in (
                (f"if ({panel} < {whole})", whole and design.panel),
                ("else", rest),
            ):
                if columns:
                    with k.block(test if whole and rest else ""), k.loop("slot", count) as slot:
                        self._transform_outputs(total(first, slot), slot, column, columns)
        pixels = design.down.points * design.patches * design.length
        k.multiplies(FLOAT, pixels * design.across.size * design.inputs * layer.channels)
        rows, down = layer.axes[0], design.down
        is_by_rows = design.block == 1 and down.span == (down.size - 1) * rows.stride + rows.size
        return replace(k.finish(layer.products), band_rows=down.size if is_by_rows else 0)

    def _multiply(self, weights: Index, chunk: Index, count: Index) -> None:
        """Adds a chunk of input channels to every point. Points of equally many taps share code."""
        k, design = self.k, self.design
        size = design.chunk * design.channel_bytes // design.dot.weights.size
        pointer = f"const {design.dot.weights.stored} *"
        cached = design.machine.target.cache_bytes // 2
        is_streamed = design.weight_bytes > (
            cached if design.is_prepared else 2 * FIRST_CACHE_BYTES
        )
        ahead = k.let(pointer, "ahead", total(weights, size)) if is_streamed else None
        if design.is_prepared:
            with k.loop("point", design.planes) as point, k.loop("slot", count) as slot:
                start = total(weights, times(point, size // design.planes))
                self._tile((chunk, point, slot), start, 1, "", ahead)
            return
        rows = [[(tap, c) for tap, c in enumerate(row) if c] for row in design.down.weights]
        for taps in sorted({len(row) for row in rows}, reverse=True):
            numbers = [number for number, row in enumerate(rows) if len(row) == taps]
            table = k.constant(np.array([(n, rows[n][0][0]) for n in numbers], np.int32), "table")
            with k.loop("n", len(numbers)) as n:
                point = k.index("point", f"{table}[{times(n, 2)}]")
                first = times(f"{table}[{total(times(n, 2), 1)}]", size // design.planes)
                place = ""
                if taps > 1:
                    places = k.constant(
                        np.array([rows[n][1][1] for n in numbers], np.float32), "places"
                    )
                    place = k.let("const vf", "place", f"v_splat({places}[{n}])")
                with k.loop("slot", count) as slot:
                    self._tile((chunk, point, slot), total(weights, first), taps, place, ahead)

    def _tile(
        self,
        at: tuple[Index, Index, Index],
        weights: Index,
        taps: int,
        place: str,
        ahead: str | None,
    ) -> None:
        """Multiplies one chunk, point and patch, by a polynomial of so many `taps` at `place`."""
        k, design, dot, lanes = self.k, self.design, self.design.dot, self.design.dot.lanes
        step = design.across.size * design.panel
        tap_pitch = design.layer.axes[0].stride * design.chunk * step
        self.lookahead.fetch()
        to = k.let("float *", "to", self.product_at(*at[1:]))
        offsets = range(0, design.length * design.panel, lanes.count)
        sums = [k.let("vf", "sum", lanes.literal(FLOAT, 0)) for _ in offsets]
        a = k.let("const float *", "a", self.points.at(*at))
        w = k.let(f"const {dot.weights.stored} *", "w", weights)

        def evaluated(offset: int) -> str:
            value = dot.load(w, offset + (taps - 1) * tap_pitch)
            for tap in reversed(range(taps - 1)):
                value = f"v_fma({value}, {place}, {dot.load(w, offset + tap * tap_pitch)})"
            return value

        meetings = [
            (j, *pair) for j, column in enumerate(design.columns) for pair in design.reach(column)
        ]
        with k.loop("d", design.chunk):
            for phase in column_phases(design.across):
                filters: dict[int, list[str]] = {}
                activations: dict[int, str] = {}
                for j, tap, pixel in (meeting for meeting in meetings if meeting[1] in phase):
                    if tap not in filters:
                        starts = range(tap * design.panel, (tap + 1) * design.panel, lanes.count)
                        filters[tap] = [k.let("const vf", "b", evaluated(i)) for i in starts]
                    if j not in activations:
                        value = dot.broadcast(a, j * self.points.strides[3])
                        activations[j] = k.let("const vf", "t", value)
                    for sum_, b in zip(sums[pixel * design.vectors :], filters[tap], strict=False):
                        k.line(f"{sum_} = {dot.add(sum_, activations[j], b)};")
            k.line(f"{a} += {self.points.strides[4]};\n{w} += {step};")
            if ahead:
                share = ceil_div(design.planes * step, design.down.points * design.block)
                for line in range(0, share, LINE_BYTES // dot.weights.size):
                    k.line(f"PREFETCH({total(ahead, line)});")
                k.line(f"{ahead} += {share};")
        for i, sum_ in zip(offsets, sums, strict=True):
            # A chunk that is summed on its own rounds far less than one that continues a long sum.
            earlier = f"{lanes.load(FLOAT, to, i)} + " if design.chunk < design.inputs else ""
            k.line(lanes.store(FLOAT, to, i, earlier + sum_))

    def _transform_outputs(self, patch: Index, slot: Index, first: Index, columns: int) -> None:
        """Finishes this many output channels from the `first`."""
        k, design, layer, lanes = self.k, self.design, self.design.layer, self.design.dot.lanes
        _, height, width, _ = layer.output.shape
        image, top, left = corner(k, design, patch)
        biases = k.constant(np.pad(layer.bias, (0, lanes.count)), "bias")
        pixels = (
            least(f"{width} - {left}", design.length) if width % design.length else design.length
        )
        with k.loop("j", k.index("pixels", pixels)) as j:
            for column, used in k.pieces("column", columns, lanes.count):
                bias = k.let("const vf", "start", lanes.load(FLOAT, biases, total(first, column)))
                starts = (self.product_at(point, slot, j) for point in range(design.down.points))
                values = [lanes.load(FLOAT, str(start), column) for start in starts]
                results = Combiner(k, "vf").apply(design.down.outputs, values, bias)
                at = total(left, j), total(first, column)
                runs = [
                    Run(locator(image, total(top, i), *at), used, [y])
                    for i, y in enumerate(results)
                ]
                assign_inside(k, lanes, layer, runs, top, height)


def _packed(design: BandDesign) -> Array:
    """Returns the weights as `[groups, panels, chunks, planes, channels, columns, panel]`."""
    groups, weights = design.layer.groups, design.layer.weights
    if design.is_prepared:
        weights = np.einsum("pr,orci->opci", np.array(design.down.weights, float), weights)
    weights = weights.reshape(groups, design.outputs, *weights.shape[1:3], -1, design.chunk)
    if missing := -design.outputs % design.panel:
        weights = np.pad(weights, [(0, 0), (0, missing), *[(0, 0)] * 4])
    panels = weights.reshape(groups, design.panels, design.panel, *weights.shape[2:])
    return np.ascontiguousarray(panels.transpose(0, 1, 5, 3, 6, 4, 2), design.dot.weights.numpy)
