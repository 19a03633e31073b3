"""Runs a graph on NumPy, one node at a time, with each operator's own `evaluate`.

It is slow, but it is the definition of a graph's meaning, so every back end is tested against it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir.graph import Graph, Node, Op, Value
from tinsmith.ir.types import Array, Tensor
from tinsmith.ir.verifier import InvalidGraphError

Observer = Callable[[Value, Array], None]


def evaluate(node: Node[Op], arrays: Sequence[Array]) -> tuple[Array, ...]:
    """Computes the results of one node. They may share memory with its inputs."""
    tensors = [Tensor(array, value.type) for array, value in zip(arrays, node.inputs, strict=True)]
    with np.errstate(all="ignore"):
        results = node.op.evaluate(*tensors)
        stored = tuple(
            np.asarray(result).astype(value.dtype.numpy, copy=False)
            for result, value in zip(
                results if isinstance(results, tuple) else (results,), node.outputs, strict=True
            )
        )
    for array, value in zip(stored, node.outputs, strict=True):
        if array.shape != value.shape:
            raise InvalidGraphError(f"{node} gave shape {array.shape} for {value.type}")
    return stored


class Interpreter:
    """Runs a graph, and keeps its state between runs. Quantized tensors are their codes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.reset()

    def reset(self) -> None:
        self.state = [state.initial for state in self.graph.states]

    def run(self, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        """Returns the outputs. `observe` sees each source and each computed value, in order."""
        graph = self.graph
        arrays = dict(zip(graph.sources, (*inputs, *self.state), strict=True))
        results = set(graph.results)

        def read(value: Value) -> Array:
            return arrays[value] if value.data is None else value.data

        if observe:
            for value, array in arrays.items():
                observe(value, array)
        for node in graph.nodes:
            try:
                computed = evaluate(node, [read(value) for value in node.inputs])
            except InputError as error:
                if not node.origin.module and not node.origin.file:
                    raise
                raise InputError(f"{str(error).splitlines()[0]}\n  in {node.origin}") from None
            for value, array in zip(node.outputs, computed, strict=True):
                arrays[value] = array
                if observe:
                    observe(value, array)
            for value in node.inputs:
                if graph.users[value][-1] is node and value not in results:
                    arrays.pop(value, None)
        self.state = [read(state.update).copy() for state in graph.states]
        return [read(value).copy() for value in graph.outputs]
