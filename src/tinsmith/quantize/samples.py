"""Checks calibration samples, runs graphs on them, and keeps a few to judge results by."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, Graph, Interpreter, Node, Op, Value
from tinsmith.ir.interpreter import Observer
from tinsmith.ops.contraction import ConvTranspose, MatMul, Weighted
from tinsmith.quantize.forms import is_mask

Sample: TypeAlias = tuple[Array, ...]
"""The real values of a graph's sources. It holds the state, so samples run in any order."""

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Told a stage, how much of it is done, and its total if that is known."""

_KEPT_SAMPLES = 32
_MOST_CALLS = 512
_MOST_KEPT_ELEMENTS = 1 << 20
_MOST_PILOT_ELEMENTS = 1 << 17
_PILOT_OPERATIONS = 5e10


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
    """Keeps a fixed number of a stream's samples, the same ones on every run.

    It is an even choice or, for a graph with state, the first calls in their order.
    """

    def __init__(self, graph: Graph) -> None:
        self.samples: list[Sample] = []
        self._is_consecutive = bool(graph.states)
        calls = min(_MOST_CALLS, _MOST_KEPT_ELEMENTS // _sample_size(graph)) * bool(graph.states)
        self._room = max(calls, _KEPT_SAMPLES)
        self._seen = 0
        self._random = random.Random(0)

    def add(self, sample: Sample) -> None:
        self._seen += 1
        if len(self.samples) < self._room:
            self.samples.append(sample)
        elif (
            not self._is_consecutive and (place := self._random.randrange(self._seen)) < self._room
        ):
            self.samples[place] = sample


def multiply_adds(node: Node[Op]) -> int:
    """Returns the multiply-adds of a convolution, a linear layer or a matrix product, or 0."""
    if isinstance(node.op, Weighted):
        x, weight, _ = node.inputs
        image = x if isinstance(node.op, ConvTranspose) else node.output
        return math.prod(image.shape[:-1]) * weight.type.size
    return node.output.type.size * node.inputs[0].shape[-1] if isinstance(node.op, MatMul) else 0


def operations(graph: Graph) -> int:
    """Estimates the interpreter's time for one run, in units of a multiply-add."""
    elements = sum(value.type.size for node in graph.nodes for value in node.outputs)
    return sum(map(multiply_adds, graph.nodes)) + 100 * elements + 300_000 * len(graph.nodes) + 1


def affordable(graph: Graph, samples: Sequence[Sample], budget: float) -> Sequence[Sample]:
    """Returns as many samples as run in about this many operations, and at least two."""
    return samples[: max(int(budget / operations(graph)), 2)]


def pilot_size(graph: Graph) -> int:
    """Returns how many samples shape the float graph: more of small ones, and few of slow ones."""
    small = min(_MOST_CALLS // 2, _MOST_PILOT_ELEMENTS // _sample_size(graph))
    return max(min(max(small, 16), int(_PILOT_OPERATIONS / operations(graph))), 4)


def _sample_size(graph: Graph) -> int:
    return max(sum(value.type.size for value in graph.sources), 1)
