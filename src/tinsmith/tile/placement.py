"""Gives each tile its bytes in its buffer, and refuses a kernel that does not fit on the chip."""

from collections.abc import Sequence

from tinsmith.memory import Buffer, Overlap, place
from tinsmith.tile.program import (
    ARITHMETIC,
    BLOCK_BYTES,
    UNARY,
    Instruction,
    Local,
    Loop,
    Place,
    Statement,
    instructions,
    walk,
)
from tinsmith.tile.source import KernelError

BUFFER_BYTES = {
    Place.VECTOR: 192 << 10,
    Place.MATRIX: 512 << 10,
    Place.LEFT: 64 << 10,
    Place.RIGHT: 64 << 10,
    Place.ACCUMULATOR: 128 << 10,
}
"""The least of the Ascend A2, A3 and A5."""


def lifetimes(body: Sequence[Statement]) -> dict[Local, tuple[int, int]]:
    """Returns the first and the last step at which each tile holds something."""
    # Each instruction has a step on either side, where a loop may begin or end.
    steps = {instruction: 3 * index + 1 for index, instruction in enumerate(instructions(body))}
    lives: dict[Local, tuple[int, int]] = {}

    def extend(tile: Local, begin: int, end: int) -> None:
        first, last = lives.get(tile, (begin, end))
        lives[tile] = min(first, begin), max(last, end)

    for statement in walk(body):
        if isinstance(statement, Instruction):
            for tile in statement.tiles:
                extend(tile, steps[statement], steps[statement])
        elif isinstance(statement, Loop):
            # What a loop takes from outside must outlast every turn.
            inside = list(instructions(statement.body))
            own = set(walk(statement.body))
            for tile in (tile for one in inside for tile in one.tiles if tile not in own):
                extend(tile, steps[inside[0]] - 1, steps[inside[-1]] + 1)
    return lives


def place_on_chip(body: Sequence[Statement]) -> dict[Local, int]:
    """Returns the offset of each tile that an instruction touches, in the buffer of its place."""
    all_lives = lifetimes(body)
    offsets: dict[Local, int] = {}
    for where, room in BUFFER_BYTES.items():
        lives = {tile: life for tile, life in all_lives.items() if tile.place is where}
        numbers = {tile: number for number, tile in enumerate(lives)}
        in_place = [
            Overlap(numbers[instruction.tile], numbers[operand])
            for instruction in instructions(body)
            if instruction.opcode in UNARY | ARITHMETIC and instruction.tile in lives
            for operand in dict.fromkeys(instruction.reads)
            if operand is not instruction.tile and not instruction.repeats(operand)
        ]
        placement = place([Buffer(t.nbytes, *lives[t]) for t in lives], in_place, BLOCK_BYTES)
        if placement.size > room:
            born = [tile for tile, (first, _) in lives.items() if first <= placement.peak_step]
            raise KernelError(
                f"the tiles need {placement.size} bytes of the {where.value} buffer, which has "
                f"{room}\nLower the capacity, or keep fewer tiles alive.",
                max(born, key=lambda tile: lives[tile][0]).source,
            )
        offsets.update(zip(lives, placement.offsets, strict=True))
    return offsets
