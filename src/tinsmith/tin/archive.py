"""Reads and writes `.tin` files, which are zips of `model.json` and `tensors.safetensors`.

A file holds data and no code. Its JSON has a version and a list of named entry points, which share
the tensors. Reading trusts nothing in it, since what it holds ends up in generated C.
"""

import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import safetensors
import safetensors.numpy

from tinsmith import files, formats
from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import Array, Graph, InvalidGraphError, require
from tinsmith.ir.runs import is_real
from tinsmith.ir.signature import Signature
from tinsmith.ir.structure import Group, Port, Tree, ports
from tinsmith.tin.codec import DecodeError, decode, encode
from tinsmith.tin.graph_format import Tensors, from_record, to_record
from tinsmith.tin.migrations import VERSION, migrated
from tinsmith.tin.model import Model, Recipe, naming_fault
from tinsmith.tin.records import EntryPointRecord, Manifest

LARGEST_MANIFEST_BYTES = 64 << 20
LARGEST_TENSORS_BYTES = 8 << 30

_TENSORS = "tensors.safetensors"
_MOST_INFLATION = 20
_DAMAGE = (
    DecodeError,
    InvalidGraphError,
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
    EOFError,
    KeyError,
    NotImplementedError,
    OSError,
    RuntimeError,
    ValueError,
)


def write(path: files.PathLike, models: Sequence[Model]) -> str:
    """Saves a program's entry points atomically, and returns the file's SHA-256."""
    with files.replacing(path) as draft, draft.open("w+b") as file:
        _pack(models, file)
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_bytes(models: Sequence[Model]) -> bytes:
    """Returns the content of the file. The same program always gives the same bytes."""
    buffer = io.BytesIO()
    _pack(models, buffer)
    return buffer.getvalue()


def _pack(models: Sequence[Model], file: BinaryIO) -> None:
    tensors = Tensors()
    entry_points = tuple(_entry_point(model, tensors) for model in models)
    manifest = encode(Manifest(VERSION, models[0].recipe, entry_points), Manifest)
    with zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
        archive.writestr(zipfile.ZipInfo(formats.TIN_MANIFEST), text, zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo(_TENSORS), safetensors.numpy.save(tensors.arrays))


def _entry_point(model: Model, tensors: Tensors) -> EntryPointRecord:
    try:
        graph = to_record(model.graph, tensors)
    except InvalidGraphError as error:
        raise UnsupportedError(f"This model is beyond the limits of a .tin: {error}") from None
    example = tuple(map(tensors.add, model.example))
    return EntryPointRecord(
        model.name, model.signature, graph, example, model.accuracy, model.fingerprints
    )


def read(path: files.PathLike, content: bytes | None = None) -> list[Model]:
    """Raises `InputError` unless the file is whole, within the limits and well formed.

    A caller who has the file's `content` already may pass it, and the path then only names it.
    """
    if content is None or not _holds_manifest(content):
        formats.require(Path(path), formats.Format.TIN)
    try:
        size = Path(path).stat().st_size if content is None else len(content)
        with zipfile.ZipFile(path if content is None else io.BytesIO(content)) as archive:
            document = json.loads(_member(archive, formats.TIN_MANIFEST, LARGEST_MANIFEST_BYTES))
            manifest = decode(migrated(document, str(path)), Manifest, "model")
            # Weights hardly compress, so this refuses a zip bomb before it is unpacked.
            room = max(LARGEST_MANIFEST_BYTES, _MOST_INFLATION * size)
            tensors = _member(archive, _TENSORS, min(room, LARGEST_TENSORS_BYTES))
        return _models(manifest, Tensors(safetensors.numpy.load(tensors)))
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0][:300]
        raise InputError(f"{path} is damaged: {reason}\n  Copy it, or compile it, again.") from None


def _holds_manifest(content: bytes) -> bool:
    with suppress(*_DAMAGE), zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.getinfo(formats.TIN_MANIFEST).header_offset == 0
    return False


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    require(name in archive.namelist(), f"it has no {name}")
    info = archive.getinfo(name)
    require(info.file_size <= limit, f"{name} has {info.file_size:,} bytes; the limit is {limit:,}")
    plain = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(plain, f"{name} is compressed in an unknown way")
    with archive.open(info) as member:
        return member.read(info.file_size + 1)


def _models(manifest: Manifest, tensors: Tensors) -> list[Model]:
    require(manifest.entry_points, "it has no entry point")
    require((manifest.recipe.max_ram_bytes or 0) >= 0, "the RAM budget is negative")
    fault = naming_fault([entry.name for entry in manifest.entry_points])
    require(not fault, str(fault))
    models = [_model(entry, manifest.recipe, tensors) for entry in manifest.entry_points]
    states = {tuple((s.name, s.value.type) for s in model.graph.states) for model in models}
    require(len(states) == 1, "its entry points have different states")
    return models


def _model(entry: EntryPointRecord, recipe: Recipe, tensors: Tensors) -> Model:
    graph = from_record(entry.graph, tensors)
    example = tuple(tensors[name] for name in entry.example)
    _check_signature(entry.signature, graph, example)
    outputs = len(entry.accuracy.output_sqnr_db)
    require(outputs in (0, len(graph.outputs)), "the accuracy is that of other outputs")
    return Model(
        graph, entry.signature, example, recipe, entry.accuracy, entry.fingerprints, entry.name
    )


def _check_signature(signature: Signature, graph: Graph, example: tuple[Array, ...]) -> None:
    _check_tree(signature.arguments)
    _check_tree(signature.result)
    require(0 <= signature.positional <= len(signature.arguments.keys), "too many positions")
    require(all(0 <= i < len(signature.tensors) for i in signature.written), "no such input")
    _check_sizes(signature)
    counts = len(signature.inputs), len(example), len(signature.outputs)
    fits = counts == (len(graph.inputs), len(graph.inputs), len(graph.outputs))
    require(fits, "the signature does not fit the graph")
    described, values = (*signature.inputs, *signature.outputs), (*graph.inputs, *graph.outputs)
    for port, value in zip(described, values, strict=True):
        typed = port.dtype is value.dtype or (port.dtype.is_float and is_real(value))
        require(typed and _graph_shape(port) == value.shape, f"{port.name} does not fit the graph")
    for port, array in zip(signature.inputs, example, strict=True):
        fits = (array.dtype, array.shape) == (port.dtype.numpy, _graph_shape(port))
        require(fits, f"the example does not fit {port.name}")


def _check_sizes(signature: Signature) -> None:
    count = len(list(ports(signature.result))) + len(signature.written)
    require(all(0 <= index < count for index in signature.sized_outputs), "no such output")
    require(
        len({size.name.upper() for size in signature.sizes}) == len(signature.sizes),
        "two sizes have one name",
    )
    shapes = dict(enumerate(dict(enumerate(port.shape)) for port in signature.tensors))
    for size in signature.sizes:
        require(re.fullmatch(r"[A-Za-z_]\w{0,63}", size.name, re.ASCII), "a size has a bad name")
        require(size.axes and 0 <= size.least < size.most < 2**31, f"{size.name} has no range")
        for axis in size.axes:
            bound = shapes.get(axis.input, {}).get(axis.axis)
            fits = (
                axis.scale > 0 and axis.extent(size.least) > 0 and axis.extent(size.most) == bound
            )
            require(fits, f"{size.name} does not fit its input")


def _check_tree(tree: Tree) -> None:
    if isinstance(tree, Port):
        require(len(tree.shape) >= 3 or not tree.channels_last, f"{tree.name} has no channels")
    elif isinstance(tree, Group):
        require(len(set(tree.keys)) == len(tree.keys) == len(tree.children), "keys do not match")
        for child in tree.children:
            _check_tree(child)


def _graph_shape(port: Port) -> tuple[int, ...]:
    return tuple(port.shape[axis] for axis in port.permutation)
