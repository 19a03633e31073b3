"""Ties every mistake in a kernel to the Python line that made it."""

import linecache
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from traceback import walk_tb
from types import FrameType

from tinsmith.errors import Error, InputError


def commented(text: str) -> str:
    """Makes any text harmless after `//`."""
    return re.sub(r"[^ -~]|\\|\?(?=\?)", "_", text)


@dataclass(frozen=True)
class Source:
    file: str
    line: int

    @staticmethod
    def of(function: Callable[..., object]) -> "Source":
        return Source(function.__code__.co_filename, function.__code__.co_firstlineno)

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
    """Returns the innermost frame of the kernel that is being traced."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def current_source() -> Source:
    frame = current_frame()
    return Source(frame.f_code.co_filename, frame.f_lineno)


@contextmanager
def blaming(home: Source) -> Iterator[None]:
    """Reports what the user's Python raises at the last line of its file that it passed."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        frames = walk_tb(error.__traceback__)
        lines = [home.line, *(line for f, line in frames if f.f_code.co_filename == home.file)]
        if isinstance(error, SyntaxError) and error.filename == home.file and error.lineno:
            lines.append(error.lineno)
        cause = f"{type(error).__name__}: {error}"
        raise KernelError(cause, Source(home.file, lines[-1])) from error
