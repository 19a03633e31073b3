"""Describes how the user calls a model, and maps that call to a graph's flat inputs and outputs.

A call goes `flatten`, `to_graph`, a run, `from_graph`, `unflatten`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir.sizes import NamedSize, cropped, padded, shapes_at
from tinsmith.ir.structure import Group, Port, Tree, flatten, ports, unflatten
from tinsmith.ir.types import Array, DType


@dataclass(frozen=True)
class Signature:
    """`arguments` holds the model's parameters by name; the first `positional` may go unnamed.

    `written` lists the inputs that the model changes in place. Their new values are the graph's
    last outputs. `notes` says what was fixed at import, for the report.
    """

    arguments: Group
    positional: int
    result: Tree
    written: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    refuses_nan: tuple[int, ...] = ()
    """These float inputs are quantized inside the graph, which would turn NaN into a number."""
    sizes: tuple[NamedSize, ...] = ()
    """These vary from call to call. A port's shape is then the greatest that it can have."""
    sized_outputs: tuple[int, ...] = ()
    """The shapes of these outputs vary."""

    @cached_property
    def tensors(self) -> tuple[Port, ...]:
        """Returns one port for each tensor that the user passes."""
        return tuple(ports(self.arguments))

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        """Returns one port for each input of the graph: the tensors, and then the sizes."""
        return (*self.tensors, *(Port(size.name, DType.INT32, ()) for size in self.sizes))

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        """Returns one port for each output of the graph.

        After the tensors come the real shapes of the `sized_outputs`, in the graph's layouts. Last
        come the sizes again, which keeps a run from overwriting them.
        """
        tensors = (*ports(self.result), *(self.inputs[index] for index in self.written))
        sized = (tensors[index] for index in self.sized_outputs)
        shapes = (Port(f"{port.name}.shape", DType.INT32, (len(port.shape),)) for port in sized)
        return (*tensors, *shapes, *self.inputs[len(self.tensors) :])

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> list[Any]:
        """Returns a call's tensors or arrays in the graph's order, after checking its structure."""
        names, trees = self.arguments.keys, self.arguments.children
        if kwargs or not len(args) == len(names) <= self.positional:
            args = self._in_order(args, kwargs or {})
        leaves: list[Any] = []
        for index, value in enumerate(args):
            leaves += flatten(trees[index], value, str(names[index]))
        return leaves

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Returns a call's arguments in the order of the model's parameters."""
        names = self.arguments.keys
        given = [*names[: len(args)], *kwargs]
        if len(args) > self.positional or sorted(given, key=str) != sorted(names, key=str):
            came = f"{len(args)} by position" + "".join(f", {name}=" for name in kwargs)
            expected = f"{len(names)} input{'s' * (len(names) != 1)}"
            raise InputError(f"expected {expected} ({', '.join(map(str, names))}), but got {came}")
        values = dict(zip(given, (*args, *kwargs.values()), strict=True))
        return [values[name] for name in names]

    def call_with(self, leaves: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns the arguments and keywords of a call on these leaves, undoing `flatten`."""
        remaining, count = iter(leaves), self.positional
        values = [unflatten(child, remaining) for child in self.arguments.children]
        names = map(str, self.arguments.keys[count:])
        return tuple(values[:count]), dict(zip(names, values[count:], strict=True))

    def to_graph(self, arrays: Sequence[Array], repeats: bool = False) -> list[Array]:
        """Checks shapes and dtypes, and gives the graph's inputs: views, unless they are padded.

        With `repeats`, the padding repeats the real elements, so that it has their statistics.
        """
        if len(arrays) != len(self.tensors):
            raise InputError(f"expected {len(self.tensors)} input tensors, but got {len(arrays)}")
        if not self.sizes:
            return list(map(Port.to_graph, self.inputs, arrays))
        pairs = list(zip(self.tensors, arrays, strict=True))
        given = [x.shape if x.ndim == len(port.shape) else port.shape for port, x in pairs]
        values = [size.read(given, [port.name for port in self.tensors]) for size in self.sizes]
        for (port, array), shape in zip(pairs, self._shapes_at(values), strict=True):
            replace(port, shape=shape).to_graph(array)
        tensors = (port.to_graph(padded(array, port.shape, repeats)) for port, array in pairs)
        return [*tensors, *(np.array(value, np.int32) for value in values)]

    def real_inputs(self, inputs: Sequence[Array]) -> list[Array]:
        """Returns views of the user's tensors in a graph's inputs, undoing `to_graph`."""
        values = [int(value) for value in inputs[len(self.tensors) :]]
        for size, value in zip(self.sizes, values, strict=True):
            if not size.least <= value <= size.most:
                raise InputError(
                    f"{size.name} is {value}, and not from {size.least} to {size.most}"
                )
        triples = zip(self.tensors, inputs, self._shapes_at(values), strict=False)
        return [cropped(port.from_graph(array), shape) for port, array, shape in triples]

    def _shapes_at(self, values: Sequence[int]) -> list[tuple[int, ...]]:
        return shapes_at(self.sizes, values, [port.shape for port in self.tensors])

    def from_graph(self, outputs: Sequence[Array], inputs: Sequence[Array] = ()) -> list[Array]:
        """Returns the outputs in the user's layouts, and changes `inputs` as the model would."""
        if not (self.sizes or self.sized_outputs or self.written):
            return list(map(Port.from_graph, self.outputs, outputs))
        real = list(outputs[: len(outputs) - len(self.sized_outputs) - len(self.sizes)])
        for index, shape in zip(self.sized_outputs, outputs[len(real) :], strict=False):
            real[index] = cropped(real[index], shape.tolist()).copy()
        arrays = [port.from_graph(array) for port, array in zip(self.outputs, real, strict=False)]
        count = len(arrays) - len(self.written)
        for index, array in zip(self.written, arrays[count:], strict=True):
            if inputs and inputs[index].flags.writeable:
                np.copyto(inputs[index], array)
        return arrays[:count]

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """Builds the structure that the model returns, around these tensors or arrays."""
        return unflatten(self.result, iter(leaves))
