"""Checks operands, and turns each operation of the language into instructions that PTO has."""

import numpy as np
from numpy.typing import DTypeLike

from tinsmith.ir import DType
from tinsmith.tile.index import SINGLE, Index, Span
from tinsmith.tile.program import (
    ARITHMETIC,
    BLOCK_BYTES,
    COMPARISONS,
    ROW_REDUCTIONS,
    Instruction,
    Local,
    Opcode,
    Place,
    Scalar,
    TensorWindow,
)
from tinsmith.tile.source import current_source, require
from tinsmith.tile.trace import active

_DTYPES = (DType.FLOAT16, DType.FLOAT32, DType.INT8, DType.INT32)
_FLOAT_ONLY = {Opcode.EXP, Opcode.LOG, Opcode.SQRT, Opcode.RSQRT, Opcode.DIV}
_COMMUTATIVE = {Opcode.ADD, Opcode.MUL, Opcode.MAX, Opcode.MIN}
_BOX = 16
_LONGEST_PRODUCT = 4095

Operand = Local | Scalar


def dtype_of(dtype: DTypeLike) -> DType:
    name = np.dtype(dtype).name
    names = [known.value for known in _DTYPES]
    require(name in names, f"tiles hold {', '.join(names)}, and not {name}")
    return DType(name)


def declare(dtype: DType, rows: Span, columns: Span, place: Place = Place.VECTOR) -> Local:
    """Declares a new tile, after checking that its capacity is aligned."""
    row_multiple, column_multiple = 1, BLOCK_BYTES // dtype.itemsize
    if place is not Place.VECTOR:
        row_multiple = column_multiple = max(_BOX, column_multiple)
        longest = max(rows.capacity, columns.capacity)
        require(longest <= _LONGEST_PRODUCT, f"a product's extents end at {_LONGEST_PRODUCT}")
    elif columns.is_single or dtype is DType.BOOL:
        column_multiple = 1
    require(
        rows.capacity % row_multiple == 0 and columns.capacity % column_multiple == 0,
        f"a capacity of {rows.capacity}x{columns.capacity} is not aligned: {dtype.value} tiles in "
        f"the {place.value} buffer are multiples of {row_multiple}x{column_multiple}",
    )
    trace = active()
    local = Local(f"t{trace.number('tile')}", dtype, place, rows, columns, current_source())
    trace.declare(local)
    return local


def emit(
    opcode: Opcode, tile: Local, *operands: Operand, window: TensorWindow | None = None
) -> Local:
    scratch = _scratch(opcode, tile, operands)
    active().add(Instruction(opcode, tile, operands, current_source(), window, scratch))
    return tile


def _scratch(opcode: Opcode, result: Local, operands: tuple[Operand, ...]) -> Local | None:
    match operands:
        case (Local() as x,) if opcode in ROW_REDUCTIONS:
            # The device first folds a row in half, in pieces of 256 bytes.
            whole = x.stored_columns
            half = whole // 2 if whole * x.dtype.itemsize % 512 == 0 else whole
            return declare(x.dtype, x.rows, Span(0, half, half))
        case (Local() as x,) if opcode is Opcode.TRANSPOSE:
            return declare(x.dtype, x.rows, x.columns)
        case (_, Local() as y) if opcode in ARITHMETIC and y.is_column_for(result):
            block = BLOCK_BYTES // y.dtype.itemsize
            return declare(y.dtype, y.rows, Span(0, block, block))
    return declare(DType.INT32, SINGLE, Span(0, 16, 16)) if opcode is Opcode.SELECT else None


def require_same_room(a: Span, b: Span, what: str) -> None:
    same = (a.capacity, a.is_single) == (b.capacity, b.is_single)
    require(same, f"{what} differ in capacity: {a.capacity} and {b.capacity}")


def require_vector(*tiles: Local) -> None:
    for tile in tiles:
        advice = "\nMove it with `.to(dtype)`, or add to it with `add_product`."
        require(
            tile.place is Place.VECTOR,
            f"this needs a vector tile, and not one in the {tile.place.value} buffer"
            + (advice if tile.place is Place.ACCUMULATOR else ""),
        )


def require_computable(opcode: Opcode, dtype: DType) -> None:
    defined = dtype.is_float or (dtype is DType.INT32 and opcode not in _FLOAT_ONLY)
    require(defined, f"{opcode.value} is not defined on {dtype.value}\nConvert it with `.to`.")


def _require_fit(operand: Operand, dtype: DType) -> None:
    if isinstance(operand, Local):
        cause = f"the operands are {dtype.value} and {operand.dtype.value}"
        require(operand.dtype is dtype, f"{cause}\nConvert one with `.to`.")
    elif not dtype.is_float and not isinstance(operand, Index):
        low, high = dtype.limits
        require(
            isinstance(operand, int) and low <= operand <= high, f"{operand} is no {dtype.value}"
        )


def _broadcast(spans: list[Span], what: str) -> Span:
    wide = [span for span in spans if not span.is_single]
    for span in wide[1:]:
        require_same_room(wide[0], span, f"the operands' {what}")
    return wide[0] if wide else SINGLE


def copy(result: Local, operand: Operand) -> Local:
    """Fills a vector tile with a scalar, a row, a column or a tile."""
    _require_fit(operand, result.dtype)
    require_vector(result)
    require(result.dtype is not DType.BOOL, "a mask is neither copied nor broadcast")
    if isinstance(operand, Local):
        require_vector(operand)
        for span, room in (operand.rows, result.rows), (operand.columns, result.columns):
            if not span.is_single:
                require_same_room(room, span, "the tile and its new value")
        if operand.is_row_for(result) and operand.is_column_for(result):
            operand = emit(Opcode.COPY, declare(result.dtype, SINGLE, result.columns), operand)
    return emit(Opcode.COPY, result, operand)


def _expanded(operand: Operand, dtype: DType, rows: Span, columns: Span) -> Local:
    if isinstance(operand, Local):
        layout = (operand.rows.is_single, operand.columns.is_single)
        if layout == (rows.is_single, columns.is_single):
            return operand
    return copy(declare(dtype, rows, columns), operand)


def elementwise(opcode: Opcode, *operands: Operand, into: Local | None = None) -> Local:
    """Applies an opcode, with broadcasting. The first operand of a select is its mask."""
    tiles = [operand for operand in operands if isinstance(operand, Local)]
    values = operands[1:] if opcode is Opcode.SELECT else operands
    dtypes = [value.dtype for value in values if isinstance(value, Local)]
    require(dtypes, "an operand must be a tile, which gives the result its dtype")
    dtype = dtypes[0]
    require_vector(*tiles)
    require_computable(opcode, dtype)
    for value in values:
        _require_fit(value, dtype)
    rows = _broadcast([tile.rows for tile in tiles], "rows")
    columns = _broadcast([tile.columns for tile in tiles], "columns")
    if into:
        require_same_room(into.rows, rows, "the tile and its new value")
        require_same_room(into.columns, columns, "the tile and its new value")

    if opcode in ARITHMETIC:
        operands = _arithmetic_operands(opcode, *operands, dtype=dtype, rows=rows, columns=columns)
    else:
        masks = (
            [_expanded(operands[0], DType.BOOL, rows, columns)] if values is not operands else []
        )
        operands = (*masks, *(_expanded(value, dtype, rows, columns) for value in values))
    result = into or declare(DType.BOOL if opcode in COMPARISONS else dtype, rows, columns)
    return emit(opcode, result, *operands)


def _arithmetic_operands(
    opcode: Opcode, *operands: Operand, dtype: DType, rows: Span, columns: Span
) -> tuple[Local, Operand]:
    def repeats(operand: Operand) -> int:
        if not isinstance(operand, Local):
            return 3
        pairs = (operand.rows, rows), (operand.columns, columns)
        return sum(own.is_single and not span.is_single for own, span in pairs)

    first, second = sorted(operands, key=repeats) if opcode in _COMMUTATIVE else operands
    if repeats(second) == 2:
        second = _expanded(second, dtype, SINGLE, columns)
    return _expanded(first, dtype, rows, columns), second


def add_product(total: Local, left: Local, right: Local) -> None:
    require(total.place is Place.ACCUMULATOR, "a product adds only to a `tile.accumulator`")
    _require_fit(right, left.dtype)
    expected = sum_dtype(left.dtype)
    require(total.dtype is expected, f"products of {left.dtype.value} sum in {expected.value}")
    require_same_room(left.columns, right.rows, "the inner extents of the product")
    require_same_room(total.rows, left.rows, "the rows of the product and of its sum")
    require_same_room(total.columns, right.columns, "the columns of the product and of its sum")
    emit(Opcode.MATMUL, total, _staged(left, Place.LEFT), _staged(right, Place.RIGHT))


def sum_dtype(dtype: DType) -> DType:
    require(dtype.is_float or dtype is DType.INT8, f"{dtype.value} has no matrix product")
    return DType.FLOAT32 if dtype.is_float else DType.INT32


def moved(tile: Local, place: Place) -> Local:
    return emit(Opcode.COPY, declare(tile.dtype, tile.rows, tile.columns, place), tile)


def _staged(tile: Local, place: Place) -> Local:
    if tile.place is not Place.MATRIX:
        require_vector(tile)
        tile = moved(tile, Place.MATRIX)
    return moved(tile, place)
