"""Multiplies two computed tensors of int8 codes with a dot product of four bytes.

Such a dot cannot take codes less their zero points, so those come off afterwards. The right
operand is packed with one more vector of columns, which holds its zero point, and that column's sum
comes off every other. Each sum starts from minus what a row of the left zero point gives.
"""

import math
from contextlib import ExitStack

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, offset, round_up, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import INT8, LayerSpec, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import NeededRegion
from tinsmith.kernels.simd import staging
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.view import View

_DEPTH = 4
_MOST_VECTORS = 4
_MOST_ROWS = 8


def matmul(machine: Machine, layer: LayerSpec) -> Kernel | None:
    """Returns None unless both operands are int8, and the target has such a dot that is exact."""
    assert layer.right is not None
    is_bytes = (
        layer.x.element is layer.right.element is Element.INT8 and layer.sums is Element.INT32
    )
    has_quads = machine.vectors and "v_load_quads" in machine.vectors.rows
    if not (is_bytes and has_quads and layer.x.has_dense_rows):
        return None
    dot = Dot.exact(machine, machine.lanes_for(layer.epilogue.expression), Operation.DENSE, INT8)
    return _kernel(layer, dot) if dot.depth == _DEPTH else None


def _kernel(layer: LayerSpec, dot: Dot) -> Kernel:
    """A work item is one tile's rows. A right matrix is packed as it is first needed."""
    output, lanes, region = layer.output, dot.lanes, layer.region
    assert layer.right is not None
    *batches, rows, columns = output.shape
    a, b = (view.broadcast((*batches, *view.shape[-2:])) for view in (layer.x, layer.right))
    depth, extra = round_up(a.shape[-1], _DEPTH), int(layer.right_zero_point != 0)
    tile = _tile(dot, rows, columns, extra)
    panels, blocks = ceil_div(columns, tile.columns), ceil_div(rows, tile.rows)
    width = (len(tile.widths) + extra) * lanes.count

    k = KernelBuilder("matmul")
    left, right = k.reads(a, "a"), k.reads(b, "b")
    packed = k.scratch(dot.weights, [panels, depth, width], "packed")
    starts = k.scratch(dot.sums, [panels, width], "starts")
    staged = k.scratch(dot.activations, [tile.rows, depth], "staged")
    zeros = k.constant(
        np.full(depth, layer.zero_point + dot.offset, dot.activations.numpy), "zeros"
    )
    needed_batches = region.leading(-2).read(k)
    needed_rows = NeededRegion((rows,), (region.count(-2),)).read(k)
    needed_columns = NeededRegion((columns,), (region.count(-1),)).read(k)
    current = k.let("int", "current", -1)

    def widened(part: RegisterTile, height: int) -> RegisterTile:
        return RegisterTile(dot, height, (len(part.widths) + extra) * lanes.count)

    def prepare(panel: Index, part: RegisterTile) -> None:
        to = k.let("int8_t *", "to", total(packed, times(panel, depth * width)))
        source = total(
            right, offset(batch, b.axes[:-2]), times(panel, tile.columns * b.strides[-1])
        )
        wide = widened(part, 1)
        _pack(
            k,
            wide,
            part.columns,
            b,
            k.let("const int8_t *", "from", source),
            to,
            layer.right_zero_point,
        )
        sums = wide.start(k)
        wide.multiply(k, sums, [zeros], [(depth, 1)], to)
        for j, sum_ in enumerate(sums[0]):
            negated = lanes.call("neg", dot.sums, sum_)
            k.line(
                lanes.store(dot.sums, starts, total(times(panel, width), j * lanes.count), negated)
            )

    def block(height: int) -> None:
        together = height if a.strides[-2] == a.shape[-1] == depth else 1
        with k.loop("r", height, step=together) as r:
            row = total(left, offset(batch, a.axes[:-2]), times(total(first, r), a.strides[-2]))
            staging.convert(
                k, dot, a.element, total(staged, times(r, depth)), row, together * a.shape[-1]
            )
        with k.loop("panel", panels) as panel, needed_columns.touches(times(panel, tile.columns)):
            for part in RegisterTile(dot, height, tile.columns).across(k, panel, columns):
                wide = widened(part, height)
                sums = wide.start(k, starts, times(panel, width))
                lefts = [total(staged, i * depth) for i in range(height)]
                wide.multiply(
                    k, sums, lefts, [(depth, 1)], total(packed, times(panel, depth * width))
                )
                if extra:
                    sums = [
                        [lanes.call("sub", dot.sums, s, row[-1]) for s in row[:-1]] for row in sums
                    ]
                at, column = total(times(batch, rows), first), times(panel, tile.columns)
                part.finish(k, sums, output, layer.epilogue.expression, at, column)

    with k.items(math.prod(batches) * blocks) as item, ExitStack() as inside:
        batch, number = (k.index("at", at) for at in unflatten(item, [math.prod(batches), blocks]))
        first = k.index("first", times(number, tile.rows))
        inside.enter_context(needed_batches.touches(batch))
        inside.enter_context(needed_rows.touches(first))
        with k.block(f"if ({current} != {batch})"):
            k.line(f"{current} = {batch};")
            with (
                k.loop("panel", panels) as panel,
                needed_columns.touches(times(panel, tile.columns)),
            ):
                for part in tile.across(k, panel, columns):
                    prepare(panel, part)
        with k.block(f"if ({number} < {blocks - 1})" if rows % tile.rows else ""):
            block(tile.rows)
        if rows % tile.rows:
            with k.block("else"):
                block(rows % tile.rows)
    k.multiplies(dot.activations, output.size * depth)
    return k.finish(output.size * depth)


def _tile(dot: Dot, rows: int, columns: int, extra: int) -> RegisterTile:
    """Returns the tallest tile of the widest panel, which leaves room for `extra` vectors."""
    vectors = min(ceil_div(columns, dot.lanes.count), _MOST_VECTORS)
    height = (dot.lanes.registers - dot.spare_registers) // (vectors + extra) - 1
    return RegisterTile(dot, min(height, rows, _MOST_ROWS), min(vectors * dot.lanes.count, columns))


def _pack(
    k: KernelBuilder,
    wide: RegisterTile,
    columns: int,
    b: View,
    source: str,
    to: str,
    zero_point: int,
) -> None:
    """Packs columns of `b` as `Dot.pack` would, and any zero point as the tile's last vector."""
    (depth, down), (_, across) = b.axes[-2:]
    count, pitch, steps = wide.dot.lanes.count, wide.pitch, depth // _DEPTH
    if columns % count or depth % _DEPTH:
        k.line(f"memset({to}, 0, {pitch * ceil_div(depth, _DEPTH)});")
    by_vectors = across == 1 and columns >= count
    whole = steps if by_vectors or down == 1 else 0
    if whole:
        with k.loop("d", whole) as d, k.overlapping("j", columns, count if by_vectors else 1) as j:
            place = total(to, times(d, pitch), times(j, _DEPTH))
            first = total(source, times(d, _DEPTH * down), times(j, across))
            four = ", ".join(str(total(first, i * down)) for i in range(_DEPTH))
            vector = f"v_store_raw({place}, v_load_quads({four}));"
            k.line(vector if by_vectors else f"memcpy({place}, {first}, {_DEPTH});")
    if whole * _DEPTH < depth:
        with k.loop("d", depth, whole * _DEPTH) as d, k.loop("j", columns) as j:
            place = total(f"{d} / {_DEPTH} * {pitch} + {d} % {_DEPTH}", times(j, _DEPTH))
            k.line(f"{to}[{place}] = {source}[{total(times(d, down), times(j, across))}];")
    for first, used in k.pieces("d", depth, _DEPTH) if zero_point else ():
        word = np.pad(np.full(used, zero_point, np.int8), (0, _DEPTH - used)).view(np.int32).item()
        place = total(to, times(first, pitch // _DEPTH), pitch - count * _DEPTH)
        k.line(f"v_store_raw({place}, {wide.dot.lanes.literal(wide.dot.sums, word)});")
