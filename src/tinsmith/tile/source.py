"""Ties every mistake in a kernel to the Python line that made it."""

import linecache
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_tb
from types import FrameType

from tinsmith.errors import InputError


def commented(text: str) -> str:
    """Any text, made harmless after `//`."""
    return re.sub(r"[^ -~]|\\|\?(?=\?)", "_", text)


@dataclass(frozen=True)
class Source:
    file: str
    line: int

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def comment(self) -> str:
        return commented(self.code)

    def __str__(self) -> str:
        place = f"{Path(self.file).name}:{self.line}"
        return f"{place}: {self.code}" if self.code else place


class KernelError(InputError):
    """A kernel breaks a rule of the language, as it is traced or as it is simulated."""

    def __init__(self, cause: str, source: Source | None = None) -> None:
        first, *advice = cause.splitlines() or [""]
        super().__init__("\n  ".join([first, f"in {source or current_source()}", *advice]))


def require(condition: object, cause: str) -> None:
    """States one rule of the language."""
    if not condition:
        raise KernelError(cause)


def current_frame() -> FrameType:
    """The innermost frame of the kernel that is being traced."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def current_source() -> Source:
    frame = current_frame()
    return Source(frame.f_code.co_filename, frame.f_lineno)


def source_of(error: BaseException, file: str) -> Source | None:
    """The last line of a file that an exception passed through."""
    lines = [
        line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == file
    ]
    return Source(file, lines[-1]) if lines else None
