"""Composes and inverts permutations, and works out which axes a reshape splits or merges."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from tinsmith.ir import Shape

Permutation: TypeAlias = tuple[int, ...]
T = TypeVar("T")


def permute(items: Sequence[T], permutation: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in permutation)


def inverse(permutation: Sequence[int]) -> Permutation:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def moves_nothing(shape: Shape, permutation: Sequence[int]) -> bool:
    """Tells whether transposing this shape leaves each element where it is in memory."""
    long_axes = [axis for axis in permutation if shape[axis] != 1]
    return long_axes == sorted(long_axes)


def swaps(shape: Shape, permutation: Sequence[int]) -> Iterator[Shape]:
    """Splits a transpose into steps, and yields the four-axis shape that each step sees.

    A step swaps the middle two axes, which brings forward the next run of axes that are in order.
    """
    wanted = [axis for axis in permutation if shape[axis] != 1]
    order = sorted(wanted)
    for first, axis in enumerate(wanted):
        if (begin := order.index(axis)) == first:
            continue
        end = begin + 1
        while end < len(order) and order[end] == wanted[first + end - begin]:
            end += 1
        parts = order[:first], order[first:begin], order[begin:end], order[end:]
        yield tuple(math.prod(permute(shape, part)) for part in parts)
        order = parts[0] + parts[2] + parts[1] + parts[3]


@dataclass(frozen=True)
class Factoring:
    """Two shapes as groupings of the same factors. An axis of extent 1 holds no factor."""

    factors: Shape
    before: tuple[range, ...]
    after: tuple[range, ...]


def factor(before: Shape, after: Shape) -> Factoring | None:
    """Describes a reshape as splits and then merges, or returns None, as for (2, 3) to (3, 2)."""
    if 0 in before:
        return None
    old, new = ([1, *itertools.accumulate(shape, operator.mul)] for shape in (before, after))
    cuts = sorted({*old, *new})
    if any(high % low for low, high in itertools.pairwise(cuts)):
        return None

    def groups(ends: list[int]) -> tuple[range, ...]:
        return tuple(range(*pair) for pair in itertools.pairwise(map(cuts.index, ends)))

    factors = tuple(high // low for low, high in itertools.pairwise(cuts))
    return Factoring(factors, groups(old), groups(new))


def factors_in_order(groups: Sequence[range], permutation: Sequence[int]) -> Permutation:
    """Returns the permutation of the factors that amounts to this permutation of their groups."""
    return tuple(itertools.chain.from_iterable(permute(groups, permutation)))


def reshape_first(permutation: Permutation, before: Shape, after: Shape) -> Permutation | None:
    """Returns the transpose that can follow the reshape to `after` instead of preceding it.

    None if the reshape merges axes that were not neighbours before the transpose.
    """
    factoring = factor(before, after)
    if factoring is None:
        return None
    places = inverse(factors_in_order(factoring.before, inverse(permutation)))
    spans = [permute(places, group) for group in factoring.after]
    if any(right != left + 1 for span in spans for left, right in itertools.pairwise(span)):
        return None

    def place(axis: int) -> int:
        # An axis of extent 1 could go anywhere. Leading ones stay, as a batch would, and any
        # other keeps to its right neighbour, as a spatial axis would.
        if not any(spans[: axis + 1]):
            return -1
        return next(span[0] for span in (*spans[axis:], *reversed(spans[:axis])) if span)

    return inverse(sorted(range(len(after)), key=place))
