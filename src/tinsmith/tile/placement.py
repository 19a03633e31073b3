"""Gives each tile its bytes in its buffer, and refuses a kernel that does not fit on the chip."""

from collections.abc import Mapping, Sequence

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


def _lifetimes(body: Sequence[Statement]) -> dict[Local, tuple[int, int]]:
    """The first and the last step at which each tile holds something."""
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


def pack(
    body: Sequence[Statement], shapes: Mapping[Local, tuple[int, int]], alignment: int
) -> tuple[dict[Local, int], int]:
    """The byte offsets of tiles that are stored in these shapes, and the size of it all."""
    lives = {tile: life for tile, life in _lifetimes(body).items() if tile in shapes}
    numbers = {tile: number for number, tile in enumerate(lives)}
    buffers = [
        Buffer(shapes[tile][0] * shapes[tile][1] * tile.dtype.itemsize, *life)
        for tile, life in lives.items()
    ]
    in_place = [
        Overlap(numbers[instruction.tile], numbers[operand])
        for instruction in instructions(body)
        if instruction.opcode in UNARY | ARITHMETIC and instruction.tile in shapes
        for operand in dict.fromkeys(instruction.reads)
        if operand is not instruction.tile
        and shapes.get(operand) == shapes[instruction.tile]
        and not instruction.repeats(operand)
    ]
    placement = place(buffers, in_place, alignment)
    return dict(zip(lives, placement.offsets, strict=True)), placement.size


def place_on_chip(body: Sequence[Statement]) -> dict[Local, int]:
    """The offset of each tile that an instruction touches, in the buffer of its place."""
    tiles = [tile for instruction in instructions(body) for tile in instruction.tiles]
    offsets: dict[Local, int] = {}
    for where, room in BUFFER_BYTES.items():
        shapes = {t: (t.rows.capacity, t.stored_columns) for t in tiles if t.place is where}
        placed, size = pack(body, shapes, BLOCK_BYTES)
        if size > room:
            raise KernelError(
                f"the tiles need {size} bytes of the {where.value} buffer, which has {room}\n"
                "Lower the capacity, or keep fewer tiles alive.",
                _fullest(body, where).source,
            )
        offsets |= placed
    return offsets


def _fullest(body: Sequence[Statement], where: Place) -> Local:
    """The tile at whose birth a buffer holds the most."""
    lives = {tile: life for tile, life in _lifetimes(body).items() if tile.place is where}

    def load(tile: Local) -> int:
        return sum(
            t.nbytes for t, (first, last) in lives.items() if first <= lives[tile][0] <= last
        )

    return max(lives, key=load)
