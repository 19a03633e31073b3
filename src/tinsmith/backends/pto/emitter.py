"""Writes a tile kernel in the dialect of pto-isa, with tiles placed and pipes synchronized."""

import math
from collections.abc import Hashable, Sequence

from tinsmith.backends.pto.dialect import QuotingCode, TileDialect, kernel_driver
from tinsmith.backends.pto.instructions import declaration, pointer, statements
from tinsmith.backends.pto.pipes import pipe_of, synchronize
from tinsmith.kernels.code import Code
from tinsmith.tile.definition import TileKernel, programs
from tinsmith.tile.index import Variable, spell
from tinsmith.tile.launch import Launch, shape_text
from tinsmith.tile.program import (
    Branch,
    Instruction,
    Local,
    Loop,
    Statement,
    TracedKernel,
    extent_of,
    instructions,
    tile_of,
)
from tinsmith.tile.trace import require_name


class _Body(QuotingCode):
    def __init__(self, program: TracedKernel) -> None:
        super().__init__()
        self._offsets = program.offsets
        self._waits = synchronize(program)
        loads = (one for one in instructions(program.body) if one.window)
        self._transposed = {one.tile for one in loads if one.window and one.window.transposed}
        self._write(program.body, {})
        self.line("pipe_barrier(PIPE_ALL);\nreturn true;")

    def _write(self, block: Sequence[Statement], bounds: dict[str, int]) -> None:
        """Writes a block. `bounds` maps each count, as it is spelled, to its known maximum here."""
        for statement in block:
            if isinstance(statement, Branch):
                with self.block(f"if ({spell(statement.condition)})"):
                    self._write(statement.body, dict(bounds))
            elif isinstance(statement, Loop):
                self._loop(statement, bounds)
            elif isinstance(statement, Instruction):
                self._instruction(statement)
            elif statement in self._offsets:
                self._declare(statement, bounds)

    def _loop(self, loop: Loop, bounds: dict[str, int]) -> None:
        start, extent, step = loop.start.name, spell(loop.extent), spell(loop.step)
        with self.block(f"for (int64_t {start} = 0; {start} < {extent}; {start} += {step})"):
            if isinstance(loop.step, Variable):
                rest = spell(loop.extent - loop.start)
                self.line(f"const int64_t {loop.count.name} = least({step}, {rest});")
            self._write(loop.body, bounds | {loop.count.name: loop.capacity})

    def _declare(self, tile: Local, bounds: dict[str, int]) -> None:
        self.quote(tile.source)
        for span in tile.rows, tile.columns:
            count = spell(span.count)
            if not isinstance(span.count, int) and bounds.get(count, math.inf) > span.capacity:
                self.line(f"if ({count} < 1 || {count} > {span.capacity}) return false;")
                bounds[count] = span.capacity
        self.line("\n".join(declaration(tile, self._offsets[tile], tile in self._transposed)))

    def _instruction(self, instruction: Instruction) -> None:
        self.quote(instruction.source)
        pipe = pipe_of(instruction)
        for source in self._waits[instruction]:
            if source is pipe:
                self.line(f"pipe_barrier({pipe.value});")
            else:
                self.line(f"TINSMITH_WAIT({source.value}, {pipe.value});")
        self.line("\n".join(statements(instruction)))


def _tiling(program: TracedKernel) -> list[str]:
    return [variable(axis).name for variable in (extent_of, tile_of) for axis in program.axes]


class _Ascend(TileDialect):
    """A function serves one capacity, and takes its shape and its tile at run time."""

    HEADER, INLINE, GLOBAL = "tinsmith_pto.hpp", "AICORE inline", "__gm__ "

    def settle(self, launch: Launch) -> Launch:
        return launch

    def function_key(self, launch: Launch) -> Hashable:
        return launch.program

    def function(self, name: str, launch: Launch) -> str:
        return _function(name, launch.program)

    def call(self, name: str, launch: Launch, pointers: Sequence[str]) -> str:
        arguments = ", ".join(map(str, (*pointers, *launch.shape, *launch.tile)))
        return f"if (!{name}(\n        {arguments})) return false;"


ASCEND = _Ascend()


def _function(name: str, program: TracedKernel) -> str:
    """Takes each tensor, each extent and each tile extent. False if a tile would overflow."""
    tiling = ", ".join(f"int64_t {variable}" for variable in _tiling(program))
    parameters = f"\n    {ASCEND.pointers(program)},\n    {tiling}"
    return f"AICORE inline bool {name}({parameters}) {{\n{_Body(program).text}\n}}"


def _entry(name: str, choices: Sequence[TracedKernel]) -> str:
    """Reads the tiling, and picks a capacity as `tile.definition.launch` does."""
    first, code = choices[0], Code()
    for position, variable in enumerate(_tiling(first)):
        code.line(f"const int64_t {variable} = tiling[{position}];")
    extents, tiles = ([f(axis).name for axis in first.axes] for f in (extent_of, tile_of))
    code.line(f"if ({' || '.join(f'{extent} < 1' for extent in extents)}) return false;")

    def holds(program: TracedKernel) -> str:
        return " && ".join(
            f"{t} <= {room}" for t, room in zip(tiles, program.capacity, strict=True)
        )

    for index, program in enumerate(choices):
        condition = holds(program)
        if later := " || ".join(map(holds, choices[index + 1 :])):
            covers = f"{tiles[-1]} > 0 || {extents[-1]} <= {program.capacity[-1]}"
            condition += f" &&\n    ({covers} || !({later}))"
        settled = (
            f"{t} > 0 ? {t} : {room}" for t, room in zip(tiles, program.capacity, strict=True)
        )
        tensors = ", ".join([*map(pointer, (*first.inputs, *first.outputs)), *extents])
        with code.block(f"if ({condition})"):
            chosen = f"{name}_{shape_text(program.capacity)}"
            code.line(f"return {chosen}({tensors},\n    {', '.join(settled)});")
    code.line("return false;")
    return (
        f"// The tiling is ({', '.join(_tiling(first))}).\n"
        "// A tile extent that is not positive means the capacity. Gives false for one beyond it.\n"
        f"AICORE inline bool {name}_kernel(\n"
        f"    {ASCEND.pointers(first)}, const __gm__ int64_t *tiling) {{\n{code.text}\n}}"
    )


def emit_kernel(name: str, kernel: TileKernel) -> dict[str, bytes]:
    """Returns the files for a kernel: each of its capacities, a driver, and their headers."""
    require_name(name)
    choices = programs(kernel)
    capacities = [shape_text(program.capacity) for program in choices]
    functions = [_function(f"{name}_{c}", p) for c, p in zip(capacities, choices, strict=True)]
    refusal = f"the tiling is beyond the capacity of {name}, {' or '.join(capacities)}"
    driver = kernel_driver(name, choices[0], refusal)
    return ASCEND.files(
        name, f"The tile kernel {name}", [*functions, _entry(name, choices)], driver
    )
