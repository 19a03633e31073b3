"""Finds the kernel that a command line names."""

import ast
import runpy
from collections.abc import Sequence
from pathlib import Path

from tinsmith.errors import InputError
from tinsmith.tile.definition import TileKernel
from tinsmith.tile.library import KERNELS
from tinsmith.tile.source import Source, blaming


def find(name: str, options: Sequence[str] = ()) -> tuple[str, TileKernel]:
    """Returns the bare name and the configured kernel, from the library or from `file.py:name`."""
    file, _, bare = name.rpartition(":")
    known = _kernels_in(Path(file)) if file else KERNELS
    if bare not in known:
        listed = ", ".join(known) or "none"
        advice = "" if file else "\nName one of your own as file.py:name."
        raise InputError(
            f"there is no kernel {bare!r} in {file or 'the library'}: it has {listed}{advice}"
        )
    return bare, known[bare].configure(**dict(map(_setting, options)))


def _kernels_in(path: Path) -> dict[str, TileKernel]:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with blaming(Source(str(path), 1)):
        names = runpy.run_path(str(path))
    return {name: value for name, value in names.items() if isinstance(value, TileKernel)}


def _setting(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"an option is written name=value, and not {text!r}")
    try:
        return name, ast.literal_eval(value.title() if value in ("true", "false") else value)
    except (ValueError, SyntaxError):
        return name, value
