"""Works out a bound on the stack that a function can use, from frame sizes and the call graph."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CallGraphNode:
    """One function: the size of its frame, and the functions that it may call."""

    frame_bytes: int | None
    """None if the frame has no fixed size, or the function calls through a pointer."""
    callees: frozenset[str]


@dataclass(frozen=True)
class StackRule:
    """What a bound adds to the compiler's own frame sizes, where there is an operating system."""

    frame_allowance: int = 128 + 8 + 64
    """The red zone and the return address of x86-64, and the realignment of a frame for vectors."""
    library_allowance: int = 2048
    """The system's C library is chosen at load time, so its frames cannot be read."""
    unreported_bytes: Callable[[str], int | None] = lambda _: 0
    """Reads off a function's assembly what its reported frame leaves out, or None if unbounded."""


def bound(functions: Mapping[str, CallGraphNode], entries: Sequence[str]) -> int | None:
    """Returns the most stack that any entry can use, or None if a frame on the way is unknown.

    Nothing recurses, but routines of a runtime library jump into each other's tails. Functions
    that can reach each other therefore count as one, with the sum of their frames.
    """
    reach = functools.cache(lambda name: _reachable(functions, [name]))
    frames = {name: functions[name].frame_bytes for name in _reachable(functions, entries)}
    if None in frames.values():
        return None

    @functools.cache
    def depth(name: str) -> int:
        group = {other for other in reach(name) if name in reach(other)}
        callees = {callee for member in group for callee in functions[member].callees} - group
        return sum(frames[member] or 0 for member in group) + max(map(depth, callees), default=0)

    return max(map(depth, entries))


def _reachable(functions: Mapping[str, CallGraphNode], entries: Iterable[str]) -> frozenset[str]:
    found, pending = set(), list(entries)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += functions[name].callees
    return frozenset(found)


def compiler_name(symbol: str) -> str:
    """Returns a symbol as `-fstack-usage` spells it, without the numbers of GCC's clones."""
    return re.sub(r"\.\d+", "", symbol.replace("$", "."))


def compiler_frames(folder: Path) -> dict[str, int | None]:
    """Returns the frames that `-fstack-usage` recorded in a folder, by `compiler_name`."""
    frames: dict[str, int | None] = {}
    for path in folder.glob("*.su"):
        for line in path.read_text(errors="replace").splitlines():
            place, size, kind = line.rsplit("\t", 2)
            name = compiler_name(place.rpartition(":")[2])
            known = frames.get(name, 0)
            frames[name] = None if kind == "dynamic" or known is None else max(known, int(size))
    return frames
