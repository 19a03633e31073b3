"""Defines global tensors as a kernel's author sees them. Inputs are read, and outputs written."""

from dataclasses import replace
from typing import TypeAlias

from numpy.typing import DTypeLike

from tinsmith.ir import DType
from tinsmith.tile import lowering
from tinsmith.tile.index import Integer, Span
from tinsmith.tile.program import Global, Opcode, Place, TensorWindow
from tinsmith.tile.source import current_source, require
from tinsmith.tile.tiles import Tile, local_of
from tinsmith.tile.trace import Axis, active, require_name

Subscript: TypeAlias = Span | Integer


class GlobalTensor:
    """A row-major tensor in global memory, with one subscript for each axis.

    The last subscript gives a tile's columns. One other may be a span, and gives its rows.
    """

    def __init__(self, tensor: Global) -> None:
        self._tensor = tensor

    def __getitem__(self, subscripts: Subscript | tuple[Subscript, ...]) -> Tile:
        return self.load(*_as_tuple(subscripts))

    def load(
        self, *subscripts: Subscript, place: Place = Place.VECTOR, transposed: bool = False
    ) -> Tile:
        """Operands of a product go to `Place.MATRIX`, the only place that can load transposed."""
        self._require_input()
        require(place in (Place.VECTOR, Place.MATRIX), "loads go to Place.VECTOR or Place.MATRIX")
        require(place is Place.MATRIX or not transposed, "only Place.MATRIX loads transposed")
        window = replace(self._window(subscripts), transposed=transposed)
        spans = (window.columns, window.rows) if transposed else (window.rows, window.columns)
        result = lowering.declare(self._tensor.dtype, *spans, place)
        return Tile(lowering.emit(Opcode.LOAD, result, window=window))

    def gather(self, indices: Tile, columns: Span) -> Tile:
        """Loads these columns of the rows that a single row of int32 names."""
        self._require_input()
        row = local_of(indices)
        lowering.require_vector(row)
        require(row.dtype is DType.INT32 and row.rows.is_single, "indices are one row of int32")
        window = self._window((0, columns))
        result = lowering.declare(self._tensor.dtype, row.columns, window.columns)
        return Tile(lowering.emit(Opcode.GATHER, result, row, window=window))

    def __setitem__(self, subscripts: Subscript | tuple[Subscript, ...], value: Tile) -> None:
        """Stores a vector tile, or an accumulator, which may round to float16 on its way."""
        tensor, tile = self._tensor, local_of(value)
        require(tensor in active().outputs, f"{tensor.name} is an input, and cannot be written")
        summed = tile.place is Place.ACCUMULATOR
        if not summed:
            lowering.require_vector(tile)
        require(
            tile.dtype is tensor.dtype
            or (summed and tile.dtype.is_float and tensor.dtype.is_float),
            f"{tensor.name} holds {tensor.dtype.value}, and the tile {tile.dtype.value}\n"
            "Convert it with `.to`.",
        )
        window = self._window(_as_tuple(subscripts))
        lowering.require_same_room(window.rows, tile.rows, "the rows of the window and the tile")
        lowering.require_same_room(
            window.columns, tile.columns, "the columns of the window and the tile"
        )
        lowering.emit(Opcode.STORE, tile, window=window)

    def _require_input(self) -> None:
        name = self._tensor.name
        require(self._tensor in active().inputs, f"{name} is an output, and cannot be read")

    def _window(self, subscripts: tuple[Subscript, ...]) -> TensorWindow:
        name, rank = self._tensor.name, len(self._tensor.shape)
        require(len(subscripts) == rank, f"{name} takes {rank} subscripts, not {len(subscripts)}")
        known = all(isinstance(subscript, Span | Integer) for subscript in subscripts)
        require(known, "a subscript is a span or an integer\nLoop over an axis, or use `.whole`.")
        rows = [axis for axis in range(rank - 1) if isinstance(subscripts[axis], Span)]
        require(len(rows) <= 1, "a tile has two axes, so only one span may come before the last")
        spans = tuple(s if isinstance(s, Span) else Span(s, 1, 1) for s in subscripts)
        return TensorWindow(self._tensor, spans, rows[0] if rows else None)


def _as_tuple(subscripts: Subscript | tuple[Subscript, ...]) -> tuple[Subscript, ...]:
    return subscripts if isinstance(subscripts, tuple) else (subscripts,)


def _declare(
    group: list[Global], name: str, dtype: DTypeLike, shape: tuple[Axis | Integer, ...]
) -> GlobalTensor:
    trace = active()
    require_name(name)
    require(len(trace.scopes) == 1, "tensors are declared outside loops and branches")
    taken = any(tensor.name == name for tensor in (*trace.inputs, *trace.outputs))
    require(not taken, f"there is a tensor called {name} already")
    extents = tuple(extent.extent if isinstance(extent, Axis) else extent for extent in shape)
    known = extents and all(isinstance(extent, Integer) for extent in extents)
    require(known, "a tensor has one extent or more, each an axis or an integer")
    trace.require_in_scope(*extents)
    group.append(Global(name, lowering.dtype_of(dtype), extents, current_source()))
    return GlobalTensor(group[-1])


def input(name: str, dtype: DTypeLike, *shape: Axis | Integer) -> GlobalTensor:
    """Declares the kernel's next input."""
    return _declare(active().inputs, name, dtype, shape)


def output(name: str, dtype: DTypeLike, *shape: Axis | Integer) -> GlobalTensor:
    """Declares the kernel's next output. The kernel must write each of its elements once."""
    return _declare(active().outputs, name, dtype, shape)
