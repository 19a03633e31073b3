"""Follows the arithmetic that an ONNX file does on shapes, where some sizes vary within bounds.

Each element of a small tensor that depends only on those sizes gets a *table*: its value for every
combination of them. The table says exactly whether the element is fixed, how large it can be, and
whether two elements are always equal.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinsmith.errors import InputError
from tinsmith.frontends.onnx.known import producers
from tinsmith.ir import Array, Builder, DType, Node, Op, Origin, Value, constant, evaluate
from tinsmith.ir.sizes import NamedSize
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import BoundedBuilder
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Broadcast, Concat, Reshape, Slice, Transpose
from tinsmith.ops.reduction import Reduce, Reduction

_MOST_ELEMENTS = 16
_LARGEST_TABLE = 1 << 24


class Extent(NamedTuple):
    """The greatest extent of an axis, and its real size as an int32 scalar unless that is fixed."""

    bound: int
    size: Value | None


class SizeTables:
    """Holds the tables of a graph's small tensors. Each table has one axis for each size."""

    def __init__(self, sizes: Sequence[NamedSize], values: Sequence[Value]) -> None:
        self._rank = len(sizes)
        self._tables: dict[Value, list[Array] | None] = {}
        self._sizes: dict[object, Value] = {}
        grids = np.ix_(*(np.arange(size.least, size.most + 1, dtype=np.int32) for size in sizes))
        for value, grid in zip(values, grids, strict=True):
            self._tables[value], self._sizes[_key(grid)] = [grid], value

    def tables(self, x: Value) -> list[Array] | None:
        """Returns a table for each element, in row-major order, or None if `x` depends on data."""
        for node in producers(x, lambda v: v in self._tables or v.type.size > _MOST_ELEMENTS):
            operands = [found for found in map(self._found, node.inputs) if found]
            is_known = len(operands) == len(node.inputs) and len(node.outputs) == 1
            results = _computed(node, operands) if is_known else None
            self._tables.update(dict.fromkeys(node.outputs, results))
        return self._found(x)

    def extent(self, b: Builder, number: Value) -> Extent | None:
        """Returns a scalar as an extent, or None if it depends on data or may be below 1."""
        (table,) = self.tables(number) or [np.zeros(1)]
        if table.min() == table.max() and self.tables(number):
            return Extent(int(table.max()), None)
        if table.min() < 1 or table.max() >= 2**31:
            return None
        if _key(table) not in self._sizes:
            self._sizes[_key(table)] = c.cast(b, c.reshape(b, number, ()), DType.INT32)
        return Extent(int(table.max()), self._sizes[_key(table)])

    def settled(self, b: BoundedBuilder, x: Value) -> Value:
        """Returns a constant if `x` is the same at all sizes, and else `x` with tight bounds.

        Sizes that are always equal become one value, so that nothing compares them at run time.
        """
        if x.data is None and (tables := self.tables(x)) and all(t.size == 1 for t in tables):
            return constant(np.reshape(tables, x.shape), x.dtype)
        for axis, size in enumerate(b.sizes(x)):
            if size and (extent := self.extent(b, size)):
                x = b.with_size(b.with_bound(x, axis, extent.bound), axis, extent.size)
        return x

    def _found(self, x: Value) -> list[Array] | None:
        if x.data is not None and x.type.size <= _MOST_ELEMENTS and not x.type.quantization:
            return [number.reshape((1,) * self._rank) for number in x.data.reshape(-1, 1)]
        return self._tables.get(x)


def _key(table: Array) -> object:
    return table.shape, table.astype(np.int64).tobytes()


def _narrowed(table: Array) -> Array:
    """Drops the sizes that a table does not depend on."""
    for axis in range(table.ndim):
        first = table.take([0], axis)
        table = first if (table == first).all() else table
    return table


def _applied(op: Op, operands: Sequence[Array]) -> Array:
    return evaluate(Node(op, list(map(constant, operands)), Origin()), operands)[0]


def _computed(node: Node[Op], operands: list[list[Array]]) -> list[Array] | None:
    """Computes elementwise nodes on the tables, and moves tables about by their positions."""
    op, tables = node.op, [table for operand in operands for table in operand]
    starts = np.cumsum([0, *map(len, operands)])
    places = [
        np.arange(x.type.size).reshape(x.shape) + at
        for x, at in zip(node.inputs, starts, strict=False)
    ]
    if math.prod(np.broadcast_shapes(*(table.shape for table in tables))) > _LARGEST_TABLE:
        return None
    try:
        if isinstance(op, Elementwise) and not any(
            x.type.quantization for x in (*node.inputs, node.output)
        ):
            columns = zip(*(each.ravel() for each in np.broadcast_arrays(*places)), strict=True)
            return [_narrowed(_applied(op, [tables[i] for i in column])) for column in columns]
        if isinstance(op, Take) and all(table.size == 1 for table in operands[1]):
            places[1] = np.reshape(operands[1], places[1].shape)
        elif (
            isinstance(op, Reduce) and op.reduction is Reduction.PROD and node.output.type.size == 1
        ):
            return [_narrowed(functools.reduce(np.multiply, tables))]
        elif not isinstance(op, Reshape | Transpose | Broadcast | Slice | Concat):
            return None
        return [tables[place] for place in _applied(op, places).ravel()]
    except InputError:  # An index is out of range, or a divisor is zero, at some size.
        return None
