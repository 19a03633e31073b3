"""Generates linear layers, and convolutions that are not depthwise, as matrix products.

The weights are packed at compile time into panels, each as wide as the register tile. The rows of
the other matrix are the input's pixels or windows, which are read where they lie.
"""

import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from tinsmith.kernels.code import (
    Axes,
    Index,
    ceil_div,
    coalesce,
    least,
    offset,
    round_up,
    times,
    total,
    unflatten,
)
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import allow_in_place
from tinsmith.kernels.simd import staging
from tinsmith.kernels.simd.blocking import Blocking, threads_share_rows
from tinsmith.kernels.simd.borders import BorderTiles
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.folding import Folding, ProductShape
from tinsmith.kernels.simd.lane_steps import ZippedPanel
from tinsmith.kernels.simd.saturation import CorrectionSteps
from tinsmith.kernels.simd.tile import RegisterTile, row_offsets
from tinsmith.kernels.view import Array, View

_TYPICAL_ROWS = 96


def linear(machine: Machine, layer: LayerSpec, dot: Dot, is_staged: bool = False) -> Kernel:
    """Sums over the last axis. If `is_staged`, `x` has the dot's type and whole steps already."""
    x, depth = layer.x, layer.weights[0].size
    weights = layer.weights.reshape(1, -1, depth)
    is_ready = is_staged or (x.element is dot.activations and depth % dot.depth == 0)
    return _product("linear", machine, layer, dot, weights, x, x.axes[:-1], x.axes[-1:], is_ready)


def convolution(machine: Machine, layer: LayerSpec, dot: Dot) -> list[Kernel]:
    """Reads the windows in place. Only padding or a change of type calls for a copy."""
    x, window, kernels = layer.x, layer.window, []
    assert window is not None
    channels = layer.weights.shape[-1]
    is_readable = x.element is dot.activations and (
        dot.depth == 1 or (x.has_dense_rows and channels % dot.depth == 0)
    )
    if any(map(any, window.padding)) or not is_readable:
        padding, slack = [(0, 0), *window.padding, (0, 0)], dot.depth * dot.lanes.count - 1
        kernel, x = staging.padded(dot, x, padding, layer.zero_point, slack)
        kernels.append(kernel)
        if x.is_dense and (tiles := BorderTiles.best(machine, layer, dot)):
            return [*kernels, tiles.kernel(x)]
    spatial = x.strides[1:-1]
    moves = zip(layer.output.shape[1:-1], spatial, window.stride, strict=True)
    rows = [x.axes[0], *((extent, stride * by) for extent, stride, by in moves)]
    taps = zip(window.size, spatial, window.dilation, strict=True)
    depth = [*((size, stride * by) for size, stride, by in taps), (channels, x.strides[-1])]
    order = sorted(range(len(depth)), key=lambda axis: -depth[axis][1])
    runs = coalesce([depth[axis] for axis in order])
    if not runs or (dot.depth > 1 and runs[-1][1] != 1):
        runs.append((1, 1))
    weights = layer.weights.transpose(0, *(1 + axis for axis in order))
    weights = weights.reshape(layer.groups, -1, *(extent for extent, _ in runs))
    return [*kernels, _product("conv", machine, layer, dot, weights, x, rows, runs, True)]


def tile_for(machine: Machine, dot: Dot, height: int, columns: int) -> RegisterTile:
    """Returns the register tile for a layer. Its width decides how the weights are packed."""
    rows, share = _TYPICAL_ROWS if machine.shares_weights else height, columns
    if not threads_share_rows(rows, columns):  # Each thread should get as many whole panels.
        share = min(round_up(ceil_div(columns, machine.threads), dot.lanes.count), columns)
    tile = RegisterTile.best(dot, rows, share)
    return replace(tile, rows=min(tile.rows, height))


def _tiles(machine: Machine, dot: Dot, height: int, columns: int) -> list[RegisterTile]:
    """Returns the layer's tile, and then the best of each narrower width, for tuning to try."""
    best = tile_for(machine, dot, height, columns)
    widths = range(len(best.widths) - 1, 1, -1) if dot.lanes.count > 1 else ()
    others = (RegisterTile.best(dot, height, vectors * dot.lanes.count) for vectors in widths)
    return list(dict.fromkeys([best, *others]))[:3]


def _product(
    kind: str,
    machine: Machine,
    layer: LayerSpec,
    dot: Dot,
    weights: Array,
    x: View,
    rows: Axes,
    depth: Axes,
    is_ready: bool,
) -> Kernel:
    """Multiplies rows of `x` by weights of the shape `[groups, columns, *depth]`.

    A work item is a block of rows by a panel of weights. If `x` is not ready for the dot, each
    block is converted as it is first needed.
    """
    groups, columns = weights.shape[:2]
    height = math.prod(extent for extent, _ in rows)
    run = round_up(weights.shape[-1], dot.depth)
    if run > weights.shape[-1]:
        weights = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, run - weights.shape[-1])])
    weights = weights.reshape(groups, columns, -1)
    depth = [*depth[:-1], (run, depth[-1][1] if is_ready else 1)]
    row_bytes = min(weights.shape[-1], ceil_div(x.size, height)) * dot.activations.size
    bias, inputs = layer.folded_bias(dot.offset).reshape(groups, columns), layer.weights.shape[-1]
    may_overread = layer.window is not None and any(layer.window.padding[-1])
    shape = ProductShape(groups, columns, inputs if x.has_dense_rows else 0, depth, may_overread)
    if folding := Folding.best(machine, dot, shape):
        weights, bias = folding.spread(weights, bias)
        dot, depth, inputs = folding.repeating_dot, folding.depth, inputs * folding.bundle
        groups, columns = weights.shape[:2]
        tile = RegisterTile(dot, folding.tile_rows(rows), columns)
    else:
        tile = machine.choose("tile", _tiles(machine, dot, height, columns))
    weights, halves = CorrectionSteps.split_off(dot, weights, depth)
    panel_columns = tile.pitch // dot.depth
    packed = dot.pack(weights, panel_columns)
    bias = np.pad(bias, [(0, 0), (0, -columns % dot.lanes.count)])
    panels = ceil_div(columns, tile.columns)
    panel_size = dot.stored(panel_columns * weights.shape[-1])

    k = KernelBuilder(kind)
    source, w, b = k.reads(x), k.constant(packed), k.constant(bias, "bias")
    allow_in_place(k, layer.output, layer.epilogue.expression)
    is_plain = not folding and not any(step.two_rows for step in dot.lane_steps)
    is_adjacent = is_ready and kind == "linear" and x.is_dense
    sizes = columns, row_bytes, packed.nbytes
    blocking = Blocking(machine, layer, tile, depth, *sizes, is_plain, is_adjacent)
    block, chunks = blocking.block, blocking.chunks
    blocks = ceil_div(height, block)
    if not is_ready:
        staged = k.scratch(dot.activations, (block, run), "staged")
        # Dense rows are converted as one run. A last step then gives the next row zero weights.
        pitch = x.shape[-1] if x.is_dense and not dot.sums.is_float else run
        current = k.let("int", "current", -1)
    waiting = k.scratch(dot.sums, (block, panel_columns), "waiting") if chunks > 1 else ""
    zipped = ZippedPanel.allocate(k, dot, depth, tile.pitch, min(block, height))
    needed, work = layer.region.leading(-1).read(k), groups * blocks * panels
    count = needed.items(work, block, panels) if groups == 1 else None
    per_row, per_step = blocking.weight_shares(k, needed.stop)

    def write_tile(part: RegisterTile, row: Index, chunk: Index) -> None:
        if is_ready:
            within = times(group, inputs * x.strides[-1])
            offsets = row_offsets(k, rows, row, part.rows, tile.rows)
            starts = [total(source, within, at) for at in offsets]
        else:
            starts = [
                total(staged, f"({row} - {first}) * {pitch}", i * pitch) for i in range(part.rows)
            ]
        at = total(times(group, folding.columns if folding else columns), column)
        if waiting:
            held = k.let(
                f"{dot.sums.stored} *", "held", f"{waiting} + ({row} - {first}) * {panel_columns}"
            )
        sums = part.resume(k, held, panel_columns) if waiting else part.start(k, b, lane)
        with blocking.stretch(k, part.rows, row, at) as stretch:
            piece = blocking.piece(part, starts, base, total(chunk, stretch))
            ahead = blocking.next_rows(starts[0], panel, stretch)
            if blocking.streams_weights:
                # Each tile of this chunk fetches its share of the next.
                size = (
                    panel_size if chunks == 1 else dot.stored(part.pitch * blocking.steps) // chunks
                )
                done = times(stretch, blocking.steps // blocking.stretches)
                share = total(f"({row} - {first}) * {per_row}", done and f"{done} * {per_step}")
                ahead = total(base, times(total(chunk, 1), size), share), per_step
            part.multiply(k, sums, *piece, prefetch=ahead, zipped=zipped)
        if waiting:
            with k.block(f"if ({chunk} < {chunks - 1})"):
                part.set_aside(k, sums, held, panel_columns)
        with k.block("else") if waiting else nullcontext():
            if halves:
                halves.add(k, sums, starts, f"({lane}) / {dot.lanes.count}")
            for ready, own in folding.fold(k, part, sums, group) if folding else [(part, sums)]:
                ready.finish(k, own, layer.output, layer.epilogue.expression, row, at, tile.rows)

    with k.items(work, needed=count) as item:
        # Groups share the cache lines of a block, which is why they take turns within it.
        coordinates = zip(
            ("block", "group", "panel"), unflatten(item, [blocks, groups, panels]), strict=True
        )
        number, group, panel = (k.index(hint, at) for hint, at in coordinates)
        first = k.index("first", times(number, block))
        stop = k.index("stop", least(total(first, block), height))
        if not is_ready:
            with k.block(f"if ({current} != {number})"):
                k.line(f"{current} = {number};")
                end = stop if count is None else least(stop, needed.stop or 0)
                _stage(k, dot, x, source, staged, first, end, pitch)
        column = k.index("column", times(panel, tile.columns))
        base = total(w, times(group, packed.shape[1]), times(panel, panel_size))
        lane = total(times(group, bias.shape[1]), column)
        for wide in tile.across(k, panel, columns):
            if zipped:
                zipped.fill(k, base, len(wide.widths))
            if waiting:
                with k.loop("slot", block) as slot:
                    line, to = replace(wide, rows=1), total(waiting, times(slot, panel_columns))
                    line.set_aside(k, line.start(k, b, lane), str(to), 0)
            with k.loop("chunk", chunks) as chunk:
                for row, part in wide.down(k, first, stop, height, needed):
                    write_tile(part, row, chunk)
    k.multiplies(dot.activations, layer.products)
    return k.finish(layer.products)


def _stage(
    k: KernelBuilder,
    dot: Dot,
    x: View,
    source: str,
    staged: str,
    first: Index,
    stop: Index,
    pitch: int,
) -> None:
    """Converts a block of rows into the scratch, `pitch` apart, in the type that the dot reads."""
    depth = x.shape[-1]
    if x.is_dense and depth == pitch and not dot.sums.is_float:
        start = total(source, times(first, depth))
        staging.convert(k, dot, x.element, staged, start, f"({stop} - {first}) * {depth}")
        return
    with k.loop("row", stop, first) as row:
        start = total(source, offset(row, x.axes[:-1]))
        staging.convert(k, dot, x.element, f"{staged} + ({row} - {first}) * {pitch}", start, depth)
