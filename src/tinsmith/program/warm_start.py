"""Lets `load` skip the compiler for a `.tin` that this machine has built before.

The build cache keeps the finished libraries and the packed weights, under the checksum of the file
and all else that the build depends on. Finding them takes no more than NumPy and a few modules.
"""

import hashlib
import os
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tinsmith.errors import ToolchainError
from tinsmith.targets import host
from tinsmith.toolchain import cache

CACHED_SIZES = range(1 << 20, 1 << 30)
"""The sizes of the files that are cached. Smaller ones build quickly, and larger would crowd it."""


class LoadOptions(NamedTuple):
    """The arguments of `load`, other than the path."""

    target: str | None = None
    threads: int = 1
    verify: bool = True


class SavedModel(NamedTuple):
    """A `.tin` file to load. With its `content`, the path serves only to name it in errors."""

    path: str
    content: bytes | None
    options: LoadOptions

    @staticmethod
    def read(path: str, options: LoadOptions) -> "SavedModel":
        """Reads a file that the cache may know. Any other is left to the format's own reader."""
        with suppress(OSError, ValueError):
            if Path(path).stat().st_size in CACHED_SIZES:
                return SavedModel(path, Path(path).read_bytes(), options)
        return SavedModel(path, None, options)

    def checksum(self) -> str | None:
        """Returns the SHA-256 that the cache knows the file by, or None if it is not cached."""
        if self.content is None or len(self.content) not in CACHED_SIZES:
            return None
        return hashlib.sha256(self.content).hexdigest()


def find(checksum: str, options: LoadOptions) -> Path | None:
    """Returns the prebuilt folder of a file, if the cache has it."""
    return cache.find(_key(checksum, options))


def store(checksum: str, options: LoadOptions, files: Callable[[], Mapping[str, bytes]]) -> None:
    """Puts a prebuilt folder in the cache. If that fails, as on a full disk, only time is lost."""

    def fill(folder: Path) -> None:
        for name, content in files().items():
            (folder / name).write_bytes(content)

    with suppress(ToolchainError):
        cache.entry(_key(checksum, options), fill)


def _key(checksum: str, options: LoadOptions) -> list[str]:
    # `repr` tells 1 from True and 1.0, so only arguments that `load` has accepted can be found.
    machine = [host.best_target().name, platform.machine(), os.environ.get("CC", "")]
    return ["prebuilt", checksum, repr(options), *machine, _own_version()]


def _own_version() -> str:
    """Returns a text that changes with any file of Tinsmith, so also in an editable install."""
    return repr(sorted(_file_stamps(str(Path(__file__).parents[1]))))


def _file_stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(folder):
        if entry.is_file():
            yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _file_stamps(entry.path)
