"""Turns tensors into arrays, and works out which of several named arrays is which input."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array
from tinsmith.ir.structure import Port


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def as_array(value: Any) -> Array:
    """Returns an array that shares a tensor's memory. Only a tensor makes it import torch."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    from tinsmith.frontends.torch import to_array

    return to_array(value)


def as_data(value: Any) -> Array:
    """Returns an array as `as_array` does, but widens floats that NumPy lacks, such as bfloat16."""
    is_narrow = hasattr(value, "detach") and value.is_floating_point() and value.itemsize < 4
    return as_array(value.float() if is_narrow else value)


def by_port(arrays: Mapping[Any, Any], ports: Sequence[Port], what: str) -> list[Any]:
    """Picks an entry for each port, by name or by position, and leaves out any labels."""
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
    """Tells whether this is an array of the port's rows. A list of whole numbers is labels."""
    if not is_array(value):
        return False
    if len(value.shape) < 2 and port.dtype.is_float and as_data(value).dtype.kind != "f":
        return False
    row = port.shape[1:] or port.shape
    return tuple(value.shape)[max(len(value.shape) - len(row), 0) :] == row
