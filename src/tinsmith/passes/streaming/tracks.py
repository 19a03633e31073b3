"""Follows the time axis through a graph, and says how each node can compute only its new frames.

When the input window slides by a step, most values of a convolutional network slide too. That holds
for their *clean* frames, which are those that no padding reaches. Frames are numbered as in the
whole window.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tinsmith.ir import Builder, Node, Op, Value
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.fourier import Fft
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, replace_extent
from tinsmith.ops.normalization import LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.reduction import ArgReduce, Reduce, Scan, TopK


@dataclass(frozen=True)
class Track:
    """A value's time axis, its clean frames, and how many of those are new at each call."""

    axis: int
    clean: range
    new: int

    @property
    def newest(self) -> range:
        return range(self.clean.stop - self.new, self.clean.stop)


@dataclass(frozen=True)
class StreamedNode:
    """How a node computes the newest frames of its results."""

    track: Track
    reads: Sequence[range | None]
    """The frames that it needs of each operand, or None for one that is not on a track."""
    build: Callable[[Builder, list[Value]], Sequence[Value]]
    starts_as_padded: bool = True
    """Whether the start of a stream can look to this node just as its padding does."""


class StrideError(Exception):
    """A node could stream if the step were `factor` times as long."""

    def __init__(self, factor: int) -> None:
        self.factor = factor


def follow(node: Node[Op], tracks: Sequence[Track | None]) -> StreamedNode | None:
    """Returns how the node streams, from its operands' tracks, or None if it needs all frames."""
    op, moving = node.op, [track for track in tracks if track]
    track = moving[0]
    if isinstance(op, Concat) and op.axis == track.axis:
        return _after_others(node, tracks)
    pairs = zip(node.inputs, tracks, strict=True)
    if any(value.data is None and own is None for value, own in pairs):
        return None
    if len({(own.axis, own.new) for own in moving}) > 1:
        return None
    if isinstance(op, Elementwise | Concat | Fft | MatMul):
        return _frame_by_frame(node, tracks) if _keeps_frames_apart(node, tracks) else None
    if moving[1:] or tracks[0] is None:
        return None
    match op:
        case Conv() | MaxPool() | AveragePool() if 1 <= track.axis <= op.window.rank:
            return _sliding(node, track)
        case ConvTranspose() if 1 <= track.axis <= op.window.rank:
            return _spreading(node, track)
        case Transpose():
            return _applied(
                op, replace(track, axis=op.permutation.index(track.axis)), [track.newest]
            )
        case Reshape():
            return _reshaped(node, track)
        case Slice():
            return _sliced(op, track)
        case Pad():
            others = Pad(_with_item(op.padding, track.axis, (0, 0)), op.value)
            return _applied(others, _shifted(track, op.padding[track.axis][0]), [track.newest])
        case Broadcast():
            shape = replace_extent(op.shape, track.axis, track.new)
            return _applied(Broadcast(shape), track, [track.newest])
    return _frame_by_frame(node, tracks) if _keeps_frames_apart(node, tracks) else None


def _keeps_frames_apart(node: Node[Op], tracks: Sequence[Track | None]) -> bool:
    """Tells whether each frame of the result depends on that frame of the operands alone."""
    op, rank = node.op, node.outputs[0].rank
    axis = next(track.axis for track in tracks if track)
    fixed = [value for value, track in zip(node.inputs, tracks, strict=True) if track is None]
    match op:
        case Elementwise():
            return all(value.shape[axis] == 1 for value in fixed)
        case Concat():
            return not fixed
        case MatMul():
            return tracks[0] is None and axis == rank - 1
        case Linear() | LayerNorm() | RmsNorm() | Fft():
            return axis != rank - 1
        case Softmax() | Scan() | ArgReduce() | TopK():
            return axis != op.axis
        case Take():
            return axis < op.axis or (axis > op.axis and node.inputs[1].rank == 1)
        case Reduce():
            return axis not in op.axes
    return False


def _applied(op: Op, track: Track, reads: Sequence[range | None]) -> StreamedNode:
    return StreamedNode(track, reads, lambda b, operands: b.add_multiple(op, *operands))


def _frame_by_frame(node: Node[Op], tracks: Sequence[Track | None]) -> StreamedNode:
    """An operand that is ahead of the others, such as a skip connection, waits for them."""
    moving = [track for track in tracks if track]
    clean = range(max(t.clean.start for t in moving), min(t.clean.stop for t in moving))
    track = replace(moving[0], clean=clean)
    return _applied(node.op, track, [track.newest if own else None for own in tracks])


def _after_others(node: Node[Any], tracks: Sequence[Track | None]) -> StreamedNode:
    """Follows the longest part of a concatenation in time. The other parts are its padding."""
    lengths = [len(track.clean) if track else -1 for track in tracks]
    index, axis = lengths.index(max(lengths)), node.op.axis
    track = tracks[index]
    assert track is not None
    before = node.inputs[:index]
    sources = [(fill.inputs[0] if (fill := x.made_by(Broadcast)) else x) for x in before]
    return StreamedNode(
        _shifted(track, sum(value.shape[axis] for value in before)),
        [track.newest if place == index else range(0) for place in range(len(tracks))],
        lambda b, operands: [operands[index]],
        all(source.data is not None for source in sources),
    )


def _sliding(node: Node[Any], track: Track) -> StreamedNode | None:
    op, spatial = node.op, track.axis - 1
    window, extent = op.window, node.output.shape[track.axis]
    if extent == 1:
        return None
    stride, span, before = window.stride[spatial], window.span[spatial], window.padding[spatial][0]
    first = -(-(track.clean.start + before) // stride)
    stop = min((track.clean.stop + before - span) // stride + 1, extent)
    result = Track(track.axis, range(first, stop), _divided(track.new, stride))
    read = range(result.newest.start * stride - before, (stop - 1) * stride - before + span)
    unpadded = replace(
        op, window=replace(window, padding=_with_item(window.padding, spatial, (0, 0)))
    )
    counts_padding = True
    if isinstance(op, AveragePool):
        unpadded = replace(unpadded, counted=_with_item(op.counted, spatial, (0, 0)))
        counts_padding = op.divisor is not None or op.counted[spatial][0] == before
    streamed = _applied(unpadded, result, [read, *(None for _ in node.inputs[1:])])
    return replace(streamed, starts_as_padded=counts_padding)


def _spreading(node: Node[Any], track: Track) -> StreamedNode | None:
    """Computes all that some frames spread to, and keeps the outputs that need no other frame."""
    window, spatial, axis = node.op.window, track.axis - 1, track.axis
    stride, span, crop = window.stride[spatial], window.span[spatial], window.padding[spatial][0]
    if span < stride:
        return None
    first = max((track.clean.start - 1) * stride + span - crop, 0)
    stop = min(track.clean.stop * stride - crop, node.output.shape[axis])
    result = Track(axis, range(first, stop), track.new * stride)
    start = result.newest.start + crop
    read = range((start - span) // stride + 1, (stop + crop - 1) // stride + 1)
    op = replace(
        node.op, window=replace(window, padding=_with_item(window.padding, spatial, (0, 0)))
    )

    def build(b: Builder, operands: list[Value]) -> list[Value]:
        return [c.narrow(b, b.add(op, *operands), axis, start - read.start * stride, result.new)]

    return StreamedNode(result, [read, None, None], build)


def _reshaped(node: Node[Op], track: Track) -> StreamedNode | None:
    """Follows a reshape that groups several frames into one, or splits each frame into several."""
    old, new = node.inputs[0].shape, node.output.shape
    outer, inner = math.prod(old[: track.axis]), math.prod(old[track.axis + 1 :])
    axis = next((i for i, n in enumerate(new) if n > 1 and math.prod(new[:i]) == outer), None)
    if axis is None:
        return None
    size = math.prod(new[axis + 1 :])
    if size % inner and inner % size:
        return None
    clean = range(-(-track.clean.start * inner // size), track.clean.stop * inner // size)
    result = Track(axis, clean, _divided(track.new * inner, size))
    read = range(result.newest.start * size // inner, clean.stop * size // inner)
    return _applied(Reshape(replace_extent(new, axis, result.new)), result, [read])


def _sliced(op: Slice, track: Track) -> StreamedNode | None:
    axis = track.axis
    start, extent, step = op.start[axis], op.shape[axis], op.step[axis]
    if step < 1 or extent == 1:
        return None
    first = max(-(-(track.clean.start - start) // step), 0)
    stop = min((track.clean.stop - 1 - start) // step + 1, extent)
    result = Track(axis, range(first, stop), _divided(track.new, step))
    read = range(start + result.newest.start * step, start + (stop - 1) * step + 1)
    own = Slice(
        replace_extent(op.start, axis, 0), replace_extent(op.shape, axis, result.new), op.step
    )
    return _applied(own, result, [read])


def _shifted(track: Track, by: int) -> Track:
    return replace(track, clean=range(track.clean.start + by, track.clean.stop + by))


def _divided(frames: int, stride: int) -> int:
    if frames % stride:
        raise StrideError(stride // math.gcd(frames, stride))
    return frames // stride


def _with_item(items: Sequence[Any], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])
