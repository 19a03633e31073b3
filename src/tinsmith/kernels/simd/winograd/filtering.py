"""Derives the matrices of Winograd's minimal filtering along one axis, by Toom and Cook's method.

The taps are the coefficients of a polynomial, which is evaluated at a few places and at infinity.
Each of those is a *point*, and costs one multiplication.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

Matrix: TypeAlias = tuple[tuple[Fraction, ...], ...]

# By the number of points. Opposite places come together, as they share most of their sums.
_WHOLE_PLACES = {3: "0 1", 4: "0 1 -1", 5: "0 1 -1 2", 6: "0 1 -1 2 -2"}
# These round least in float32, where each has an error of -111 dB or less along one axis.
_REAL_PLACES = _WHOLE_PLACES | {
    6: "0 5/8 -5/8 3/2 -3/2",
    7: "1/4 -1/4 7/8 -7/8 7/4 -7/4",
    8: "0 1/2 -1/2 1 -1 2 -2",
    9: "1/4 -1/4 5/8 -5/8 9/8 -9/8 9/4 -9/4",
}
_MOST_OUTPUTS = 7


@dataclass(frozen=True, eq=False)
class WinogradTransform:
    """`outputs @ ((inputs @ d) * (weights @ g))` is `scale` times the correlation of `d` and `g`.

    A row of `weights` holds the powers of its point's place, at every `stride`th tap.
    """

    inputs: Matrix
    weights: Matrix
    outputs: Matrix
    scale: int = 1

    @property
    def points(self) -> int:
        return len(self.inputs)

    @property
    def span(self) -> int:
        """How many neighbouring inputs it reads."""
        return len(self.inputs[0])

    @property
    def size(self) -> int:
        """How many neighbouring outputs it gives."""
        return len(self.outputs)


@functools.cache
def transforms(taps: int, stride: int, is_float: bool) -> tuple[WinogradTransform, ...]:
    """Returns a filter's transforms, for each number of outputs that needs few enough points.

    A strided filter is a sum of plain ones, each of every `stride`th tap and input. Unless it
    `is_float`, every coefficient is an integer, so the transform holds in wrapping arithmetic too.
    """
    places = _REAL_PLACES if is_float else _WHOLE_PLACES
    sizes = [points + 1 - len(range(0, taps, stride)) for points in places if taps > stride]
    return tuple(_transform(n, taps, stride, is_float) for n in sizes if 1 < n <= _MOST_OUTPUTS)


def _transform(size: int, taps: int, stride: int, is_float: bool) -> WinogradTransform:
    places = _REAL_PLACES if is_float else _WHOLE_PLACES
    inputs, weights, columns = [], [], []
    for phase in range(stride):
        count = len(range(phase, taps, stride))
        if count == 1:
            points = [(_unit(i, size), _unit(0, 1), _unit(i, size)) for i in range(size)]
        else:
            points = _points(size, count, [Fraction(p) for p in places[size + count - 1].split()])
        for reads, powers, column in points:
            inputs.append(_spread(reads, phase, stride, (size - 1) * stride + taps))
            weights.append(_spread(powers, phase, stride, taps))
            columns.append(column)
    scale = 1 if is_float else math.lcm(*(c.denominator for column in columns for c in column))
    outputs = tuple(tuple(scale * c for c in row) for row in zip(*columns, strict=True))
    return WinogradTransform(tuple(inputs), tuple(weights), outputs, scale)


def _points(
    size: int, taps: int, places: Sequence[Fraction]
) -> list[tuple[list[Fraction], list[Fraction], list[Fraction]]]:
    """Returns each point's coefficients of the inputs and of the taps, and in the outputs."""
    points = []
    for place in places:
        others = [other for other in places if other != place]
        divisor = math.prod(place - other for other in others)
        powers = [place**n for n in range(max(size, taps))]
        points.append((_with_roots(others), powers[:taps], [p / divisor for p in powers[:size]]))
    return [*points, (_with_roots(places), _unit(taps - 1, taps), _unit(size - 1, size))]


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """Returns the coefficients of the monic polynomial with these roots, lowest power first."""
    product, zero = [Fraction(1)], Fraction(0)
    for root in roots:
        product = [a - root * b for a, b in zip([zero, *product], [*product, zero], strict=True)]
    return product


def _unit(index: int, length: int) -> list[Fraction]:
    return [Fraction(i == index) for i in range(length)]


def _spread(row: Sequence[Fraction], first: int, step: int, length: int) -> tuple[Fraction, ...]:
    placed = dict(zip(range(first, length, step), row, strict=False))
    return tuple(placed.get(i, Fraction(0)) for i in range(length))
