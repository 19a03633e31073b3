"""Exact sums from a `Dot` that saturates.

A vector of weights that could make it saturate (see `arithmetic/pairs.py`) is halved, and its other
half gets a step of its own after the main loop. That pays where such vectors are few.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.arithmetic.pairs import MOST_UNSAFE, unsafe_vectors
from tinsmith.kernels.code import Axes, Index, total
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.view import Array


def pays(dot: Dot, weights: Array) -> bool:
    """Says whether few enough of a layer's weights need halving for this dot to be faster."""
    if weights.shape[-1] % dot.depth:
        return False
    filters = weights.reshape(len(weights), -1)
    return bool(unsafe_vectors(filters, dot.lanes.count, dot.depth).mean() <= MOST_UNSAFE)


def _as_vectors(dot: Dot, weights: Array) -> Array:
    """`[groups, columns, depth]` as `[vectors of columns, steps, lanes, dot.depth]`."""
    padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % dot.lanes.count), (0, 0)])
    steps = weights.shape[2] // dot.depth
    return padded.reshape(-1, dot.lanes.count, steps, dot.depth).swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class CorrectionSteps:
    """The further steps. Those of vector `v` of the columns are `bounds[v]` to `bounds[v + 1]`."""

    dot: Dot
    weights: Array
    places: Array
    """Where each step's activations lie, from the start of a row."""
    bounds: Array

    @staticmethod
    def split_off(dot: Dot, weights: Array, depth: Axes) -> tuple[Array, "CorrectionSteps | None"]:
        """Returns what stays of `[groups, columns, depth]`, and the steps for the rest."""
        if not (dot.instruction and dot.instruction.saturates):
            return weights, None
        vectors = _as_vectors(dot, weights)
        unsafe = np.concatenate([unsafe_vectors(w, dot.lanes.count, dot.depth) for w in weights])
        if not unsafe.any():
            return weights, None
        halves = vectors[unsafe] // 2
        vectors[unsafe] -= halves
        groups, columns, size = weights.shape
        kept = vectors.swapaxes(1, 2).reshape(groups, -1, size)[:, :columns]
        extents, strides = zip(*depth, strict=True)
        places = np.dot(strides, np.unravel_index(unsafe.nonzero()[1] * dot.depth, extents))
        bounds = np.cumsum([0, *unsafe.sum(1)])
        return kept, CorrectionSteps(dot, halves, places.astype(np.int32), bounds.astype(np.int32))

    def add(
        self, k: KernelBuilder, sums: Sequence[Sequence[str]], rows: Sequence[Index], vector: Index
    ) -> None:
        """Adds them to a tile, whose columns start at this vector."""
        dot = self.dot
        weights, places = k.constant(self.weights, "halves"), k.constant(self.places, "places")
        bounds = k.constant(self.bounds, "bounds")
        for j, column in enumerate(zip(*sums, strict=True)):
            first, stop = (f"{bounds}[{total(vector, j + i)}]" for i in range(2))
            with k.loop("half", stop, first) as half:
                size = dot.lanes.count * dot.depth
                loaded = k.let("const vi", "b", dot.load(weights, f"{half} * {size}"))
                place = k.index("at", f"{places}[{half}]")
                for row, sum_ in zip(rows, column, strict=True):
                    k.line(f"{sum_} = {dot.add(sum_, dot.broadcast(str(row), place), loaded)};")
