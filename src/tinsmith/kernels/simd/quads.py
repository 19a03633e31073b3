"""Depthwise convolution of bytes by dot products, where a lane multiplies four taps at once.

A lane holds one channel of four input rows. Those serve every output row whose window they cover,
under weights that are zero for the others. So the tile is one vector of channels, at several
positions of up to two rows.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, times, total, unflatten
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec, WindowAxis
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.sliding import LONGEST_UNROLLED_WINDOW, readers_of, tiles
from tinsmith.kernels.view import Array

_DEPTH = 4
_SPARE_REGISTERS = 6


@dataclass(frozen=True)
class _Band:
    """`height` neighbouring output rows."""

    down: WindowAxis
    height: int

    def seen_by(self, row: int) -> range:
        first, dilation = row * self.down.stride, self.down.dilation
        return range(first, first + self.down.size * dilation, dilation)

    @property
    def inputs(self) -> list[int]:
        """The input rows, counted from the first."""
        return sorted(set(itertools.chain(*map(self.seen_by, range(self.height)))))

    @property
    def quads(self) -> int:
        return ceil_div(len(self.inputs), _DEPTH)

    def pack(self, weights: Array) -> Array:
        """`[channels, down, across]` as `[quads, height, across, channels, 4]`."""
        channels, _, across = weights.shape
        spread = np.zeros((self.height, self.quads * _DEPTH, across, channels), np.int8)
        for row in range(self.height):
            spread[row, list(map(self.inputs.index, self.seen_by(row)))] = weights.transpose(
                1, 2, 0
            )
        return spread.reshape(self.height, -1, _DEPTH, across, channels).transpose(1, 0, 3, 4, 2)


def depthwise(layer: LayerSpec, dot: Dot) -> Kernel | None:
    """Returns None unless the layer is 2-d, its window has several rows, and a vector fills."""
    lanes, output, epilogue = dot.lanes, layer.output, layer.epilogue.expression
    if dot.depth != _DEPTH or output.rank != 4 or output.shape[-1] < lanes.count:
        return None
    down, across = layer.axes
    if down.size == 1 or max(down.size, across.size) > LONGEST_UNROLLED_WINDOW:
        return None
    batch, height, positions, channels = output.shape
    single, double = _Band(down, 1), _Band(down, min(height, 2))
    band = double if double.quads == single.quads else single
    most = (lanes.registers - _SPARE_REGISTERS) // band.height - across.size

    k = KernelBuilder("depthwise")
    k.reads(layer.x)
    bias = k.constant(layer.folded_bias(dot.offset), "bias")
    weights = k.constant(band.pack(layer.weights[..., 0]))
    counts = [batch, ceil_div(height, band.height)]
    with k.items(batch * counts[1]) as item:
        image, number = unflatten(item, counts)
        top = k.index("top", times(number, band.height))
        rows = _row_pointers(k, layer, band, across, image, top)
        for position, count, pattern in tiles(k, across, positions, most):
            with k.overlapping("channel", channels, lanes.count) as channel:
                first = k.let("const vi", "start", lanes.load(dot.sums, bias, channel))
                sums = [
                    [k.let("vi", "sum", first) for _ in range(count)] for _ in range(band.height)
                ]
                start = total(times(position, across.stride * across.pitch), channel)
                for quad in range(band.quads):
                    some = [total(row, start) for row in rows[quad * _DEPTH :][:_DEPTH]]
                    skipped = quad * band.height * across.size * channels
                    taps = total(weights, times(total(skipped, channel), _DEPTH))
                    _accumulate_rows(k, dot, layer, across, sums, some, pattern, taps)
                for row, values in enumerate(sums):
                    is_sure = row == 0 or height % band.height == 0
                    with k.block("" if is_sure else f"if ({total(top, row)} < {height})"):
                        for i, value in enumerate(values):
                            at = (image, total(top, row), total(position, i), channel)
                            places = {v: v.at(*at) for v in (output, *epilogue.views)}
                            lanes.assign(k, output, epilogue, places.__getitem__, None, value)
    k.multiplies(dot.activations, layer.products)
    return replace(k.finish(layer.products), rows_per_item=band.height)


def _row_pointers(
    k: KernelBuilder, layer: LayerSpec, band: _Band, across: WindowAxis, image: Index, top: Index
) -> list[str]:
    """Declares a pointer to each input row of a band. Those in the padding read zero points."""
    x, down = layer.x, band.down
    length = (across.extent - 1) * across.pitch + x.shape[-1]
    blank = k.constant(np.full(length, layer.zero_point, np.int8), "blank")
    pointers = []
    for row in band.inputs:
        seen = k.index("seen", total(times(top, down.stride), row - down.before))
        inside = total(k.reads(x), x.at(image, seen))
        pointers.append(
            k.let("const int8_t *", "row", f"(unsigned){seen} < {down.extent} ? {inside} : {blank}")
        )
    return pointers


def _accumulate_rows(
    k: KernelBuilder,
    dot: Dot,
    layer: LayerSpec,
    across: WindowAxis,
    sums: Sequence[Sequence[str]],
    rows: Sequence[Index],
    pattern: Sequence[bool],
    taps: Index,
) -> None:
    """Adds the products of up to four input rows. `pattern` tells their columns from padding."""
    pitch = layer.output.shape[-1] * _DEPTH
    weights = [
        [
            k.let("const vi", "w", dot.load(str(taps), (row * across.size + tap) * pitch))
            for tap in range(across.size)
        ]
        for row in range(len(sums))
    ]
    padding = np.full(_DEPTH, layer.zero_point, np.int8).view(np.int32).item()
    for column, is_inside in enumerate(pattern):
        if not readers_of(across, sums[0], column):
            continue
        quads = dot.lanes.literal(dot.sums, padding)
        if is_inside:
            four = itertools.islice(itertools.cycle(rows), _DEPTH)
            places = (total(row, (column - across.before) * across.pitch) for row in four)
            quads = f"v_load_quads({', '.join(map(str, places))})"
        activations = k.let("const vi", "t", dot.of_bytes(quads))
        for values, own in zip(sums, weights, strict=True):
            for sum_, tap in readers_of(across, values, column):
                k.line(f"{sum_} = {dot.add(sum_, activations, own[tap])};")
