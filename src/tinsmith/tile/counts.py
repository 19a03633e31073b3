"""Counts the bytes that a kernel moves and the work that it does, with or without running it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tinsmith.tile.index import Environment, evaluate
from tinsmith.tile.program import Branch, Instruction, Local, Loop, Opcode, Statement


@dataclass
class Counts:
    """The work of one run. These are counts, and not cycles."""

    bytes_loaded: int = 0
    bytes_stored: int = 0
    instructions: int = 0
    """Tile instructions, whatever their size."""
    operations: int = 0
    """The elements that vector instructions and on-chip moves work on."""
    multiply_adds: int = 0

    @property
    def bytes_moved(self) -> int:
        """Returns the bytes that pass between global memory and the chip."""
        return self.bytes_loaded + self.bytes_stored

    @property
    def cost(self) -> tuple[int, int]:
        """Returns what ranks tilings: first the bytes that they move, then their instructions."""
        return self.bytes_moved, self.instructions


def tally(
    counts: Counts, instruction: Instruction, environment: Environment, times: int = 1
) -> None:
    def elements(tile: Local) -> int:
        return math.prod(tile.valid(environment)) * times

    tile, window = instruction.tile, instruction.window
    counts.instructions += times
    if window and instruction.opcode is Opcode.STORE:
        counts.bytes_stored += elements(tile) * window.tensor.dtype.itemsize
    elif window:
        counts.bytes_loaded += elements(tile) * window.tensor.dtype.itemsize
    elif instruction.opcode is Opcode.MATMUL:
        counts.multiply_adds += elements(tile) * instruction.reads[0].valid(environment)[1]
    else:
        counts.operations += max(map(elements, [tile, *instruction.reads]))


def predict(body: Sequence[Statement], tiling: Environment) -> Counts:
    """Predicts the simulator's counts from one whole and one partial iteration of each loop.

    It is exact unless a branch, a span's count or a loop's extent depends on a span's start.
    """
    counts, environment = Counts(), dict(tiling)

    def visit(block: Sequence[Statement], times: int) -> None:
        for statement in block:
            if isinstance(statement, Instruction):
                tally(counts, statement, environment, times)
            elif isinstance(statement, Branch) and evaluate(statement.condition, environment):
                visit(statement.body, times)
            elif isinstance(statement, Loop):
                step = evaluate(statement.step, environment)
                turns, rest = divmod(max(evaluate(statement.extent, environment), 0), step)
                for start, count, repeats in (0, step, turns), (turns * step, rest, 1):
                    if count and repeats:
                        environment[statement.start.name] = start
                        environment[statement.count.name] = count
                        visit(statement.body, times * repeats)

    visit(body, 1)
    return counts
