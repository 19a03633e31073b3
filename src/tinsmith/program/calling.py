"""Turns a user's call into a graph's inputs, and the graph's outputs into what the module gives."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinsmith.backends.interface import Executable
from tinsmith.data.arrays import as_array
from tinsmith.errors import InputError
from tinsmith.ir import Array, Interpreter
from tinsmith.ir.runs import encoded
from tinsmith.tin.model import FORWARD, Model


class CallArrays(NamedTuple):
    """The inputs of one call: the user's arrays, their views in the graph's layouts, and whether
    any came as a tensor."""

    arrays: list[Array]
    views: list[Array]
    has_tensors: bool


class EntryPoint:
    """One function of a program, which runs on the target or on the interpreter."""

    def __init__(self, model: Model, executable: Executable) -> None:
        self.model = model
        self.executable = executable
        self.interpreter = Interpreter(model.graph)
        graph, signature = model.graph, model.signature
        # An executable encodes floats as codes itself, which is faster than NumPy.
        self._converts_inputs = any(
            value.dtype is not port.dtype
            and (value.type.quantization is None or port.dtype.numpy != np.float32)
            for value, port in zip(graph.inputs, signature.inputs, strict=True)
        )
        self._decoded_outputs = [
            (index, graph.outputs[index].type, port.dtype.numpy)
            for index, port in enumerate(signature.outputs)
            if graph.outputs[index].dtype is not port.dtype
        ]

    def prepare(self, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> CallArrays:
        """Returns the arrays of a call. Raises `InputError` unless the call is like the example."""
        signature = self.model.signature
        arrays = signature.flatten(inputs, keywords)
        # With no inputs to go by, a caller who has PyTorch gets what the module gives.
        has_tensors = not arrays and "torch" in sys.modules
        for index, leaf in enumerate(arrays):
            if not isinstance(leaf, np.ndarray):
                has_tensors |= not isinstance(leaf, np.generic)
                arrays[index] = as_array(leaf)
        return CallArrays(arrays, signature.to_graph(arrays), has_tensors)

    def run(self, views: Sequence[Array]) -> list[Array]:
        stored = encoded(self.model.graph, views) if self._converts_inputs else views
        return self.executable.run(stored)

    def result(self, outputs: list[Array], arguments: CallArrays) -> Any:
        """Returns the graph's outputs as the module would: decoded, nested, perhaps as tensors."""
        for index, type_, dtype in self._decoded_outputs:
            outputs[index] = type_.decode(outputs[index]).astype(dtype, copy=False)
        signature = self.model.signature
        arrays = signature.from_graph(outputs, arguments.arrays)
        if not arguments.has_tensors:
            return signature.unflatten(arrays)
        from tinsmith.frontends.torch import to_tensor

        return signature.unflatten([to_tensor(array) for array in arrays])


def select_entry_point(
    entries: Sequence[EntryPoint], inputs: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[EntryPoint, CallArrays]:
    """Returns the entry point whose signature matches the call. Among several, `forward` wins."""
    if len(entries) == 1:
        return entries[0], entries[0].prepare(inputs, keywords)
    fits, misfits = {}, []
    for entry in entries:
        try:
            fits[entry.model.name] = entry, entry.prepare(inputs, keywords)
        except InputError as error:
            misfits.append(f"\n  {entry.model.name}: {error}")
    if not fits:
        raise InputError("No entry point takes these inputs." + "".join(misfits))
    first = next(iter(fits))
    if len(fits) > 1 and FORWARD not in fits:
        raise InputError(
            f"These inputs fit the entry points {', '.join(fits)}.\n"
            f"  Name one, as in program[{first!r}](...)."
        )
    return fits.get(FORWARD, fits[first])
