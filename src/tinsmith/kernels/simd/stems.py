"""Generates float convolutions of very few input channels, such as a network's first.

Their filters fill only a vector or two, so an ordinary tile would spend its time on loads. Here a
tile is a run of pixels in one row, and holds the weights of one row of taps in registers. Each
input is then broadcast once, for all of the windows that overlap on it.

The input is read where it lies, in any layout. Taps in the padding are left out.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec, WindowAxis
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import allow_in_place
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.tile import RegisterTile

_MOST_CHANNELS = 3
_MOST_PIXELS = 16
_LEAST_SUMS = 12
"""With room for fewer beside the weights, multiply-adds would wait for each other."""
_MOST_EDGE_TILES = 4
"""Each has its own code."""


def convolution(machine: Machine, layer: LayerSpec, dot: Dot) -> Kernel | None:
    """Returns None for a layer that an ordinary product suits as well."""
    is_plain = dot.activations is Element.FLOAT32 and dot.lanes.count > 1 and not dot.lane_steps
    is_stem = layer.groups == 1 and layer.x.shape[-1] <= _MOST_CHANNELS and len(layer.axes) == 2
    if not (is_plain and is_stem) or layer.region.is_partial:
        return None
    across, vectors = layer.axes[1], ceil_div(layer.channels, dot.lanes.count)
    most = min((dot.lanes.registers - 2) // vectors - across.size, _MOST_PIXELS)
    if most * vectors < _LEAST_SUMS or across.size <= across.stride or across.dilation > 1:
        return None
    pixels = ceil_div(across.outputs, ceil_div(across.outputs, most))
    runs = list(_runs(across, pixels))
    if len(runs) > _MOST_EDGE_TILES or max(across.before, across.after) >= across.size:
        return None

    down, tile = layer.axes[0], RegisterTile(dot, pixels, layer.channels)
    by_rows = layer.weights.transpose(0, 1, 3, 2).reshape(layer.channels, -1)
    k = KernelBuilder("stem")
    x, weights = k.reads(layer.x), k.constant(dot.pack(by_rows, tile.pitch))
    bias = k.constant(np.pad(layer.bias, (0, tile.pitch - layer.channels)), "bias")
    allow_in_place(k, layer.output, layer.epilogue.expression)
    channels, images = layer.x.shape[-1], layer.output.shape[0]
    with k.items(images * down.outputs) as item:
        image, row = unflatten(item, [images, down.outputs])
        top = k.index("top", down.start(row))
        for run in runs:
            with k.loop("first", run.stop, run.start, pixels) as first:
                part = RegisterTile(dot, min(pixels, len(run)), layer.channels)
                sums = part.start(k, bias)
                with k.loop("tap", down.size) as tap:
                    seen = k.index("seen", total(top, times(tap, down.dilation)))
                    inside = f"if ((unsigned){seen} < {down.extent})" if down.has_padding else ""
                    with k.block(inside), k.loop("channel", channels) as channel:
                        taps = times(total(times(tap, channels), channel), across.size * tile.pitch)
                        line = total(x, layer.x.at(image, seen, 0, channel))
                        _multiply(
                            k, machine, part, sums, across, run, first, line, total(weights, taps)
                        )
                pixel = total(times(item, across.outputs), first)
                part.finish(k, sums, layer.output, layer.epilogue.expression, pixel, 0)
    k.multiplies(dot.activations, layer.products)
    return k.finish(layer.products)


def _runs(across: WindowAxis, pixels: int) -> Iterator[range]:
    """Divides a row of outputs into runs of tiles that share their code, having no padding."""
    tiles = (range(across.outputs)[at : at + pixels] for at in range(0, across.outputs, pixels))

    def form(tile: range) -> int | None:
        is_inside = tile[0] in across.inside and tile[-1] in across.inside
        return None if is_inside and len(tile) == pixels else tile.start

    for _, alike in itertools.groupby(tiles, form):
        first, *others = alike
        yield range(first.start, (others or [first])[-1].stop)


def _multiply(
    k: KernelBuilder,
    machine: Machine,
    tile: RegisterTile,
    sums: list[list[str]],
    across: WindowAxis,
    run: range,
    first: Index,
    line: Index,
    weights: Index,
) -> None:
    """Adds one row of taps, of one channel, to the tile that starts at pixel `first` of a run."""
    dot, count = tile.dot, tile.dot.lanes.count
    held = "v_held({})" if machine.offers("v_held") else "{}"
    w = k.let(f"const {dot.weights.stored} *", "w", weights)
    uses = defaultdict(list)
    for pixel, tap in itertools.product(range(tile.rows), range(across.size)):
        if 0 <= (place := int(across.starts[run.start + pixel]) + tap) < across.extent:
            uses[place].append((pixel, tap))
    loaded = {
        tap: [
            k.let("const vf", "b", held.format(dot.load(w, tap * tile.pitch + column)))
            for column in range(0, tile.pitch, count)
        ]
        for tap in sorted({tap for users in uses.values() for _, tap in users})
    }
    moved = times(total(first, -run.start), across.stride * across.pitch)
    a = k.let("const float *", "a", total(line, moved))
    for place, users in sorted(uses.items()):
        activation = k.let("const vf", "t", dot.broadcast(a, place * across.pitch))
        for pixel, tap in users:
            for sum_, vector in zip(sums[pixel], loaded[tap], strict=True):
                k.line(f"{sum_} = {dot.add(sum_, activation, vector)};")
