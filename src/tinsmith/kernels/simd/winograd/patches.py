"""Transforms a patch of inputs into its points, and the points' products into its outputs."""

from functools import partial

import numpy as np

from tinsmith.kernels.code import Index, least, times, total, unflatten
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Lanes, Locate, Run
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.simd.winograd.combining import Combiner
from tinsmith.kernels.simd.winograd.products import Planes
from tinsmith.kernels.simd.winograd.square_design import SquareDesign


def _corner(k: KernelBuilder, design: SquareDesign, patch: Index) -> tuple[Index, Index, Index]:
    """Returns a patch's image, and its first output row and column."""
    image, row, column = unflatten(patch, design.grid)
    top, left = times(row, design.down.size), times(column, design.across.size)
    return k.index("image", image), k.index("top", top), k.index("left", left)


def locator(*coordinates: Index) -> Locate:
    return lambda view: view.at(*coordinates)


def assign_inside(
    k: KernelBuilder, lanes: Lanes, layer: LayerSpec, runs: list[Run], first: Index, extent: int
) -> None:
    """Finishes a patch's neighbours along one axis, from the `first`, but none past the extent."""
    sure = (extent - 1) % len(runs) + 1
    lanes.assign_runs(k, layer.output, layer.epilogue.expression, runs[:sure])
    if sure < len(runs):
        with k.block(f"if ({first} < {extent - sure})"):
            lanes.assign_runs(k, layer.output, layer.epilogue.expression, runs[sure:])


def transform_inputs(
    k: KernelBuilder, design: SquareDesign, patch: Index, points: Planes, slot: Index
) -> None:
    x, stride, padding = design.layer.x, design.window.stride, design.window.padding
    height, width = design.down.span, design.across.span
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

    def write(i: Index, values: list[str]) -> None:
        for j, value in enumerate(values):
            to = total(points.at(total(times(i, design.across.points), j), slot), channel)
            k.line(f"v_store_raw({to}, (vi)({value}));")

    matrices = design.down.inputs, design.across.inputs
    with k.overlapping(
        "channel", design.inputs, design.dot.lanes.count * design.dot.depth
    ) as channel:
        Combiner(k, design.vector).two_passes(*matrices, read, design.down.points, write)


def transform_outputs(
    k: KernelBuilder,
    design: SquareDesign,
    patch: Index,
    products: Planes,
    slot: Index,
    first: Index,
    columns: int,
) -> None:
    """Finishes this many output channels from the `first`."""
    layer, lanes, sums = design.layer, design.dot.lanes, design.dot.sums
    output = layer.output
    image, top, left = _corner(k, design, patch)
    biases = k.constant(np.pad(layer.folded_bias(), (0, lanes.count)), "bias")
    rows = k.index("rows", least(f"{output.shape[1]} - {top}", design.down.size))

    def read(column: Index, i: int, j: Index) -> str:
        return lanes.load(sums, str(products.at(total(i * design.across.points, j), slot)), column)

    def write(column: Index, width: int, bias: str, i: Index, values: list[str]) -> None:
        if not sums.is_float:
            odd_inverse = pow(design.scale >> design.twos, -1, 2**32)
            exact = (f"((vi)({value} * {odd_inverse}u) >> {design.twos})" for value in values)
            values = [lanes.call("add", sums, value, bias) for value in exact]
        runs = [
            Run(locator(image, total(top, i), total(left, j), total(first, column)), width, [value])
            for j, value in enumerate(values)
        ]
        assign_inside(k, lanes, layer, runs, left, output.shape[2])

    matrices = design.down.outputs, design.across.outputs
    for column, width in k.pieces("column", columns, lanes.count):
        start = lanes.load(sums, biases, total(first, column))
        bias = k.let(f"const {lanes.type(sums)}", "start", start)
        reads, writes = partial(read, column), partial(write, column, width, bias)
        combiner = Combiner(k, "vf" if sums.is_float else "vu")
        combiner.two_passes(*matrices, reads, rows, writes, bias if sums.is_float else None)
