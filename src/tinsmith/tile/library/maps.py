"""Defines kernels for elementwise maps with broadcasting, and for reductions along one axis.

They compute in float32.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tinsmith import tile
from tinsmith.ir import Array, Shape
from tinsmith.tile import Axis, Tile
from tinsmith.tile.index import Integer
from tinsmith.tile.library.functions import FUNCTIONS
from tinsmith.tile.source import require

Item = TypeVar("Item")


def grid(shape: Shape) -> Iterator[tuple[Integer, ...]]:
    """Opens a run-time loop for each extent, and yields the loops' indices."""
    if not shape:
        yield ()
        return
    for first in tile.steps(shape[0]):
        for rest in grid(shape[1:]):
            yield first, *rest


def pinned(items: Sequence[Item], axes: Sequence[int], value: int) -> list[Item | int]:
    """Puts `value` at these axes of a shape or of subscripts, for an operand that broadcasts."""
    return [value if axis in axes else item for axis, item in enumerate(items)]


def _elementwise(*operands: Array, function: str) -> Array:
    return FUNCTIONS[function].on_arrays(*operands)


@tile.kernel(capacity=[(16, 256), (1, 4096)], reference=_elementwise)
def elementwise(
    rows: Axis,
    columns: Axis,
    *,
    function: str = "add",
    dtype: DTypeLike = np.float16,
    operand_dtypes: Sequence[DTypeLike] = (),
    batch: Shape = (),
    broadcast: Sequence[Sequence[int]] = (),
) -> None:
    """Applies a function. `broadcast` lists, for each operand, its axes of extent 1."""
    require(function in FUNCTIONS, f"the function is one of {', '.join(FUNCTIONS)}")
    arity = FUNCTIONS[function].arity
    singles = broadcast or [()] * arity
    shape: list[Axis | int] = [*batch, rows, columns]
    operands = [
        tile.input(name, own, *pinned(shape, axes, 1))
        for name, own, axes in zip("abc", operand_dtypes or [dtype] * arity, singles, strict=False)
    ]
    y = tile.output("y", dtype, *shape)
    for leading in grid(batch):
        for r in rows:
            for c in columns:
                values = []
                for x, axes in zip(operands, singles, strict=True):
                    part = x.load(*pinned((*leading, r, c), axes, 0)).to(np.float32)
                    repeats = any(axis >= len(batch) for axis in axes)
                    values.append(tile.full(part, np.float32, r, c) if repeats else part)
                y[*leading, r, c] = FUNCTIONS[function].on_tiles(*values).to(dtype)


@dataclass(frozen=True)
class _Reduction:
    identity: float
    combine: Callable[[Tile, Tile], Tile]
    of_rows: Callable[[Tile], Tile]
    of_columns: Callable[[Tile], Tile]


_SUM = _Reduction(0, Tile.__add__, Tile.row_sum, Tile.column_sum)
REDUCTIONS = {
    "sum": _SUM,
    "mean": _SUM,
    "max": _Reduction(-math.inf, tile.maximum, Tile.row_max, Tile.column_max),
    "min": _Reduction(math.inf, tile.minimum, Tile.row_min, Tile.column_min),
}


def _reduction(name: str) -> _Reduction:
    require(name in REDUCTIONS, f"the reduction is one of {', '.join(REDUCTIONS)}")
    return REDUCTIONS[name]


@tile.kernel(
    capacity=[(16, 1024), (1, 16384)],
    reference=lambda x, reduction: getattr(np, reduction)(x, -1, keepdims=True),
)
def reduce_rows(
    rows: Axis, columns: Axis, *, reduction: str = "sum", dtype: DTypeLike = np.float16
) -> None:
    """Computes the sum, mean, max or min of each row."""
    how = _reduction(reduction)
    x, y = tile.input("x", dtype, rows, columns), tile.output("y", dtype, rows, 1)
    for r in rows:
        total = tile.full(how.identity, np.float32, r, 1)
        for c in columns:
            total.assign(how.combine(total, how.of_rows(x[r, c].to(np.float32))))
        y[r, 0] = (total / columns.extent if reduction == "mean" else total).to(dtype)


@tile.kernel(
    capacity=(64, 256), reference=lambda x, reduction: getattr(np, reduction)(x, -2, keepdims=True)
)
def reduce_columns(
    rows: Axis,
    columns: Axis,
    *,
    reduction: str = "sum",
    dtype: DTypeLike = np.float16,
    batch: Shape = (),
) -> None:
    """Computes the sum, mean, max or min of each column."""
    how = _reduction(reduction)
    x = tile.input("x", dtype, *batch, rows, columns)
    y = tile.output("y", dtype, *batch, 1, columns)
    for leading in grid(batch):
        for c in columns:
            total = tile.full(how.identity, np.float32, 1, c)
            for r in rows:
                total.assign(how.combine(total, how.of_columns(x[*leading, r, c].to(np.float32))))
            y[*leading, 0, c] = (total / rows.extent if reduction == "mean" else total).to(dtype)
