"""Cuts a matrix of numbers, as a table or a recording holds them, into a model's inputs.

A row of the matrix is either a whole sample, flattened, or one step in time with a column for each
channel. Consecutive steps are then cut into windows of the input's length.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, Shape
from tinsmith.ir.structure import Port

_ANNOTATIONS = {"", "index", "id", "t", "time", "timestamp", "label", "class", "target"}
"""Columns of these names are left out of a table that does not fit with them."""


def row_shape(port: Port) -> Shape:
    """Returns the shape of one row of the port's batch. A vector or a scalar has no batch."""
    return port.shape[1:] or port.shape


def windows(steps: Array, port: Port) -> Array | None:
    """Cuts `[steps, channels]` into rows of the port, or returns None if they do not fit."""
    shape, channels = row_shape(port), steps.shape[1]
    size = math.prod(shape)
    if not size or steps.size % size:
        return None
    if channels == 1 or channels in itertools.accumulate(reversed(port.shape), int.__mul__):
        return steps.reshape(-1, *shape)
    if channels == next((extent for extent in shape if extent != 1), 1):
        return steps.reshape(-1, size // channels, channels).swapaxes(1, 2).reshape(-1, *shape)
    return None


def as_inputs(matrix: Array, names: Sequence[str], ports: Sequence[Port]) -> tuple[Array, ...]:
    """Returns an array of rows for each port. `names` are the columns', if they have any."""
    names = [name.strip().casefold() for name in names]
    readings = [matrix]
    if kept := [index for index, name in enumerate(names) if name not in _ANNOTATIONS]:
        readings.append(matrix[:, kept])
    for parts in (_by_name(matrix, names, ports), *(_side_by_side(r, ports) for r in readings)):
        arrays = [windows(part, port) for part, port in zip(parts, ports, strict=False)]
        fitting = [array for array in arrays if array is not None]
        if len(fitting) == len(ports):
            return stacked_alike(fitting, ports)
    wanted = ", ".join(f"{port.name} of shape {port.shape}" for port in ports)
    raise InputError(
        f"its {len(matrix):,} rows of {matrix.shape[1]:,} numbers do not fit the input {wanted}.\n"
        "  Give a whole sample in each row, or a whole number of windows with a row for each step."
    )


def stacked_alike(arrays: Sequence[Array], ports: Sequence[Port]) -> tuple[Array, ...]:
    """Stacks all ports' numbers as whole samples if it can, and otherwise as rows of a batch.

    Text does not say whether `3` is a float, so whole numbers become floats for a float port.
    """
    pairs = list(zip(arrays, ports, strict=True))
    is_whole = not any(x.size % max(math.prod(port.shape), 1) for x, port in pairs)
    return tuple(
        x.reshape(-1, *(port.shape if is_whole else row_shape(port))).astype(
            np.float64 if port.dtype.is_float else x.dtype, copy=False
        )
        for x, port in pairs
    )


def _by_name(matrix: Array, names: Sequence[str], ports: Sequence[Port]) -> list[Array]:
    """Gives each of several ports the columns that have its name, perhaps with a number added."""
    stems = [{name, name.rstrip("0123456789[]").rstrip("_. ")} for name in names]
    columns = [
        [index for index, stem in enumerate(stems) if port.name.casefold() in stem]
        for port in ports
    ]
    return [matrix[:, own] for own in columns] if len(ports) > 1 and all(columns) else []


def _side_by_side(matrix: Array, ports: Sequence[Port]) -> list[Array]:
    """Gives each port the next columns, as many as one of its rows has elements."""
    if len(ports) == 1:
        return [matrix]
    ends = np.cumsum([math.prod(row_shape(port)) for port in ports])
    return np.split(matrix, ends[:-1], axis=1) if ends[-1] == matrix.shape[1] else []
