"""Depthwise convolution of bytes by dot products, where a lane multiplies four taps at once.

A lane holds one channel of a *quad* of input pixels: four rows of one column or, for the rows left
over, two rows of two columns or one of four. A quad serves every output whose window meets it,
under weights that are zero for its other pixels. So the tile is one vector of channels, at several
positions of up to two rows.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, times, total, unflatten
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Run
from tinsmith.kernels.layer import LayerSpec, WindowAxis
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.window_tiles import (
    ChannelBlocks,
    can_unroll,
    locator,
    pinned_pointer,
    tile_width,
    tiles,
)
from tinsmith.kernels.view import Array

_DEPTH = 4
_MOST_TAPS = 13 * 13
"""The whole window is unrolled, for each position of a tile."""
_INTERLEAVING = 5
"""What making a quad costs, in dot products."""
_SPARE_REGISTERS = 4

Pixel: TypeAlias = tuple[int, int]
"""A row and a column, from the first that a tile reads."""
Taps: TypeAlias = tuple[int | None, ...]
"""For each pixel of a quad, its number in one output's window, or None if it is not in it."""


@dataclass(frozen=True)
class _Tile:
    """`height` rows by `count` positions of the output."""

    down: WindowAxis
    across: WindowAxis
    height: int
    count: int

    @cached_property
    def windows(self) -> dict[Pixel, dict[Pixel, int]]:
        """For each output, the number of each input pixel in its window."""

        def seen(axis: WindowAxis, at: int) -> list[int]:
            return [at * axis.stride + tap * axis.dilation for tap in range(axis.size)]

        return {
            (row, i): {
                pixel: tap
                for tap, pixel in enumerate(
                    itertools.product(seen(self.down, row), seen(self.across, i))
                )
            }
            for row, i in itertools.product(range(self.height), range(self.count))
        }

    def inputs(self, axis: int) -> list[int]:
        """Returns the rows or the columns that it reads."""
        return sorted({pixel[axis] for window in self.windows.values() for pixel in window})

    @cached_property
    def quads(self) -> dict[tuple[Pixel, ...], dict[Pixel, Taps]]:
        """Each quad, with its taps for each output that it serves."""
        found = {}
        for rows in _chunks(self.inputs(0), _DEPTH):
            for columns in _chunks(self.inputs(1), _DEPTH // len(rows)):
                quad = tuple((row, column) for column in columns for row in rows)
                found[quad] = {
                    output: (*map(window.get, quad), *[None] * (_DEPTH - len(quad)))
                    for output, window in self.windows.items()
                    if not window.keys().isdisjoint(quad)
                }
        return found

    @property
    def cost(self) -> float:
        """The instructions for each output, counting a last band that sticks out as whole."""
        own = sum(_INTERLEAVING + len(served) for served in self.quads.values())
        return own * ceil_div(self.down.outputs, self.height) / self.count


def _chunks(numbers: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (numbers[first : first + size] for first in range(0, len(numbers), size))


def depthwise(machine: Machine, layer: LayerSpec, dot: Dot) -> Kernel | None:
    """Returns None unless the layer is 2-d, its window is not huge, and a vector fills."""
    lanes, output, epilogue = dot.lanes, layer.output, layer.epilogue.expression
    if dot.depth != _DEPTH or output.rank != 4 or layer.channels < lanes.count:
        return None
    if not 1 < layer.filters.shape[1] <= _MOST_TAPS or not can_unroll(layer.axes[1]):
        return None
    whole = machine.choose("tile", _ranked_tiles(layer, lanes.registers))
    down, across, height = whole.down, whole.across, whole.height
    by_count = {n: replace(whole, count=n) for n in (whole.count, across.outputs % whole.count)}
    served = (outputs for tile in by_count.values() for outputs in tile.quads.values())
    taps = list(dict.fromkeys(own for outputs in served for own in outputs.values()))
    blocks = ChannelBlocks.for_layer(machine, layer, lanes)
    packed = _packed(blocks, layer.filters, taps)

    k = KernelBuilder("depthwise")
    k.reads(layer.x)
    bias, weights = k.constant(layer.folded_bias(dot.offset), "bias"), k.constant(packed)
    length = (across.extent - 1) * across.pitch + layer.channels
    blank = k.constant(np.full(length, layer.zero_point, np.int8), "blank")
    counts = [output.shape[0], ceil_div(down.outputs, height)]
    with blocks.with_rows(k, counts[0] * counts[1]) as (block, item):
        image, band = unflatten(item, counts)
        top = k.index("top", times(band, height))
        rows = {row: _row_pointer(k, layer, image, top, row, blank) for row in whole.inputs(0)}
        views = (output, *epilogue.views)
        starts = [
            {view: k.index("at", view.at(image, total(top, row))) for view in views}
            for row in range(height)
        ]
        for position, count, pattern in tiles(k, across, whole.count):
            with blocks.vectors_of(k, block) as (vector, channel):
                tile = by_count[count]
                first = k.let("const vi", "start", lanes.load(dot.sums, bias, channel))
                sums = {at: k.let("vi", "sum", first) for at in tile.windows}
                own = total(weights, times(vector, packed[0].size))
                inputs = _Inputs(k, dot, across, rows, blank, position, channel, pattern)
                _accumulate(k, dot, tile, sums, inputs, layer.zero_point, str(own), taps)
                runs = [
                    Run(locator(starts[row], total(position, i), channel), lanes.count, [sum_])
                    for (row, i), sum_ in sums.items()
                ]
                if down.outputs % height == 0:
                    lanes.assign_runs(k, output, epilogue, runs)
                    continue
                lanes.assign_runs(k, output, epilogue, runs[:count])
                with k.block(f"if ({total(top, 1)} < {down.outputs})"):
                    lanes.assign_runs(k, output, epilogue, runs[count:])
    k.multiplies(dot.activations, layer.products)
    return replace(k.finish(layer.products), band_rows=0 if blocks.are_items else height)


def _ranked_tiles(layer: LayerSpec, registers: int) -> list[_Tile]:
    down, across = layer.axes
    options = []
    for height in (1, 2)[: down.outputs]:
        free = (registers - _SPARE_REGISTERS) // height
        options.append(_Tile(down, across, height, tile_width(across, free)))
    return sorted(options, key=lambda tile: tile.cost)


def _packed(blocks: ChannelBlocks, filters: Array, taps: Sequence[Taps]) -> Array:
    """Returns `[channels, window]` as `[vectors, taps, lanes, 4]`."""
    numbers = [[-1 if tap is None else tap for tap in own] for own in taps]
    return blocks.by_vectors(np.pad(filters, [(0, 0), (0, 1)])[:, numbers]).swapaxes(1, 2)


def _row_pointer(
    k: KernelBuilder, layer: LayerSpec, image: Index, top: Index, row: int, blank: str
) -> str:
    """Declares a pointer to one input row of a band. One in the padding reads zero points."""
    down = layer.axes[0]
    seen = k.index("seen", total(down.start(top), row))
    inside = total(k.reads(layer.x), layer.x.at(image, seen))
    return k.let("const int8_t *", "row", f"(unsigned){seen} < {down.extent} ? {inside} : {blank}")


@dataclass
class _Inputs:
    """Says where a tile's pixels lie. `pattern` tells its columns from padding."""

    k: KernelBuilder
    dot: Dot
    across: WindowAxis
    rows: Mapping[int, str]
    blank: str
    position: Index
    channel: Index
    pattern: Sequence[bool]
    starts: dict[int, str] = field(default_factory=dict)

    def pointer(self, row: int, column: int) -> str:
        if not self.pattern[column]:
            return self.blank
        first, pitch = self.pattern.index(True), self.across.pitch
        if row not in self.starts:
            skipped = times(total(self.across.start(self.position), first), pitch)
            start = total(self.rows[row], skipped, self.channel)
            self.starts[row] = pinned_pointer(self.k, self.dot.lanes, "int8_t", "pixel", start)
        return str(total(self.starts[row], (column - first) * pitch))


def _accumulate(
    k: KernelBuilder,
    dot: Dot,
    tile: _Tile,
    sums: Mapping[Pixel, str],
    inputs: _Inputs,
    zero_point: int,
    weights: str,
    taps: Sequence[Taps],
) -> None:
    loaded: dict[Taps, str] = {}
    for quad, served in tile.quads.items():
        if any(inputs.pattern[column] for _, column in quad):
            four = (*quad, *[quad[-1]] * (_DEPTH - len(quad)))
            bytes_ = f"v_load_quads({', '.join(inputs.pointer(*pixel) for pixel in four)})"
        elif zero_point + dot.offset:
            padding = np.full(_DEPTH, zero_point, np.int8).view(np.int32).item()
            bytes_ = dot.lanes.literal(dot.sums, padding)
        else:
            continue
        activations = k.let("const vi", "t", dot.of_bytes(bytes_))
        for output, own in served.items():
            if own not in loaded:
                at = taps.index(own) * dot.lanes.count * _DEPTH
                loaded[own] = k.let("const vi", "w", dot.load(weights, at))
            k.line(f"{sums[output]} = {dot.add(sums[output], activations, loaded[own])};")
