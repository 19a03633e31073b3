"""Describes the sizes of a model's inputs that may vary from call to call, within bounds.

A graph has static shapes. So it takes each input padded to its greatest shape, with the real
elements first along every axis, and then each size as an int32 scalar.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir.types import Array, Shape


@dataclass(frozen=True)
class SizedAxis:
    """An axis of an input, in the user's layout, whose extent is `size * scale + offset`."""

    input: int
    axis: int
    scale: int = 1
    offset: int = 0

    def extent(self, size: int) -> int:
        return size * self.scale + self.offset


@dataclass(frozen=True)
class NamedSize:
    """A size from `least` to `most`, both included, and the axes that follow it."""

    name: str
    least: int
    most: int
    axes: tuple[SizedAxis, ...]

    def read(self, shapes: Sequence[Shape], names: Sequence[str]) -> int:
        """Returns this size in a call whose inputs have these shapes and names."""
        found: dict[int, str] = {}
        for axis in self.axes:
            extent = shapes[axis.input][axis.axis]
            size, rest = divmod(extent - axis.offset, axis.scale)
            place = f"input {names[axis.input]}: axis {axis.axis} has {extent}"
            if rest or not self.least <= size <= self.most:
                steps = f" in steps of {axis.scale}" if axis.scale > 1 else ""
                raise InputError(
                    f"{place}, but it follows the size {self.name}, and must be from"
                    f" {axis.extent(self.least)} to {axis.extent(self.most)}{steps}"
                )
            found.setdefault(size, place)
        if len(found) > 1:
            raise InputError(
                f"{', and '.join(found.values())}, but both follow the size {self.name}"
            )
        return next(iter(found))


def shapes_at(
    sizes: Sequence[NamedSize], values: Sequence[int], shapes: Sequence[Shape]
) -> list[Shape]:
    """Returns the inputs' shapes with each size at its value."""
    changed = [list(shape) for shape in shapes]
    for size, value in zip(sizes, values, strict=True):
        for axis in size.axes:
            changed[axis.input][axis.axis] = axis.extent(value)
    return list(map(tuple, changed))


def padded(array: Array, shape: Shape, repeats: bool = False) -> Array:
    """Returns the array in a larger shape, followed by zeros or, with `repeats`, by itself."""
    if array.shape == shape:
        return array
    if repeats:
        amounts = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
        return np.pad(array, amounts, "wrap")
    result = np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def cropped(array: Array, shape: Sequence[int]) -> Array:
    """Returns a view of the leading elements along each axis."""
    return array[(*map(slice, shape), ...)]
