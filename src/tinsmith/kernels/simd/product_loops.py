"""Writes the loops of a product with packed weights, around its register tile."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

from tinsmith.kernels.code import Axes, Index, ceil_div, least, offset, times, total, unflatten
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.map import allow_in_place
from tinsmith.kernels.simd import staging
from tinsmith.kernels.simd.blocking import Blocking
from tinsmith.kernels.simd.folding import Folding
from tinsmith.kernels.simd.lane_steps import ZippedPanel
from tinsmith.kernels.simd.saturation import CorrectionSteps
from tinsmith.kernels.simd.tile import RegisterTile, row_offsets
from tinsmith.kernels.view import Array, View


@dataclass(frozen=True)
class Rows:
    """The left matrix: where in `x` each row starts, and how its elements lie from there."""

    x: View
    starts: Axes
    depth: Axes
    is_ready: bool
    """Whether the dot can read them in place. Otherwise a block is converted when it is needed."""


@dataclass(frozen=True)
class Product:
    """A product whose tile is chosen. With a folding, a group is a bundle of the layer's."""

    rows: Rows
    weights: Array
    """The panels of each group."""
    bias: Array
    """Each group's, in whole vectors."""
    inputs: int
    """The input channels of a group."""
    blocking: Blocking
    folding: Folding | None
    halves: CorrectionSteps | None


@dataclass(frozen=True)
class _Item:
    """A work item: a block of rows, by one panel of one group's weights."""

    group: Index
    panel: Index
    first_row: Index
    stop_row: Index
    column: Index
    """The panel's first column within its group."""
    weights: Index
    bias_column: Index


class ProductLoops:
    """From the outside in: blocks, groups, panels, chunks of the depth, and tiles of rows."""

    def __init__(self, kind: str, product: Product) -> None:
        self.product, self.blocking = product, product.blocking
        self.layer, self.tile = self.blocking.layer, self.blocking.tile
        self.k = k = KernelBuilder(kind)
        x, dot, block = product.rows.x, self.tile.dot, self.blocking.block
        self.source, self.weights = k.reads(x), k.constant(product.weights)
        self.bias = k.constant(product.bias, "bias")
        allow_in_place(k, self.layer.output, self.layer.epilogue.expression)
        if not product.rows.is_ready:
            run = product.rows.depth[-1][0]
            self.staged = k.scratch(dot.activations, (block, run), "staged")
            # Dense rows are converted as one run. A last step then gives the next row zero weights.
            self.staged_pitch = x.shape[-1] if x.is_dense and not dot.sums.is_float else run
            self.staged_block = k.let("int", "current", -1)
        self.width = self.tile.pitch // dot.depth
        is_chunked = self.blocking.chunks > 1
        self.waiting = k.scratch(dot.sums, (block, self.width), "waiting") if is_chunked else None
        height = min(block, self.layer.rows)
        self.zipped = ZippedPanel.allocate(
            k, self.layer, dot, self.blocking.depth, self.tile.pitch, height
        )
        self.needed = self.layer.region.leading(-1).read(k)
        self.shares = self.blocking.weight_shares(k, self.needed.stop)

    def kernel(self) -> Kernel:
        k, tile, product, blocking = self.k, self.tile, self.product, self.blocking
        block, height, groups = blocking.block, self.layer.rows, len(product.weights)
        # Groups share the cache lines of a block, which is why they take turns within it.
        counts = [ceil_div(height, block), groups, ceil_div(blocking.columns, tile.columns)]
        work = counts[0] * groups * counts[2]
        count = self.needed.items(work, block, counts[2]) if groups == 1 else None
        with k.items(work, needed=count) as index:
            number, group, panel = map(
                k.index, ("block", "group", "panel"), unflatten(index, counts)
            )
            first = k.index("first", times(number, block))
            stop = k.index("stop", least(total(first, block), height))
            if not product.rows.is_ready:
                self._stage(
                    number, first, stop if count is None else least(stop, self.needed.stop or 0)
                )
            column = k.index("column", times(panel, tile.columns))
            weights = total(self.weights, times(group, product.weights.shape[1]))
            weights = total(weights, times(panel, tile.dot.stored(tile.pitch * blocking.steps)))
            bias_column = total(times(group, product.bias.shape[1]), column)
            item = _Item(group, panel, first, stop, column, weights, bias_column)
            for wide in tile.across(k, panel, blocking.columns):
                self._write_panel(item, wide)
        k.multiplies(tile.dot.activations, self.layer.products)
        return k.finish(self.layer.products)

    def _stage(self, number: Index, first: Index, stop: Index) -> None:
        """Converts a block of rows to the type that the dot reads, unless the last item did."""
        k, dot, x, pitch = self.k, self.tile.dot, self.product.rows.x, self.staged_pitch
        depth = x.shape[-1]
        with k.block(f"if ({self.staged_block} != {number})"):
            k.line(f"{self.staged_block} = {number};")
            if x.is_dense and depth == pitch and not dot.sums.is_float:
                start, count = (
                    total(self.source, times(first, depth)),
                    f"({stop} - {first}) * {depth}",
                )
                staging.convert(k, dot, x.element, self.staged, start, count)
                return
            with k.loop("row", stop, first) as row:
                start = total(self.source, offset(row, x.axes[:-1]))
                to = f"{self.staged} + ({row} - {first}) * {pitch}"
                staging.convert(k, dot, x.element, to, start, depth)

    def _write_panel(self, item: _Item, wide: RegisterTile) -> None:
        k = self.k
        if self.zipped:
            self.zipped.fill(k, item.weights, len(wide.widths))
        if self.waiting:
            with k.loop("slot", self.blocking.block) as slot:
                line, to = replace(wide, rows=1), total(self.waiting, times(slot, self.width))
                line.set_aside(k, line.start(k, self.bias, item.bias_column), str(to), 0)
        with k.loop("chunk", self.blocking.chunks) as chunk:
            for row, tile in wide.down(
                k, item.first_row, item.stop_row, self.layer.rows, self.needed
            ):
                self._write_tile(item, tile, row, chunk)

    def _write_tile(self, item: _Item, tile: RegisterTile, row: Index, chunk: Index) -> None:
        """Adds one chunk to a tile's sums, and finishes them if that chunk is the last."""
        k, blocking, folding, halves = (
            self.k,
            self.blocking,
            self.product.folding,
            self.product.halves,
        )
        slot = f"({row} - {item.first_row})"
        starts, held = self._row_pointers(item, tile.rows, row, slot), None
        column = total(times(item.group, (folding or blocking).columns), item.column)
        if self.waiting:
            held = k.let(
                f"{tile.dot.sums.stored} *", "held", f"{self.waiting} + {slot} * {self.width}"
            )
        sums = (
            tile.resume(k, held, self.width) if held else tile.start(k, self.bias, item.bias_column)
        )
        with blocking.stretch(k, tile.rows, row, column) as stretch:
            ahead = blocking.next_rows(starts[0], item.panel, stretch)
            ahead = ahead or blocking.next_weights(
                tile, item.weights, (chunk, slot, stretch), self.shares
            )
            piece = blocking.piece(tile, starts, item.weights, total(chunk, stretch))
            tile.multiply(k, sums, *piece, prefetch=ahead, zipped=self.zipped)
        if held:
            with k.block(f"if ({chunk} < {blocking.chunks - 1})"):
                tile.set_aside(k, sums, held, self.width)
        with k.block("else") if held else nullcontext():
            if halves:
                halves.add(k, sums, starts, f"({item.bias_column}) / {tile.dot.lanes.count}")
            output, epilogue = self.layer.output, self.layer.epilogue.expression
            for part, own in folding.fold(k, tile, sums, item.group) if folding else [(tile, sums)]:
                part.finish(k, own, output, epilogue, row, column, self.tile.rows)

    def _row_pointers(self, item: _Item, count: int, row: Index, slot: str) -> list[Index]:
        """Returns where so many rows start, from the `row` that has this `slot` in its block."""
        rows = self.product.rows
        if not rows.is_ready:
            first = f"{self.staged} + {slot} * {self.staged_pitch}"
            return [total(first, i * self.staged_pitch) for i in range(count)]
        group = total(self.source, times(item.group, self.product.inputs * rows.x.strides[-1]))
        return [
            total(group, at) for at in row_offsets(self.k, rows.starts, row, count, self.tile.rows)
        ]
