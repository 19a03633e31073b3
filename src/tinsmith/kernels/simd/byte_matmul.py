"""Multiplies two computed tensors of int8 codes with a dot product of four bytes.

Such a dot cannot take codes less their zero points, so those come off afterwards. The right
operand is packed with one more vector of columns, which holds its zero point, and that column's sum
comes off every other. Each sum starts from minus what a row of the left zero point gives.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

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
    return _ByteProduct(layer, dot).kernel() if dot.depth == _DEPTH else None


class _ByteProduct:
    """A work item is one tile's rows. A right matrix is packed as it is first needed."""

    def __init__(self, layer: LayerSpec, dot: Dot) -> None:
        assert layer.right is not None
        *batches, self.rows, self.columns = layer.output.shape
        self.layer, self.dot, self.batches = layer, dot, math.prod(batches)
        self.a, self.b = (v.broadcast((*batches, *v.shape[-2:])) for v in (layer.x, layer.right))
        self.depth, self.extra = round_up(self.a.shape[-1], _DEPTH), layer.right_zero_point != 0
        self.tile = _tile(dot, self.rows, self.columns, self.extra)
        self.panels = ceil_div(self.columns, self.tile.columns)
        self.width = self._widened(self.tile).columns
        self.k = k = KernelBuilder("matmul")
        self.left, self.right = k.reads(self.a, "a"), k.reads(self.b, "b")
        self.packed = k.scratch(dot.weights, [self.panels, self.depth, self.width], "packed")
        self.starts = k.scratch(dot.sums, [self.panels, self.width], "starts")
        self.staged = k.scratch(dot.activations, [self.tile.rows, self.depth], "staged")
        self.needed_columns = NeededRegion((self.columns,), (layer.region.count(-1),)).read(k)

    def kernel(self) -> Kernel:
        k, region, height = self.k, self.layer.region, self.tile.rows
        blocks, rest = ceil_div(self.rows, height), self.rows % height
        needed_batches = region.leading(-2).read(k)
        needed_rows = NeededRegion((self.rows,), (region.count(-2),)).read(k)
        current = k.let("int", "current", -1)
        with k.items(self.batches * blocks) as item, ExitStack() as inside:
            batch, number = (k.index("at", at) for at in unflatten(item, [self.batches, blocks]))
            first = k.index("first", times(number, height))
            inside.enter_context(needed_batches.touches(batch))
            inside.enter_context(needed_rows.touches(first))
            with k.block(f"if ({current} != {batch})"):
                k.line(f"{current} = {batch};")
                self._prepare(batch)
            with k.block(f"if ({number} < {blocks - 1})" if rest else ""):
                self._multiply(batch, first, height)
            if rest:
                with k.block("else"):
                    self._multiply(batch, first, rest)
        k.multiplies(self.dot.activations, self.layer.output.size * self.depth)
        return k.finish(self.layer.output.size * self.depth)

    def _widened(self, part: RegisterTile) -> RegisterTile:
        """Returns the tile with whole vectors, and one more for any right zero point."""
        return replace(part, columns=(len(part.widths) + self.extra) * self.dot.lanes.count)

    def _each_panel(self, height: int) -> Iterator[tuple[RegisterTile, Index, Index, Index]]:
        """Loops over the panels. Gives a tile, its column, its packed weights and its starts."""
        k, tile = self.k, replace(self.tile, rows=height)
        with k.loop("panel", self.panels) as panel:
            column, starts = times(panel, tile.columns), times(panel, self.width)
            with self.needed_columns.touches(column):
                for part in tile.across(k, panel, self.columns):
                    yield part, column, total(self.packed, times(starts, self.depth)), starts

    def _prepare(self, batch: Index) -> None:
        """Packs a right matrix, and finds what each column's sums start from."""
        k, dot, b, lanes = self.k, self.dot, self.b, self.dot.lanes
        zeros = np.full(self.depth, self.layer.zero_point + dot.offset, dot.activations.numpy)
        for part, column, packed, starts in self._each_panel(1):
            first = total(self.right, offset(batch, b.axes[:-2]), times(column, b.strides[-1]))
            source, to = k.let("const int8_t *", "from", first), k.let("int8_t *", "to", packed)
            wide = self._widened(part)
            _pack(k, wide, part.columns, b, source, to, self.layer.right_zero_point)
            sums = wide.start(k)
            wide.multiply(k, sums, [k.constant(zeros, "zeros")], [(self.depth, 1)], to)
            for j, sum_ in enumerate(sums[0]):
                at, negated = total(starts, j * lanes.count), lanes.call("neg", dot.sums, sum_)
                k.line(lanes.store(dot.sums, self.starts, at, negated))

    def _multiply(self, batch: Index, first: Index, height: int) -> None:
        """Computes so many rows of one matrix, from the `first`."""
        k, dot, a, depth, layer = self.k, self.dot, self.a, self.depth, self.layer
        together = height if a.strides[-2] == a.shape[-1] == depth else 1
        with k.loop("r", height, step=together) as r:
            row = total(offset(batch, a.axes[:-2]), times(total(first, r), a.strides[-2]))
            to, count = total(self.staged, times(r, depth)), together * a.shape[-1]
            staging.convert(k, dot, a.element, to, total(self.left, row), count)
        for part, column, packed, starts in self._each_panel(height):
            wide = self._widened(part)
            sums = wide.start(k, self.starts, starts)
            # GCC would load the left rows once for all panels, and keep them on the stack.
            own = k.let(f"const {dot.activations.stored} *", "own", self.staged)
            k.line(f'__asm__ volatile("" : "+r"({own}));')
            lefts = [total(own, i * depth) for i in range(height)]
            wide.multiply(k, sums, lefts, [(depth, 1)], packed)
            if self.extra:
                sums = [[dot.lanes.call("sub", dot.sums, s, r[-1]) for s in r[:-1]] for r in sums]
            at = total(times(batch, self.rows), first)
            part.finish(k, sums, layer.output, layer.epilogue.expression, at, column)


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
