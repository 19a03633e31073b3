"""Turns an imported model over a window of time into one that takes a step of new frames.

`passes/streaming/` makes the graph. This module gives it a signature, an example and an oracle. The
oracle slides a window over the frames and runs the user's whole-window model on it, so every check
of a streaming program is a comparison with that model.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinsmith import targets
from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends.interface import Imported, Oracle
from tinsmith.ir import Array, Graph, Value
from tinsmith.ir.signature import Signature
from tinsmith.ir.structure import Group, Port, Tree
from tinsmith.passes.layers import work
from tinsmith.passes.simplify import simplify
from tinsmith.passes.streaming import StreamedGraph, stream
from tinsmith.targets.cpu import CpuTarget
from tinsmith.tin.model import Model, Recipe, Streaming


@dataclass(frozen=True)
class StreamedModel:
    imported: Imported
    settings: Streaming
    """The user's settings, with the step and the window filled in."""
    axes: tuple[int | None, ...]
    """The time axis of each of the graph's inputs, or None for one that does not slide."""

    def steps(self, windows: Iterable[Sequence[Array]]) -> Iterator[Sequence[Array]]:
        """Cuts whole windows into calls, in order. Frames that fill no step go from the start."""
        step, window = self.settings.step, self.settings.window
        assert step is not None
        for inputs in windows:
            for start in range(window % step, window, step):
                yield _frames(inputs, self.axes, range(start, start + step))


def as_stream(
    entries: Mapping[str, Imported],
    calibration: Iterable[Sequence[Array]] | None,
    recipe: Recipe,
    settings: Streaming,
) -> tuple[dict[str, Imported], Iterator[Sequence[Array]] | None, Recipe]:
    """Returns the model, its calibration and its recipe as those of a stream."""
    if len(entries) > 1:
        raise InputError("A stream has one entry point.\n  Compile each of them by itself.")
    ((name, whole),) = entries.items()
    model = streamed(whole, settings, isinstance(targets.find(recipe.target), CpuTarget))
    steps = None if calibration is None else model.steps(calibration)
    return {name: model.imported}, steps, replace(recipe, streaming=model.settings)


def streamed(whole: Imported, settings: Streaming, allows_rings: bool) -> StreamedModel:
    """`allows_rings` is false for an accelerator, which cannot index by a position in a state."""
    if whole.graph.states or whole.signature.written:
        raise UnsupportedError(
            "This model keeps state or changes its inputs, so it cannot be turned into a stream.\n"
            "  Compile it without stream_axis and stream_step."
        )
    graph, axes = simplify(whole.graph), _time_axes(whole.signature, settings.axis)
    sliding = {x: axis for x, axis in zip(graph.inputs, axes, strict=True) if axis is not None}
    window = next(value.shape[axis] for value, axis in sliding.items())
    made = stream(graph, sliding, settings.step, allows_rings)
    signature = replace(
        whole.signature,
        arguments=_with_shapes(whole.signature.arguments, iter(made.graph.inputs)),
        result=_with_shapes(whole.signature.result, iter(made.graph.outputs)),
        notes=(*whole.signature.notes, _saving(graph, made, window)),
    )
    imported = replace(
        whole,
        graph=made.graph,
        signature=signature,
        example=_frames(whole.example, axes, range(window - made.step, window)),
        oracle=_SlidingOracle(whole.oracle, whole.example, axes, made, window),
    )
    return StreamedModel(imported, replace(settings, step=made.step, window=window), axes)


def _time_axes(signature: Signature, axis: int) -> tuple[int | None, ...]:
    """Returns the graph's time axis for the first input, and for others of its rank and length."""
    if not signature.inputs or not -len(signature.inputs[0].shape) <= axis < len(
        signature.inputs[0].shape
    ):
        raise InputError(f"stream_axis is {axis}, and the model's first input has no such axis")
    shape = signature.inputs[0].shape
    return tuple(
        port.permutation.index(axis % len(shape))
        if len(port.shape) == len(shape) and port.shape[axis] == shape[axis]
        else None
        for port in signature.inputs
    )


def whole_example(model: Model) -> Sequence[Array]:
    """Returns an example for the user's model. For a stream, that repeats the step's frames."""
    if not (settings := model.recipe.streaming):
        return model.example
    frames = [index % (settings.step or 1) for index in range(settings.window)]
    return _frames(model.example, _time_axes(model.signature, settings.axis), frames)


def _frames(
    arrays: Sequence[Array], axes: Sequence[int | None], kept: Sequence[int]
) -> list[Array]:
    return [x if axis is None else x.take(kept, axis) for x, axis in zip(arrays, axes, strict=True)]


def _with_shapes(tree: Tree, values: Iterator[Value]) -> Any:
    if isinstance(tree, Port):
        shape = next(values).shape
        return replace(tree, shape=tuple(shape[axis] for axis in np.argsort(tree.permutation)))
    if isinstance(tree, Group):
        return replace(tree, children=tuple(_with_shapes(child, values) for child in tree.children))
    return tree


def _saving(whole: Graph, made: StreamedGraph, window: int) -> str:
    before, after = (sum(map(work, graph.nodes)) for graph in (whole, made.graph))
    return (
        f"Streaming: a call takes {made.step:,} new frames of a window of {window:,}, in {after:,}"
        f" operations instead of {before:,} ({after / max(before, 1):.1%}). Its buffers hold"
        f" {sum(s.initial.size for s in made.graph.states):,} elements."
    )


class _SlidingOracle:
    """Keeps the latest window, runs the whole-window model on it, and cuts out the new frames.

    The window starts as zeros. For a causal network it fills from the start, and only then slides.
    """

    def __init__(
        self,
        whole: Oracle,
        example: Sequence[Array],
        axes: Sequence[int | None],
        made: StreamedGraph,
        window: int,
    ) -> None:
        self.name = f"{whole.name} on the whole window"
        self._whole, self._example, self._axes, self._made = whole, example, axes, made
        self._calls_per_window = window // made.step
        self.reset()

    def reset(self) -> None:
        self._window = [np.zeros_like(array) for array in self._example]
        self._calls = 0

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._calls += 1
        early = max(self._calls_per_window - self._calls, 0) if self._made.is_causal else 0
        step, windows = self._made.step, []
        for index, (new, axis) in enumerate(zip(inputs, self._axes, strict=True)):
            if axis is not None:
                older = np.delete(self._window[index], range(step), axis)
                self._window[index] = np.concatenate([older, new], axis)
            windows.append(
                new if axis is None else np.roll(self._window[index], -early * step, axis)
            )
        results = self._whole.run(windows)
        for index, axis in enumerate(self._made.output_axes):
            if axis is not None:
                count = self._made.graph.outputs[index].shape[axis]
                stop = results[index].shape[axis] - early * count
                results[index] = results[index].take(range(stop - count, stop), axis)
        return results

    def layers(self, inputs: Sequence[Array]) -> list[tuple[Value, Array]]:
        """Returns nothing, since no layer of the whole-window model has a step's shape."""
        return []

    def modules(self, inputs: Sequence[Array]) -> list[tuple[str, Array]]:
        return []
