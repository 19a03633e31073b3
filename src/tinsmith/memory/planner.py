"""Chooses an offset in the arena for each buffer, so that the arena is as small as possible.

It places greedily first. If that ends above the lower bound, a bounded search tries to close the
gap.
"""

import heapq
import sys
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tinsmith.memory.blocks import (
    MergedBuffers,
    fullest_step,
    in_units,
    longest_descent,
    make_blocks,
)
from tinsmith.memory.buffers import Buffer, Overlap, Placement

_Offsets: TypeAlias = dict[MergedBuffers, int]
_Neighbours: TypeAlias = dict[MergedBuffers, list[MergedBuffers]]
_Trail: TypeAlias = "tuple[int, _Trail] | None"

_GREEDY_ORDERS: tuple[Callable[[MergedBuffers], tuple[int, int]], ...] = (
    lambda block: (-block.size, block.first),
    lambda block: (block.first - block.last, -block.size),
    lambda block: (-block.last, -block.size),
)
# Effort is counted in pairs of blocks looked at, never in seconds, so that plans are repeatable.
_EFFORT = 60_000
_MOST_ATTEMPTS = 12
_WIDEST_BEAM = 48
_CLOSE_ENOUGH = 1.002


def place(
    buffers: Sequence[Buffer], overlaps: Sequence[Overlap] = (), alignment: int = 1
) -> Placement:
    """Gives each buffer an aligned offset, in as small an arena as can be found."""
    buffers, overlaps = in_units(buffers, overlaps, alignment)
    bound, peak_step = fullest_step(buffers, overlaps)
    bound = max(bound, longest_descent(buffers, overlaps))
    blocks = make_blocks(buffers, overlaps)

    # What is always live, such as state, goes at the bottom and takes no part in the search.
    lifetime = (min((b.first for b in blocks), default=0), max((b.last for b in blocks), default=0))
    placed: _Offsets = {}
    floor = 0
    for block in blocks:
        if (block.first, block.last) == lifetime and not block.leads and not block.twins:
            placed[block] = floor
            floor += block.size
    packed = _pack([block for block in blocks if block not in placed], bound - floor)
    placed |= {block: floor + offset for block, offset in packed.items()}

    offsets = [0] * len(buffers)
    for block, offset in placed.items():
        for index in block.buffers:
            offsets[index] = offset * alignment
    return Placement(tuple(offsets), _height(placed) * alignment, bound * alignment, peak_step)


def _height(offsets: _Offsets) -> int:
    return max((offset + block.size for block, offset in offsets.items()), default=0)


def _pack(blocks: Sequence[MergedBuffers], bound: int) -> _Offsets:
    neighbours = _neighbours(blocks)
    pairs = len(blocks) + sum(map(len, neighbours.values())) // 2
    repeats = _EFFORT // max(pairs, 1)
    goal = int(bound * _CLOSE_ENOUGH)

    best: _Offsets = {}
    for key in _GREEDY_ORDERS:
        attempt = _reordering(sorted(blocks, key=key), neighbours, goal, repeats)
        best = min(best or attempt, attempt, key=_height)
        if _height(best) <= goal:
            return best

    # Scratch comes last at first, as the search cannot leave a gap for what it has not yet seen.
    lasting = [block for block in blocks if block.first < block.last]
    for searched in (lasting, blocks) if 0 < len(lasting) < len(blocks) else (blocks,):
        if found := _bisection(searched, bound, _height(best), min(2 + repeats, _WIDEST_BEAM)):
            best = min(best, _greedy(blocks, neighbours, found), key=_height)
    return best


def _bisection(
    blocks: Sequence[MergedBuffers], bound: int, ceiling: int, width: int
) -> _Offsets | None:
    """Returns the lowest packing below the ceiling that the search finds."""
    best, low, height = None, bound, bound
    while low * _CLOSE_ENOUGH < ceiling:
        if found := _beam_search(blocks, height, width):
            best, ceiling = found, _height(found)
        else:
            low = height + 1
        height = (low + ceiling - 1) // 2
    return best


def _neighbours(blocks: Sequence[MergedBuffers]) -> _Neighbours:
    """Maps each block to those that are live with it. Blocks come in order of first step."""
    neighbours: _Neighbours = {}
    live: list[MergedBuffers] = []
    for block in blocks:
        live = [other for other in live if other.last >= block.first]
        neighbours[block] = live.copy()
        for other in live:
            neighbours[other].append(block)
        live.append(block)
    return neighbours


def _greedy(order: Sequence[MergedBuffers], neighbours: _Neighbours, given: _Offsets) -> _Offsets:
    """Puts each block that has no offset yet as low as it fits."""
    offsets = dict(given)
    for block in order:
        if block not in offsets:
            others = ((other, offsets[other]) for other in neighbours[block] if other in offsets)
            offsets[block] = block.gaps(others, sys.maxsize)[0][0]
    return offsets


def _reordering(
    order: list[MergedBuffers], neighbours: _Neighbours, goal: int, repeats: int
) -> _Offsets:
    """Packs greedily several times, each time starting with blocks that ended too high."""
    best: _Offsets = {}
    for _ in range(min(2 + repeats // 4, _MOST_ATTEMPTS)):
        offsets = _greedy(order, neighbours, {})
        best = min(best or offsets, offsets, key=_height)
        if _height(best) <= goal:
            break
        order = sorted(order, key=lambda block: offsets[block] + block.size <= goal)
    return best


def _beam_search(blocks: Sequence[MergedBuffers], height: int, width: int) -> _Offsets | None:
    """Places blocks in order of birth, at either end of each gap below `height`.

    Each output that overlaps its input starts lower than it, so a chain of them walks down the
    arena and must jump back up where there is room. No greedy order sees that far ahead.
    """
    live: list[MergedBuffers] = []
    beam: dict[tuple[int, ...], _Trail] = {(): None}
    for block, following in zip(blocks, [*blocks[1:], blocks[-1]], strict=True):
        present = [*live, block]
        staying = [index for index, other in enumerate(present) if other.last >= following.first]
        grown: dict[tuple[int, ...], _Trail] = {}
        for state, trail in beam.items():
            for gap in block.gaps(zip(live, state, strict=True), height):
                for offset in reversed(gap):
                    extended = (*state, offset)
                    grown.setdefault(tuple(extended[index] for index in staying), (offset, trail))
        if not grown:
            return None
        live = [present[index] for index in staying]
        beam = {
            state: grown[state] for state in _least_fragmented(list(grown), live, height, width)
        }
    offsets, trail = {}, next(iter(beam.values()))
    for block in reversed(blocks):
        assert trail is not None
        offsets[block], trail = trail
    return offsets


def _least_fragmented(
    states: list[tuple[int, ...]], live: Sequence[MergedBuffers], height: int, count: int
) -> list[tuple[int, ...]]:
    """Keeps the partial placements whose free space is least fragmented."""

    def room(state: tuple[int, ...]) -> int:
        total = end = 0
        for offset, size in sorted(zip(state, sizes, strict=True)):
            total += max(offset - end, 0) ** 2
            end = max(end, offset + size)
        return total + (height - end) ** 2

    sizes = [block.size for block in live]
    return states if len(states) <= count else heapq.nlargest(count, states, key=room)
