"""Turns a user's call into a graph's inputs, and the graph's outputs into what the module gives.

This needs a signature and the types of the graph's inputs and outputs, but no graph. So it also
serves a program that starts from the build cache, and one that ships in a wheel.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir.signature import Signature
from tinsmith.ir.types import Array, DType, TensorType

_PREFERRED = "forward"
"""The entry point that gets a call which several could take."""


class StatefulRunner(Protocol):
    """What runs one entry point: an executable, or a prebuilt library."""

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    def reset(self) -> None: ...

    @property
    def state(self) -> list[Array]: ...

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None: ...


@dataclass(slots=True)
class CallArrays:
    """The inputs of one call, as the user's arrays and as views in the graph's layouts."""

    arrays: list[Array]
    views: list[Array]
    has_tensors: bool
    """Whether any input came as a tensor, in which case the outputs are tensors too."""


class Caller:
    """Calls one entry point with NumPy arrays. `inputs` and `outputs` are the graph's types."""

    def __init__(
        self,
        name: str,
        signature: Signature,
        inputs: Sequence[TensorType],
        outputs: Sequence[TensorType],
        runner: StatefulRunner,
    ) -> None:
        self.name, self.signature, self.runner = name, signature, runner
        # A runner encodes floats as codes itself, which is faster than NumPy.
        self._encoded_inputs = [
            (index, type_)
            for index, (type_, port) in enumerate(zip(inputs, signature.inputs, strict=True))
            if type_.dtype is not port.dtype
            and (type_.quantization is None or port.dtype.numpy != np.float32)
        ]
        self._nan_free_inputs = [
            index
            for index, (type_, port) in enumerate(zip(inputs, signature.inputs, strict=True))
            if port.dtype.is_float and (type_.quantization or index in signature.refuses_nan)
        ]
        self._decoded_outputs = [
            (index, _decoder(type_, port.dtype))
            for index, (type_, port) in enumerate(zip(outputs, signature.outputs, strict=True))
            if type_.dtype is not port.dtype
        ]

    def prepare(self, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> CallArrays:
        """Returns the arrays of a call. Raises `InputError` unless the call is like the example."""
        arrays, has_tensors = self._as_arrays(self.signature.flatten(inputs, keywords))
        views = self.signature.to_graph(arrays)
        for index in self._nan_free_inputs:
            # The least element is NaN if any is, and finding it takes less time than testing each.
            view = views[index]
            if view.size and math.isnan(view.item(view.argmin())):
                raise InputError(
                    f"input {self.signature.inputs[index].name} holds NaN, and no integer code"
                    " stands for that.\n  Replace it first, as with nan_to_num."
                )
        return CallArrays(arrays, views, has_tensors)

    def run(self, call: CallArrays) -> list[Array]:
        """Returns the graph's outputs as it stores them. Only one thread may be in here."""
        stored = list(call.views) if self._encoded_inputs else call.views
        for index, type_ in self._encoded_inputs:
            stored[index] = type_.encode(stored[index])
        return self.runner.run(stored)

    def result(self, outputs: list[Array], call: CallArrays) -> Any:
        """Returns the graph's outputs as the module would: decoded, nested, perhaps as tensors."""
        for index, decode in self._decoded_outputs:
            outputs[index] = decode(outputs[index])
        arrays = self.signature.from_graph(outputs, call.arrays)
        return self.signature.unflatten(self._as_tensors(arrays) if call.has_tensors else arrays)

    def _as_arrays(self, leaves: Sequence[Any]) -> tuple[list[Array], bool]:
        """Returns the leaves as arrays, and whether the outputs should be tensors."""
        return list(map(np.asarray, leaves)), False

    def _as_tensors(self, arrays: Sequence[Array]) -> Sequence[Any]:
        return arrays


def _decoder(type_: TensorType, dtype: DType) -> Callable[[Array], Array]:
    """Returns a function that turns an output's stored values into real numbers of `dtype`."""

    def decode(stored: Array) -> Array:
        return type_.decode(stored).astype(dtype.numpy, copy=False)

    quantization = type_.quantization
    if type_.dtype is DType.INT8 and quantization and quantization.axis is None and type_.shape:
        # One lookup replaces five operations. A negative code counts from the end of the table.
        return decode(np.arange(256).astype(np.int8)).ravel().take
    return decode


CallerT = TypeVar("CallerT", bound=Caller)


def select_entry_point(
    entries: Sequence[CallerT], inputs: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[CallerT, CallArrays]:
    """Returns the entry point whose signature matches the call. Among several, `forward` wins."""
    if len(entries) == 1:
        return entries[0], entries[0].prepare(inputs, keywords)
    fits, misfits = {}, []
    for entry in entries:
        try:
            fits[entry.name] = entry, entry.prepare(inputs, keywords)
        except InputError as error:
            misfits.append(f"\n  {entry.name}: {error}")
    if not fits:
        raise InputError("No entry point takes these inputs." + "".join(misfits))
    first = next(iter(fits))
    if len(fits) > 1 and _PREFERRED not in fits:
        raise InputError(
            f"These inputs fit the entry points {', '.join(fits)}.\n"
            f"  Name one, as in program[{first!r}](...)."
        )
    return fits.get(_PREFERRED, fits[first])
