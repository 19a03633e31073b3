"""Gathers and writes an export folder, and keeps it free of an earlier export's leftovers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tinsmith import files
from tinsmith.backends.c import source
from tinsmith.backends.c.executable import CExecutable
from tinsmith.backends.c.project import export_entry_points
from tinsmith.backends.interface import Footprint
from tinsmith.ir.runs import encoded
from tinsmith.program.calling import EntryPoint


def contents(entries: Sequence[EntryPoint], name: str) -> Mapping[str, bytes]:
    """The files by name. Functions are named after their entry point only if there are several."""
    samples = [encoded(entry.model.graph, entry.model.example) for entry in entries]
    if len(entries) == 1:
        return entries[0].executable.export(name, samples[0], entries[0].model.signature)
    functions, footprints = [], []
    for entry, sample in zip(entries, samples, strict=True):
        executable, model = entry.executable, entry.model
        assert isinstance(executable, CExecutable), "only generated C has several entry points"
        functions.append(source.EntryPoint(model.name, executable.plan, model.signature, sample))
        footprints.append(executable.footprint)
    return export_entry_points(functions, name, Footprint.shared(footprints))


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
