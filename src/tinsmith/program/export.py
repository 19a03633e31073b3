"""Writes an export folder, and keeps it free of an earlier export's leftovers."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tinsmith import files


def write(folder: Path, name: str, contents: Mapping[str, bytes]) -> None:
    """A source file left from an earlier export of this name would break `cc -c *.c`. A hidden
    list says which files were ours, so that none of the user's is ever removed."""
    listing = f".{name}.files"
    earlier: set[str] = set()
    with suppress(OSError, UnicodeError):
        earlier.update((folder / listing).read_text().splitlines())
    files.write_folder(folder, {**contents, listing: "\n".join(sorted(contents)).encode()})
    for path in folder.glob(f"{name}*"):
        if path.name in earlier and path.name not in contents:
            path.unlink()
