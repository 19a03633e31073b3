"""Build products on disk, found by the content of what they were built from.

An entry is built in a folder of its own and then renamed into place, so other processes see all
of it or none. Entries never change. The least recently used go when the cache outgrows its limit.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import filelock
import platformdirs

from tinsmith.errors import InputError, ToolchainError

_DEFAULT_LIMIT_MEGABYTES = 2000
_SEAL = ".seal"
_ENTRY = re.compile(r"[0-9a-f]{40}")
_UNFINISHED = "unfinished-"
_IN_USE_SECONDS = 30
"""Whoever asked for an entry reads it at once, so it is safe from trimming for only this long."""
_ABANDONED_SECONDS = 24 * 3600


def entry(key: Iterable[str | bytes], build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills, given an empty one. `key` is all that its work depends on.

    The folder moves after `build`, so nothing in it may name its path.
    """
    try:
        path = _root() / _digest(key)
        if not _touch(path):
            _add(path, build)
    except OSError as error:
        raise ToolchainError(
            f"The build cache cannot be written: {error}.\n  Set TINSMITH_CACHE to another folder."
        ) from None
    return path


def key_of(files: Mapping[str, bytes]) -> list[str | bytes]:
    return [part for name in sorted(files) for part in (name, files[name])]


def _digest(key: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for part in key:
        data = part.encode() if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()[:40]


def _root() -> Path:
    chosen = os.environ.get("TINSMITH_CACHE")
    root = Path(chosen or platformdirs.user_cache_dir("tinsmith")).absolute() / "builds"
    with contextlib.suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
    return root if chosen or os.access(root, os.W_OK) else Path(_stand_in().name)


@functools.cache
def _stand_in() -> tempfile.TemporaryDirectory[str]:
    """For a user whose home cannot be written. It lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="tinsmith-")


def _seal(folder: Path) -> str:
    """The size and the checksum of an entry's files."""
    size = checksum = 0
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != _SEAL:
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
    return f"{size} {checksum}"


def _touch(path: Path) -> bool:
    """Marks an entry as just used. False if it is absent, or has changed since it was built."""
    try:
        os.utime(path)
        return (path / _SEAL).read_text() == _seal(path)
    except (OSError, ValueError):
        return False


def _add(path: Path, build: Callable[[Path], object]) -> None:
    limit = _limit_bytes()
    folder = Path(tempfile.mkdtemp(prefix=_UNFINISHED, dir=path.parent))
    try:
        build(folder)
        (folder / _SEAL).write_text(_seal(folder))
        with filelock.FileLock(path.parent / "lock"):
            if not _touch(path):  # Another process may have built it meanwhile.
                shutil.rmtree(path, ignore_errors=True)
                folder.rename(path)
            _trim(path.parent, limit)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _limit_bytes() -> int:
    setting = os.environ.get("TINSMITH_CACHE_MB") or str(_DEFAULT_LIMIT_MEGABYTES)
    if not setting.isdecimal():
        raise InputError(f"TINSMITH_CACHE_MB must be a whole number, not {setting!r}.")
    return int(setting) * 1_000_000


def _trim(root: Path, limit: int) -> None:
    ages = {}
    for path in root.iterdir():
        with contextlib.suppress(FileNotFoundError):
            ages[path] = time.time() - path.stat().st_mtime
    kept = 0
    for path in sorted(ages, key=ages.__getitem__):
        if _ENTRY.fullmatch(path.name):
            try:
                kept += int((path / _SEAL).read_text().partition(" ")[0])
                is_stale = kept > limit and ages[path] > _IN_USE_SECONDS
            except (OSError, ValueError):
                is_stale = True
        else:
            is_stale = path.name.startswith(_UNFINISHED) and ages[path] > _ABANDONED_SECONDS
        if is_stale:
            shutil.rmtree(path, ignore_errors=True)
