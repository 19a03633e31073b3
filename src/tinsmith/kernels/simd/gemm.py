"""Generates linear layers, and convolutions that are not depthwise, as matrix products.

The weights are packed at compile time into panels, each as wide as the register tile. The rows of
the other matrix are the input's pixels or windows, which are read where they lie.
"""

from dataclasses import replace

import numpy as np

from tinsmith.kernels.code import Axes, ceil_div, coalesce, round_up
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd import staging
from tinsmith.kernels.simd.blocking import Blocking, threads_share_rows
from tinsmith.kernels.simd.borders import BorderTiles
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.folding import Folding, ProductShape
from tinsmith.kernels.simd.product_loops import Product, ProductLoops, Rows
from tinsmith.kernels.simd.saturation import CorrectionSteps
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.view import Array

_TYPICAL_ROWS = 96
_SHORTEST_STRAND = 128


def linear(machine: Machine, layer: LayerSpec, dot: Dot, is_staged: bool = False) -> Kernel:
    """Sums over the last axis. If `is_staged`, `x` has the dot's type and whole steps already."""
    x, depth = layer.x, layer.weights[0].size
    weights = layer.weights.reshape(1, -1, depth)
    is_ready = is_staged or (x.element is dot.activations and depth % dot.depth == 0)
    rows = Rows(x, x.axes[:-1], x.axes[-1:], is_ready)
    return ProductLoops("linear", _product(machine, layer, dot, weights, rows)).kernel()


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
    product = _product(machine, layer, dot, weights, Rows(x, rows, runs, is_ready=True))
    return [*kernels, ProductLoops("conv", product).kernel()]


def tile_for(machine: Machine, dot: Dot, height: int, columns: int, depth: int) -> RegisterTile:
    """Returns the register tile for a layer. Its width decides how the weights are packed."""
    rows, share = _TYPICAL_ROWS if machine.shares_weights else height, columns
    if not threads_share_rows(rows, columns):  # Each thread should get as many whole panels.
        share = min(round_up(ceil_div(columns, machine.threads), dot.lanes.count), columns)
    tile = RegisterTile.best(dot, rows, share)
    # A single row waits for its weights, and memory delivers several streams faster than one.
    is_long = depth >= _SHORTEST_STRAND * dot.depth and dot.lanes.count > 1
    is_stranded = rows == 1 and is_long and not dot.lane_steps
    return replace(tile, rows=min(tile.rows, height), is_stranded=is_stranded)


def _tiles(machine: Machine, dot: Dot, height: int, columns: int, depth: int) -> list[RegisterTile]:
    """Returns the layer's tile, and then the best of each narrower width, for tuning to try."""
    best = tile_for(machine, dot, height, columns, depth)
    widths = range(len(best.widths) - 1, 1, -1) if dot.lanes.count > 1 else ()
    others = (RegisterTile.best(dot, height, vectors * dot.lanes.count) for vectors in widths)
    return list(dict.fromkeys([best, *others]))[:3]


def _product(machine: Machine, layer: LayerSpec, dot: Dot, weights: Array, rows: Rows) -> Product:
    """Chooses how to multiply the rows by weights `[groups, columns, *depth]`, and packs those."""
    x, (groups, columns), inputs = rows.x, weights.shape[:2], layer.weights.shape[-1]
    run = round_up(weights.shape[-1], dot.depth)
    if run > weights.shape[-1]:
        weights = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, run - weights.shape[-1])])
    weights = weights.reshape(groups, columns, -1)
    bias = layer.folded_bias(dot.offset).reshape(groups, columns)
    depth: Axes = [*rows.depth[:-1], (run, rows.depth[-1][1] if rows.is_ready else 1)]
    rows = replace(rows, depth=depth)
    row_bytes = min(weights.shape[-1], ceil_div(x.size, layer.rows)) * dot.activations.size

    may_overread = layer.window is not None and any(layer.window.padding[-1])
    shape = ProductShape(groups, columns, inputs if x.has_dense_rows else 0, depth, may_overread)
    if folding := Folding.best(machine, dot, shape):
        weights, bias = folding.spread(weights, bias)
        dot, depth, inputs = folding.repeating_dot, folding.depth, inputs * folding.bundle
        columns = weights.shape[1]
        tile = RegisterTile(dot, folding.tile_rows(rows.starts), columns)
    else:
        tile = machine.choose(
            "tile", _tiles(machine, dot, layer.rows, columns, layer.weights[0].size)
        )

    weights, halves = CorrectionSteps.split_off(dot, weights, depth)
    packed = dot.pack(weights, tile.packed_columns)
    bias = np.pad(bias, [(0, 0), (0, -columns % dot.lanes.count)])
    blocking = Blocking(
        machine,
        layer,
        tile,
        depth,
        columns,
        row_bytes,
        packed.nbytes,
        is_plain=not folding and not any(step.two_rows for step in dot.lane_steps),
        has_adjacent_rows=rows.is_ready and layer.window is None and x.is_dense,
    )
    return Product(rows, packed, bias, inputs, blocking, folding, halves)
