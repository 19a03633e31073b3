"""Brings the manifest of an older `.tin` file up to today's version, before it is decoded.

This is the only module that knows of older versions. A migration rewrites the JSON of one version
into that of the next, and must keep every integer result of the model as it was.
"""

from collections.abc import Callable, Mapping
from typing import Any

from tinsmith.errors import InputError
from tinsmith.tin.codec import DecodeError


def _from_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Version 2 only adds operators, and fields whose defaults mean what version 1 meant."""
    return manifest


MIGRATIONS: Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_version_1}
"""Each older version, with the function that turns its manifest into the next version's."""

VERSION = len(MIGRATIONS) + 1


def migrated(manifest: Any, path: str) -> dict[str, Any]:
    """Returns the manifest in today's version, or raises `InputError` if it is from a later one."""
    version = manifest.get("version") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise DecodeError("it has no format version")
    if version > VERSION:
        raise InputError(
            f"{path} comes from a newer Tinsmith: its format version is {version}, and this one"
            f" reads up to {VERSION}.\n  Upgrade Tinsmith, or compile the model again."
        )
    for older in range(version, VERSION):
        manifest = MIGRATIONS[older](manifest)
    return {**manifest, "version": VERSION}
