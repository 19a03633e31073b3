"""Derives the synchronization between pipes from the bytes that instructions touch.

Pipes run concurrently, and even one pipe overlaps its own instructions. A flag from one pipe to
another, or a barrier on one, orders all that came before it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from tinsmith.tile.program import Branch, Instruction, Loop, Opcode, Place, Statement, TracedKernel


class Pipe(Enum):
    """Names a unit of the NPU that runs instructions at the same time as the others."""

    LOAD = "PIPE_MTE2"
    STAGE = "PIPE_MTE1"
    MATRIX = "PIPE_M"
    DRAIN = "PIPE_FIX"
    SCALAR = "PIPE_S"
    STORE = "PIPE_MTE3"
    VECTOR = "PIPE_V"


def pipe_of(instruction: Instruction) -> Pipe:
    places = {tile.place for tile in instruction.tiles}
    match instruction.opcode:
        case Opcode.LOAD:
            return Pipe.LOAD
        case Opcode.MATMUL:
            return Pipe.MATRIX
        case Opcode.ARANGE:
            return Pipe.SCALAR
        case Opcode.STORE if places == {Place.VECTOR}:
            return Pipe.STORE
    if places & {Place.LEFT, Place.RIGHT}:
        return Pipe.STAGE
    return Pipe.VECTOR if places == {Place.VECTOR} else Pipe.DRAIN


@dataclass(frozen=True)
class _ByteAccess:
    """A range of on-chip bytes that an instruction reads or writes."""

    pipe: Pipe
    place: Place
    begin: int
    end: int
    writes: bool

    def conflicts(self, other: "_ByteAccess") -> bool:
        overlaps = self.place is other.place and self.begin < other.end and other.begin < self.end
        return overlaps and (self.writes or other.writes)


_Unordered: TypeAlias = Mapping[Pipe, frozenset[_ByteAccess]]
"""For each pipe, the earlier accesses that it cannot yet count on being finished."""


def _merged(a: _Unordered, b: _Unordered) -> _Unordered:
    return {pipe: a[pipe] | b[pipe] for pipe in Pipe}


def _after_waits(unordered: _Unordered, sources: Sequence[Pipe], waiter: Pipe) -> _Unordered:
    """Drops the accesses that are ordered once `waiter` has waited for the `sources`."""
    left = unordered[waiter]
    for source in sources:
        left = frozenset(access for access in left & unordered[source] if access.pipe is not source)
    return {**unordered, waiter: left}


def _fewest_waits(
    unordered: _Unordered, accesses: frozenset[_ByteAccess], pipe: Pipe
) -> list[Pipe]:
    hazards = {old for old in unordered[pipe] if any(map(old.conflicts, accesses))}
    sources = [source for source in Pipe if any(access.pipe is source for access in hazards)]
    for source in list(sources):
        others = [other for other in sources if other is not source]
        if hazards.isdisjoint(_after_waits(unordered, others, pipe)[pipe]):
            sources = others
    return sources


def synchronize(program: TracedKernel) -> Mapping[Instruction, Sequence[Pipe]]:
    """Returns the pipes that each instruction first waits for. Its own pipe means a barrier.

    Global memory needs none: inputs are only read, and each output element is written once.
    """
    waits: dict[Instruction, list[Pipe]] = defaultdict(list)
    offsets = program.offsets

    def issue(instruction: Instruction, unordered: _Unordered) -> _Unordered:
        pipe = pipe_of(instruction)
        accesses = frozenset(
            _ByteAccess(pipe, tile.place, offsets[tile], offsets[tile] + tile.nbytes, writes)
            for tiles, writes in ((instruction.reads, False), (instruction.writes, True))
            for tile in tiles
        )
        unordered = _after_waits(unordered, waits[instruction], pipe)
        needed = _fewest_waits(unordered, accesses, pipe)
        waits[instruction] += needed
        unordered = _after_waits(unordered, needed, pipe)
        # The scalar pipe never overlaps its own instructions.
        own = {pipe: unordered[pipe]} if pipe is Pipe.SCALAR else {}
        return {other: unordered[other] | accesses for other in Pipe} | own

    def visit(block: Sequence[Statement], unordered: _Unordered) -> _Unordered:
        for statement in block:
            if isinstance(statement, Instruction):
                unordered = issue(statement, unordered)
            elif isinstance(statement, Branch):
                unordered = _merged(unordered, visit(statement.body, unordered))
            elif isinstance(statement, Loop):
                while (more := _merged(unordered, visit(statement.body, unordered))) != unordered:
                    unordered = more
        return unordered

    visit(program.body, dict.fromkeys(Pipe, frozenset()))
    return waits
