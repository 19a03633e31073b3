"""Transposes matrices by blocks that fit the vector registers.

A block is a square, or a few rows that are woven into one dense run or parted from it, as in a
channel shuffle or in an image's change of layout. Its vectors may be shorter than the machine's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.kernel import Helper, KernelBuilder
from tinsmith.kernels.library import function
from tinsmith.kernels.shuffles import pick
from tinsmith.kernels.view import Array

_MOST_LANES = 16
"""A square takes a register for each lane."""
_LEAST_BYTES = 16
"""The shortest vector that every vector unit can rearrange. Only whole ones are of bytes."""


@dataclass(frozen=True)
class Transposition:
    """Sets `y[i * y_pitch + j] = x[j * x_pitch + i]`, for `i` and `j` within `shape`."""

    shape: tuple[int, int]
    y_pitch: int
    x_pitch: int
    size: int
    """The bytes of an element."""
    block: tuple[int, int]

    @staticmethod
    def by_vectors(
        lanes: int, size: int, shape: tuple[int, int], y_pitch: int, x_pitch: int
    ) -> "Transposition | None":
        """Returns the way with the longest vectors, or None if no block fits the matrix."""
        rows, columns = shape
        count = lanes if size == 4 else _LEAST_BYTES // size
        while lanes > 1 and size <= 4 and count * size >= _LEAST_BYTES:
            block = min(rows, count), min(columns, count)
            is_woven = rows >= count and y_pitch == columns and _is_quick(columns)
            is_parted = columns >= count and x_pitch == rows and _is_quick(rows)
            if count <= _MOST_LANES and (min(shape) >= count or is_woven or is_parted):
                return Transposition(shape, y_pitch, x_pitch, size, block)
            count //= 2
        return None

    def write(self, k: KernelBuilder, y: Index, x: Index) -> None:
        """Writes the loops over the blocks. The last of each overlaps the one before."""
        move = self._block_function(k)
        with (
            k.overlapping("row", self.shape[0], self.block[0]) as row,
            k.overlapping("column", self.shape[1], self.block[1]) as column,
        ):
            to = total(y, times(row, self.y_pitch), column)
            start = total(x, times(column, self.x_pitch), row)
            # The vectors of a dense run follow each other.
            y_step = self.y_pitch if self.block[1] >= self.block[0] else self.block[0]
            x_step = self.x_pitch if self.block[0] >= self.block[1] else self.block[1]
            k.line(f"{move}({to}, {y_step}, {start}, {x_step});")

    def _block_function(self, k: KernelBuilder) -> str:
        """Offers the C function that transposes one block, and returns its name."""
        rows, columns = self.block
        count, scalar = max(self.block), f"int{8 * self.size}_t"
        vector, body = f"v{count}_int{8 * self.size}", KernelBuilder("transpose")
        size = count * self.size
        k.uses(Helper(vector, f"typedef {scalar} {vector} __attribute__((vector_size({size})));"))
        loaded = [body.name("row") for _ in range(min(self.block))]
        for i, name in enumerate(loaded):
            start = total(f"(const {scalar} *)x", times("x_step", i))
            body.line(f"{vector} {name};\nmemcpy(&{name}, {start}, {size});")
        if len(loaded).bit_count() == 1:
            results = _by_rounds(body, vector, loaded, count, weaves=rows >= columns)
        else:
            wanted = np.arange(rows * columns).reshape(columns, rows).T.reshape(-1, count)
            results = [_gathered(body, vector, loaded, lanes) for lanes in wanted]
        for i, name in enumerate(results):
            to = total(f"({scalar} *)y", times("y_step", i))
            body.line(f"memcpy({to}, &{name}, {size});")
        name = f"transpose_{columns}_by_{rows}_int{8 * self.size}"
        signature = f"void {name}(void *y, int y_step, const void *x, int x_step)"
        written = body.finish()
        k.uses(*written.helpers, function(signature, written.body, inline=len(loaded) <= 4))
        return name


def _is_quick(vectors: int) -> bool:
    """Says whether this many vectors are worth weaving. Only powers of two go by rounds."""
    return vectors in (2, 3, 4, 5, 6, 8)


def _by_rounds(
    k: KernelBuilder, vector: str, rows: Sequence[str], count: int, weaves: bool
) -> Sequence[str]:
    """Shuffles the vectors like a deck of cards, or undoes that, once for each halving of them."""
    half, lanes = len(rows) // 2, np.arange(2 * count)
    halves = lanes.reshape(2, -1).T.reshape(2, -1) if weaves else lanes.reshape(-1, 2).T
    for _ in range(half.bit_length()):
        if weaves:
            picks = [(rows[i], rows[i + half], own) for i in range(half) for own in halves]
        else:
            picks = [(rows[2 * i], rows[2 * i + 1], own) for own in halves for i in range(half)]
        rows = [
            k.let(f"const {vector}", "t", pick(k, vector, a, b, own.tolist()))
            for a, b, own in picks
        ]
    return rows


def _gathered(k: KernelBuilder, vector: str, rows: Sequence[str], wanted: Array) -> str:
    """Returns a vector of the wanted lanes, which count through all of the rows."""
    count = len(wanted)
    result, held = rows[0], wanted % count
    for number, row in enumerate(rows[1:], 1):
        lanes = np.where(wanted // count == number, count + wanted % count, held)
        result = k.let(f"const {vector}", "t", pick(k, vector, result, row, lanes.tolist()))
        held = np.arange(count)
    return result
