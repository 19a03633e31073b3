"""Generates batched matrix products of two computed tensors.

They use the register tile of `gemm.py`, but pack the right operand at run time.
"""

import math
from contextlib import ExitStack

from tinsmith.kernels.code import (
    Index,
    ceil_div,
    offset,
    round_up,
    times,
    total,
    unflatten,
)
from tinsmith.kernels.expression import Expression, apply, cast, load
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.region import NeededRegion
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.row_batches import FLOAT
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.transposes import Transposition
from tinsmith.kernels.view import View


def pack_panel(
    k: KernelBuilder, tile: RegisterTile, b: View, start: Index, panel: Index, zero_point: int = 0
) -> None:
    """Packs the tile's columns of the matrix at pointer `start`, as `Dot.pack` would."""
    dot, ((depth, down), (_, across)) = tile.dot, b.axes[-2:]
    stored = dot.weights.stored
    source, to = (
        k.let(f"const {b.element.stored} *", "from", start),
        k.let(f"{stored} *", "to", panel),
    )
    if tile.columns % dot.lanes.count or depth % dot.depth:
        k.line(f"memset({to}, 0, {tile.pitch * ceil_div(depth, dot.depth) * dot.weights.size});")
    by_vectors = Transposition.by_vectors(
        dot.lanes.count, FLOAT.size, (depth, tile.columns), tile.pitch, across
    )
    if by_vectors and b.element is dot.weights is FLOAT and down == 1:
        by_vectors.write(k, to, source)
        return
    with k.loop("d", depth) as d, k.loop("j", tile.columns) as j:
        value = f"{source}[{total(times(d, down), times(j, across))}]"
        step = (
            times(d, tile.pitch)
            if dot.depth == 1
            else f"{d} / {dot.depth} * {tile.pitch} + {d} % {dot.depth}"
        )
        shifted = f"({stored})({value} - {zero_point})" if zero_point else value
        k.line(f"{to}[{total(step, times(j, dot.depth))}] = {shifted};")


def matmul(machine: Machine, layer: LayerSpec, dot: Dot) -> list[Kernel]:
    """Multiplies two tensors. Codes on the left are first widened, less their zero point."""
    a, b, output, kernels = layer.x, layer.right, layer.output, []
    assert b is not None
    if not layer.sums.is_float:
        steps = View.fresh(dot.activations, a.shape, slack=dot.depth - 1)
        difference = apply("sub", cast(load(a), dot.activations), layer.zero_point)
        kernels, a = [elementwise(machine, steps, difference)], steps
    a, b = (view.broadcast((*output.shape[:-2], *view.shape[-2:])) for view in (a, b))
    if not layer.sums.is_float:
        a = a.with_axes([*a.axes[:-1], (a.shape[-1], 1)])
    return [
        *kernels,
        _product(
            dot, a, b, output, layer.epilogue.expression, layer.right_zero_point, layer.region
        ),
    ]


def _product(
    dot: Dot,
    a: View,
    b: View,
    output: View,
    epilogue: Expression,
    zero_point: int,
    region: NeededRegion,
) -> Kernel:
    """Computes `a @ (b - zero_point)` for equal batches.

    `a` has the dot's type, and may be read to the end of a step. A work item is one panel of `b`,
    which is packed unless it can be read in place.
    """
    *batches, rows, columns = output.shape
    depth = round_up(b.shape[-2], dot.depth)
    tile = RegisterTile.best(dot, rows, columns)
    in_place = b.element.is_float and b.has_dense_rows
    panels = ceil_div(columns, tile.columns)
    k = KernelBuilder("matmul")
    left, right = k.reads(a, "a"), k.reads(b, "b")
    needed_batches = region.leading(-2).read(k)
    needed_rows = NeededRegion((rows,), (region.count(-2),)).read(k)
    needed_columns = NeededRegion((columns,), (region.count(-1),)).read(k)
    with k.items(math.prod(batches) * panels) as item, ExitStack() as inside:
        batch, panel = (k.index("at", at) for at in unflatten(item, [math.prod(batches), panels]))
        column = k.index("column", times(panel, tile.columns))
        inside.enter_context(needed_batches.touches(batch))
        inside.enter_context(needed_columns.touches(column))
        weights = total(right, offset(batch, b.axes[:-2]), times(column, b.strides[-1]))
        packed = (
            "" if in_place else k.scratch(dot.weights, [depth // dot.depth, tile.pitch], "packed")
        )
        for wide in tile.across(k, panel, columns):
            if packed:
                pack_panel(k, wide, b, weights, packed, zero_point)
            for row, part in wide.down(k, 0, rows, rows, needed_rows):
                matrix = total(left, offset(batch, a.axes[:-2]))
                starts = [
                    total(matrix, times(total(row, i), a.strides[-2])) for i in range(part.rows)
                ]
                sums = part.start(k)
                pitch = b.strides[-2] if in_place else None
                part.multiply(
                    k, sums, starts, [(depth, a.strides[-1])], packed or weights, pitch=pitch
                )
                part.finish(k, sums, output, epilogue, total(times(batch, rows), row), column)
    k.multiplies(dot.activations, output.size * depth)
    return k.finish(output.size * depth)
