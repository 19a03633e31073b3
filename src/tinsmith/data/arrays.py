"""Arrays from tensors and from files."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from tinsmith.errors import InputError
from tinsmith.formats import Format, recognise, refusal, require_intact
from tinsmith.ir import Array
from tinsmith.ir.structure import Port

_DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
)
_ONLY_IN_TORCH = ("BF16", "F8_E4M3", "F8_E5M2")


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def as_array(value: Any) -> Array:
    """Shares memory with a tensor. Only a tensor, which means that torch is loaded, imports it."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    from tinsmith.frontends.torch import to_array

    return to_array(value)


def as_data(value: Any) -> Array:
    """As `as_array`, but floats that NumPy lacks, such as bfloat16, are widened."""
    is_narrow = hasattr(value, "detach") and value.is_floating_point() and value.itemsize < 4
    return as_array(value.float() if is_narrow else value)


def read(path: Path) -> Any:
    """What a data file holds: an array, or a nest of them. It goes by content, not by suffix."""
    found = recognise(path)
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
    if found in (Format.CUT_OFF, Format.EMPTY, Format.GIT_LFS, Format.WEB_PAGE):
        raise refusal(str(path), found, "data")
    raise InputError(
        f"{path} is {found.value}.\n"
        "  Data is a .npy, .npz, .safetensors or .pt file, or a folder of those or of images."
    )


def read_example(path: Path) -> Any:
    """The arguments of one call. Arrays that were saved without names go by position."""
    content = read(path)
    if isinstance(content, Mapping):
        positions = [f"arr_{index}" for index in range(len(content))]
        if set(content) == set(positions):
            return tuple(content[key] for key in positions)
    return content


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


def _read_safetensors(path: Path) -> dict[str, Array]:
    with safetensors.safe_open(path, "numpy") as file:
        names = list(file.keys())
        if all(file.get_slice(name).get_dtype() not in _ONLY_IN_TORCH for name in names):
            return {name: file.get_tensor(name) for name in names}
    with safetensors.safe_open(path, "torch") as file:
        return {name: file.get_tensor(name) for name in names}


def by_port(arrays: Mapping[Any, Any], ports: Sequence[Port], what: str) -> list[Any]:
    """One entry for each port, by name or by position. Others, such as labels, are left out."""
    named = {str(key): value for key, value in arrays.items()}
    spellings = [[port.name for port in ports]] + [
        [f"{prefix}{index}" for index in range(len(ports))] for prefix in ("arr_", "", f"{what}_")
    ]
    if len(ports) == 1 and ports[0].name not in named:
        fitting = [key for key, value in named.items() if could_be(value, ports[0])]
        if len(fitting) > 1:
            raise InputError(
                f"cannot tell which of {len(fitting)} arrays, such as {fitting[0]!r} and"
                f" {fitting[1]!r}, is the model's one {what}.\n  If they are samples, save np.stack"
                f" of them. Otherwise name one {ports[0].name!r}."
            )
        spellings += [list(named) if len(named) == 1 else fitting]
    for keys in spellings:
        if len(keys) == len(ports) and all(key in named for key in keys):
            return [named[key] for key in keys]
    raise InputError(
        f"cannot tell which of the keys {list(named)[:12]} is which {what}.\n"
        f"  Name them {spellings[0]}, or by position: {spellings[1]}."
    )


def could_be(value: Any, port: Port) -> bool:
    """Whether it is an array of the port's rows. A list of whole numbers is labels instead."""
    if not is_array(value):
        return False
    if len(value.shape) < 2 and port.dtype.is_float and as_data(value).dtype.kind != "f":
        return False
    row = port.shape[1:] or port.shape
    return tuple(value.shape)[max(len(value.shape) - len(row), 0) :] == row
