"""Turns buffers into the blocks that the planner places, and works out lower bounds.

Sizes here are in units of the alignment. Buffers that take each other's place exactly are merged
into one block, so that they get one offset.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tinsmith.memory.buffers import Buffer, Overlap

_LONGEST_CHAIN = 32


@dataclass(eq=False)
class MergedBuffers:
    """Buffers of one size that follow each other in place, and so have one offset."""

    size: int
    first: int
    last: int
    buffers: list[int]
    leads: dict["MergedBuffers", int] = field(default_factory=dict)
    """How far below another block this one must start, where that is less than its size."""
    twins: list["MergedBuffers"] = field(default_factory=list)
    """Blocks that may have the very same offset."""

    def gaps(
        self, others: Iterable[tuple["MergedBuffers", int]], height: int
    ) -> list[tuple[int, int]]:
        """Finds the free ranges among placed blocks, as the lowest and highest offset of each."""
        barred = []
        for other, offset in others:
            low = offset - self.leads.get(other, self.size)
            high = offset + other.leads.get(self, other.size)
            barred += [(low, offset), (offset, high)] if other in self.twins else [(low, high)]
        gaps, start, top = [], 0, height - self.size
        for low, high in sorted(barred):
            if start <= min(low, top):
                gaps.append((start, min(low, top)))
            start = max(start, high)
        return [*gaps, (start, top)] if start <= top else gaps


def in_units(
    buffers: Sequence[Buffer], overlaps: Sequence[Overlap], alignment: int
) -> tuple[list[Buffer], list[Overlap]]:
    """Rounds sizes and leads up to the alignment, and drops overlaps that can have no effect."""

    def units(count: int) -> int:
        return -(-count // alignment)

    rounded = [Buffer(units(buffer.size), buffer.first, buffer.last) for buffer in buffers]
    return rounded, [
        Overlap(o.output, o.input, None if o.lead is None else max(units(o.lead), 0))
        for o in dict.fromkeys(overlaps)
        if o.output != o.input and buffers[o.input].last == buffers[o.output].first
    ]


def fullest_step(buffers: Sequence[Buffer], overlaps: Sequence[Overlap]) -> tuple[int, int]:
    """Returns the least space that the fullest step needs, and the number of that step."""
    changes: Counter[int] = Counter()
    for buffer in buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    by_output = defaultdict(list)
    for overlap in overlaps:
        by_output[overlap.output].append(overlap)
    for index, offers in by_output.items():
        output = buffers[index]
        in_place = max((buffers[o.input].size for o in offers if o.lead is None), default=0)
        trailing = sum(buffers[o.input].size for o in offers if o.lead is not None)
        shared = min(in_place + trailing, max(output.size - min(o.lead or 0 for o in offers), 0))
        changes[output.first] -= shared
        changes[output.first + 1] += shared
    live, peak, peak_step = 0, 0, 0
    for step in sorted(changes):
        live += changes[step]
        if live > peak:
            peak, peak_step = live, step
    return peak, peak_step


def longest_descent(buffers: Sequence[Buffer], overlaps: Sequence[Overlap]) -> int:
    """Returns the least space that a chain of overlaps needs.

    Either each output starts its lead below its input, or some pair lies side by side.
    """
    links: dict[int, Overlap] = {}
    for overlap in sorted(overlaps, key=lambda overlap: overlap.lead or 0):
        links.setdefault(overlap.output, overlap)
    bound = 0
    for index in links:
        descent, side_by_side = 0, sys.maxsize
        for _ in range(_LONGEST_CHAIN):
            if not (link := links.get(index)) or not buffers[index].size * buffers[link.input].size:
                break
            descent += link.lead or 0
            side_by_side = min(side_by_side, buffers[index].size + buffers[link.input].size)
            bound = max(bound, min(descent + buffers[link.input].size, side_by_side))
            index = link.input
    return bound


def make_blocks(buffers: Sequence[Buffer], overlaps: Sequence[Overlap]) -> list[MergedBuffers]:
    """Merges buffers into blocks, in the order of their first steps. It skips empty buffers."""
    block_of = [MergedBuffers(b.size, b.first, b.last, [index]) for index, b in enumerate(buffers)]
    for overlap in sorted(overlaps, key=lambda overlap: buffers[overlap.output].first):
        later, earlier = block_of[overlap.output], block_of[overlap.input]
        # A buffer that lives for a single step would bring its two neighbours together.
        brief = buffers[overlap.input].first == later.first and len(earlier.buffers) > 1
        free = later.buffers == [overlap.output] and earlier.buffers[-1] == overlap.input
        if overlap.lead is None and free and not brief and later.size == earlier.size:
            earlier.last = later.last
            earlier.buffers.append(overlap.output)
            block_of[overlap.output] = earlier
    for overlap in overlaps:
        later, earlier = block_of[overlap.output], block_of[overlap.input]
        step = buffers[overlap.output].first
        # An overlap excuses two buffers, so no other of their blocks may be live together.
        after = all(buffers[index].first > step for index in later.buffers[1:2])
        before = all(buffers[index].last < step for index in earlier.buffers[-2:-1])
        ends = (later.buffers[0], earlier.buffers[-1]) == (overlap.output, overlap.input)
        if not (ends and before and after):
            continue
        if overlap.lead is None:
            later.twins.append(earlier)
            earlier.twins.append(later)
        else:
            later.leads[earlier] = min(overlap.lead, later.leads.get(earlier, later.size))
    blocks = [block for block in dict.fromkeys(block_of) if block.size]
    return sorted(blocks, key=lambda block: (block.first, -block.last))
