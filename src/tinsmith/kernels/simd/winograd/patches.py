"""Transforms a patch of inputs into its points, and the points' products into its outputs."""

from functools import partial

import numpy as np

from tinsmith.kernels.code import Index, least, times, total, unflatten
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.simd.winograd.design import WinogradDesign
from tinsmith.kernels.simd.winograd.filtering import two_passes
from tinsmith.kernels.simd.winograd.products import Planes


def _corner(k: KernelBuilder, design: WinogradDesign, patch: Index) -> tuple[Index, Index, Index]:
    """Returns a patch's image, and its first output row and column."""
    image, row, column = unflatten(patch, design.grid)
    top, left = times(row, len(design.down.outputs)), times(column, len(design.across.outputs))
    return k.index("image", image), k.index("top", top), k.index("left", left)


def transform_inputs(
    k: KernelBuilder, design: WinogradDesign, patch: Index, points: Planes, slot: Index
) -> None:
    x, stride, padding = design.layer.x, design.window.stride, design.window.padding
    height, width = extents = design.down.points, design.across.points
    blank = k.constant(np.full(design.inputs, design.layer.zero_point, x.element.numpy), "blank")
    image, top, left = _corner(k, design, patch)
    pixels = k.name("pixels")
    k.line(f"const {x.element.stored} *{pixels}[{height}][{width}];")
    with k.loop("i", height) as i, k.loop("j", width) as j:
        row = k.index("row", total(times(top, stride[0]), i, -padding[0][0]))
        column = k.index("column", total(times(left, stride[1]), j, -padding[1][0]))
        pixel = total(k.reads(x), x.at(image, row, column))
        inside = f"(unsigned){row} < {x.shape[1]} && (unsigned){column} < {x.shape[2]}"
        k.line(f"{pixels}[{i}][{j}] = {inside} ? {pixel} : {blank};")
    load = "v_load_float32" if x.element.is_float else "v_load_pairs"

    def read(i: int, j: Index) -> str:
        return f"{load}({total(f'{pixels}[{i}][{j}]', channel)})"

    def write(i: Index, j: int, value: str) -> None:
        to = total(points.at(total(times(i, width), j), slot), channel)
        k.line(f"v_store_raw({to}, (vi)({value}));")

    formulas = design.down.inputs, design.across.inputs
    with k.overlapping(
        "channel", design.inputs, design.dot.lanes.count * design.dot.depth
    ) as channel:
        two_passes(k, design.vector, formulas, extents, read, height, write)


def transform_outputs(
    k: KernelBuilder,
    design: WinogradDesign,
    patch: Index,
    products: Planes,
    slot: Index,
    first: Index,
    columns: int,
) -> None:
    """Finishes this many output channels from the `first`."""
    layer, lanes, sums = design.layer, design.dot.lanes, design.dot.sums
    output, extents = layer.output, (design.down.points, design.across.points)
    image, top, left = _corner(k, design, patch)
    biases = k.constant(np.pad(layer.folded_bias(), (0, lanes.count)), "bias")
    rows = k.index("rows", least(f"{output.shape[1]} - {top}", len(design.down.outputs)))

    def read(column: Index, i: int, j: Index) -> str:
        return lanes.load(sums, str(products.at(total(i * extents[1], j), slot)), column)

    def write(column: Index, width: int, bias: str, i: Index, j: int, value: str) -> None:
        if sums.is_float:
            result = lanes.multiply_add(sums, value, lanes.literal(sums, 1 / design.scale), bias)
        else:
            odd_inverse = pow(design.scale >> design.twos, -1, 2**32)
            exact = f"((vi)(({value}) * {odd_inverse}u) >> {design.twos})"
            result = lanes.call("add", sums, exact, bias)
        place = (image, total(top, i), total(left, j), total(first, column))
        is_sure = j == 0 or output.shape[2] % len(design.across.outputs) == 0
        with k.block("" if is_sure else f"if ({place[2]} < {output.shape[2]})"):
            lanes.assign(
                k, output, layer.epilogue.expression, lambda view: view.at(*place), width, result
            )

    formulas = design.down.outputs, design.across.outputs
    for column, width in k.pieces("column", columns, lanes.count):
        start = lanes.load(sums, biases, total(first, column))
        bias = k.let(f"const {lanes.type(sums)}", "start", start)
        reads, writes = partial(read, column), partial(write, column, width, bias)
        two_passes(k, "vf" if sums.is_float else "vu", formulas, extents, reads, rows, writes)
