"""Tracks what lasts from one run of a `.tflite` to the next, and makes it the graph's states.

There are two kinds. A variable tensor holds the state of one LSTM or SVDF. A resource variable has
a name, and any operator may read or assign it through a handle.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.tflite.records import FileOperator, FileTensor, Subgraph
from tinsmith.frontends.tflite.tensors import as_stored, as_value
from tinsmith.ir import Builder, State, Value, constant
from tinsmith.ops.quantized.primitives import Reinterpret

VariableKey: TypeAlias = FileTensor | tuple[bytes, bytes]
"""A variable tensor, or the container and the name of a resource variable."""


def resource_key(var_handle: FileOperator) -> tuple[bytes, bytes]:
    container, name = (getattr(var_handle.options, x, None) for x in ("container", "sharedName"))
    return container or b"", name or b""


@dataclass
class Variables:
    """`current` holds each variable as it is stored, at the operator that is being imported."""

    current: dict[VariableKey, Value] = field(default_factory=dict)
    changing: list[VariableKey] | None = None
    """The variables that a run may change. It is None while `CALL_ONCE` gives them values."""
    handles: dict[Value, VariableKey] = field(default_factory=dict)
    """A handle is a constant that stands for a name, so that subgraphs can pass it on."""

    def handle(self, key: VariableKey) -> Value:
        known = (value for value, other in self.handles.items() if other == key)
        handle = next(known, None) or constant(np.zeros((), np.float32))
        self.handles[handle] = key
        return handle

    def key(self, handle: Value) -> VariableKey:
        if handle not in self.handles:
            raise UnsupportedError("A resource variable is chosen at run time.")
        return self.handles[handle]

    def read(self, b: Builder, key: VariableKey, tensor: FileTensor) -> Value:
        if key not in self.current:
            raise UnsupportedError("A resource variable is read before anything assigns it.")
        return as_value(b, tensor, self.current[key])

    def write(self, b: Builder, key: VariableKey, tensor: FileTensor, value: Value) -> None:
        """Kernels copy the codes, even where the file gives them another scale on the way out."""
        stored, before = as_stored(b, tensor, value), self.current.get(key)
        if before is not None and (stored.dtype, stored.shape) != (before.dtype, before.shape):
            raise UnsupportedError("A variable changes its shape or its type.")
        if before is not None and stored.type != before.type:
            stored = b.add(Reinterpret(before.type.quantization), stored)
        self.current[key] = stored


def zeroed_variables(subgraphs: Sequence[Subgraph]) -> dict[VariableKey, Value]:
    """Returns each variable that is read, at the zero that TFLite Micro starts it from."""
    tensors = (tensor for subgraph in subgraphs for tensor in subgraph.tensors)
    reads = [(key, call.outputs[0]) for key, call in _uses(subgraphs, "READ_VARIABLE") if key]
    reads += [(tensor, tensor) for tensor in tensors if tensor.is_variable]
    return {key: _zeros(tensor) for key, tensor in dict(reversed(reads)).items()}


def changing_variables(
    subgraphs: Sequence[Subgraph], keys: Iterable[VariableKey]
) -> list[VariableKey]:
    """Returns those of the variables that these subgraphs may change. The rest are constants."""
    assigned = {key for key, _ in _uses(subgraphs, "ASSIGN_VARIABLE")}
    return [key for key in keys if isinstance(key, FileTensor) or assigned & {key, None}]


def _uses(
    subgraphs: Sequence[Subgraph], name: str
) -> Iterator[tuple[VariableKey | None, FileOperator]]:
    """Yields each operator of this name with its variable, or None if the handle is passed in."""
    for subgraph in subgraphs:
        handles: dict[FileTensor | None, VariableKey] = {}
        for operator in subgraph.operators:
            if operator.name == "VAR_HANDLE":
                handles[operator.outputs[0]] = resource_key(operator)
            elif operator.name == name:
                yield handles.get(operator.inputs[0]), operator


def _zeros(tensor: FileTensor) -> Value:
    type_ = tensor.stored_type
    return Value(type_, np.full(type_.shape, type_.zero_point, type_.dtype.numpy))


def unchanged_state(key: VariableKey, initial: Value) -> State:
    """Returns a state that starts as a constant. Its update is filled in after the import."""
    assert initial.data is not None
    value = Value(initial.type)
    name = key.name if isinstance(key, FileTensor) else key[1].decode(errors="replace")
    return State(name, initial.data, value, value)
