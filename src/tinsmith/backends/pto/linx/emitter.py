"""Writes a launch as a C++ function in the Linx dialect, with each ragged last turn on its own."""

from collections.abc import Hashable, Sequence

from tinsmith.backends.pto.dialect import QuotingCode, TileDialect, kernel_driver
from tinsmith.backends.pto.instructions import (
    ELEMENTS,
    TILES,
    address,
    instruction_name,
    operand_text,
    pointer,
)
from tinsmith.backends.pto.linx.tiling import Registers, cheapest_fitting, fixed, may_run, turns
from tinsmith.tile.definition import TileKernel, launch, programs
from tinsmith.tile.index import Environment, spell
from tinsmith.tile.launch import Launch, shape_text
from tinsmith.tile.program import Branch, Instruction, Local, Loop, Opcode, Place, Statement
from tinsmith.tile.trace import require_name

_NAMES = {
    Opcode.MATMUL: "add_product",
    Opcode.ARANGE: "linx::TCI",
    Opcode.CONVERT: "linx::TCVT",
    Opcode.EQUAL: "linx::TCMP",
    Opcode.SELECT: "choose",
}


class _LinxBody(QuotingCode):
    def __init__(self, settled: Launch) -> None:
        super().__init__()
        self._registers = Registers(settled)
        self._write(settled.program.body, settled.environment)

    def _write(self, block: Sequence[Statement], known: Environment) -> None:
        for statement in block:
            if isinstance(statement, Branch):
                if may_run(statement, known):
                    condition = spell(statement.condition, known)
                    with self.block("" if condition == "1" else f"if ({condition})"):
                        self._write(statement.body, known)
            elif isinstance(statement, Loop):
                self._loop(statement, known)
            elif isinstance(statement, Instruction):
                self.quote(statement.source)
                self.line(_statement(statement, known))
            elif statement in self._registers.lives:
                self._declare(statement, known)

    def _loop(self, loop: Loop, known: Environment) -> None:
        start, step = loop.start.name, spell(loop.step, known)
        for stop, inside in turns(loop, known):
            header = ""
            if stop is not None:
                header = f"for (int64_t {start} = 0; {start} < {spell(stop)}; {start} += {step})"
            with self.block(header):
                self._write(loop.body, inside)

    def _declare(self, tile: Local, known: Environment) -> None:
        self.quote(tile.source)
        register = self._registers.of(tile, known)
        extents = ", ".join(map(str, (*register.stored, *register.valid)))
        self.line(f"{TILES[tile.place]}<{ELEMENTS[register.dtype]}, {extents}> {tile.name};")
        if tile.place is Place.ACCUMULATOR:
            self.line(f"bool {tile.name}_started = false;")


def _statement(instruction: Instruction, known: Environment) -> str:
    opcode, tile = instruction.opcode, instruction.tile
    operands = [operand_text(operand, tile.dtype, known) for operand in instruction.operands]
    if window := instruction.window:
        pitch = fixed(window.pitch, known, instruction.source)
        function = f"{opcode.value}{'_transposed' * window.transposed}<{pitch}>"
        operands.append(address(window, known))
    elif opcode is Opcode.COPY and tile.place in (Place.LEFT, Place.RIGHT):
        function = "linx::TCVT"  # It also changes a layout.
    else:
        function = _NAMES.get(opcode) or f"linx::{instruction_name(instruction)}"
    if opcode is Opcode.MATMUL:
        operands.append(f"{tile.name}_started")
    return f"{function}({', '.join([tile.name, *operands])});"


class _Linx(TileDialect):
    """A function serves one shape and one tile."""

    HEADER, INLINE, GLOBAL = "tinsmith_linx.hpp", "inline", ""

    def settle(self, launch: Launch) -> Launch:
        return cheapest_fitting(launch.program, launch.shape, launch.tile)

    def function_key(self, launch: Launch) -> Hashable:
        return launch.program, launch.shape, launch.tile

    def function(self, name: str, launch: Launch) -> str:
        return (
            f"// {shape_text(launch.shape)}, in tiles of {shape_text(launch.tile)}.\n"
            f"inline void {name}({self.pointers(launch.program)}) {{\n{_LinxBody(launch).text}\n}}"
        )

    def call(self, name: str, launch: Launch, pointers: Sequence[str]) -> str:
        return f"{name}(\n        {', '.join(pointers)});"


LINX = _Linx()


def emit_kernel(
    name: str, kernel: TileKernel, shape: Sequence[int], tile: Sequence[int] | None = None
) -> dict[str, bytes]:
    """Returns the files for a kernel at one shape, in the cheapest tiles that are within `tile`."""
    require_name(name)
    asked = launch(kernel, shape, tile)
    choices = [asked] if tile else [Launch(p, asked.shape, p.capacity) for p in programs(kernel)]
    settled = LINX.cheapest(choices)
    settled.prove()
    program, extents = settled.program, shape_text(settled.shape)
    function = f"{name}_{extents}"
    differs = " || ".join(f"tiling[{axis}] != {n}" for axis, n in enumerate(settled.shape))
    entry = (
        f"// The tiling starts with the shape. Gives false unless that is {extents}.\n"
        f"inline bool {name}_kernel({LINX.pointers(program)}, const int64_t *tiling) {{\n"
        f"    if ({differs}) return false;\n"
        f"    {function}({', '.join(map(pointer, (*program.inputs, *program.outputs)))});\n"
        "    return true;\n}"
    )
    driver = kernel_driver(name, program, f"{name} was emitted for the shape {extents}")
    definitions = [LINX.function(function, settled), entry]
    return LINX.files(name, f"The tile kernel {name}", definitions, driver)
