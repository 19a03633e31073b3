"""Describes how the user calls a model, and maps that call to a graph's flat inputs and outputs.

A call goes `flatten`, `to_graph`, a run, `from_graph`, `unflatten`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir.structure import Group, Port, Tree, flatten, ports, unflatten
from tinsmith.ir.types import Array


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

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        """Returns one port for each input of the graph."""
        return tuple(ports(self.arguments))

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        """Returns one port for each output of the graph."""
        return (*ports(self.result), *(self.inputs[index] for index in self.written))

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> list[Any]:
        """Returns a call's tensors or arrays in the graph's order, after checking its structure."""
        names, kwargs = self.arguments.keys, kwargs or {}
        given = [*names[: len(args)], *kwargs]
        if len(args) > self.positional or sorted(given, key=str) != sorted(names, key=str):
            came = f"{len(args)} by position" + "".join(f", {name}=" for name in kwargs)
            expected = f"{len(names)} input{'s' * (len(names) != 1)}"
            raise InputError(f"expected {expected} ({', '.join(map(str, names))}), but got {came}")
        values = dict(zip(given, (*args, *kwargs.values()), strict=True))
        return [
            leaf
            for name, tree in zip(names, self.arguments.children, strict=True)
            for leaf in flatten(tree, values[name], str(name))
        ]

    def call_with(self, leaves: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns the arguments and keywords of a call on these leaves, undoing `flatten`."""
        remaining, count = iter(leaves), self.positional
        values = [unflatten(child, remaining) for child in self.arguments.children]
        names = map(str, self.arguments.keys[count:])
        return tuple(values[:count]), dict(zip(names, values[count:], strict=True))

    def to_graph(self, arrays: Sequence[Array]) -> list[Array]:
        """Checks shapes and dtypes, and gives views in the graph's layouts."""
        if len(arrays) != len(self.inputs):
            raise InputError(f"expected {len(self.inputs)} input tensors, but got {len(arrays)}")
        return [port.to_graph(array) for port, array in zip(self.inputs, arrays, strict=True)]

    def from_graph(self, outputs: Sequence[Array], inputs: Sequence[Array] = ()) -> list[Array]:
        """Returns the outputs in the user's layouts, and changes `inputs` as the model would."""
        arrays = [port.from_graph(array) for port, array in zip(self.outputs, outputs, strict=True)]
        count = len(arrays) - len(self.written)
        for index, array in zip(self.written, arrays[count:], strict=True):
            if inputs and inputs[index].flags.writeable:
                np.copyto(inputs[index], array)
        return arrays[:count]

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """Builds the structure that the model returns, around these tensors or arrays."""
        return unflatten(self.result, iter(leaves))
