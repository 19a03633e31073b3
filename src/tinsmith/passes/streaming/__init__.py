"""Turns a network over a window of time into a step that takes only the window's new frames.

    y = Conv(x)   ->   frames = Concat(history, new frames of x); new frames of y = Conv(frames)

Layers stream for as long as they only slide with the input. One that needs all frames, such as a
global pool, gets them from a buffer, and runs whole. Either way, each call gives what the original
graph gives on the latest window.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import Array, Builder, Graph, Interpreter, Node, Op, State, Value, verify
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.ops.fourier import Fft
from tinsmith.ops.movement import Slice, replace_extent
from tinsmith.ops.pooling import MaxPool
from tinsmith.passes.streaming.buffers import with_history
from tinsmith.passes.streaming.tracks import StreamedNode, StrideError, Track, follow


@dataclass(frozen=True)
class StreamedGraph:
    graph: Graph
    step: int
    output_axes: tuple[int | None, ...]
    """The time axis of each output that now has only its new frames, and None for the others."""
    is_causal: bool
    """Whether the stream starts as the padding of a causal network does, and not after zeros."""


@dataclass
class _Analysis:
    tracks: dict[Value, Track]
    nodes: dict[Node[Op], StreamedNode] = field(default_factory=dict)
    obstacles: dict[Node[Op], str] = field(default_factory=dict)
    missing_factor: int = 1


def stream(
    graph: Graph, axes: Mapping[Value, int], step: int | None, allows_rings: bool
) -> StreamedGraph:
    """`axes` has the time axis of each input that slides. By default, the step is one stride."""
    window = next(value.shape[axis] for value, axis in axes.items())
    if step is not None and step >= window:
        raise InputError(f"stream_step is {step}, and must be below the window's {window} frames")
    chosen = step or 1
    found = _analyse(graph, axes, chosen)
    while step is None and 1 < found.missing_factor < window / chosen:
        chosen *= found.missing_factor
        found = _analyse(graph, axes, chosen)
    builder = _StepBuilder(graph, found, window / chosen, allows_rings)
    inputs = [builder.input(value) for value in graph.inputs]
    streamed = builder.finish(inputs, builder.outputs(), builder.states)
    verify(streamed)
    if not any(isinstance(node.op, Weighted | MatMul | Fft) for node in builder.streamed):
        raise _refusal(graph, found)
    return StreamedGraph(streamed, chosen, builder.output_axes, builder.is_causal)


def _analyse(graph: Graph, axes: Mapping[Value, int], step: int) -> _Analysis:
    found = _Analysis({x: Track(axis, range(x.shape[axis]), step) for x, axis in axes.items()})
    for node in graph.nodes:
        tracks = [found.tracks.get(value) for value in node.inputs]
        if not any(tracks):
            continue
        try:
            streamed = follow(node, tracks)
        except StrideError as error:
            found.missing_factor = max(found.missing_factor, error.factor)
            found.obstacles[node] = (
                f"its stride needs a step that is a multiple of {step * error.factor}"
            )
            continue
        if streamed is None:
            found.obstacles[node] = "it needs the whole window"
        elif len(streamed.track.clean) < streamed.track.new:
            found.obstacles[node] = "it looks back further than the example's window reaches"
        else:
            found.nodes[node] = streamed
            found.tracks.update(dict.fromkeys(node.outputs, streamed.track))
    return found


def _refusal(graph: Graph, found: _Analysis) -> UnsupportedError:
    """Names the first layer that stops the stream, or else the first whose padding is read."""
    padded = [
        n for n, s in found.nodes.items() if len(s.track.clean) < n.outputs[0].shape[s.track.axis]
    ]
    reasons = dict.fromkeys(padded, "it pads the time axis, and later layers read those frames")
    reasons |= found.obstacles
    first = next((node for node in graph.nodes if node in reasons), None)
    cause = f": {reasons[first]}.\n  in {first.origin}" if first else "."
    return UnsupportedError(
        f"No layer of this model can stream{cause}\n  Check stream_axis. Use valid convolutions, or"
        " causal ones of which only the last frames are read."
    )


class _StepBuilder(Builder):
    """Builds the step. Its methods take values of the whole-window graph."""

    def __init__(self, graph: Graph, found: _Analysis, calls: float, allows_rings: bool) -> None:
        super().__init__()
        self.states: list[State] = []
        self.streamed: list[Node[Op]] = []
        self._graph, self._found, self._allows_rings = graph, found, allows_rings
        self._calls = int(calls)
        self._newest: dict[Value, Value] = {}
        self._whole: dict[Value, Value] = {}
        self.output_axes = tuple(map(self._output_axis, graph.outputs))
        self.is_causal = calls == self._calls and self._is_causal()
        self._on_zeros: dict[Value, Array] = {}
        zeros = [np.zeros(value.shape, value.dtype.numpy) for value in graph.inputs]
        Interpreter(graph).run(zeros, self._on_zeros.__setitem__)

    def input(self, value: Value) -> Value:
        if not (track := self._found.tracks.get(value)):
            return value
        shape = replace_extent(value.shape, track.axis, track.new)
        return self._newest.setdefault(value, Value(value.type.with_shape(shape)))

    def outputs(self) -> list[Value]:
        """Builds the nodes that the outputs need: by steps, whole, or in both ways."""
        pairs = list(zip(self._graph.outputs, self.output_axes, strict=True))
        by_steps = {value for value, axis in pairs if axis is not None}
        whole = {value for value, axis in pairs if axis is None}
        runs_whole = set()
        for node in reversed(self._graph.nodes):
            buffered = {x for x in node.outputs if x in whole and self._is_all_clean(x)}
            by_steps |= buffered
            if whole.intersection(node.outputs) - buffered:
                runs_whole.add(node)
                (by_steps if self._clean_slice(node) else whole).update(node.inputs)
            if not by_steps.isdisjoint(node.outputs):
                reads = zip(node.inputs, self._found.nodes[node].reads, strict=True)
                by_steps.update(value for value, read in reads if read)
        for node in self._graph.nodes:
            self.origin = node.origin
            if not by_steps.isdisjoint(node.outputs):
                self._add_step(node)
            if node in runs_whole:
                self._whole.update(zip(node.outputs, self._add_whole(node), strict=True))
        return [self._all_frames(x) if axis is None else self._newest[x] for x, axis in pairs]

    def _add_step(self, node: Node[Op]) -> None:
        streamed = self._found.nodes[node]
        operands = [
            self._frames(value, read, node.op) if read else value
            for value, read in zip(node.inputs, streamed.reads, strict=True)
        ]
        self._newest.update(zip(node.outputs, streamed.build(self, operands), strict=True))
        self.streamed.append(node)

    def _add_whole(self, node: Node[Op]) -> Sequence[Value]:
        if isinstance(op := node.op, Slice) and (read := self._clean_slice(node)):
            start = replace_extent(op.start, self._found.tracks[node.inputs[0]].axis, 0)
            return [
                self.add(Slice(start, op.shape, op.step), self._frames(node.inputs[0], read, op))
            ]
        return self.add_multiple(op, *map(self._all_frames, node.inputs))

    def _all_frames(self, value: Value) -> Value:
        if value not in self._whole and self._is_all_clean(value):
            self._whole[value] = self._frames(value, self._found.tracks[value].clean, None)
        return self._whole.get(value, value)

    def _frames(self, value: Value, read: range, reader: Op | None) -> Value:
        """Returns these frames of the value, which earlier calls may have computed."""
        track, new = self._found.tracks[value], self._newest[value]
        length = track.newest.start - read.start
        if length <= 0:
            return c.narrow(self, new, track.axis, -length, len(read))
        # Before the first call come the last frames of a window of zeros or, in a causal network,
        # the frames that lie before the signal's first: padding, or what layers made of it.
        stop = self._first_frame(track) if self.is_causal else track.clean.stop
        history = self._on_zeros[value].take(range(max(stop - length, 0), stop), track.axis)
        missing = [(0, 0)] * value.rank
        missing[track.axis] = (length - history.shape[track.axis], 0)
        lowest = -math.inf if value.dtype.is_float else value.dtype.limits[0]
        history = np.pad(
            history, missing, constant_values=lowest if isinstance(reader, MaxPool) else 0
        )
        name = f"{self.origin.module or 'stream'}.history{len(self.states)}"
        frames, states = with_history(
            self, name, new, track.axis, history, len(read), self._allows_rings
        )
        self.states += states
        return frames

    def _is_all_clean(self, value: Value) -> bool:
        track = self._found.tracks.get(value)
        return track is not None and len(track.clean) == value.shape[track.axis]

    def _clean_slice(self, node: Node[Op]) -> range | None:
        """Returns the frames that a slice reads, if they are clean, as when it takes the last."""
        if not isinstance(op := node.op, Slice) or not (
            track := self._found.tracks.get(node.inputs[0])
        ):
            return None
        start, extent, step = (items[track.axis] for items in (op.start, op.shape, op.step))
        read = range(start, start + (extent - 1) * step + 1)
        return read if step > 0 and start in track.clean and read[-1] in track.clean else None

    def _output_axis(self, value: Value) -> int | None:
        """An output that slides gives its new frames, unless padding reaches its last ones."""
        track = self._found.tracks.get(value)
        return track.axis if track and track.clean.stop == value.shape[track.axis] else None

    def _first_frame(self, track: Track) -> int:
        """Returns the first frame that a value gains, if the signal starts with the window."""
        return track.clean.stop - self._calls * track.new

    def _is_causal(self) -> bool:
        tracks = self._found.tracks
        return (
            None not in self.output_axes
            and not any(self._first_frame(tracks[value]) for value in self._graph.outputs)
            and all(self._first_frame(track) >= 0 for track in tracks.values())
            and all(streamed.starts_as_padded for streamed in self._found.nodes.values())
        )
