"""Spells tiles and instructions in PTO's C++."""

from tinsmith.ir import DType
from tinsmith.kernels.element import Element
from tinsmith.tile.index import Environment, Index, spell
from tinsmith.tile.program import (
    ARITHMETIC,
    Global,
    Instruction,
    Local,
    Opcode,
    Place,
    Scalar,
    TensorWindow,
)

ELEMENTS = {
    DType.FLOAT16: "half",
    DType.FLOAT32: "float",
    DType.INT8: "int8_t",
    DType.INT32: "int32_t",
    DType.BOOL: "uint8_t",
}

TILES = {
    Place.VECTOR: "VectorTile",
    Place.MATRIX: "MatrixTile",
    Place.LEFT: "LeftTile",
    Place.RIGHT: "RightTile",
    Place.ACCUMULATOR: "AccumulatorTile",
}
_COMPARISONS = {
    Opcode.EQUAL: "EQ",
    Opcode.NOT_EQUAL: "NE",
    Opcode.LESS: "LT",
    Opcode.LESS_EQUAL: "LE",
}
_NAMES = {
    Opcode.TRANSPOSE: "TTRANS",
    Opcode.SELECT: "choose",
    Opcode.ROW_SUM: "TROWSUM",
    Opcode.ROW_MAX: "TROWMAX",
    Opcode.ROW_MIN: "TROWMIN",
    Opcode.COLUMN_SUM: "TCOLSUM",
    Opcode.COLUMN_MAX: "TCOLMAX",
    Opcode.COLUMN_MIN: "TCOLMIN",
}


def pointer(tensor: Global) -> str:
    return f"{tensor.name}_data"


def declaration(tile: Local, offset: int, transposed: bool) -> list[str]:
    kind = "TransposedTile" if transposed else TILES[tile.place]
    columns = spell(tile.columns.count)
    if tile.dtype is DType.BOOL:
        columns = f"({spell(tile.columns.count + 7)}) / 8"
    type_ = f"{kind}<{ELEMENTS[tile.dtype]}, {tile.rows.capacity}, {tile.stored_columns}>"
    made = f"{type_} {tile.name}({spell(tile.rows.count)}, {columns});"
    lines = [f"{made} TASSIGN({tile.name}, {offset:#x});"]
    if tile.place is Place.ACCUMULATOR:
        lines.append(f"bool {tile.name}_started = false;")
    return lines


def statements(instruction: Instruction) -> list[str]:
    opcode, tile = instruction.opcode, instruction.tile
    operands = [operand_text(operand, tile.dtype) for operand in instruction.operands]
    scratch = [instruction.scratch.name] if instruction.scratch else []

    def call(function: str, *arguments: str) -> str:
        return f"{function}({', '.join([tile.name, *arguments])});"

    if window := instruction.window:
        function = opcode.value + "_transposed" * window.transposed
        entries = [spell(window.tensor.shape[0])] if opcode is Opcode.GATHER else []
        return [call(function, *operands, address(window), spell(window.pitch), *entries)]
    if opcode in ARITHMETIC and scratch:
        # The row-wise form wants each row's number repeated across one block.
        spread = f"TROWEXPAND({scratch[0]}, {operands[1]});"
        return [
            spread,
            "pipe_barrier(PIPE_V);",
            call(instruction_name(instruction), operands[0], *scratch),
        ]
    if opcode in _COMPARISONS:
        return [call("TCMP", *operands, f"CmpMode::{_COMPARISONS[opcode]}")]
    match opcode:
        case Opcode.MATMUL:
            return [call("add_product", *operands, f"{tile.name}_started")]
        case Opcode.ARANGE:
            return [call(f"TCI<decltype({tile.name}), int32_t, 0>", *operands)]
        case Opcode.CONVERT:
            saturation = [] if tile.dtype.is_float else ["SaturationMode::ON"]
            return [call("TCVT", *operands, "RoundMode::CAST_RINT", *saturation)]
    return [call(instruction_name(instruction), *operands, *scratch)]


def instruction_name(instruction: Instruction) -> str:
    """Names the PTO instruction, which differs with how the last operand is broadcast."""
    opcode, last = instruction.opcode, instruction.operands[-1]
    if opcode not in ARITHMETIC and opcode is not Opcode.COPY:
        return _NAMES.get(opcode, f"T{opcode.name}")
    stem = "" if opcode is Opcode.COPY else opcode.name
    if not isinstance(last, Local):
        return f"T{stem or 'EXPAND'}S"
    if last.is_column_for(instruction.tile):
        return f"TROWEXPAND{stem}"
    return f"TCOLEXPAND{stem}" if last.is_row_for(instruction.tile) else f"T{stem or 'MOV'}"


def operand_text(operand: Local | Scalar, dtype: DType, known: Environment | None = None) -> str:
    if isinstance(operand, Local):
        return operand.name
    if isinstance(operand, Index):
        return f"{ELEMENTS[dtype]}({spell(operand, known)})"
    literal = Element.of(dtype.numpy).literal(operand)
    return f"half({literal})" if dtype is DType.FLOAT16 else literal


def address(window: TensorWindow, known: Environment | None = None) -> str:
    offset = spell(window.offset, known)
    return pointer(window.tensor) + ("" if offset == "0" else f" + {offset}")
