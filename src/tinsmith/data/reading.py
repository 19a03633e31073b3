"""Reads one data file of any kind into arrays.

Formats that describe themselves, such as `.npy`, are told by their content. Text, audio and raw
bytes are told by the suffix. Since those store no shape, they are cut to fit the model's inputs.
"""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from tinsmith.data import audio, folders, json_files, tables
from tinsmith.errors import InputError
from tinsmith.formats import Format, recognise, refusal, require_intact
from tinsmith.ir import Array
from tinsmith.ir.structure import Port

_DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    OverflowError,
    SyntaxError,
    TypeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
)
_NOT_DATA = (Format.CUT_OFF, Format.EMPTY, Format.GIT_LFS, Format.WEB_PAGE)
_ONLY_IN_TORCH = ("BF16", "F8_E4M3", "F8_E5M2")


def read(path: Path, ports: Sequence[Port] = ()) -> Any:
    """Returns an array, or a nest of arrays. `ports` are the inputs that they are meant for."""
    found, suffix = recognise(path), path.suffix.lower()
    if is_raw(path):
        return _read_raw(path, ports)
    try:
        if found is Format.ARRAYS:
            return _read_numpy(path)
        if found is Format.SAFETENSORS:
            return _read_safetensors(path)
    except _DAMAGE as error:
        raise InputError(f"cannot read {path}, which may be cut off: {error}") from None
    if found is Format.PICKLE:
        from tinsmith.frontends.torch.loading import load_tensors

        require_intact(path)
        return load_tensors(path)
    if found in _NOT_DATA:
        raise refusal(str(path), found, "data")
    if suffix in (*folders.TABLES, ".txt"):
        return tables.read(path, ports)
    if suffix in folders.JSON:
        return json_files.read(path, ports)
    if suffix in folders.AUDIO:
        return audio.read(path, ports)
    raise InputError(
        f"{path} is {found.value}.\n  Data is a .npy, .npz, .safetensors, .pt, .csv, .tsv, .json,"
        " .jsonl, .wav or .bin file, or a folder of those or of images."
    )


def read_example(path: Path) -> Any:
    """Returns the arguments of one call. Arrays that were saved without names go by position."""
    content = read(path)
    if isinstance(content, Mapping):
        positions = [f"arr_{index}" for index in range(len(content))]
        if set(content) == set(positions):
            return tuple(content[key] for key in positions)
    return content


def is_raw(path: Path) -> bool:
    """Tells whether a file is bare numbers. Those may start like another format by chance."""
    found = recognise(path)
    if path.suffix.lower() not in folders.RAW:
        return False
    if found is Format.PICKLE:
        return not zipfile.is_zipfile(path)
    if found is Format.SAFETENSORS:
        with path.open("rb") as file:
            return file.read(10)[9:] != b'"'
    return found not in (Format.ARRAYS, Format.EMPTY, Format.GIT_LFS, Format.WEB_PAGE)


def _read_raw(path: Path, ports: Sequence[Port]) -> tuple[Array, ...]:
    """Reads little-endian samples of the inputs' dtypes: input after input, call after call."""
    if not ports:
        raise InputError(f"{path} is raw bytes, of no known shape or dtype.\n  Give a .npy file.")
    is_by_rows = len(ports) == 1 and len(ports[0].shape) > 1
    shapes = [port.shape[1:] if is_by_rows else port.shape for port in ports]
    dtypes = [port.dtype.numpy.newbyteorder("<") for port in ports]
    record = np.dtype(
        [(str(i), *field) for i, field in enumerate(zip(dtypes, shapes, strict=True))]
    )
    size = path.stat().st_size
    if not record.itemsize or size % record.itemsize:
        parts = (f"{math.prod(s):,} {p.dtype.value}" for p, s in zip(ports, shapes, strict=True))
        raise InputError(
            f"{path} has {size:,} bytes, which is no whole number of samples.\n"
            f"  A sample is {' and '.join(parts)}, or {record.itemsize:,} bytes."
        )
    records = np.memmap(path, record, "r")
    return tuple(records[str(index)] for index in range(len(ports)))


def _read_numpy(path: Path) -> Array | dict[str, Array]:
    try:
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            if not loaded.size:
                raise InputError(f"{path} is empty: its array has the shape {loaded.shape}")
            return loaded
        with loaded:
            return dict(loaded)
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise InputError(
            f"{path} holds Python objects, which could run code.\n"
            "  Save plain arrays of one shape, as np.stack gives."
        ) from None


def _read_safetensors(path: Path) -> dict[str, Array]:
    with safetensors.safe_open(path, "numpy") as file:
        names = list(file.keys())
        if all(file.get_slice(name).get_dtype() not in _ONLY_IN_TORCH for name in names):
            return {name: file.get_tensor(name) for name in names}
    with safetensors.safe_open(path, "torch") as file:
        return {name: file.get_tensor(name) for name in names}
