"""Defines sampling at coordinates that are known only at run time."""

import functools
import itertools
import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from tinsmith.ir import Builder, Composite, DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison, UnaryFunction, require_plain
from tinsmith.ops.indexing import Take


class Blend(Enum):
    """Says how the elements around a coordinate are interpolated."""

    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"


class Outside(Enum):
    """Says what a coordinate beyond the edges reads."""

    ZEROS = "zeros"
    BORDER = "border"
    REFLECTION = "reflection"


# Keys' cubic with a = -0.75: for each of four taps, its weight as a polynomial in the fraction.
CUBIC_WEIGHTS = (
    (-0.75, 1.5, -0.75, 0.0),
    (1.25, -2.25, 0.0, 1.0),
    (-1.25, 1.5, 0.75, 0.0),
    (0.75, -0.75, 0.0, 0.0),
)


@dataclass(frozen=True)
class GridSample(Composite):
    """Samples `[batch, *spatial, channels]` at a grid of `[batch, *places, axes]` coordinates.

    Coordinates name the last spatial axis first, and run from -1 to 1: between the outer
    elements' centres if `corners`, and between their far edges otherwise. It stays whole so that
    coordinates are never quantized.
    """

    blend: Blend
    outside: Outside
    corners: bool

    def expand(self, b: Builder, x: Value, grid: Value) -> Value:
        require_plain(x.type, grid.type)
        require(x.dtype.is_float and x.rank == grid.rank >= 3, "the grid differs in rank")
        batch, *extents, channels = x.shape
        require((grid.shape[0], grid.shape[-1]) == (batch, len(extents)), "the grid does not fit")
        require(0 < x.type.size < 2**31, "the input is empty, or too large to index")
        dtype = DType.FLOAT32 if x.dtype is DType.FLOAT16 else x.dtype
        rows = c.reshape(b, c.cast(b, x, dtype), (batch * math.prod(extents), channels))
        points = c.reshape(
            b, c.cast(b, grid, dtype), (batch, math.prod(grid.shape[1:-1]), len(extents))
        )
        axes = [
            self._taps(b, c.narrow(b, points, 2, len(extents) - 1 - axis, 1), extent)
            for axis, extent in enumerate(extents)
        ]
        terms = []
        for taps in itertools.product(*axes):
            row = constant(np.arange(batch).reshape(-1, 1, 1), DType.INT32)
            for (index, _), extent in zip(taps, extents, strict=True):
                row = c.add(b, c.mul(b, row, extent), index)
            share = functools.reduce(functools.partial(c.mul, b), (share for _, share in taps))
            terms.append(c.mul(b, b.add(Take(0), rows, c.reshape(b, row, row.shape[:2])), share))
        total = functools.reduce(functools.partial(c.add, b), terms)
        return c.cast(b, c.reshape(b, total, (*grid.shape[:-1], channels)), x.dtype)

    def _taps(self, b: Builder, coordinate: Value, extent: int) -> list[tuple[Value, Value]]:
        """Returns the index and the weight of each tap along one axis."""
        shifted = c.add(b, coordinate, 1)
        if self.corners:
            place = c.mul(b, shifted, (extent - 1) / 2)
        else:
            place = c.sub(b, c.mul(b, shifted, extent / 2), 0.5)
        if self.blend is not Blend.CUBIC:
            place = self._folded(b, place, extent)
        if self.blend is Blend.NEAREST:
            nearest = c.unary(b, UnaryFunction.ROUND, place)
            return [_tap(b, nearest, c.scalar(1, place), extent)]
        low = c.unary(b, UnaryFunction.FLOOR, place)
        fraction = c.sub(b, place, low)
        if self.blend is Blend.LINEAR:
            high = c.add(b, low, 1)
            return [_tap(b, low, c.sub(b, 1, fraction), extent), _tap(b, high, fraction, extent)]
        return [
            _tap(b, self._folded(b, c.add(b, low, offset), extent), _horner(b, fraction, w), extent)
            for offset, w in enumerate(CUBIC_WEIGHTS, -1)
        ]

    def _folded(self, b: Builder, place: Value, extent: int) -> Value:
        if self.outside is Outside.ZEROS:
            return place
        if self.outside is Outside.REFLECTION and extent > 1:
            low, span = (0.0, extent - 1) if self.corners else (-0.5, extent)
            phase = c.binary(b, BinaryFunction.REMAINDER, c.sub(b, place, low), 2 * span)
            place = c.sub(b, span + low, c.unary(b, UnaryFunction.ABS, c.sub(b, phase, span)))
        return b.add(Clamp(0.0, extent - 1.0), place)


def _tap(b: Builder, place: Value, weight: Value, extent: int) -> tuple[Value, Value]:
    """Returns a tap's index and weight. Outside the axis, or at NaN, both are 0."""
    inside = c.compare(b, Comparison.EQUAL, place, b.add(Clamp(0.0, extent - 1.0), place))
    return c.cast(b, c.select(b, inside, place, 0), DType.INT32), c.select(b, inside, weight, 0)


def _horner(b: Builder, x: Value, coefficients: tuple[float, ...]) -> Value:
    total = c.scalar(coefficients[0], x)
    for coefficient in coefficients[1:]:
        total = c.add(b, c.mul(b, total, x), coefficient)
    return total
