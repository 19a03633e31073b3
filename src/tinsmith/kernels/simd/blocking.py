"""Cuts a product with constant weights into pieces that stay in the caches, and prefetches them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from tinsmith.kernels.code import Axes, Index, ceil_div, coalesce, least, round_up, times, total
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.cycles import FIRST_CACHE_BYTES, LINE_BYTES
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.view import View

_FEW_ROWS = 64
_SHORT_BLOCK, _LONGEST_BLOCK = 32, 512
_SHORTEST_CHUNK = 64
_SHALLOW, _DEEP = 96, 512
"""The steps in which a prefetched line surely arrives, and in which its wait hardly counts."""


def threads_share_rows(rows: int, columns: int) -> bool:
    """Says whether threads take some rows each, and not some columns.

    By rows, each reads all the weights, but mostly the activations that its own core has written.
    """
    return 2 * rows > max(columns, _FEW_ROWS * 2)


@dataclass(frozen=True)
class Blocking:
    """A block of rows meets one panel of weights at a time, and a deep panel comes in chunks.

    Weights that stay in a cache want short blocks, which stay in the first. Other weights are read
    again for each block, so blocks are then as long as the second cache allows.
    """

    machine: Machine
    layer: LayerSpec
    tile: RegisterTile
    depth: Axes
    columns: int
    row_bytes: int
    weight_bytes: int
    is_plain: bool
    """Whether a tile may take its depth in pieces, and its sums are the output's columns."""
    has_adjacent_rows: bool
    """Whether the activations are read in place, with each row after the last."""

    @property
    def steps(self) -> int:
        return math.prod(extent for extent, _ in self.depth) // self.tile.dot.depth

    @cached_property
    def _written(self) -> list[View]:
        """The output and the epilogue's whole operands, if their rows are evenly spaced."""
        operands = (view for view in self.layer.epilogue.expression.views if view.data is None)
        views = (self.layer.output, *(view for view in operands if all(view.strides[-2:])))
        return [v for v in views if v.has_dense_rows and len(coalesce(v.axes[:-1])) == 1]

    @cached_property
    def _is_large(self) -> bool:
        """Whether the activations come from beyond the second cache, or go there."""
        held = self.layer.rows * self.row_bytes + sum(
            v.size * v.element.size for v in self._written
        )
        return self.tile.dot.lanes.count > 1 and held > self.machine.target.cache_bytes * 3 // 4

    @property
    def _streams_rows(self) -> bool:
        stays = self.weight_bytes <= self.machine.target.cache_bytes // 4
        return stays and self._is_large and self.has_adjacent_rows

    @property
    def streams_weights(self) -> bool:
        is_large = self.tile.dot.lanes.count > 1 and self.weight_bytes > 2 * FIRST_CACHE_BYTES
        return is_large and self.block > self.tile.rows and not self._streams_rows

    @cached_property
    def chunks(self) -> int:
        """How many pieces a panel has. Between them, a block's sums wait in scratch.

        A panel is cut if it and the next would push the rows out of the second cache. With few
        rows, prefetches take most of the core's requests, so it is cut to stay in the first.
        """
        tile, rows, machine = self.tile, self.layer.rows, self.machine
        panel = tile.dot.stored(tile.pitch * self.steps) * tile.dot.weights.size
        waiting = min(rows, _LONGEST_BLOCK) * tile.columns * self.layer.sums.size
        is_shared = tile.dot.lanes.count > 1 and rows > 2 * tile.rows
        has_room = waiting * machine.threads <= self.layer.headroom
        if not (self.is_plain and is_shared and has_room) or panel <= 2 * FIRST_CACHE_BYTES:
            return 1
        counts = [n for n in self._divisors(1) if self.steps // n >= _SHORTEST_CHUNK] or [1]
        count = next((n for n in counts if panel // n <= FIRST_CACHE_BYTES * 9 // 8), counts[-1])
        pays = rows <= 2 * _FEW_ROWS or panel > machine.target.cache_bytes * 3 // 16
        return machine.choose("block", list(dict.fromkeys([count, 1] if pays else [1, count])))

    @cached_property
    def block(self) -> int:
        tile, rows, cache = self.tile, self.layer.rows, self.machine.target.cache_bytes
        if self.weight_bytes <= FIRST_CACHE_BYTES // 2:
            longest = min(FIRST_CACHE_BYTES // 8 // self.row_bytes, _SHORT_BLOCK)
        elif self._streams_rows:
            longest = min(FIRST_CACHE_BYTES // 4 // self.row_bytes, _SHORT_BLOCK)
        else:
            room = cache * 7 // 8 if self.chunks > 1 else cache // 2
            longest = min(room // self.row_bytes, _LONGEST_BLOCK)
        blocks = ceil_div(rows, max(longest, tile.rows))
        if blocks > 1 or threads_share_rows(rows, self.columns) or self.columns <= tile.columns:
            blocks = round_up(blocks, self.machine.threads)
        return round_up(ceil_div(rows, blocks), tile.rows)

    def _divisors(self, pieces: int) -> list[int]:
        """Lists how many equal parts the first axis of the depth can have, once it has `pieces`."""
        extent = self.depth[0][0] // pieces // (self.tile.dot.depth if len(self.depth) == 1 else 1)
        return [n for n in range(1, extent + 1) if extent % n == 0]

    def weight_shares(self, k: KernelBuilder, stop: Index | None) -> tuple[Index, Index]:
        """Returns how much of the next chunk's weights each row fetches, and each step."""
        tile, pitch = self.tile, self.tile.dot.stored(self.tile.pitch)
        size = ceil_div(pitch * self.steps // self.chunks, tile.rows)
        if stop is None or not self.streams_weights:
            tiles = ceil_div(self.block, tile.rows)
            return ceil_div(size, tiles), ceil_div(pitch, tiles)
        used = k.index("tiles", f"({least(stop, self.block)} - 1) / {tile.rows} + 1")
        used = k.index("tiles", f"{used} > 0 ? {used} : 1")
        per_row = k.index("per_row", f"({size} + {used} - 1) / {used}")
        return per_row, k.index("per_step", f"({pitch} + {used} - 1) / {used}")

    def next_weights(
        self,
        tile: RegisterTile,
        panel: Index,
        place: tuple[Index, Index, Index],
        shares: tuple[Index, Index],
    ) -> tuple[Index, Index] | None:
        """Returns the part of the next chunk that a tile fetches, at a chunk, row and stretch."""
        if not self.streams_weights:
            return None
        (chunk, row, stretch), (per_row, per_step) = place, shares
        pitch = (tile if self.chunks > 1 else self.tile).pitch
        following = times(total(chunk, 1), tile.dot.stored(pitch * self.steps) // self.chunks)
        done = times(stretch, self.steps // self.stretches)
        return total(
            panel, following, total(f"{row} * {per_row}", done and f"{done} * {per_step}")
        ), per_step

    def next_rows(self, start: Index, panel: Index, stretch: Index) -> tuple[Index, Index] | None:
        """Returns the part of the next block that a tile fetches, whose own rows are at `start`."""
        if not self._streams_rows:
            return None
        dot, panels = self.tile.dot, ceil_div(self.columns, self.tile.columns)
        per_step = ceil_div(self.tile.rows * self.row_bytes, panels * self.steps * dot.weights.size)
        steps = total(times(panel, self.steps), times(stretch, self.steps // self.stretches))
        skipped = total(times(steps, per_step * dot.weights.size), self.block * self.row_bytes)
        return f"(const void *)({total(f'(const char *)({start})', skipped)})", per_step

    @cached_property
    def _lines(self) -> int:
        """How many lines of each row of the output a tile prefetches."""
        is_wanted = self.is_plain and self._is_large and self.steps <= _DEEP and self.chunks == 1
        return self.tile.columns * self.layer.output.element.size // LINE_BYTES * is_wanted

    @cached_property
    def stretches(self) -> int:
        """How many parts a tile's depth has, each of which starts with a burst of prefetches."""
        return max(n for n in self._divisors(self.chunks) if max(self._lines, 1) % n == 0)

    @contextmanager
    def stretch(self, k: KernelBuilder, rows: int, row: Index, column: Index) -> Iterator[Index]:
        """Loops over the stretches of a tile's depth, and fetches what its end will touch."""
        row = total(row, self.tile.rows if self.steps < _SHALLOW else 0)
        lines, output = self._lines // self.stretches, self.layer.output
        with k.loop("stretch", self.stretches) as stretch:
            for view in self._written if lines else ():
                pointer = k.writes(view) if view is output else k.reads(view, "operand")
                ((_, pitch),), line = coalesce(view.axes[:-1]), LINE_BYTES // output.element.size
                at = total(pointer, times(row, pitch), column, times(stretch, lines * line))
                first = k.let(f"const {view.element.stored} *", "soon", at)
                places = (i * pitch + j * line for i in range(rows) for j in range(lines))
                k.line("\n".join(f"PREFETCH({total(first, place)});" for place in places))
            yield stretch

    def piece(
        self, tile: RegisterTile, starts: Sequence[Index], weights: Index, number: Index
    ) -> tuple[list[Index], Axes, Index]:
        """Returns the rows, depth and weights of a stretch, which is counted through all chunks."""
        pieces, ((extent, stride), *inner) = self.chunks * self.stretches, self.depth
        size = tile.dot.stored(tile.pitch * self.steps) // pieces
        moved = [total(start, times(number, extent // pieces * stride)) for start in starts]
        return moved, [(extent // pieces, stride), *inner], total(weights, times(number, size))
