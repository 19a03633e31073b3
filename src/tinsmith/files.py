"""Writes files and folders atomically, so that an interrupt or a full disk loses nothing.

Each file is written in a scratch folder beside its destination, and renamed into place when whole.
"""

import os
import secrets
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from tinsmith.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def require_writable(path: PathLike) -> None:
    """Refuses a file that plainly cannot be written, so that a caller can ask before long work."""
    destination = Path(path).resolve()
    if destination.exists() and not destination.is_file():
        raise InputError(f"cannot write {path}: it exists, and is not a file")
    folder = next(parent for parent in destination.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {path}: {folder} is no folder that you may write in")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a path to write a file at. The file moves to `path` only if the block succeeds."""
    require_writable(path)
    destination = Path(path).resolve()
    with _staging(destination.parent, path) as stage:
        draft = stage / destination.name
        yield draft
        _flush(draft)
        draft.replace(destination)


def write_file(path: PathLike, content: bytes | str) -> None:
    """Writes text as UTF-8, with `?` for what cannot be encoded, as in some file names."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def write_folder(
    path: PathLike, files: Mapping[str, bytes], inspect: Callable[[], Iterable[str]] = tuple
) -> None:
    """Writes files into a folder, and keeps its other files. None moves in until all are whole.

    `inspect` is called before anything changes, while no other writer is at work. It returns the
    files to remove, or raises to leave the folder as it is.
    """
    folder = Path(path).resolve()
    exists = folder.exists()
    if exists and not folder.is_dir():
        raise InputError(f"cannot write {path}: it exists, and is not a folder")
    with _staging(folder if exists else folder.parent, path) as stage:
        for name, content in files.items():
            require_writable(folder / name)
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).write_bytes(content)
            _flush(stage / name)
        folder.mkdir(exist_ok=True)
        with _locked(folder):
            obsolete = list(inspect())
            try:
                _move_in(stage, folder, files, obsolete)
            except KeyboardInterrupt:  # Half of each version would be worse than either.
                _move_in(stage, folder, files, obsolete)
                raise


def _move_in(stage: Path, folder: Path, names: Collection[str], obsolete: Collection[str]) -> None:
    for name in obsolete:
        (folder / name).unlink(missing_ok=True)
    for name in names:
        if (stage / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).replace(folder / name)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the folder itself, which leaves no file behind. Some network disks cannot."""
    if sys.platform == "win32":  # It locks only files, so one among the temporary files stands in.
        import filelock

        number = zlib.crc32(os.fsencode(os.path.normcase(folder)))
        with filelock.FileLock(Path(tempfile.gettempdir(), f"tinsmith-{number:08x}.lock")):
            yield
    else:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


@contextmanager
def _staging(parent: Path, shown: PathLike) -> Iterator[Path]:
    """Yields a scratch folder in `parent`, since a rename is atomic only within one disk."""
    stage = parent / f".tinsmith-{secrets.token_hex(8)}"
    try:
        stage.mkdir(parents=True)
        yield stage
    except OSError as error:
        raise InputError(f"cannot write {shown}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
