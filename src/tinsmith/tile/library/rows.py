"""Defines the kernels that read each row more than once: norms and softmax, in float32."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from tinsmith import tile
from tinsmith.ir import Array, Shape
from tinsmith.tile import Axis, Span, Tensor, Tile

LOWEST = float(np.finfo(np.float32).min)
"""Where a running maximum starts, so that subtracting it from -inf gives no NaN."""


@dataclass(frozen=True)
class RowBlock:
    """A tile's worth of rows. What `held` has is on the chip, and the rest is loaded each time."""

    rows: Span
    columns: Axis
    x: Tensor
    held: Mapping[Tensor, Tile]

    def __iter__(self) -> Iterator[tuple[Span, Tile]]:
        """Yields each span of the columns, with its values as float32."""
        if self.held:
            yield self.columns.whole, self.held[self.x].to(np.float32)
        else:
            for span in self.columns:
                yield span, self.x[self.rows, span].to(np.float32)

    def parameter(self, vector: Tensor, span: Span) -> Tile:
        return (self.held[vector] if self.held else vector[span]).to(np.float32)

    def column(self, value: float) -> Tile:
        """Makes a single column that holds this number for each row."""
        return tile.full(value, np.float32, self.rows, 1)


def row_blocks(rows: Axis, columns: Axis, x: Tensor, *parameters: Tensor) -> Iterator[RowBlock]:
    """Loops over the rows of `x`. If a row fits one tile, no byte is loaded twice."""
    with tile.when(columns.extent <= columns.tile):
        held = {vector: vector[columns.whole] for vector in parameters}
        for span in rows:
            yield RowBlock(span, columns, x, held | {x: x[span, columns.whole]})
    with tile.when(columns.extent > columns.tile):
        for span in rows:
            yield RowBlock(span, columns, x, {})


def _capacities(elements: int) -> list[Shape]:
    """Returns two capacities: one for many short rows, and one for a single long row."""
    return [(16, elements // 16), (1, elements)]


def _rms_norm(x: Array, weight: Array | float = 1.0, *, epsilon: float) -> Array:
    return np.asarray(x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon) * weight)


@tile.kernel(
    capacity=lambda dtype: _capacities(32768 // np.dtype(dtype).itemsize), reference=_rms_norm
)
def rms_norm(
    rows: Axis,
    columns: Axis,
    *,
    dtype: DTypeLike = np.float16,
    epsilon: float = 1e-6,
    weighted: bool = False,
) -> None:
    """Divides each row by its root mean square, then by option scales each column."""
    x = tile.input("x", dtype, rows, columns)
    weights = [tile.input("weight", dtype, columns)] if weighted else []
    y = tile.output("y", dtype, rows, columns)
    for block in row_blocks(rows, columns, x, *weights):
        squares = block.column(0)
        for _, values in block:
            squares += (values * values).row_sum()
        scale = (squares / columns.extent + epsilon).rsqrt()
        for span, values in block:
            result = values * scale
            for weight in weights:
                result *= block.parameter(weight, span)
            y[block.rows, span] = result.to(dtype)


def _layer_norm(x: Array, weight: Array, bias: Array, *, epsilon: float) -> Array:
    return np.asarray(_rms_norm(x - x.mean(-1, keepdims=True), weight, epsilon=epsilon) + bias)


@tile.kernel(
    capacity=lambda dtype: _capacities(16384 // np.dtype(dtype).itemsize), reference=_layer_norm
)
def layer_norm(
    rows: Axis, columns: Axis, *, dtype: DTypeLike = np.float16, epsilon: float = 1e-5
) -> None:
    """Standardizes each row, then scales and shifts each column."""
    x = tile.input("x", dtype, rows, columns)
    weight, bias = tile.input("weight", dtype, columns), tile.input("bias", dtype, columns)
    y = tile.output("y", dtype, rows, columns)
    for block in row_blocks(rows, columns, x, weight, bias):
        mean, drift, squares = block.column(0), block.column(0), block.column(0)
        for _, values in block:
            mean += values.row_sum()
        mean /= columns.extent
        # The drift is the mean's rounding error, which would swamp a row of nearly equal values.
        for _, values in block:
            centred = values - mean
            drift += centred.row_sum()
            squares += (centred * centred).row_sum()
        drift /= columns.extent
        scale = (tile.maximum(squares / columns.extent - drift * drift, 0) + epsilon).rsqrt()
        for span, values in block:
            result = (values - mean - drift) * scale * block.parameter(weight, span)
            y[block.rows, span] = (result + block.parameter(bias, span)).to(dtype)


def softmax_reference(x: Array, *, log: bool = False) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    logarithm = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return np.asarray(logarithm if log else np.exp(logarithm))


@tile.kernel(capacity=_capacities(16384), reference=softmax_reference)
def softmax(rows: Axis, columns: Axis, *, dtype: DTypeLike = np.float16, log: bool = False) -> None:
    """Computes the softmax of each row, or its logarithm."""
    x, y = tile.input("x", dtype, rows, columns), tile.output("y", dtype, rows, columns)
    for block in row_blocks(rows, columns, x):
        best, total = block.column(LOWEST), block.column(0)
        for _, values in block:
            latest = tile.maximum(best, values.row_max())
            total.assign(total * (best - latest).exp() + (values - latest).exp().row_sum())
            best.assign(latest)
        for span, values in block:
            shifted = values - best
            y[block.rows, span] = (shifted - total.log() if log else shifted.exp() / total).to(
                dtype
            )
