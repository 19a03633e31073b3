"""Defines kernels that move and pick elements."""

import math

import numpy as np
from numpy.typing import DTypeLike

from tinsmith import tile
from tinsmith.ir import Array, Shape
from tinsmith.tile import Axis, Span, Tile
from tinsmith.tile.index import Integer
from tinsmith.tile.library.maps import grid

_COPYING: list[Shape] = [(64, 256), (4, 4096)]
_NO_POSITION = 2.0**24
"""Positions are compared as float32, which is exact below this."""


@tile.kernel(capacity=(128, 128), tolerance=0, reference=lambda x: x.mT)
def transpose(
    rows: Axis, columns: Axis, *, dtype: DTypeLike = np.float16, batch: Shape = ()
) -> None:
    """Swaps the last two axes."""
    x = tile.input("x", dtype, *batch, rows, columns)
    y = tile.output("y", dtype, *batch, columns, rows)
    for leading in grid(batch):
        for r in rows:
            for c in columns:
                y[*leading, c, r] = x[*leading, r, c].transpose()


@tile.kernel(capacity=_COPYING, tolerance=0, reference=lambda x: x.swapaxes(-3, -2))
def split_heads(
    rows: Axis, columns: Axis, *, heads: int = 3, dtype: DTypeLike = np.float16, batch: Shape = ()
) -> None:
    """Transposes `[rows, heads, columns]` to `[heads, rows, columns]`."""
    x = tile.input("x", dtype, *batch, rows, heads, columns)
    y = tile.output("y", dtype, *batch, heads, rows, columns)
    for *leading, head in grid((*batch, heads)):
        for r in rows:
            for c in columns:
                y[*leading, head, r, c] = x[*leading, r, head, c]


@tile.kernel(
    capacity=_COPYING,
    tolerance=0,
    reference=lambda x, before, after: x[:, before : x.shape[1] - after],
)
def crop(
    rows: Axis, columns: Axis, *, before: int = 3, after: int = 2, dtype: DTypeLike = np.float16
) -> None:
    """Keeps `columns` of each row, and drops those `before` and `after` them."""
    x = tile.input("x", dtype, rows, before + columns.extent + after)
    y = tile.output("y", dtype, rows, columns)
    for r in rows:
        for c in columns:
            y[r, c] = x[r, c + before]


@tile.kernel(capacity=_COPYING, tolerance=0, reference=lambda *parts: np.concatenate(parts, -1))
def concat(
    rows: Axis, columns: Axis, *, others: Shape = (37,), dtype: DTypeLike = np.float16
) -> None:
    """Joins matrices side by side. The first has `columns`, and the rest the widths `others`."""
    widths: list[Integer] = [columns.extent, *others]
    parts = [tile.input(f"x{index}", dtype, rows, width) for index, width in enumerate(widths)]
    y = tile.output("y", dtype, rows, columns.extent + sum(others))
    for r in rows:
        start: Integer = 0
        for part, width in zip(parts, widths, strict=True):
            for c in columns.over(width):
                y[r, c + start] = part[r, c]
            start += width


@tile.kernel(capacity=(32, 1024), tolerance=0, reference=lambda table, indices: table[indices])
def gather(rows: Axis, columns: Axis, *, entries: int = 50, dtype: DTypeLike = np.float16) -> None:
    """Picks rows of a table, as an embedding does."""
    table = tile.input("table", dtype, entries, columns)
    indices = tile.input("indices", np.int32, rows)
    y = tile.output("y", dtype, rows, columns)
    for r in rows:
        picked = indices[r]
        for c in columns:
            y[r, c] = table.gather(picked, c)


def _top_k(x: Array, *, k: int) -> tuple[Array, Array]:
    padded = np.pad(x, ((0, 0), (0, k)), constant_values=-np.inf)
    order = np.argsort(-padded, -1, kind="stable")[:, :k]
    return np.take_along_axis(padded, order, -1), np.where(order < x.shape[1], order, -1)


@tile.kernel(capacity=(16, 256), tolerance=0, reference=_top_k)
def top_k(rows: Axis, columns: Axis, *, k: int = 4, dtype: DTypeLike = np.float16) -> None:
    """Finds each row's `k` largest, in order, and their positions. Equal values keep their order.

    NaN is never picked. A row that runs out gives -inf at position -1.
    """
    x = tile.input("x", dtype, rows, columns)
    values, indices = (
        tile.output("values", dtype, rows, k),
        tile.output("indices", np.int32, rows, k),
    )
    for r in rows:
        last, last_at = tile.full(math.inf, np.float32, r, 1), tile.full(-1, np.float32, r, 1)
        for rank in tile.steps(k):
            best = tile.full(-math.inf, np.float32, r, 1)
            best_at = tile.full(_NO_POSITION, np.float32, r, 1)
            for c in columns:
                top, top_at = _best_after(x[r, c].to(np.float32), r, c, last, last_at)
                earliest = tile.where(top < best, best_at, tile.minimum(best_at, top_at))
                best_at.assign(tile.where(top > best, top_at, earliest))
                best.assign(tile.maximum(best, top))
            values[r, rank] = best.to(dtype)
            indices[r, rank] = tile.where(best_at < _NO_POSITION, best_at, -1).to(np.int32)
            last.assign(best)
            last_at.assign(best_at)


def _best_after(x: Tile, rows: Span, columns: Span, last: Tile, last_at: Tile) -> tuple[Tile, Tile]:
    """Finds, in each row of a tile, the value that ranks next after `last`, and its position."""
    at = tile.full(tile.positions(columns).to(np.float32), np.float32, rows, columns)
    later = tile.where(at > last_at, at, _NO_POSITION)
    open_at = tile.where(x < last, at, tile.where(x <= last, later, _NO_POSITION))
    top = tile.where(open_at < _NO_POSITION, x, -math.inf).row_max()
    return top, tile.where(x >= top, open_at, _NO_POSITION).row_min()
