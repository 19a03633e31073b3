"""Checks calibration samples, runs graphs on them, and keeps a few to judge results by."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, Graph, Interpreter, Value
from tinsmith.ir.interpreter import Observer
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.quantize.forms import is_mask

Sample: TypeAlias = tuple[Array, ...]
"""The real values of a graph's sources. It holds the state, so samples run in any order."""

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Told a stage, how much of it is done, and its total if that is known."""

_KEPT_SAMPLES = 32


def run(graph: Graph, sample: Sample, observe: Observer | None = None) -> list[Array]:
    """Returns the graph's results as real numbers. The observer sees values as they are stored."""
    with np.errstate(over="ignore"):
        stored = [v.type.encode(real) for v, real in zip(graph.sources, sample, strict=True)]
    interpreter = Interpreter(graph)
    interpreter.state = stored[len(graph.inputs) :]
    results = (*interpreter.run(stored[: len(graph.inputs)], observe), *interpreter.state)
    return [value.type.decode(array) for value, array in zip(graph.results, results, strict=True)]


def checked(graph: Graph, calibration: Iterable[Sequence[Array]]) -> Iterator[Sequence[Array]]:
    """Yields the calibration inputs, and raises `InputError` at the first that cannot be used."""
    masks = {value for value in graph.inputs if is_mask(graph, value)}
    index = -1
    for index, arrays in enumerate(calibration):
        if len(arrays) != len(graph.inputs):
            raise InputError(
                f"calibration sample {index} has {len(arrays)} inputs, "
                f"and the model takes {len(graph.inputs)}."
            )
        for position, (value, array) in enumerate(zip(graph.inputs, arrays, strict=True)):
            if fault := _fault(value, array, value in masks):
                raise InputError(f"input {position} of calibration sample {index} {fault}.")
        yield arrays
    if index < 0:
        raise InputError("the calibration is empty.\n  Give some inputs like the real ones.")


def _fault(value: Value, array: Array, mask: bool) -> str | None:
    if array.shape != value.shape:
        return f"has shape {array.shape}, and the model takes {value.shape}"
    if (array.dtype.kind == "f") != value.dtype.is_float:
        return f"is {array.dtype}, and the model takes {value.dtype.value}"
    usable = np.isfinite(array) | (np.isneginf(array) if mask else False)
    return None if usable.all() else f"is not finite: it holds {array[~usable][0]}"


def with_state(graph: Graph, calls: Iterable[Sequence[Array]]) -> Iterator[Sample]:
    """Yields copies of consecutive calls' inputs, each with the state that it meets.

    The state starts again when a call finds it used up, as a full cache is.
    """
    interpreter = Interpreter(graph)
    for call in calls:
        inputs = [np.array(a, v.dtype.numpy) for v, a in zip(graph.inputs, call, strict=True)]
        state = interpreter.state
        if graph.states:
            try:
                interpreter.run(inputs)
            except InputError:
                interpreter.reset()
                state = interpreter.state
                interpreter.run(inputs)
        yield (*inputs, *state)


class Reservoir:
    """Keeps an even choice of a fixed number of samples from a stream, the same on every run."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self._seen = 0
        self._random = random.Random(0)

    def add(self, sample: Sample) -> None:
        self._seen += 1
        if len(self.samples) < _KEPT_SAMPLES:
            self.samples.append(sample)
        elif (place := self._random.randrange(self._seen)) < _KEPT_SAMPLES:
            self.samples[place] = sample


def affordable(graph: Graph, samples: Sequence[Sample], operations: float) -> Sequence[Sample]:
    """Returns as many samples as run in about this many operations, and at least two."""
    cost = 1
    for node in graph.nodes:
        depth = 0
        if isinstance(node.op, Weighted):
            depth = node.inputs[1].type.size // max(node.inputs[1].shape[0], 1)
        elif isinstance(node.op, MatMul):
            depth = node.inputs[0].shape[-1]
        cost += sum(value.type.size for value in node.outputs) * (depth + 100)
    return samples[: max(int(operations / cost), 2)]
