"""Writes neighbouring elementwise instructions and row reductions as one loop over a tile.

Values that only this loop uses stay in registers.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field

from tinsmith.kernels import code
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.scalar import SCALAR
from tinsmith.tile.cpu import values
from tinsmith.tile.cpu.memory import Matrix, Memory, Region, element_of
from tinsmith.tile.index import Index
from tinsmith.tile.program import ROW_REDUCTIONS, Instruction, Local, Opcode, Scalar


def across(
    k: KernelBuilder, lanes: Lanes, columns: code.Index
) -> Iterator[tuple[Lanes, code.Index]]:
    """Covers a row with a loop on whole vectors, then one on scalars."""
    whole = code.times(code.quotient(columns, lanes.count), lanes.count) if lanes.count > 1 else 0
    for on, start, stop in (lanes, 0, whole), (SCALAR, whole, columns):
        if start != stop:
            with k.loop("j", stop, start, on.count) as column:
                yield on, column


@dataclass
class _Point:
    """One iteration of the innermost loop, and the tiles that it holds in registers."""

    k: KernelBuilder
    memory: Memory
    lanes: Lanes
    row: code.Index
    column: code.Index
    held: dict[Local, str] = field(default_factory=dict)

    def hold(self, tile: Local, value: str) -> None:
        kind = f"const {self.lanes.type(element_of(tile))}"
        self.held[tile] = value if value.isidentifier() else self.k.let(kind, "v", value)

    def load(self, matrix: Matrix, tile: Local) -> None:
        repeats = tile.columns.is_single
        index = matrix.index(0 if tile.rows.is_single else self.row, 0 if repeats else self.column)
        load = self.lanes.load_splat if repeats else self.lanes.load
        self.hold(tile, load(matrix.element, matrix.pointer, index))

    def store(self, matrix: Matrix, tile: Local) -> None:
        index = matrix.index(self.row, self.column)
        self.k.line(self.lanes.store(matrix.element, matrix.pointer, index, self.read(tile)))

    def read(self, tile: Local) -> str:
        if tile not in self.held:
            self.load(self.memory.tile(tile), tile)
        return self.held[tile]

    def operand(self, operand: Local | Scalar, result: Local) -> str:
        if isinstance(operand, Local):
            return self.read(operand)
        if isinstance(operand, Index):
            return values.of_index(self.k, self.lanes, result, self.memory.number(operand))
        return self.lanes.literal(element_of(result), operand)

    def execute(self, instruction: Instruction) -> None:
        opcode, tile = instruction.opcode, instruction.tile
        if instruction.window:
            move = self.store if opcode is Opcode.STORE else self.load
            move(self.memory.window(instruction.window, opcode), tile)
            return
        operands = [self.operand(operand, tile) for operand in instruction.operands]
        if opcode is Opcode.ARANGE:
            self.hold(tile, str(code.total(operands[0], self.column)))
        else:
            self.hold(tile, values.computed(self.k, self.lanes, instruction, operands))


def write_sweep(
    k: KernelBuilder,
    memory: Memory,
    lanes: Lanes,
    run: Sequence[Instruction],
    region: Region,
    shared: Set[Local],
) -> None:
    """Writes the loop. Only the `shared` tiles, which other instructions use, go to memory."""
    rows, columns = region
    is_short = isinstance(columns, int) and columns < lanes.count
    if is_short or not all(values.is_supported(lanes, instruction) for instruction in run):
        lanes = SCALAR
    for text in dict.fromkeys(filter(None, (instruction.source.comment for instruction in run))):
        k.line(f"// {text}")
    reductions = [instruction for instruction in run if instruction.opcode in ROW_REDUCTIONS]
    with k.loop("i", rows) as row:
        totals = {
            (reduction, on): values.start_total(k, on, reduction)
            for reduction in reductions
            for on in dict.fromkeys((SCALAR, lanes))
        }
        for on, column in across(k, lanes, columns):
            point = _Point(k, memory, on, row, column)
            for instruction in run:
                if total := totals.get((instruction, on)):
                    values.combine(k, on, instruction, total, point.read(instruction.reads[0]))
                else:
                    point.execute(instruction)
            written = (tile for one in run if one not in reductions for tile in one.writes[:1])
            for tile in dict.fromkeys(tile for tile in written if tile in shared):
                point.store(memory.tile(tile), tile)
        for reduction in reductions:
            total, result = totals[reduction, SCALAR], memory.tile(reduction.tile)
            if lanes is not SCALAR:
                values.fold(k, lanes, reduction, total, totals[reduction, lanes])
            k.line(SCALAR.store(result.element, result.pointer, result.index(row, 0), total))
