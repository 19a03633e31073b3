"""Writes an export folder, and keeps it free of an earlier export's leftovers."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tinsmith import files
from tinsmith.errors import InputError


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(
            f"The name {name!r} is no C identifier.\n"
            "  Use up to 64 letters, digits and underscores, starting with a letter."
        )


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
