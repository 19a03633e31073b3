"""Walks a kernel's loops and branches, and gathers its instructions into sweeps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tinsmith.kernels import code
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import View
from tinsmith.tile.cpu.memory import Memory, Region
from tinsmith.tile.cpu.nests import write_nest
from tinsmith.tile.cpu.sweep import write_sweep
from tinsmith.tile.index import Environment, substitute
from tinsmith.tile.launch import Launch
from tinsmith.tile.program import (
    ELEMENTWISE,
    ROW_REDUCTIONS,
    Branch,
    Instruction,
    Local,
    Loop,
    Opcode,
    Place,
    Statement,
    instructions,
    walk,
)

_SWEPT = {*ELEMENTWISE, *ROW_REDUCTIONS, Opcode.LOAD, Opcode.STORE, Opcode.ARANGE}


def c_kernel(machine: Machine, launch: Launch, views: Sequence[View]) -> Kernel:
    """Writes a launch as a C kernel. `views` are its dense inputs, and then its outputs."""
    program, counts = launch.program, launch.counts
    k = KernelBuilder(program.name)
    tensors = dict(zip((*program.inputs, *program.outputs), views, strict=True))
    memory = Memory(k, launch.environment, tensors, launch.prove())
    body = _decided(program.body, launch.environment)
    _Writer(k, machine, memory, body).block(body)
    return k.finish(cost=counts.operations + counts.multiply_adds + counts.bytes_moved)


def _decided(block: Sequence[Statement], tiling: Environment) -> list[Statement]:
    """Removes the branches that the tiling decides, but keeps the bodies that are taken."""
    kept: list[Statement] = []
    for statement in block:
        if isinstance(statement, Branch) and isinstance(
            taken := substitute(statement.condition, tiling), int
        ):
            kept += _decided(statement.body, tiling) if taken else []
        elif isinstance(statement, Branch | Loop):
            kept.append(replace(statement, body=_decided(statement.body, tiling)))
        else:
            kept.append(statement)
    return kept


def _needed(body: Sequence[Statement]) -> set[Instruction]:
    """Returns the instructions that some store depends on."""
    needed = {one for one in instructions(body) if one.opcode is Opcode.STORE}
    while True:
        read = {tile for one in needed for tile in one.reads}
        more = {one for one in instructions(body) if one.tile in read} - needed
        if not more:
            return needed
        needed |= more


def _parallel_loop(body: Sequence[Statement]) -> Loop | None:
    """Returns the last statement, if it is a loop that threads can share between them."""
    *before, last = body
    if not isinstance(last, Loop) or any(i.opcode is Opcode.STORE for i in instructions(before)):
        return None
    written = {tile for instruction in instructions(last.body) for tile in instruction.writes}
    return last if written <= set(walk(last.body)) else None


class _Writer:
    def __init__(
        self, k: KernelBuilder, machine: Machine, memory: Memory, body: Sequence[Statement]
    ) -> None:
        self._k, self._lanes, self._memory = k, machine.lanes, memory
        self._parallel = _parallel_loop(body)
        self._needed = _needed(body)
        self._users: dict[Local, set[Instruction]] = defaultdict(set)
        for instruction in self._needed:
            for tile in instruction.tiles:
                self._users[tile].add(instruction)
        self._run: list[Instruction] = []

    def block(self, block: Sequence[Statement]) -> None:
        for statement in block:
            if isinstance(statement, Local):
                self._declare(statement)
            elif isinstance(statement, Instruction):
                if statement in self._needed:
                    self._instruction(statement)
            elif not self._needed.isdisjoint(instructions(statement.body)):
                self._flush()
                with self._enter(statement):
                    self.block(statement.body)
        self._flush()

    @contextmanager
    def _enter(self, statement: Loop | Branch) -> Iterator[None]:
        k, memory = self._k, self._memory
        if isinstance(statement, Branch):
            with k.block(f"if ({memory.number(statement.condition)})"):
                yield
            return
        extent, step = memory.number(statement.extent), memory.number(statement.step)
        start, count = statement.start.name, statement.count.name
        assert isinstance(step, int)
        if isinstance(extent, int) and 0 < extent <= step:
            memory.known |= {start: 0, count: extent}
            yield
            return
        first: code.Index = 0
        stop = extent
        if statement is self._parallel and isinstance(extent, int):
            k.split(code.ceil_div(extent, step))
            first, stop = code.times("begin", step), code.times("end", step)
        with k.block(f"for (int {start} = {first}; {start} < {stop}; {start} += {step})"):
            if step == 1 or (isinstance(extent, int) and extent % step == 0):
                memory.known[count] = step
            else:
                k.line(f"const int {count} = {code.least(step, f'{extent} - {start}')};")
            yield

    def _declare(self, tile: Local) -> None:
        if tile.place is Place.ACCUMULATOR and self._users[tile]:
            sums, rows = self._memory.tile(tile), self._memory.region(tile)[0]
            size = code.times(rows, sums.pitch * sums.element.size)
            self._k.line(f"memset({sums.pointer}, 0, {size});")

    def _instruction(self, instruction: Instruction) -> None:
        memory, tile, window = self._memory, instruction.tile, instruction.window
        transposes = window is not None and window.transposed
        is_written_once = sum(tile in user.writes for user in self._users[tile]) == 1
        if window and instruction.opcode is Opcode.LOAD and is_written_once and not transposes:
            memory.bind(tile, memory.window(window, Opcode.LOAD))
        elif instruction.opcode is Opcode.COPY and tile.place is not Place.VECTOR:
            memory.bind(tile, memory.tile(instruction.reads[0]))
        elif instruction.opcode in _SWEPT and not transposes:
            totals = {one.tile for one in self._run if one.opcode in ROW_REDUCTIONS}
            other_region = self._run and self._region(self._run[0]) != self._region(instruction)
            if other_region or not totals.isdisjoint(instruction.tiles):
                self._flush()
            self._run.append(instruction)
        else:
            self._flush()
            write_nest(self._k, memory, self._lanes, instruction)

    def _region(self, instruction: Instruction) -> Region:
        reduces = instruction.opcode in ROW_REDUCTIONS
        return self._memory.region(instruction.reads[0] if reduces else instruction.tile)

    def _flush(self) -> None:
        run, self._run = self._run, []
        if run:
            shared = {one.tile for one in run if not self._users[one.tile] <= set(run)}
            write_sweep(self._k, self._memory, self._lanes, run, self._region(run[0]), shared)
