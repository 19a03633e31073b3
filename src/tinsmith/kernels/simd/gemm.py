"""Generates linear layers, and convolutions that are not depthwise, as matrix products.

The weights are packed at compile time into panels, each as wide as the register tile. The rows of
the other matrix are the input's pixels or windows, which are read where they lie.
"""

import math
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
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.folding import Folding, ProductShape
from tinsmith.kernels.simd.lane_steps import ZippedPanel
from tinsmith.kernels.simd.saturation import CorrectionSteps
from tinsmith.kernels.simd.tile import RegisterTile, row_offsets
from tinsmith.kernels.view import Array, View

_FIRST_CACHE_BYTES = 32 << 10
_TYPICAL_ROWS = 96
_FEW_ROWS = 64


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
    if not _threads_share_rows(rows, columns):  # Each thread should get as many whole panels.
        share = min(round_up(ceil_div(columns, machine.threads), dot.lanes.count), columns)
    tile = RegisterTile.best(dot, rows, share)
    return replace(tile, rows=min(tile.rows, height))


def _threads_share_rows(rows: int, columns: int) -> bool:
    """Says whether threads take some rows each, and not some columns.

    By rows, each reads all the weights, but mostly the activations that its own core has written.
    """
    return 2 * rows > max(columns, _FEW_ROWS * 2)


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
        tile = tile_for(machine, dot, height, columns)
    weights, halves = CorrectionSteps.split_off(dot, weights, depth)
    panel_columns = tile.pitch // dot.depth
    packed = dot.pack(weights, panel_columns)
    bias = np.pad(bias, [(0, 0), (0, -columns % dot.lanes.count)])
    block = _block_rows(machine, tile, height, columns, row_bytes, packed.nbytes)
    blocks, panels = ceil_div(height, block), ceil_div(columns, tile.columns)
    panel_size = dot.stored(panel_columns * weights.shape[-1])
    prefetches = (
        dot.lanes.count > 1 and packed.nbytes > 2 * _FIRST_CACHE_BYTES and block > tile.rows
    )
    tiles = ceil_div(block, tile.rows)

    k = KernelBuilder(kind)
    source, w, b = k.reads(x), k.constant(packed), k.constant(bias, "bias")
    allow_in_place(k, layer.output, layer.epilogue.expression)
    if not is_ready:
        staged = k.scratch(dot.activations, (block, run), "staged")
        # Dense rows are converted as one run. A last step then gives the next row zero weights.
        pitch = x.shape[-1] if x.is_dense and not dot.sums.is_float else run
        current = k.let("int", "current", -1)
    zipped = ZippedPanel.allocate(k, dot, depth, tile.pitch, min(block, height))
    needed, work = layer.region.leading(-1).read(k), groups * blocks * panels
    count = needed.items(work, block, panels) if groups == 1 else None
    per_row: Index = ceil_div(panel_size, tiles * tile.rows)
    per_step: Index = ceil_div(dot.stored(tile.pitch), tiles)
    if prefetches and needed.stop is not None:
        used = k.index("tiles", f"({least(needed.stop, block)} - 1) / {tile.rows} + 1")
        used = k.index("tiles", f"{used} > 0 ? {used} : 1")
        per_row = k.index("per_row", f"({ceil_div(panel_size, tile.rows)} + {used} - 1) / {used}")
        per_step = k.index("per_step", f"({dot.stored(tile.pitch)} + {used} - 1) / {used}")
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
        for wide in tile.across(k, panel, columns):
            if zipped:
                zipped.fill(k, base, len(wide.widths))
            for row, part in wide.down(k, first, stop, height, needed):
                if is_ready:
                    within = times(group, inputs * x.strides[-1])
                    offsets = row_offsets(k, rows, row, part.rows, tile.rows)
                    starts = [total(source, within, at) for at in offsets]
                else:
                    starts = [
                        total(staged, f"({row} - {first}) * {pitch}", i * pitch)
                        for i in range(part.rows)
                    ]
                # Each tile of this panel fetches its share of the next.
                share = f"({row} - {first}) * {per_row}"
                ahead = (total(base, panel_size, share), per_step)
                lane = total(times(group, bias.shape[1]), column)
                sums = part.start(k, b, lane)
                part.multiply(
                    k,
                    sums,
                    starts,
                    depth,
                    base,
                    prefetch=ahead if prefetches else None,
                    zipped=zipped,
                )
                if halves:
                    halves.add(k, sums, starts, f"({lane}) / {dot.lanes.count}")
                at = total(times(group, folding.columns if folding else columns), column)
                for done, own in folding.fold(k, part, sums, group) if folding else [(part, sums)]:
                    done.finish(k, own, layer.output, layer.epilogue.expression, row, at, tile.rows)
    k.multiplies(dot.activations, layer.products)
    return k.finish(layer.products)


def _block_rows(
    machine: Machine, tile: RegisterTile, rows: int, columns: int, row_bytes: int, weight_bytes: int
) -> int:
    """Returns how many rows a block has.

    Weights that stay in the first cache want short blocks, which stay there too. Other weights are
    read again for each block, so blocks are then as long as the second cache allows.
    """
    is_small = weight_bytes <= _FIRST_CACHE_BYTES // 2
    budget = _FIRST_CACHE_BYTES // 8 if is_small else machine.target.cache_bytes // 2
    longest = min(max(budget // row_bytes, tile.rows), 32 if is_small else 512)
    blocks = ceil_div(rows, longest)
    if blocks > 1 or _threads_share_rows(rows, columns) or columns <= tile.columns:
        blocks = round_up(blocks, machine.threads)
    return round_up(ceil_div(rows, blocks), tile.rows)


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
