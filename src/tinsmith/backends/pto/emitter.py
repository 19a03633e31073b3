"""Writes a tile kernel as PTO C++, with its tiles placed and its pipes synchronized."""

import math
from collections.abc import Sequence
from importlib import resources

from tinsmith.backends.pto.instructions import ELEMENTS, declaration, pointer, statements
from tinsmith.backends.pto.pipes import pipe_of, synchronize
from tinsmith.kernels.code import Code
from tinsmith.tile.definition import TileKernel, programs
from tinsmith.tile.index import Variable, spell
from tinsmith.tile.launch import shape_text
from tinsmith.tile.program import (
    Branch,
    Global,
    Instruction,
    Local,
    Loop,
    Statement,
    TracedKernel,
    extent_of,
    instructions,
    tile_of,
)
from tinsmith.tile.source import Source
from tinsmith.tile.trace import require_name


class _Body(Code):
    def __init__(self, program: TracedKernel) -> None:
        super().__init__()
        self._offsets = program.offsets
        self._waits = synchronize(program)
        loads = (one for one in instructions(program.body) if one.window)
        self._transposed = {one.tile for one in loads if one.window and one.window.transposed}
        self._quoted: Source | None = None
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
        self._quote(tile.source)
        for span in tile.rows, tile.columns:
            count = spell(span.count)
            if not isinstance(span.count, int) and bounds.get(count, math.inf) > span.capacity:
                self.line(f"if ({count} < 1 || {count} > {span.capacity}) return false;")
                bounds[count] = span.capacity
        self.line("\n".join(declaration(tile, self._offsets[tile], tile in self._transposed)))

    def _instruction(self, instruction: Instruction) -> None:
        self._quote(instruction.source)
        pipe = pipe_of(instruction)
        for source in self._waits[instruction]:
            if source is pipe:
                self.line(f"pipe_barrier({pipe.value});")
            else:
                self.line(f"TINSMITH_WAIT({source.value}, {pipe.value});")
        self.line("\n".join(statements(instruction)))

    def _quote(self, source: Source) -> None:
        if source != self._quoted and source.comment:
            self.line(f"// {source.comment}")
        self._quoted = source


def _pointers(program: TracedKernel) -> list[str]:
    tensors = (*program.inputs, *program.outputs)
    return [f"__gm__ {ELEMENTS[tensor.dtype]} *{pointer(tensor)}" for tensor in tensors]


def _tiling(program: TracedKernel) -> list[str]:
    return [variable(axis).name for variable in (extent_of, tile_of) for axis in program.axes]


def function(name: str, program: TracedKernel) -> str:
    """Takes each tensor, each extent and each tile extent. False if a tile would overflow."""
    tiling = ", ".join(f"int64_t {variable}" for variable in _tiling(program))
    parameters = f"\n    {', '.join(_pointers(program))},\n    {tiling}"
    return f"AICORE inline bool {name}({parameters}) {{\n{_Body(program).text}\n}}"


def header(title: str, definitions: Sequence[str]) -> str:
    opening = f'// {title}\n#pragma once\n\n#include "tinsmith_pto.hpp"'
    return "\n\n".join(
        [opening, "namespace tinsmith {", *definitions, "}  // namespace tinsmith\n"]
    )


def shared_headers() -> dict[str, bytes]:
    folder = resources.files(__package__) / "include"
    return {
        name: (folder / name).read_bytes() for name in ("tinsmith_pto.hpp", "tinsmith_driver.hpp")
    }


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
        f"    {', '.join(_pointers(first))}, const __gm__ int64_t *tiling) {{\n{code.text}\n}}"
    )


def driver(name: str, usage: str, code: Code) -> str:
    """Wraps code in a `main` function, in which `folder` says where its files are."""
    return (
        f"// {usage}\n// They are in the folder that the argument names, or else in this one.\n"
        f'#include "{name}.hpp"\n#include "tinsmith_driver.hpp"\n\n'
        "using namespace tinsmith;\n\nint main(int argc, char **argv) {\n"
        f'    const std::string folder = argc > 1 ? argv[1] : ".";\n{code.text}\n}}\n'
    )


def _kernel_driver(name: str, choices: Sequence[TracedKernel]) -> str:
    first, code = choices[0], Code()
    code.line(f"Buffer tiling({2 * len(first.axes)} * sizeof(int64_t));")
    code.line('read_file(folder + "/tiling_info.bin", {tiling});')
    for position, axis in enumerate(first.axes):
        code.line(f"const int64_t {extent_of(axis).name} = tiling.as<int64_t>()[{position}];")
    tensors = (*first.inputs, *first.outputs)
    for tensor in tensors:
        shape = ", ".join(map(spell, tensor.shape))
        size = f"elements({{{shape}}}) * sizeof({ELEMENTS[tensor.dtype]})"
        code.line(f"Buffer {pointer(tensor)}({size});")

    def listed(group: Sequence[Global]) -> str:
        return f"{{{', '.join(map(pointer, group))}}}"

    code.line(f'read_file(folder + "/input.bin", {listed(first.inputs)});')
    arguments = ", ".join(f"{pointer(t)}.as<{ELEMENTS[t.dtype]}>()" for t in tensors)
    capacities = " or ".join(shape_text(program.capacity) for program in choices)
    with code.block(f"if (!{name}_kernel({arguments}, tiling.as<int64_t>()))"):
        code.line(f'fail("the tiling is beyond the capacity of {name}, {capacities}");')
    code.line(f'write_file(folder + "/output.bin", {listed(first.outputs)});')
    return driver(name, "Reads tiling_info.bin and input.bin, and writes output.bin.", code)


def emit_kernel(name: str, kernel: TileKernel) -> dict[str, bytes]:
    """Returns the files for a kernel: each of its capacities, a driver, and their headers."""
    require_name(name)
    choices = programs(kernel)
    functions = [function(f"{name}_{shape_text(program.capacity)}", program) for program in choices]
    text = header(
        f"The tile kernel {name}, generated by Tinsmith.", [*functions, _entry(name, choices)]
    )
    files = {f"{name}.hpp": text.encode(), f"{name}.cpp": _kernel_driver(name, choices).encode()}
    return files | shared_headers()
