"""Convolution by Winograd's minimal filtering, which trades multiplications for a few additions.

`squares.py` applies it along both axes, and `bands.py` only down the rows. This module offers a
layer to both, and keeps the design that the cost model expects to beat direct convolution.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinsmith.kernels.code import ceil_div
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import BFLOAT16, FLOAT32, INT8, INT16, LayerSpec, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.cycles import loop_cycles, product_cycles, streaming_cycles
from tinsmith.kernels.simd.dot import Dot, stored_formats
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.simd.winograd import bands, squares
from tinsmith.kernels.simd.winograd.band_design import BandDesign
from tinsmith.kernels.simd.winograd.filtering import transforms
from tinsmith.kernels.simd.winograd.square_design import SquareDesign
from tinsmith.kernels.view import View

_MARGIN = 0.95
"""The share of direct convolution's cycles below which Winograd's method is chosen."""
_FOLDED_SHARE = 0.7
"""The share of the peak that a product of few outputs reaches, by `folding.py`."""
_MOST_POINTS = 54
"""Of a patch, for each step of the stride. More would round too much."""
_LONGEST_SPAN = 9
_WIDEST_FILTER = 11


def convolution(machine: Machine, layer: LayerSpec) -> Kernel | None:
    """Returns None where the method does not apply, or direct convolution is about as fast.

    Its scratch stays within the layer's headroom, unless that leaves too few patches in a block.
    """
    lanes = machine.lanes_for(layer.epilogue.expression)
    is_float = layer.x.element is Element.FLOAT32 and machine.float_winograd
    is_float = is_float and layer.formats != BFLOAT16
    if lanes.count == 1 or len(layer.axes) != 2 or not (is_float or layer.formats == INT8):
        return None
    direct = Dot.exact(machine, lanes, Operation.DENSE, stored_formats(lanes, layer))
    on_both_axes = _square_designs(machine, layer, direct)
    designs: list[SquareDesign | BandDesign] = [*on_both_axes]
    if machine.shares_weights:
        # The forms pack weights differently, so entry points of every size must choose alike.
        typical = map(_at_typical_size, on_both_axes)
        if not any(d.cycles <= _MARGIN * _direct_cycles(machine, d.layer, direct) for d in typical):
            return None
        return squares.convolution(min(on_both_axes, key=lambda design: design.cycles))
    upright = _turned(layer) if layer.axes[0].size == 1 else layer
    if is_float and _suits_bands(upright, lanes.count):
        designs += (d for d in BandDesign.candidates(machine, upright, direct) if d.has_room)
    if not designs:
        return None
    limit = _MARGIN * _direct_cycles(machine, layer, direct)
    ranked = sorted([*designs, None], key=lambda design: design.cycles if design else limit)
    # Tuning tries the best of each method before the second best of any.
    leaders = list({type(design): design for design in reversed(ranked)}.values())
    ranked.sort(key=lambda design: not any(design is leader for leader in leaders))
    match machine.choose("method", ranked):
        case BandDesign() as design:
            return bands.convolution(design)
        case SquareDesign() as square:
            return squares.convolution(square)
    return None


class _Window(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]


def _turned(layer: LayerSpec) -> LayerSpec:
    """Returns the same layer with its rows as its columns, for a filter that is one row."""
    window, order = layer.window, (0, 2, 1, 3)
    assert window is not None
    return replace(
        layer,
        x=layer.x.transposed(order),
        weights=layer.weights.transpose(order),
        output=layer.output.transposed(order),
        epilogue=layer.epilogue.with_views(lambda view: view.transposed(order)),
        window=_Window(
            window.size[::-1], window.stride[::-1], window.dilation[::-1], window.padding[::-1]
        ),
    )


def _suits_bands(layer: LayerSpec, lanes: int) -> bool:
    rows, across = layer.axes
    has_runs = layer.x.has_dense_rows or across.pitch == 1
    fills_vectors = layer.groups == 1 or layer.channels >= layer.groups * lanes
    return has_runs and fills_vectors and rows.dilation == 1 and across.size <= _WIDEST_FILTER


def _square_designs(machine: Machine, layer: LayerSpec, direct: Dot) -> list[SquareDesign]:
    x, window, is_float = layer.x, layer.window, layer.sums.is_float
    assert window is not None
    points = FLOAT32 if is_float else replace(INT16, sums=layer.sums)
    dot = Dot.exact(machine, direct.lanes, Operation.MATMUL, points)
    steps, rest = divmod(x.shape[-1], dot.depth)
    fits = x.has_dense_rows and steps >= dot.lanes.count and not rest
    if not fits or {*window.dilation, layer.groups} != {1} or not (is_float or dot.depth == 2):
        return []
    stored = replace(dot, weights=direct.weights)
    pairs = itertools.product(*(transforms(a.size, a.stride, is_float) for a in layer.axes))
    designs = [
        SquareDesign(machine, layer, window, dot, stored, down, across)
        for down, across in pairs
        if down.points * across.points <= _MOST_POINTS * max(window.stride)
        and max(down.span, across.span) <= _LONGEST_SPAN
    ]
    if is_float or not designs:
        return designs
    largest = 128 * int(np.abs(layer.weights.astype(np.int16)).sum((1, 2, 3)).max())
    return [design for design in designs if design.is_exact(largest)]


def _direct_cycles(machine: Machine, layer: LayerSpec, dot: Dot) -> float:
    columns = layer.channels // layer.groups
    tile = RegisterTile.best(dot, layer.rows, columns)
    steps = layer.groups * ceil_div(layer.weights[0].size, dot.depth)
    folded = layer.products / dot.products_per_cycle / _FOLDED_SHARE
    products = min(steps * product_cycles(tile, layer.rows, columns), folded)
    vectors = layer.output.size / dot.lanes.count
    if layer.x.shape[-1] >= dot.lanes.count and any(axis.has_padding for axis in layer.axes):
        vectors += 3 * layer.x.size / dot.lanes.count / dot.depth  # It reads a padded copy.
    finishing = loop_cycles(dot.lanes, vectors, vectors, vectors)
    return max(products + finishing, streaming_cycles(machine, layer.weights.nbytes, 1))


def _at_typical_size(design: SquareDesign) -> SquareDesign:
    output = View.fresh(design.layer.output.element, (1, 14, 14, design.outputs))
    return replace(design, layer=replace(design.layer, output=output, headroom=0))
