"""Defines the result of tracing a kernel: loops around instructions that are close to PTO's.

The simulator runs it, and the emitters write it as C or C++.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import reduce
from typing import TypeAlias

from tinsmith.ir import DType, Shape
from tinsmith.kernels.code import round_up
from tinsmith.tile.index import SINGLE, Environment, Index, Integer, Span, Variable, evaluate
from tinsmith.tile.source import Source

BLOCK_BYTES = 32
"""The rows of a tile, and its place in its buffer, are multiples of this."""


class Place(Enum):
    """The on-chip buffers. Products move their operands to `LEFT` and `RIGHT` themselves."""

    VECTOR = "vector"
    MATRIX = "matrix"
    LEFT = "left"
    RIGHT = "right"
    ACCUMULATOR = "accumulator"


@dataclass(frozen=True, eq=False)
class Global:
    """A row-major tensor in global memory."""

    name: str
    dtype: DType
    shape: tuple[Integer, ...]
    source: Source

    def extents(self, environment: Environment) -> Shape:
        return tuple(evaluate(extent, environment) for extent in self.shape)


@dataclass(frozen=True, eq=False)
class TensorWindow:
    """A matrix inside a tensor. Its columns run along the last axis, and its rows along another."""

    tensor: Global
    spans: tuple[Span, ...]
    row_axis: int | None
    transposed: bool = False

    @property
    def rows(self) -> Span:
        return SINGLE if self.row_axis is None else self.spans[self.row_axis]

    @property
    def columns(self) -> Span:
        return self.spans[-1]

    @property
    def offset(self) -> Integer:
        """Returns the index of the window's first element in its tensor."""
        position: Integer = 0
        for span, extent in zip(self.spans, self.tensor.shape, strict=True):
            position = position * extent + span.start
        return position

    @property
    def pitch(self) -> Integer:
        """Returns the number of elements from one row to the next."""
        inner = self.tensor.shape[-1 if self.row_axis is None else self.row_axis + 1 :]
        return reduce(lambda product, extent: product * extent, inner)


@dataclass(frozen=True, eq=False)
class Local:
    """A tile on the chip. The counts of its spans are its valid region. Bool is a bit mask."""

    name: str
    dtype: DType
    place: Place
    rows: Span
    columns: Span
    source: Source

    @property
    def stored_columns(self) -> int:
        """Returns a stored row's elements, or a mask's bytes. A single column is padded."""
        columns = BLOCK_BYTES if self.columns.is_single else self.columns.capacity
        return round_up(columns // 8, BLOCK_BYTES) if self.dtype is DType.BOOL else columns

    @property
    def nbytes(self) -> int:
        return self.rows.capacity * self.stored_columns * self.dtype.itemsize

    def is_row_for(self, result: "Local") -> bool:
        return self.rows.is_single and not result.rows.is_single

    def is_column_for(self, result: "Local") -> bool:
        return self.columns.is_single and not result.columns.is_single

    def valid(self, environment: Environment) -> tuple[int, int]:
        return evaluate(self.rows.count, environment), evaluate(self.columns.count, environment)


Scalar: TypeAlias = Index | int | float


class Opcode(Enum):
    LOAD = "load"
    STORE = "store"
    GATHER = "gather"
    """Row `i` of the result is the row of the window that the operand's element `i` names."""
    ARANGE = "arange"
    COPY = "copy"
    """Of a scalar, of a row or a column that it repeats, or of a tile in any place."""
    CONVERT = "convert"
    TRANSPOSE = "transpose"
    MATMUL = "matmul"
    """Adds to the accumulator, unless nothing has written that yet."""
    NEG = "neg"
    ABS = "abs"
    EXP = "exp"
    LOG = "log"
    SQRT = "sqrt"
    RSQRT = "rsqrt"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"
    MAX = "max"
    MIN = "min"
    EQUAL = "equal"
    NOT_EQUAL = "not_equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"
    SELECT = "select"
    ROW_SUM = "row_sum"
    ROW_MAX = "row_max"
    ROW_MIN = "row_min"
    COLUMN_SUM = "column_sum"
    COLUMN_MAX = "column_max"
    COLUMN_MIN = "column_min"


UNARY = frozenset({Opcode.NEG, Opcode.ABS, Opcode.EXP, Opcode.LOG, Opcode.SQRT, Opcode.RSQRT})
ARITHMETIC = frozenset({Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV, Opcode.MAX, Opcode.MIN})
"""Only these take a scalar, a row or a column as it is, and only as their second operand."""
COMPARISONS = frozenset({Opcode.EQUAL, Opcode.NOT_EQUAL, Opcode.LESS, Opcode.LESS_EQUAL})
ELEMENTWISE = UNARY | ARITHMETIC | COMPARISONS | {Opcode.COPY, Opcode.CONVERT, Opcode.SELECT}
ROW_REDUCTIONS = {
    Opcode.ROW_SUM: Opcode.ADD,
    Opcode.ROW_MAX: Opcode.MAX,
    Opcode.ROW_MIN: Opcode.MIN,
}
COLUMN_REDUCTIONS = {
    Opcode.COLUMN_SUM: Opcode.ADD,
    Opcode.COLUMN_MAX: Opcode.MAX,
    Opcode.COLUMN_MIN: Opcode.MIN,
}


@dataclass(frozen=True, eq=False)
class Instruction:
    """One operation on tiles, with the source line that it came from."""

    opcode: Opcode
    tile: Local
    """What it writes. For a store, what it reads."""
    operands: tuple[Local | Scalar, ...]
    source: Source
    window: TensorWindow | None = None
    scratch: Local | None = None
    """Room that PTO's form of the instruction needs."""

    @property
    def reads(self) -> list[Local]:
        if self.opcode is Opcode.STORE:
            return [self.tile]
        return [operand for operand in self.operands if isinstance(operand, Local)]

    @property
    def writes(self) -> list[Local]:
        if self.opcode is Opcode.STORE:
            return []
        return [self.tile, self.scratch] if self.scratch else [self.tile]

    @property
    def tiles(self) -> list[Local]:
        return [*self.reads, *self.writes]

    def repeats(self, operand: Local) -> bool:
        """Tells whether an operand of an elementwise instruction is broadcast."""
        return operand.is_row_for(self.tile) or operand.is_column_for(self.tile)


@dataclass(frozen=True, eq=False)
class Loop:
    """Covers `extent` in pieces of `step`. The last `count` may be less."""

    start: Variable
    count: Variable
    extent: Integer
    step: Integer
    capacity: int
    """What no step exceeds."""
    body: Sequence["Statement"]


@dataclass(frozen=True, eq=False)
class Branch:
    condition: Index
    body: Sequence["Statement"]


Statement: TypeAlias = Local | Instruction | Loop | Branch
"""A tile as a statement is its declaration, which leaves it unwritten."""


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Loop | Branch):
            yield from walk(statement.body)


def instructions(body: Sequence[Statement]) -> Iterator[Instruction]:
    return (statement for statement in walk(body) if isinstance(statement, Instruction))


def extent_of(axis: str) -> Variable:
    return Variable(f"{axis}_extent")


def tile_of(axis: str) -> Variable:
    return Variable(f"{axis}_tile")


@dataclass(frozen=True, eq=False)
class TracedKernel:
    """A kernel at one capacity. The extent and the tile extent of each axis come at run time."""

    name: str
    axes: tuple[str, ...]
    capacity: Shape
    inputs: tuple[Global, ...]
    outputs: tuple[Global, ...]
    body: Sequence[Statement]
    offsets: Mapping[Local, int]
    """Of each tile that an instruction touches, in the buffer of its place."""
