"""Convolution by Winograd's method along both axes, in float32 or exactly in integers.

A patch of inputs becomes points, each point is a matrix product over channels, and the products
become outputs. An item is a block of patches by a panel of output channels. Large weights are
transformed as they are needed: stored transformed, they would be several times as large, and
reading them would take longer than this does.

For int8, points are int16, and everything after them wraps in 32 bits. That gives a known multiple
of the true sum, which is recovered if the sum has room for the multiple's powers of two.
"""

import math

from tinsmith.kernels.code import ceil_div, least, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.map import allow_in_place
from tinsmith.kernels.simd.winograd.patches import transform_inputs, transform_outputs
from tinsmith.kernels.simd.winograd.products import Planes, PointProducts
from tinsmith.kernels.simd.winograd.square_design import SquareDesign, plane


def convolution(design: SquareDesign) -> Kernel:
    k, layer, dot = KernelBuilder("winograd"), design.layer, design.dot

    def planes(element: Element, patches: int, width: int, hint: str) -> Planes:
        pitch = plane(patches * width, element.size)
        return Planes(k.scratch(element, (design.points, pitch), hint), pitch, width)

    k.reads(layer.x)
    inputs = planes(dot.activations, design.block, design.inputs, "points")
    sums = planes(dot.sums, design.block, design.panel, "products")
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
        for tile in design.tile.across(k, panel, design.outputs):
            products.multiply(tile, column, first, stop)
            with k.loop("slot", f"{stop} - {first}") as slot:
                transform_outputs(k, design, total(first, slot), sums, slot, column, tile.columns)
    k.multiplies(dot.activations, design.points * design.patches * design.inputs * design.outputs)
    return k.finish(layer.products)
