"""Arrays from tensors and from files."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tinsmith.errors import InputError
from tinsmith.ir import Array
from tinsmith.ir.structure import Port
from tinsmith.program.formats import Format, recognise

_DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
)


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def as_array(value: Any) -> Array:
    """Shares memory with a tensor. Only a tensor, which means that torch is loaded, imports it."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    from tinsmith.frontend import to_array

    return to_array(value)


def read(path: Path) -> Any:
    """What a data file holds: an array, or a nest of them. It goes by content, not by suffix."""
    found = recognise(path)
    try:
        if found is Format.ARRAYS:
            return _read_numpy(path)
        if found is Format.SAFETENSORS:
            return safetensors.numpy.load_file(path)
    except (*_DAMAGE, TypeError) as error:
        raise InputError(f"cannot read {path}, which may be cut off: {error}") from None
    if found is Format.PICKLE:
        from tinsmith.frontend.loading import load_tensors

        return load_tensors(path)
    raise InputError(
        f"{path} is {found.value}.\n"
        "  Data is a .npy, .npz, .safetensors or .pt file, or a folder of those or of images."
    )


def _read_numpy(path: Path) -> Array | dict[str, Array]:
    try:
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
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


def by_port(arrays: Mapping[Any, Any], ports: Sequence[Port], what: str) -> list[Any]:
    """One entry for each port, by name or by position. Others, such as labels, are left out."""
    named = {str(key): value for key, value in arrays.items()}
    spellings = [[port.name for port in ports]] + [
        [f"{prefix}{index}" for index in range(len(ports))] for prefix in ("arr_", "", f"{what}_")
    ]
    for keys in spellings:
        if all(key in named for key in keys):
            return [named[key] for key in keys]
    if len(ports) == 1:
        fitting = [value for value in named.values() if _could_be(value, ports[0])]
        if len(named) == 1 or len(fitting) == 1:
            return fitting or list(named.values())
    raise InputError(
        f"cannot tell which of the keys {list(named)[:12]} is which {what}.\n"
        f"  Name them {spellings[0]}, or by position: {spellings[1]}."
    )


def _could_be(value: Any, port: Port) -> bool:
    row = port.shape[1:] or port.shape
    return is_array(value) and tuple(value.shape)[max(len(value.shape) - len(row), 0) :] == row
