"""Reads the outputs that a real device produced, so that `verify` can judge them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tinsmith.data import arrays, reading
from tinsmith.errors import InputError
from tinsmith.ir import Array, TensorType
from tinsmith.ir.structure import Port
from tinsmith.tin.model import Model


def device_outputs(data: Any, model: Model, runs: int) -> list[list[Array]]:
    """Returns, for each run, the outputs as the graph stores them.

    `data` has an array for each output, of codes or of real numbers, with the runs stacked. A
    `.bin` file is the bytes of the C outputs instead, output after output and run after run.
    """
    ports, types = model.signature.outputs, [value.type for value in model.graph.outputs]
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if reading.is_raw(path):
            return _raw(path, types, runs)
        data = reading.read(path)
    if isinstance(data, Mapping):
        data = arrays.by_port(data, ports, "output")
    given = data if isinstance(data, tuple | list) else [data]
    if len(given) != len(ports):
        raise InputError(f"expected {len(ports)} outputs of the device, but got {len(given)}")
    stacks = [
        _stack(arrays.as_array(array), port, type_, runs)
        for array, port, type_ in zip(given, ports, types, strict=True)
    ]
    return [[np.asarray(stack[run]) for stack in stacks] for run in range(runs)]


def _raw(path: Path, types: list[TensorType], runs: int) -> list[list[Array]]:
    fields = [(str(i), t.dtype.numpy.newbyteorder("<"), t.shape) for i, t in enumerate(types)]
    record = np.dtype(fields)
    if (size := path.stat().st_size) != runs * record.itemsize:
        raise InputError(
            f"{path} has {size:,} bytes, but the outputs take {record.itemsize:,} bytes for each"
            f" run, and the inputs make {runs}"
        )
    return [[np.array(run[name]) for name, _, _ in fields] for run in np.fromfile(path, record)]


def _stack(array: Array, port: Port, type_: TensorType, runs: int) -> Array:
    if array.size != runs * type_.size:
        raise InputError(
            f"{port.name}: expected {runs} x shape {port.shape}, but got shape {array.shape}"
        )
    if port.channels_last and array.shape[1 - len(port.shape) :] == port.shape[1:]:
        array = np.moveaxis(array.reshape(runs, *port.shape), 2, -1)
    stack = array.reshape(runs, *type_.shape)
    if array.dtype.kind == "f" and port.dtype.is_float:
        return np.stack([type_.encode(run) for run in stack])
    if type_.dtype.is_float or not np.array_equal(stack.astype(type_.dtype.numpy), stack):
        raise InputError(f"{port.name}: expected {type_.dtype.value}, but got {array.dtype.name}")
    return stack.astype(type_.dtype.numpy)
