"""Prefetches the pixels of the next block of patches, while this one's products keep the core busy.

A transform touches many rows of a large image in a short burst, and would otherwise wait for each.
"""

from dataclasses import dataclass

from tinsmith.kernels.code import Index, ceil_div, times, total, unflatten
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.simd.cycles import LINE_BYTES
from tinsmith.kernels.simd.winograd.band_design import BandDesign
from tinsmith.kernels.view import View

_LONGEST_BURST = 24


@dataclass
class Lookahead:
    """Spreads that over the `turns` tiles of the block that starts at the patch `first`."""

    k: KernelBuilder
    design: BandDesign
    first: Index
    turns: int
    turn: str
    """A variable that counts those tiles."""

    def fetch(self) -> None:
        """Fetches one tile's share of the input, the output and the epilogue's operands."""
        k, design, layer = self.k, self.design, self.design.layer
        rows, across = layer.axes
        x, output = layer.x, layer.output
        operands = [view for view in layer.epilogue.expression.views if view.is_dense]
        held = sum(view.size * view.element.size for view in (x, output, *operands))
        if design.blocks > 1 and held > design.machine.target.cache_bytes // 2:
            self._fetch_rows(output, k.writes(output), (1, 1), 0)
            for view in (view for view in operands if view.storage.data is None):
                self._fetch_rows(view, k.reads(view, "operand"), (1, 1), 0)
            if design.is_by_pixels:
                # The band above has read the patch's first rows.
                skipped = rows.size - rows.stride - rows.before
                self._fetch_rows(x, k.reads(x), (rows.stride, across.stride), skipped)
        k.line(f"++{self.turn};")

    def _fetch_rows(self, view: View, pointer: str, strides: tuple[int, int], skipped: int) -> None:
        k, design = self.k, self.design
        height, width = design.down.size * strides[0], design.length * strides[1]
        pieces = max(self.turns // (design.block * height), 1)
        lines = ceil_div(width * view.strides[2] * view.element.size, pieces * LINE_BYTES)
        if lines > _LONGEST_BURST or not view.has_dense_rows:
            return
        slot, row, piece = unflatten(self.turn, [design.block + 1, height, pieces])
        with k.block(f"if ({self.turn} < {design.block * height * pieces})"):
            patch = k.index("patch", total(self.first, design.block, slot))
            image, band, column = unflatten(patch, design.grid)
            at = view.at(image, total(times(band, height), row, skipped), times(column, width))
            start = total(f"(const char *)({total(pointer, at)})", times(piece, lines * LINE_BYTES))
            ahead = k.let("const char *", "next", start)
            for line in range(lines):
                k.line(f"PREFETCH({total(ahead, line * LINE_BYTES)});")
