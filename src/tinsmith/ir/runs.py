"""Runs a graph on a series of inputs, alike on an oracle, the interpreter or a target.

A model with state must be judged on consecutive calls, so checks are written in terms of these
series.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeAlias

from tinsmith.ir import Array, DType, Graph, Value

Steps: TypeAlias = Sequence[Sequence[Array]]
"""The arrays of consecutive runs, from the first state on."""


class Runner(Protocol):
    """Anything that runs a graph and keeps its state: an oracle, the interpreter or a target."""

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    def reset(self) -> None: ...


def encoded(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Inputs as the graph stores them. Those that are so already stay as they are."""
    return [
        array if array.dtype == value.dtype.numpy else value.type.encode(array)
        for value, array in zip(graph.inputs, inputs, strict=True)
    ]


def run_steps(graph: Graph, runner: Runner, steps: Steps) -> list[list[Array]]:
    """Returns the outputs of each step. The runner starts and ends in its first state."""
    runner.reset()
    try:
        return [runner.run(encoded(graph, inputs)) for inputs in steps]
    finally:
        runner.reset()


def leading_to(step: int, graph: Graph, steps: Steps) -> Steps:
    """Returns that step and, if the graph has state, all the steps before it."""
    return steps[0 if graph.states else step : step + 1]


def computed_values(graph: Graph) -> Iterator[Value]:
    """Yields every value of the graph that is not a constant."""
    yield from graph.sources
    for node in graph.nodes:
        yield from node.outputs


def has_codes(graph: Graph) -> bool:
    """Tells whether anything in the graph is quantized."""
    return any(value.type.quantization for value in (*computed_values(graph), *graph.constants))


def inputs_that_become_codes(graph: Graph) -> tuple[int, ...]:
    """Returns the positions of the float inputs that are quantized somewhere inside the graph.

    It leaves out an input that is compared with itself, since that model looks for NaN on its own.
    """
    becomes_codes: set[Value] = set()
    tested: set[Value] = set()
    for node in reversed(graph.nodes):
        if any(value.type.quantization or value in becomes_codes for value in node.outputs):
            becomes_codes.update(value for value in node.inputs if value.dtype.is_float)
        if node.outputs[0].dtype is DType.BOOL and node.inputs[1:] == node.inputs[:1]:
            tested.update(node.inputs)
    return tuple(i for i, value in enumerate(graph.inputs) if value in becomes_codes - tested)


def is_real(value: Value) -> bool:
    """Tells whether a value stands for real numbers, and not for indices, counts or truths."""
    return value.dtype.is_float or value.type.quantization is not None
