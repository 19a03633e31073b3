"""Runs emitted PTO C++ on stand-in headers, and looks for races in what it prints.

The vendor's simulator ignores synchronization. This shares no code with the emitter: it replays
one real run with vector clocks, where the emitter reasons about all runs with sets.
"""

import subprocess
from collections import Counter, defaultdict
from pathlib import Path

from tests.support.tools import require_program
from tinsmith.files import write_folder

HEADERS = Path(__file__).parents[1] / "backends" / "pto" / "recorder"


def build(folder, files, main):
    require_program("c++")
    write_folder(folder, files)
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter", f"-I{HEADERS}"]
    subprocess.run(["c++", *flags, main, "-o", "main"], cwd=folder, check=True)
    return folder / "main"


def faults(lines):
    """Each access that may race with an earlier one, or that reads another tile's bytes."""
    issued, finished = Counter(), defaultdict(Counter)
    flags, latest, intact = {}, {}, {}
    for line in lines:
        kind, pipe, *rest = line.split()
        if kind == "set":
            flags[pipe, rest[0]] = finished[pipe] | Counter({pipe: issued[pipe]})
        elif kind == "wait":
            finished[rest[0]] |= flags.pop((pipe, rest[0]))
        elif kind == "barrier" and pipe == "PIPE_ALL":
            finished = defaultdict(lambda done=issued.copy(): done.copy())  # noqa: B008
        elif kind == "barrier":
            finished[pipe][pipe] = issued[pipe]
        elif kind == "issue":
            if pipe == "PIPE_S":
                finished[pipe][pipe] = issued[pipe]
            issued[pipe] += 1
            accesses = [
                (mode, int(tile), tuple(map(int, extent)))
                for mode, tile, *extent in (text.split(",") for text in rest)
            ]
            for mode, _, extent in accesses:
                for (other, old_mode, old_extent), time in latest.items():
                    conflicts = _overlap(extent, old_extent) and {mode, old_mode} != {"read"}
                    if conflicts and time > finished[pipe][other]:
                        yield f"{line} races with a {old_mode} on {other}"
            yield from _misplaced(line, accesses, intact)
            latest |= {(pipe, mode, extent): issued[pipe] for mode, _, extent in accesses}
    yield from (f"nobody waits for the flag {flag}" for flag in flags)


def _misplaced(line, accesses, intact):
    """`intact` has the bytes of each tile that nothing has overwritten since it was written."""
    read = [extent for mode, _, extent in accesses if mode == "read"]
    for mode, tile, extent in accesses:
        if extent[1] % 32:
            yield f"{line} is misaligned"
        if mode == "read":
            if tile not in intact:
                yield f"{line} reads bytes that another tile has taken"
            continue
        if any(_overlap(extent, other) and (mode, extent) != ("write", other) for other in read):
            yield f"{line} overwrites an operand, and not in place"
        for other in [other for other, old in intact.items() if _overlap(extent, old)]:
            del intact[other]
        intact[tile] = extent


def _overlap(a, b):
    return a[0] == b[0] and a[1] < b[2] and b[1] < a[2]
