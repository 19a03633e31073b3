"""Fixes the extents of a kernel's tiles, and finds the cheapest tiling that Linx's registers hold.

A tile register has a power of two of bytes, so each valid region is padded to one.
"""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tinsmith.backends.pto.linx.lowering import LinxError, lower
from tinsmith.ir import DType, Shape
from tinsmith.tile.index import Environment, Integer, substitute
from tinsmith.tile.launch import Launch, shape_text
from tinsmith.tile.placement import lifetimes
from tinsmith.tile.program import (
    BLOCK_BYTES,
    Branch,
    Local,
    Loop,
    Opcode,
    Statement,
    TracedKernel,
    instructions,
)
from tinsmith.tile.source import Source

_LEAST_BYTES, _MOST_BYTES = 512, 8 << 10
_MOST_LIVE_TILES, _MOST_LIVE_BYTES = 64, 256 << 10
_BOX = 16


@dataclass(frozen=True)
class TileRegister:
    """The type of a tile: its element, its stored rows and columns, and its valid ones."""

    dtype: DType
    stored: tuple[int, int]
    valid: tuple[int, int]

    @property
    def nbytes(self) -> int:
        return math.prod(self.stored) * self.dtype.itemsize


class Registers:
    """Types the tiles of one launch of a lowered kernel.

    Stored rows follow from the valid rows alone, and columns from the columns, whatever the dtype.
    So tiles that meet in an instruction agree, even a single row or column with a whole tile.
    """

    def __init__(self, launch: Launch) -> None:
        body = launch.program.body
        everything = list(instructions(body))
        self.lives = lifetimes(body)
        self.declared = [d for d in _declarations(body, launch.environment) if d[0] in self.lives]
        """Each tile, once for each part of the loops around it, with what is known there."""
        # A mask is a tile of the dtype that was compared.
        self._dtypes = {tile: tile.dtype for tile in self.lives} | {
            one.tile: one.reads[0].dtype for one in everything if one.opcode is Opcode.EQUAL
        }
        narrowest = min((dtype.itemsize for dtype in self._dtypes.values()), default=1)
        if any(one.opcode in (Opcode.MATMUL, Opcode.TRANSPOSE) for one in everything):
            self._least = (max(BLOCK_BYTES // narrowest, _BOX),) * 2
        else:
            tallest = max((_valid(*each)[0] for each in self.declared), default=1)
            rows = min(_power_of_two(tallest), _LEAST_BYTES // BLOCK_BYTES)
            self._least = rows, _LEAST_BYTES // (rows * narrowest)

    def of(self, tile: Local, known: Environment) -> TileRegister:
        valid = _valid(tile, known)
        rows, columns = map(max, map(_power_of_two, valid), self._least)
        return TileRegister(self._dtypes[tile], (rows, columns), valid)


def _valid(tile: Local, known: Environment) -> tuple[int, int]:
    return fixed(tile.rows.count, known, tile.source), fixed(tile.columns.count, known, tile.source)


def fixed(index: Integer, known: Environment, source: Source) -> int:
    """Returns an extent as a number, and refuses one that changes as the kernel runs."""
    if not isinstance(number := substitute(index, known), int):
        raise LinxError("linx needs extents that do not depend on a loop's position", source)
    return number


def turns(loop: Loop, known: Environment) -> Iterator[tuple[Integer | None, Environment]]:
    """Splits a loop into its whole turns and its ragged last one.

    Yields where each part stops, or None if it is a single turn, and what is known inside it.
    """
    step, extent = substitute(loop.step, known), substitute(loop.extent, known)
    assert isinstance(step, int)
    start, count = loop.start.name, loop.count.name
    if (first := next(instructions(loop.body), None)) is None:
        return
    if isinstance(loop.step, int) and not isinstance(extent, int):
        yield extent, {**known, count: 1}
        return
    whole, rest = divmod(max(fixed(extent, known, first.source), 0), step)
    if whole == 1:
        yield None, {**known, start: 0, count: step}
    elif whole:
        yield whole * step, {**known, count: step}
    if rest:
        yield None, {**known, start: whole * step, count: rest}


def may_run(branch: Branch, known: Environment) -> bool:
    condition = substitute(branch.condition, known)
    return not isinstance(condition, int) or bool(condition)


@functools.lru_cache(maxsize=1024)
def cheapest_fitting(traced: TracedKernel, shape: Shape, largest: Shape) -> Launch:
    """Returns the lowered kernel with its cheapest tile, up to `largest`, that the registers hold.

    A smaller tile never counts less, so the search halves tiles, the cheapest first.
    """
    program = lower(traced)
    first = Launch(program, shape, largest)
    queue, seen, refusals = [(first.counts.cost, first.tile, first)], {first.tile}, []
    while queue:
        _, tile, launch = heapq.heappop(queue)
        try:
            _require_fit(Registers(launch))
        except LinxError as refusal:
            refusals.append(refusal)
        else:
            return launch
        for axis, extent in enumerate(tile):
            smaller = (*tile[:axis], max(_power_of_two(extent) // 2, 1), *tile[axis + 1 :])
            if smaller not in seen:
                seen.add(smaller)
                halved = replace(launch, tile=smaller)
                heapq.heappush(queue, (halved.counts.cost, smaller, halved))
    raise refusals[-1]


def _require_fit(registers: Registers) -> None:
    sizes: dict[Local, int] = {}
    for tile, known in registers.declared:
        register = registers.of(tile, known)
        sizes[tile] = max(sizes.get(tile, 0), register.nbytes)
        if register.nbytes > _MOST_BYTES or min(register.valid) < 1:
            reason = f"linx has no tile of {shape_text(register.valid)} {register.dtype.value}"
            raise LinxError(f"{reason}: a tile holds up to {_MOST_BYTES} bytes", tile.source)
    births = [(registers.lives[tile][0], 1, tile) for tile in sizes]
    deaths = [(registers.lives[tile][1] + 1, -1, tile) for tile in sizes]
    events = sorted(births + deaths, key=lambda event: event[:2])
    counts = itertools.accumulate(sign for _, sign, _ in events)
    totals = itertools.accumulate(sign * sizes[tile] for _, sign, tile in events)
    for (_, _, tile), count, total in zip(events, counts, totals, strict=True):
        if count > _MOST_LIVE_TILES or total > _MOST_LIVE_BYTES:
            reason = (
                f"linx keeps up to {_MOST_LIVE_TILES} tiles, of {_MOST_LIVE_BYTES} bytes in all"
            )
            raise LinxError(f"{reason}, and this makes {count}, of {total}", tile.source)


def _declarations(
    block: Sequence[Statement], known: Environment
) -> Iterator[tuple[Local, Environment]]:
    for statement in block:
        if isinstance(statement, Local):
            yield statement, known
        elif isinstance(statement, Branch) and may_run(statement, known):
            yield from _declarations(statement.body, known)
        elif isinstance(statement, Loop):
            for _, inside in turns(statement, known):
                yield from _declarations(statement.body, inside)


def _power_of_two(extent: int) -> int:
    """Rounds up to a power of two."""
    return 1 << max(extent - 1, 0).bit_length()
