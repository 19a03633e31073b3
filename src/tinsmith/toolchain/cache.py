"""The build cache: folders of build products, found by the content that they were built from.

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
    """Returns the folder for `key`, which must hold all that the work of `build` depends on.

    If the cache lacks it, `build` fills an empty folder. That then moves, so nothing in it may name
    its path.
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


def find(key: Iterable[str | bytes]) -> Path | None:
    """Returns the folder for `key`, or None if the cache lacks it."""
    path = _root() / _digest(key)
    return path if _touch(path) else None


def key_of(files: Mapping[str, bytes]) -> list[str | bytes]:
    """Returns the names and contents of files as parts of a key."""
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
    return root if chosen or os.access(root, os.W_OK) else Path(_temporary_root().name)


@functools.cache
def _temporary_root() -> tempfile.TemporaryDirectory[str]:
    """Returns a cache for a user whose home cannot be written. It lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="tinsmith-", ignore_cleanup_errors=True)


def _seal(folder: Path) -> str:
    """Returns the size and the checksum of an entry's files, which show later damage."""
    size = checksum = 0
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != _SEAL:
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
    return f"{size} {checksum}"


def _touch(path: Path) -> bool:
    """Marks an entry as just used. Returns False if it is absent or damaged."""
    try:
        os.utime(path)
        return (path / _SEAL).read_text() == _seal(path)
    except (OSError, ValueError):
        return False


def _add(path: Path, build: Callable[[Path], object]) -> None:
    import filelock  # It is slow to import, and a warm cache needs no lock.

    limit = _limit_bytes()
    folder = Path(tempfile.mkdtemp(prefix=_UNFINISHED, dir=path.parent))
    try:
        build(folder)
        (folder / _SEAL).write_text(_seal(folder))
        with filelock.FileLock(path.parent / "lock"):
            if not _touch(path):  # Another process may have built it meanwhile.
                _remove(path)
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
    """Removes the least recently used entries beyond the limit, and builds that were abandoned."""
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
            _remove(path)


def _remove(path: Path) -> None:
    """Frees an entry's name, and deletes what it can. If it cannot be moved, it stays whole.

    Windows deletes no library that a process has loaded, and half an entry would block its name.
    """
    with contextlib.suppress(OSError):
        moved = path.rename(path.with_name(f"{_UNFINISHED}{os.urandom(8).hex()}"))
        shutil.rmtree(moved, ignore_errors=True)
