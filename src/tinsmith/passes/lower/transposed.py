"""Lowers a transposed convolution to ordinary ones, with no product of an inserted zero.

Along an axis, uncropped output `q * stride + phase` is a convolution of the input around `q` with
the taps of that phase. Phases that read the same inputs are channels of one Conv.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType, Node, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Slice
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.ops.window import Window
from tinsmith.passes.channels import parameter_of_channels, rescale_of_channels, scales_of_channels


@dataclass(frozen=True)
class _Phases:
    """Consecutive phases of one axis that read the same inputs, for `count` values of `q`."""

    taps: Array
    """`[phases, inputs]`: the tap that each phase applies to each of those inputs."""
    dilation: int
    padding: tuple[int, int]
    """Negative where the input reaches further than the cropped result needs."""
    count: int


def _phases(node: Node[ConvTranspose], axis: int) -> list[_Phases]:
    window, extent = node.op.window, node.inputs[0].shape[1 + axis]
    stride, dilation, crop = window.stride[axis], window.dilation[axis], window.padding[axis][0]
    first, last = crop // stride, (crop + node.output.shape[1 + axis] - 1) // stride
    backwards = range(window.size[axis] - 1, -1, -1)
    taps = [[t for t in backwards if t * dilation % stride == phase] for phase in range(stride)]
    found = []
    for lags, run in itertools.groupby(taps, lambda row: [t * dilation // stride for t in row]):
        spacing = lags[0] - lags[1] if len(lags) > 1 else 1
        padding = (lags[0] - first, last - lags[-1] - extent + 1) if lags else (0, 0)
        found.append(_Phases(np.array(list(run), np.int32), spacing, padding, last - first + 1))
    return found


def _bias(b: Rewriter, bias: Value, channels: Array) -> Value:
    if bias.data is None:
        return b.add(Take(0), bias, constant(channels, DType.INT32))
    return parameter_of_channels(bias, channels)


def _weight(b: Rewriter, weight: Value, channels: Array, taps: Array) -> Value:
    """Gathers, for each of these output channels, its taps at these places of the window."""
    rows = (math.prod(weight.shape[:-1]), weight.shape[-1])
    indices = (channels * math.prod(weight.shape[1:-1]) + taps.T).T
    if weight.data is None:
        return b.add(Take(0), c.reshape(b, weight, rows), constant(indices, DType.INT32))
    return constant(weight.data.reshape(rows)[indices], None, scales_of_channels(weight, channels))


def _block(
    b: Rewriter, node: Node[ConvTranspose], rescale: Rescale | None, axes: Sequence[_Phases]
) -> Value:
    """Computes these phases' outputs, as `[batch, q, phases, q, phases, ..., channels]`."""
    (x, weight, bias), groups, rank = node.inputs, node.op.groups, len(axes)
    outputs = weight.shape[0]
    counts, phases = [axis.count for axis in axes], [len(axis.taps) for axis in axes]
    shape = (x.shape[0], *itertools.chain(*zip(counts, phases, strict=True)), outputs)
    if not all(axis.taps.size for axis in axes):
        return c.broadcast(b, b.add(rescale, bias) if rescale else bias, shape)

    group, *phase, member = np.indices((groups, *phases, outputs // groups)).reshape(rank + 2, -1)
    channels = group * (outputs // groups) + member
    taps = np.zeros(len(channels), np.int64)
    for axis, size, chosen in zip(axes, node.op.window.size, phase, strict=True):
        taps = taps[..., None] * size + np.expand_dims(
            axis.taps[chosen], tuple(range(1, taps.ndim))
        )
    padding = tuple((max(axis.padding[0], 0), max(axis.padding[1], 0)) for axis in axes)
    window = Window(taps.shape[1:], (1,) * rank, tuple(axis.dilation for axis in axes), padding)
    y = b.add(Conv(window, groups), x, _weight(b, weight, channels, taps), _bias(b, bias, channels))
    if rescale:
        y = b.add(rescale_of_channels(rescale, channels), y)

    starts = (0, *(max(-axis.padding[0], 0) for axis in axes), 0)
    y = b.add(Slice(starts, (x.shape[0], *counts, len(channels)), (1,) * y.rank), y)
    y = c.reshape(b, y, (x.shape[0], *counts, groups, *phases, outputs // groups))
    paired = itertools.chain(*((1 + axis, rank + 2 + axis) for axis in range(rank)))
    return c.reshape(b, c.transpose(b, y, (0, *paired, rank + 1, y.rank - 1)), shape)


def _as_conv(b: Rewriter, node: Node[ConvTranspose], rescale: Rescale | None) -> Value:
    window = node.op.window

    def joined(chosen: tuple[_Phases, ...]) -> Value:
        if len(chosen) == window.rank:
            return _block(b, node, rescale, chosen)
        parts = [joined((*chosen, phases)) for phases in _phases(node, len(chosen))]
        return c.concat(b, parts, 2 + 2 * len(chosen))

    y = joined(())
    extents = (q * stride for q, stride in zip(y.shape[1:-1:2], window.stride, strict=True))
    y = c.reshape(b, y, (y.shape[0], *extents, y.shape[-1]))
    crops = (pair[0] % stride for pair, stride in zip(window.padding, window.stride, strict=True))
    return b.add(Slice((0, *crops, 0), node.output.shape, (1,) * y.rank), y)


@rule(ConvTranspose)
def as_conv(b: Rewriter, node: Node[ConvTranspose]) -> Replacement:
    """ConvTranspose(x) -> Conv(x) for each run of phases, interleaved and cropped."""
    return None if node.output.type.quantization else _as_conv(b, node, None)


@rule(Rescale)
def as_quantized_conv(b: Rewriter, node: Node[Rescale]) -> Replacement:
    """Rescale(ConvTranspose(x)) -> Rescale(Conv(x)) for each run of phases, as above."""
    sums = node.inputs[0].made_by(ConvTranspose)
    if not sums or any(value.data is None for value in sums.inputs[1:]):
        return None
    b.origin = sums.origin
    return _as_conv(b, sums, node.op)


RULES = (as_conv, as_quantized_conv)
