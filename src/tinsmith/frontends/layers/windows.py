"""Works out the geometry of sliding windows, and builds the pools that also give indices."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinsmith.frontends.layers.movement import to_channels_first, to_channels_last
from tinsmith.ir import Array, Builder, Op, Shape, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.indexing import Gather, Take
from tinsmith.ops.reduction import ArgReduce, Reduction
from tinsmith.ops.window import Window


def same_window(extents: Shape, size: Shape, stride: Shape, dilation: Shape) -> Window:
    """Returns the window with "same" padding, which gives `ceil(extent / stride)` outputs.

    An odd amount of padding has its larger half after the axis.
    """
    bare = Window(size, stride, dilation, ((0, 0),) * len(size))
    axes = zip(extents, stride, bare.span, strict=True)
    totals = [max((-(-n // step) - 1) * step + span - n, 0) for n, step, span in axes]
    return replace(bare, padding=tuple((total // 2, total - total // 2) for total in totals))


def reaching(window: Window, extents: Shape, outputs: Shape) -> Window:
    """Returns the window with just the padding after each axis that this many outputs reach."""
    axes = zip(extents, outputs, window.stride, window.span, window.padding, strict=True)
    pairs = tuple(
        (before, max((count - 1) * step + span - before - n, 0))
        for n, count, step, span, (before, _) in axes
    )
    return replace(window, padding=pairs)


def over_channels_first(b: Builder, op: Op, x: Value, spatial_rank: int) -> Value:
    """Applies a channels-last operator of one operand to `[batch, channels, *spatial]`."""
    return to_channels_first(b, b.add(op, to_channels_last(b, x, spatial_rank)))


def window_taps(window: Window, extents: Shape, outputs: Shape) -> list[Array]:
    """Returns, for each axis, the `[outputs, taps]` places that the windows read.

    A tap on the padding repeats the window's first real place, which cannot change a maximum.
    """
    taps = []
    for axis, (extent, count) in enumerate(zip(extents, outputs, strict=True)):
        starts = np.arange(count)[:, None] * window.stride[axis] - window.padding[axis][0]
        places = starts + np.arange(window.size[axis]) * window.dilation[axis]
        inside = (places >= 0) & (places < extent)
        first = np.take_along_axis(places, inside.argmax(1, keepdims=True), 1)
        taps.append(np.where(inside, places, first).clip(0, extent - 1))
    return taps


def max_with_indices(b: Builder, x: Value, taps: Sequence[Array]) -> tuple[Value, Value]:
    """Returns the largest element of each window, and its place in the flattened spatial axes.

    The spatial axes are the last ones, and `taps` holds the `[outputs, taps]` places along each.
    Both results have a row for each plane of `x`.
    """
    rank = len(taps)
    extents = x.shape[-rank:]
    places = np.zeros((1, 1), np.int32)
    for extent, table in zip(extents, taps, strict=True):
        places = places[:, None, :, None] * extent + table[None, :, None, :].astype(np.int32)
        places = places.reshape(places.shape[0] * places.shape[1], -1)
    planes = c.reshape(b, x, (math.prod(x.shape[:-rank]), math.prod(extents)))
    windows = b.add(Take(1), planes, constant(places))
    best = c.move_axis(b, c.reshape(b, b.add(ArgReduce(2), windows), windows.shape[:2]), 0, 1)
    indices = c.move_axis(b, b.add(Gather(1), constant(places), best), 0, 1)
    return c.reduce(b, Reduction.MAX, windows, [2]), indices
