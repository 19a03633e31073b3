"""Checks a placement. It shares no logic with the planner, so that one fault cannot fool both."""

from collections.abc import Sequence

from tinsmith.errors import Error
from tinsmith.memory.buffers import Buffer, Overlap, Placement


class PlacementError(Error):
    """A placement would corrupt data: a fault in the compiler."""


def check(
    buffers: Sequence[Buffer], overlaps: Sequence[Overlap], alignment: int, placement: Placement
) -> None:
    """Raises unless each buffer is aligned, inside the arena, and alone in its bytes while live."""
    offsets = placement.offsets
    if len(offsets) != len(buffers):
        raise PlacementError(f"{len(offsets)} offsets for {len(buffers)} buffers")
    for index, (buffer, offset) in enumerate(zip(buffers, offsets, strict=True)):
        if offset % alignment or not 0 <= offset <= placement.size - buffer.size:
            raise PlacementError(f"buffer {index} is misaligned or outside the arena, at {offset}")

    excused = {
        frozenset((overlap.output, overlap.input))
        for overlap in overlaps
        if _is_honoured(overlap, buffers, offsets)
    }
    live: list[int] = []
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].first):
        live = [other for other in live if buffers[other].last >= buffers[index].first]
        for other in live:
            end = min(offsets[index] + buffers[index].size, offsets[other] + buffers[other].size)
            if max(offsets[index], offsets[other]) < end and {index, other} not in excused:
                raise PlacementError(
                    f"buffers {other} and {index} share bytes at step {buffers[index].first}"
                )
        live.append(index)


def _is_honoured(overlap: Overlap, buffers: Sequence[Buffer], offsets: Sequence[int]) -> bool:
    if buffers[overlap.input].last != buffers[overlap.output].first:
        return False
    distance = offsets[overlap.input] - offsets[overlap.output]
    return distance == 0 if overlap.lead is None else distance >= overlap.lead
