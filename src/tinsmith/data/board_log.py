"""Reads what an export's self-test printed on a board, from a log as a serial terminal saves it.

Only lines of the self-test count, wherever they start, so timestamps, colours and other text do no
harm. Each line ends in a checksum of itself, and one that fails it is left out.
"""

import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tinsmith.errors import InputError

_LINE = re.compile(rb"(tinsmith (begin|cores|layer|ended)((?: [0-9a-f]{8}){3})) ([0-9a-f]{8})")
_LARGEST_LOG = 1 << 30
_MOST_THREADS = 4096


@dataclass
class BoardRun:
    """One run of the self-test. `digests` holds two words for each tensor whose line arrived.

    `status` is what the self-test returned, or None if the log stops before it did.
    """

    identity: int
    has_right_weights: bool
    digests: dict[int, tuple[int, int]] = field(default_factory=dict)
    status: int | None = None
    threads: int = 1
    """How many threads the export was planned for, which decides its chains of layers."""


def read_board_log(outputs: Any) -> BoardRun | None:
    """Returns the last run that ended or, if none did, the one that came furthest.

    Terminals give their logs any name, so a file is a log if it holds a line of one. For all else,
    this returns None.
    """
    if not isinstance(outputs, str | os.PathLike):
        return None
    path, content = Path(outputs), b""
    # A file that cannot be read is left to the readers of data, which explain why.
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _LARGEST_LOG:
            content = path.read_bytes()
    if not _LINE.search(content) and not (content and path.suffix.lower() == ".log"):
        return None
    runs: list[BoardRun] = []
    for match in _LINE.finditer(content):
        if zlib.crc32(match[1]) != int(match[4], 16):
            continue
        first, second, third = (int(word, 16) for word in match[3].split())
        if match[2] == b"begin":
            runs.append(BoardRun(first, second == third))
        elif runs and runs[-1].status is None:
            if match[2] == b"layer":
                runs[-1].digests[first] = second, third
            elif match[2] == b"cores":
                runs[-1].threads = min(max(first, 1), _MOST_THREADS)
            else:
                runs[-1].status = first - (first >> 31 << 32)
    if not runs:
        raise InputError(
            f"{path} does not hold the first line that a self-test prints.\n"
            "  Build the export with -DNAME_SELF_TEST_LOG, start the terminal's log, and then call"
            " NAME_self_test_log on the board."
        )
    ended = [run for run in runs if run.status is not None]
    return ended[-1] if ended else max(runs, key=lambda run: len(run.digests))
