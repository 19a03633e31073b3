"""3 x 3 convolution by Winograd's minimal filtering, in float32 or exactly in integers.

A patch of inputs becomes points, each point is a matrix product over channels, and the products
become 2 or 4 outputs a side. An item is a block of patches by a panel of output channels. Weights
are transformed as they are needed: stored transformed, they would be up to eight times as large,
and reading them would take longer than this does.

For int8, points are int16, and everything after them wraps in 32 bits. That gives a known multiple
of the true sum, which is recovered if the sum has room for the multiple's powers of two.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, least, round_up, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import allow_in_place
from tinsmith.kernels.nests.contraction import Contraction, Window
from tinsmith.kernels.nests.dot import Dot
from tinsmith.kernels.nests.filtering import BY_FOUR, BY_TWO, Filtering, two_passes
from tinsmith.kernels.nests.sliding import whole_vectors
from tinsmith.kernels.nests.tile import Tile

_LINE_BYTES = 64
_CHUNK_STEPS = range(48, 15, -1)
"""Transformed weights for one row of points and this many steps stay in the first cache."""


@dataclass(frozen=True)
class _Design:
    machine: Machine
    layer: Contraction
    window: Window
    dot: Dot
    stored: Dot
    """As `dot`, for the weights before their transform."""
    down: Filtering
    across: Filtering

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    @property
    def grid(self) -> tuple[int, int, int]:
        """The patches of each axis but the channels."""
        batch, height, width, _ = self.layer.output.shape
        return (
            batch,
            ceil_div(height, len(self.down.outputs)),
            ceil_div(width, len(self.across.outputs)),
        )

    @property
    def patches(self) -> int:
        return math.prod(self.grid)

    @property
    def inputs(self) -> int:
        return self.layer.x.shape[-1]

    @property
    def vector(self) -> str:
        return "vf" if self.dot.sums.is_float else "vs"

    @cached_property
    def tile(self) -> Tile:
        return Tile.best(self.dot, self.patches, len(self.layer.weights))

    @property
    def panel(self) -> int:
        return self.tile.pitch // self.dot.depth

    @cached_property
    def block(self) -> int:
        patch_bytes = self.points * self.inputs * self.dot.activations.size
        longest = max(self.machine.target.cache_bytes // patch_bytes, 16)
        even = ceil_div(self.patches, ceil_div(self.patches, longest))
        return min(round_up(even, self.tile.rows), self.patches)

    @property
    def chunk(self) -> int:
        """The input channels whose weights are transformed at a time."""
        steps = self.inputs // self.dot.depth
        return next((n for n in _CHUNK_STEPS if steps % n == 0), steps) * self.dot.depth

    def plane(self, elements: int, size: int) -> int:
        """Room for one point of a block: an odd number of lines, so points share no cache set."""
        line = _LINE_BYTES // size
        return round_up(elements, line) | line

    @property
    def twos(self) -> int:
        """The powers of two in the scale."""
        return (self.scale & -self.scale).bit_length() - 1

    @property
    def scale(self) -> int:
        return self.down.scale * self.across.scale

    @property
    def cycles(self) -> float:
        outputs, dot = len(self.layer.weights), self.dot
        vectors = self.inputs / dot.depth / dot.lanes.count
        products = self.patches * self.inputs * outputs / dot.products_per_cycle
        weights = 1.5 * ceil_div(self.patches, self.block) * vectors * outputs
        patches = 3 * self.patches * (vectors + outputs / dot.lanes.count)
        return self.points * (products + weights + patches)


def convolution(machine: Machine, layer: Contraction, window: Window) -> Kernel | None:
    """None where it does not apply, or where direct convolution should be about as fast."""
    direct, x = layer.dot(machine), layer.x
    points = Element.FLOAT32 if direct.sums.is_float else Element.INT16
    dot = Dot.best(direct.lanes, points, points, direct.sums)
    is_plain = (window.size, window.stride, window.dilation, layer.groups) == (
        (3, 3),
        (1, 1),
        (1, 1),
        1,
    )
    is_typed = x.element is Element.FLOAT32 or (
        x.element is direct.weights is Element.INT8 and dot.depth == 2
    )
    fits = (
        x.has_dense_rows
        and x.shape[-1] >= dot.lanes.count * dot.depth
        and x.shape[-1] % dot.depth == 0
    )
    if not (is_plain and is_typed and fits and dot.lanes.count > 1):
        return None
    largest = (
        0
        if dot.sums.is_float
        else 128 * int(np.abs(layer.weights.astype(np.int16)).sum((1, 2, 3)).max())
    )
    stored = replace(dot, weights=direct.weights)
    designs = [
        _Design(machine, layer, window, dot, stored, *pair)
        for pair in itertools.product((BY_TWO, BY_FOUR), repeat=2)
    ]
    best = min(
        (d for d in designs if largest < 2 ** (31 - d.twos)), key=lambda d: d.cycles, default=None
    )
    if best is None or best.cycles > 0.85 * layer.products / direct.products_per_cycle:
        return None
    return _Writer(best).kernel()


class _Writer:
    """Holds the kernel's scratch: `[points][block][channels]` of inputs and of products, and the
    transformed weights of one row of points."""

    def __init__(self, design: _Design) -> None:
        self.design, dot = design, design.dot
        self.k = k = KernelBuilder("winograd")
        self.input_plane = design.plane(design.block * design.inputs, dot.activations.size)
        self.product_plane = design.plane(design.block * design.panel, dot.sums.size)
        self.weight_plane = design.plane(design.chunk * design.panel, dot.weights.size)
        k.reads(design.layer.x)
        self.inputs = k.scratch(dot.activations, (design.points, self.input_plane), "points")
        self.products = k.scratch(dot.sums, (design.points, self.product_plane), "products")
        self.weights = k.scratch(dot.weights, (design.across.points, self.weight_plane), "row")

    def kernel(self) -> Kernel:
        k, design, layer, dot = self.k, self.design, self.design.layer, self.design.dot
        outputs = len(layer.weights)
        steps = layer.weights.reshape(outputs, 9, -1, dot.depth).swapaxes(1, 2)
        packed = k.constant(design.stored.pack(steps.reshape(outputs, -1), design.panel))
        counts = [ceil_div(design.patches, design.block), ceil_div(outputs, design.tile.columns)]
        allow_in_place(k, layer.output, layer.epilogue)
        current = k.let("int", "current", -1)
        with k.items(math.prod(counts)) as item:
            block, panel = (k.index("at", at) for at in unflatten(item, counts))
            first = k.index("first", times(block, design.block))
            stop = k.index("stop", least(total(first, design.block), design.patches))
            with k.block(f"if ({current} != {block})"):
                k.line(f"{current} = {block};")
                with k.loop("patch", stop, first) as patch:
                    self._transform_inputs(patch, k.index("within", f"{patch} - {first}"))
            for tile in design.tile.across(k, panel, outputs):
                self._multiply(
                    tile, total(packed, times(panel, 9 * design.inputs * design.panel)), first, stop
                )
                with k.loop("patch", stop, first) as patch:
                    within = k.index("within", f"{patch} - {first}")
                    for at, width in k.pieces("column", tile.columns, dot.lanes.count):
                        products = total(self.products, times(within, design.panel), at)
                        self._transform_outputs(
                            patch, products, total(times(panel, design.panel), at), width
                        )
        return k.finish(layer.products)

    def _multiply(self, tile: Tile, packed: Index, first: Index, stop: Index) -> None:
        k, design, dot = self.k, self.design, self.design.dot
        chunk_size = 9 * design.chunk * tile.pitch // dot.depth
        adds = design.chunk < design.inputs
        if adds:
            k.line(
                f"memset({self.products}, 0, {design.points * self.product_plane * dot.sums.size});"
            )
        with (
            k.loop("chunk", design.inputs // design.chunk) as chunk,
            k.loop("i", design.down.points) as i,
        ):
            taps = k.let(
                f"const {design.stored.weights.stored} *",
                "taps",
                total(packed, times(chunk, chunk_size)),
            )
            self._transform_weights(tile, taps, i)
            with k.loop("j", design.across.points) as j:
                point = k.index("point", total(times(i, design.across.points), j))
                share = ceil_div(chunk_size, design.points)
                with k.loop("line", share, step=_LINE_BYTES // design.stored.weights.size) as line:
                    ahead = total(taps, chunk_size, times(point, share), line)
                    k.line(f"__builtin_prefetch({ahead}, 0, 2);")
                for row, part in tile.down(k, first, stop, design.patches):
                    within = k.index("within", f"{row} - {first}")
                    start = total(
                        self.inputs,
                        times(point, self.input_plane),
                        times(within, design.inputs),
                        times(chunk, design.chunk),
                    )
                    to = k.let(
                        f"{dot.sums.stored} *",
                        "to",
                        total(
                            self.products,
                            times(point, self.product_plane),
                            times(within, design.panel),
                        ),
                    )
                    places = [
                        [r * design.panel + at for at in range(0, part.columns, dot.lanes.count)]
                        for r in range(part.rows)
                    ]
                    sums = part.resume(k, to, places) if adds else part.start(k)
                    starts = [total(start, r * design.inputs) for r in range(part.rows)]
                    part.multiply(
                        k,
                        sums,
                        starts,
                        [(design.chunk, 1)],
                        total(self.weights, times(j, self.weight_plane)),
                    )
                    for at, value in zip(
                        itertools.chain(*places), itertools.chain(*sums), strict=True
                    ):
                        k.line(dot.lanes.store(dot.sums, to, at, value))

    def _transform_weights(self, tile: Tile, taps: str, row: Index) -> None:
        """The weights of one row of points, for one chunk."""
        k, design = self.k, self.design
        vector, size = design.vector, design.dot.lanes.count * design.dot.depth
        for number, formula in enumerate(design.down.weights):
            with (
                k.block(f"if ({row} == {number})"),
                k.loop("step", design.chunk // design.dot.depth) as step,
            ):
                for at in range(0, tile.pitch, size):
                    first = total(times(step, 9 * tile.pitch), at)
                    places = (total(first, tap * tile.pitch) for tap in range(9))
                    loads = [f"({vector}){design.stored.load(taps, place)}" for place in places]
                    values = [
                        k.let(f"const {vector}", "t", formula.format(*loads[j::3]))
                        for j in range(3)
                    ]
                    for j, across in enumerate(design.across.weights):
                        to = total(self.weights, j * self.weight_plane, times(step, tile.pitch), at)
                        k.line(f"v_store_raw({to}, (vi)({across.format(*values)}));")

    def _corner(self, patch: Index) -> tuple[Index, Index, Index]:
        """A patch's image, and its first output row and column."""
        k, design = self.k, self.design
        image, row, column = unflatten(patch, design.grid)
        top, left = times(row, len(design.down.outputs)), times(column, len(design.across.outputs))
        return k.index("image", image), k.index("top", top), k.index("left", left)

    def _transform_inputs(self, patch: Index, within: Index) -> None:
        k, design, x = self.k, self.design, self.design.layer.x
        height, width = extents = design.down.points, design.across.points
        blank = k.constant(
            np.full(design.inputs, design.layer.zero_point, x.element.numpy), "blank"
        )
        image, top, left = self._corner(patch)
        pixels = k.name("pixels")
        k.line(f"const {x.element.stored} *{pixels}[{height}][{width}];")
        with k.loop("i", height) as i, k.loop("j", width) as j:
            row = k.index("row", total(top, i, -design.window.padding[0][0]))
            column = k.index("column", total(left, j, -design.window.padding[1][0]))
            pixel = total(k.reads(x), x.at(image, row, column))
            inside = f"(unsigned){row} < {x.shape[1]} && (unsigned){column} < {x.shape[2]}"
            k.line(f"{pixels}[{i}][{j}] = {inside} ? {pixel} : {blank};")
        load = "v_load_float32" if x.element.is_float else "v_load_pairs"

        def read(i: int, j: Index) -> str:
            return f"{load}({total(f'{pixels}[{i}][{j}]', channel)})"

        def write(i: Index, j: int, value: str) -> None:
            point = times(total(times(i, width), j), self.input_plane)
            to = total(self.inputs, point, times(within, design.inputs), channel)
            k.line(f"v_store_raw({to}, (vi)({value}));")

        with whole_vectors(k, design.inputs, design.dot.lanes.count * design.dot.depth) as channel:
            two_passes(
                k,
                design.vector,
                (design.down.inputs, design.across.inputs),
                extents,
                read,
                height,
                write,
            )

    def _transform_outputs(self, patch: Index, products: Index, channel: Index, width: int) -> None:
        k, design, layer = self.k, self.design, self.design.layer
        lanes, sums, output = design.dot.lanes, design.dot.sums, layer.output
        extents = design.down.points, design.across.points
        image, top, left = self._corner(patch)
        biases = k.constant(np.pad(layer.folded_bias(), (0, lanes.count)), "bias")
        bias = k.let(f"const {lanes.type(sums)}", "start", lanes.load(sums, biases, channel))

        def read(i: int, j: Index) -> str:
            return lanes.load(
                sums, str(products), times(total(i * extents[1], j), self.product_plane)
            )

        def write(i: Index, j: int, value: str) -> None:
            if sums.is_float:
                result = lanes.multiply_add(
                    sums, value, lanes.literal(sums, 1 / design.scale), bias
                )
            else:
                odd_inverse = pow(design.scale >> design.twos, -1, 2**32)
                result = lanes.call(
                    "add", sums, f"((vi)(({value}) * {odd_inverse}u) >> {design.twos})", bias
                )
            place = (image, total(top, i), total(left, j), channel)
            is_sure = j == 0 or output.shape[2] % len(design.across.outputs) == 0
            with k.block("" if is_sure else f"if ({place[2]} < {output.shape[2]})"):
                lanes.assign(k, output, layer.epilogue, lambda view: view.at(*place), width, result)

        rows = k.index("rows", least(f"{output.shape[1]} - {top}", len(design.down.outputs)))
        formulas = design.down.outputs, design.across.outputs
        two_passes(k, "vf" if sums.is_float else "vu", formulas, extents, read, rows, write)
