"""Defines tiles as a kernel's author sees them. Each operation records instructions."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tinsmith.ir import DType
from tinsmith.tile import lowering
from tinsmith.tile.index import SINGLE, Index, Span
from tinsmith.tile.program import COLUMN_REDUCTIONS, Local, Opcode, Place, Scalar
from tinsmith.tile.source import KernelError, require
from tinsmith.tile.trace import Handle

Operand: TypeAlias = "Tile | Scalar"
_Method: TypeAlias = Callable[["Tile", Operand], "Tile"]


def local_of(tile: object) -> Local:
    if not isinstance(tile, Tile):
        raise KernelError(f"expected a tile, and not {type(tile).__name__}")
    return tile._local


def _operand(operand: object) -> Local | Scalar:
    number = operand.item() if isinstance(operand, np.generic) else operand
    return number if isinstance(number, Index | int | float) else local_of(operand)


def _apply(opcode: Opcode, *operands: Operand) -> "Tile":
    return Tile(lowering.elementwise(opcode, *map(_operand, operands)))


def _binary(opcode: Opcode) -> tuple[_Method, _Method, _Method]:
    """Returns an operator's plain, swapped and in-place methods."""

    def in_place(self: "Tile", other: Operand) -> "Tile":
        lowering.elementwise(opcode, self._local, _operand(other), into=self._local)
        return self

    return lambda a, b: _apply(opcode, a, b), lambda a, b: _apply(opcode, b, a), in_place


class Tile(Handle):
    """A matrix on the chip, with a fixed capacity and a run-time valid region.

    Operators work on the valid region. A scalar, a single row and a single column broadcast.
    Dtypes never mix. A comparison gives a mask, for `where`.
    """

    __array_ufunc__ = None

    __add__, __radd__, __iadd__ = _binary(Opcode.ADD)
    __sub__, __rsub__, __isub__ = _binary(Opcode.SUB)
    __mul__, __rmul__, __imul__ = _binary(Opcode.MUL)
    __truediv__, __rtruediv__, __itruediv__ = _binary(Opcode.DIV)
    __lt__, __gt__ = _binary(Opcode.LESS)[:2]
    __le__, __ge__ = _binary(Opcode.LESS_EQUAL)[:2]
    __eq__ = _binary(Opcode.EQUAL)[0]  # type: ignore[assignment]
    __ne__ = _binary(Opcode.NOT_EQUAL)[0]  # type: ignore[assignment]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._local.dtype.numpy

    def __bool__(self) -> NoReturn:
        raise KernelError("a tile is neither true nor false\nChoose with `tile.where`.")

    def __neg__(self) -> "Tile":
        return _apply(Opcode.NEG, self)

    def __abs__(self) -> "Tile":
        return _apply(Opcode.ABS, self)

    def exp(self) -> "Tile":
        return _apply(Opcode.EXP, self)

    def log(self) -> "Tile":
        return _apply(Opcode.LOG, self)

    def sqrt(self) -> "Tile":
        return _apply(Opcode.SQRT, self)

    def rsqrt(self) -> "Tile":
        return _apply(Opcode.RSQRT, self)

    def to(self, dtype: DTypeLike) -> "Tile":
        """Converts to a vector tile of this dtype. Ties round to even, and integers saturate."""
        x, wanted = self._local, lowering.dtype_of(dtype)
        if x.place is Place.ACCUMULATOR:
            x = lowering.moved(x, Place.VECTOR)
        lowering.require_vector(x)
        require(x.dtype is not DType.BOOL, "a mask does not convert\nChoose with `tile.where`.")
        if x.dtype is not wanted:
            x = lowering.emit(Opcode.CONVERT, lowering.declare(wanted, x.rows, x.columns), x)
        return Tile(x)

    def assign(self, value: Operand) -> None:
        """Overwrites the valid region, with broadcasting. This carries a value between turns."""
        lowering.copy(self._local, _operand(value))

    def row_sum(self) -> "Tile":
        """Returns the sum of each row, as a single column."""
        return self._reduce(Opcode.ROW_SUM)

    def row_max(self) -> "Tile":
        return self._reduce(Opcode.ROW_MAX)

    def row_min(self) -> "Tile":
        return self._reduce(Opcode.ROW_MIN)

    def column_sum(self) -> "Tile":
        """Returns the sum of each column, as a single row."""
        return self._reduce(Opcode.COLUMN_SUM)

    def column_max(self) -> "Tile":
        return self._reduce(Opcode.COLUMN_MAX)

    def column_min(self) -> "Tile":
        return self._reduce(Opcode.COLUMN_MIN)

    def _reduce(self, opcode: Opcode) -> "Tile":
        x = self._local
        lowering.require_vector(x)
        lowering.require_computable(opcode, x.dtype)
        spans = (SINGLE, x.columns) if opcode in COLUMN_REDUCTIONS else (x.rows, SINGLE)
        return Tile(lowering.emit(opcode, lowering.declare(x.dtype, *spans), x))

    def transpose(self) -> "Tile":
        x = self._local
        lowering.require_vector(x)
        require(x.dtype is not DType.BOOL, "a mask does not transpose")
        result = lowering.declare(x.dtype, x.columns, x.rows)
        return Tile(lowering.emit(Opcode.TRANSPOSE, result, x))

    def __matmul__(self, other: "Tile") -> "Tile":
        """Multiplies into a new accumulator: int32 for int8 operands, and otherwise float32."""
        dtype = lowering.sum_dtype(self._local.dtype)
        total = accumulator(dtype.numpy, self._local.rows, local_of(other).columns)
        total.add_product(self, other)
        return total

    def add_product(self, left: "Tile", right: "Tile") -> None:
        """Adds `left @ right` to this accumulator."""
        lowering.add_product(self._local, local_of(left), local_of(right))


def _span(extent: Span | int) -> Span:
    if isinstance(extent, Span):
        return extent
    require(isinstance(extent, int), "a tile's extent is a span, or a Python integer")
    return Span(0, extent, extent)


def empty(dtype: DTypeLike, rows: Span | int, columns: Span | int) -> Tile:
    """Declares a vector tile that must be assigned before it is read."""
    return Tile(lowering.declare(lowering.dtype_of(dtype), _span(rows), _span(columns)))


def full(value: Operand, dtype: DTypeLike, rows: Span | int, columns: Span | int) -> Tile:
    """Makes a vector tile by repeating a scalar, a row or a column."""
    tile = empty(dtype, rows, columns)
    tile.assign(value)
    return tile


def accumulator(dtype: DTypeLike, rows: Span | int, columns: Span | int) -> Tile:
    """Declares a tile for a sum of products. It is unwritten until the first `add_product`."""
    spans = _span(rows), _span(columns)
    return Tile(lowering.declare(lowering.dtype_of(dtype), *spans, Place.ACCUMULATOR))


def positions(span: Span) -> Tile:
    """Returns the positions that the span covers, as a single row of int32."""
    row = lowering.declare(DType.INT32, SINGLE, span)
    return Tile(lowering.emit(Opcode.ARANGE, row, span.start))


def maximum(a: Operand, b: Operand) -> Tile:
    return _apply(Opcode.MAX, a, b)


def minimum(a: Operand, b: Operand) -> Tile:
    return _apply(Opcode.MIN, a, b)


def where(mask: Tile, a: Operand, b: Operand) -> Tile:
    """Picks `a` where the mask holds, and `b` elsewhere. The mask does not broadcast."""
    require(local_of(mask).dtype is DType.BOOL, "`where` takes a mask, which comparisons give")
    return _apply(Opcode.SELECT, mask, a, b)
