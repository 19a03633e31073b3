"""Writes the instructions that are not elementwise, each as a loop nest of its own."""

from tinsmith.kernels.kernel import Failure, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.tile.cpu import values
from tinsmith.tile.cpu.memory import Matrix, Memory, Region
from tinsmith.tile.cpu.sweep import across
from tinsmith.tile.program import COLUMN_REDUCTIONS, Instruction, Opcode


def write_nest(k: KernelBuilder, memory: Memory, lanes: Lanes, instruction: Instruction) -> None:
    if instruction.source.comment:
        k.line(f"// {instruction.source.comment}")
    window, opcode = instruction.window, instruction.opcode
    if opcode is Opcode.MATMUL:
        _add_product(k, memory, lanes, instruction)
    elif opcode in COLUMN_REDUCTIONS:
        _reduce_columns(k, memory, lanes, instruction)
    elif opcode is Opcode.GATHER:
        _gather(k, memory, instruction)
    else:
        source = memory.window(window, opcode) if window else memory.tile(instruction.reads[0])
        _transpose(k, source, memory.tile(instruction.tile), memory.region(instruction.tile))


def _transpose(k: KernelBuilder, source: Matrix, result: Matrix, region: Region) -> None:
    with k.loop("i", region[0]) as row, k.loop("j", region[1]) as column:
        k.line(f"{result.at(row, column)} = {source.at(column, row)};")


def _gather(k: KernelBuilder, memory: Memory, instruction: Instruction) -> None:
    assert instruction.window
    table, result = memory.window(instruction.window, Opcode.GATHER), memory.tile(instruction.tile)
    entries = memory.number(instruction.window.tensor.shape[0])
    rows, columns = memory.region(instruction.tile)
    with k.loop("i", rows) as row:
        entry = k.let("const int32_t", "entry", memory.tile(instruction.reads[0]).at(0, row))
        k.fail_if(f"{entry} < 0 || {entry} >= {entries}", Failure.INDEX_OUT_OF_RANGE)
        with k.loop("j", columns) as column:
            k.line(f"{result.at(row, column)} = {table.at(entry, column)};")


def _reduce_columns(k: KernelBuilder, memory: Memory, lanes: Lanes, reduction: Instruction) -> None:
    source, result = memory.tile(reduction.reads[0]), memory.tile(reduction.tile)
    rows, columns = memory.region(reduction.reads[0])
    for on, column in across(k, lanes, columns):
        total = values.start_total(k, on, reduction)
        with k.loop("i", rows) as row:
            loaded = on.load(source.element, source.pointer, source.index(row, column))
            x = k.let(f"const {on.type(source.element)}", "v", loaded)
            values.combine(k, on, reduction, total, x)
        k.line(on.store(result.element, result.pointer, result.index(0, column), total))


def _add_product(k: KernelBuilder, memory: Memory, lanes: Lanes, product: Instruction) -> None:
    """Adds a multiple of each row of the right operand to a row of the sums."""
    sums, left, right = map(memory.tile, (product.tile, *product.reads))
    (rows, columns), depth = memory.region(product.tile), memory.region(product.reads[0])[1]
    with k.loop("i", rows) as row, k.loop("p", depth) as inner:
        for on, column in across(k, lanes, columns):
            at = sums.index(row, column)
            a = on.load_splat(left.element, left.pointer, left.index(row, inner))
            b = on.load(right.element, right.pointer, right.index(inner, column))
            total = on.multiply_add(sums.element, a, b, on.load(sums.element, sums.pointer, at))
            k.line(on.store(sums.element, sums.pointer, at, total))
