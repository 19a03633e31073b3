"""Runs a graph on a series of inputs, alike on an oracle, the interpreter or a target.

A model with state must be judged on consecutive calls, so checks are written in terms of these
series.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeAlias

from tinsmith.ir import Array, Graph, Value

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


def is_real(value: Value) -> bool:
    """Tells whether a value stands for real numbers, and not for indices, counts or truths."""
    return value.dtype.is_float or value.type.quantization is not None
