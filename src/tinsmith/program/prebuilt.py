"""A model as a folder that runs without the compiler: shared libraries, weights and a description.

The build cache keeps such a folder for each `.tin` that was loaded, and a wheel carries one.
"""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tinsmith.backends.library import LibraryFiles, ModelLibrary, aligned_bytes
from tinsmith.ir.signature import Signature
from tinsmith.program.calling import Caller

_DESCRIPTION = "entry_points.pickle"
_WEIGHTS = "weights.bin"


class PrebuiltEntry(NamedTuple):
    name: str
    signature: Signature
    files: LibraryFiles


def folder_contents(entries: Sequence[PrebuiltEntry], weights: bytes) -> Mapping[str, bytes]:
    """Returns the files of the folder by name."""
    contents, described = {_WEIGHTS: weights}, []
    for entry in entries:
        model, runner = f"libentry_{entry.name}.so", "librunner.so"
        contents[model] = Path(entry.files.model).read_bytes()
        contents[runner] = Path(entry.files.runner).read_bytes()
        described.append(entry._replace(files=replace(entry.files, model=model, runner=runner)))
    # The folder holds machine code, so a pickle adds nothing to what its reader must trust.
    return {**contents, _DESCRIPTION: pickle.dumps(described, protocol=5)}


def open_folder(folder: Path, kind: type[Caller] = Caller) -> list[Caller]:
    """Loads the folder's entry points, which share one new arena."""
    weights = aligned_bytes((folder / _WEIGHTS).stat().st_size)
    with (folder / _WEIGHTS).open("rb") as file:
        file.readinto(weights.data)
    with (folder / _DESCRIPTION).open("rb") as file:
        entries = _Unpickler(file).load()
    callers, library = [], None
    for name, signature, files in entries:
        placed = replace(files, model=str(folder / files.model), runner=str(folder / files.runner))
        library = ModelLibrary(placed, weights, library)
        inputs = [slot.type for slot in files.layout.inputs]
        outputs = [slot.type for slot in files.layout.outputs]
        callers.append(kind(name, signature, inputs, outputs, library))
    return callers


class _Unpickler(pickle.Unpickler):
    """Finds Tinsmith's classes in the package that holds this module, which a wheel renames."""

    def find_class(self, module: str, name: str) -> Any:
        package, dot, rest = module.partition(".")
        own = __name__.removesuffix(".program.prebuilt")
        return super().find_class(own + dot + rest if package == "tinsmith" else module, name)
