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
from dataclasses import replace

import numpy as np

from tinsmith.kernels.code import ceil_div, least, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import FLOAT32, INT8, INT16, LayerSpec, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import allow_in_place
from tinsmith.kernels.simd.dot import Dot, stored_formats
from tinsmith.kernels.simd.winograd.design import WinogradDesign, plane
from tinsmith.kernels.simd.winograd.filtering import BY_STRIDE
from tinsmith.kernels.simd.winograd.patches import transform_inputs, transform_outputs
from tinsmith.kernels.simd.winograd.products import Planes, PointProducts
from tinsmith.kernels.view import View


def convolution(machine: Machine, layer: LayerSpec) -> Kernel | None:
    """Returns None where the method does not apply, or direct convolution is about as fast.

    Its scratch stays within the layer's headroom, unless that leaves too few patches in a block.
    """
    x, window, lanes = layer.x, layer.window, machine.lanes_for(layer.epilogue.expression)
    assert window is not None
    direct = Dot.exact(machine, lanes, Operation.DENSE, stored_formats(lanes, layer))
    points = FLOAT32 if layer.sums.is_float else replace(INT16, sums=layer.sums)
    dot = Dot.exact(machine, lanes, Operation.MATMUL, points)
    is_plain = window.size == (3, 3) and {*window.dilation, layer.groups} == {1}
    is_typed = (x.element is Element.FLOAT32 and machine.float_winograd) or (
        layer.formats == INT8 and dot.depth == 2
    )
    steps, rest = divmod(x.shape[-1], dot.depth)
    fits = x.has_dense_rows and steps >= dot.lanes.count > 1 and not rest
    if not (is_plain and is_typed and fits):
        return None
    largest = (
        0
        if dot.sums.is_float
        else 128 * int(np.abs(layer.weights.astype(np.int16)).sum((1, 2, 3)).max())
    )
    stored = replace(dot, weights=direct.weights)
    choices = itertools.product(*(BY_STRIDE.get(stride, ()) for stride in window.stride))
    designs = [WinogradDesign(machine, layer, window, dot, stored, *pair) for pair in choices]
    designs = [design for design in designs if largest < 2 ** (31 - design.twos)]
    # The two forms pack weights differently, so entry points of every size must choose alike.
    judged = map(_at_typical_size, designs) if machine.shares_weights else designs
    if not any(d.cycles <= 0.85 * d.layer.products / direct.products_per_cycle for d in judged):
        return None
    return _kernel(min(designs, key=lambda design: design.cycles))


def _at_typical_size(design: WinogradDesign) -> WinogradDesign:
    output = View.fresh(design.layer.output.element, (1, 14, 14, design.outputs))
    return replace(design, layer=replace(design.layer, output=output, headroom=0))


def _kernel(design: WinogradDesign) -> Kernel:
    k, layer, dot = KernelBuilder("winograd"), design.layer, design.dot

    def planes(element: Element, patches: int, width: int, hint: str) -> Planes:
        pitch = plane(patches * width, element.size)
        return Planes(k.scratch(element, (design.points, pitch), hint), pitch, width)

    k.reads(layer.x)
    inputs = planes(dot.activations, design.block, design.inputs, "points")
    sums = planes(dot.sums, design.block, design.panel, "products")
    steps = layer.weights.reshape(design.outputs, 9, -1, dot.depth).swapaxes(1, 2)
    packed = k.constant(design.stored.pack(steps.reshape(design.outputs, -1), design.panel))
    counts = [ceil_div(design.patches, design.block), ceil_div(design.outputs, design.panel)]
    allow_in_place(k, layer.output, layer.epilogue.expression)
    products = PointProducts(k, design, inputs, sums)
    current = k.let("int", "current", -1)
    with k.items(math.prod(counts)) as item:
        block, panel = (k.index("at", at) for at in unflatten(item, counts))
        first = k.index("first", times(block, design.block))
        stop = k.index("stop", least(total(first, design.block), design.patches))
        with k.block(f"if ({current} != {block})"):
            k.line(f"{current} = {block};")
            with k.loop("patch", stop, first) as patch:
                transform_inputs(k, design, patch, inputs, k.index("slot", f"{patch} - {first}"))
        column = k.index("column", times(panel, design.panel))
        weights = total(packed, times(column, 9 * design.inputs))
        for tile in design.tile.across(k, panel, design.outputs):
            products.multiply(tile, weights, first, stop)
            with k.loop("slot", f"{stop} - {first}") as slot:
                transform_outputs(k, design, total(first, slot), sums, slot, column, tile.columns)
    k.multiplies(dot.activations, design.points * design.patches * design.inputs * design.outputs)
    return k.finish(layer.products)
