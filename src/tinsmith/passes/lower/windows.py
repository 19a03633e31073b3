"""Lowers the groups, strides, divisors and look-ups that an NPU's windows and slices lack."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tinsmith.ir import DType, Node, Replacement, Rewriter, Shape, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Broadcast, Pad, Slice
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.ops.window import Window
from tinsmith.passes.channels import parameter_of_channels, rescale_of_channels

_MOST_SLICES = 512
# Every target has the shorter strides, so it refuses those windows for another reason.
_LONG_STRIDE = 4


def _convolution(node: Node[Conv | Rescale]) -> tuple[Node[Conv] | None, Rescale | None]:
    """Returns the convolution with constant weights that this node completes, and its rescale."""
    rescale = node.op if isinstance(node.op, Rescale) else None
    conv = (node.inputs[0] if rescale else node.output).made_by(Conv)
    if conv is None or any(value.data is None for value in conv.inputs[1:]):
        return None, None
    return (conv, rescale) if rescale or not conv.output.type.quantization else (None, None)


@rule(Conv, Rescale)
def groups_apart(b: Rewriter, node: Node[Conv | Rescale]) -> Replacement:
    """Conv(x, groups) -> Concat(Conv(a slice of x) for each group)."""
    conv, rescale = _convolution(node)
    if conv is None or conv.op.groups == 1:
        return None
    x, weight, bias = conv.inputs
    if weight.shape[-1] == 1 and conv.op.window.rank <= 2:
        return None  # Every target has a depthwise convolution.
    depth, parts = weight.shape[-1], []
    for group, channels in enumerate(np.arange(weight.shape[0]).reshape(conv.op.groups, -1)):
        parameters = (parameter_of_channels(value, channels) for value in (weight, bias))
        y = b.add(
            Conv(conv.op.window), c.narrow(b, x, x.rank - 1, group * depth, depth), *parameters
        )
        parts.append(b.add(rescale_of_channels(rescale, channels), y) if rescale else y)
    return c.concat(b, parts, x.rank - 1)


@rule(Conv)
def repeat_channels(b: Rewriter, node: Node[Conv]) -> Replacement:
    """Conv(x, several filters for each channel) -> Conv(x with each channel repeated, one each)."""
    (x, weight, bias), channels = node.inputs, node.output.shape[-1]
    if not 1 < node.op.groups == x.shape[-1] < channels:
        return None
    columns = c.reshape(b, x, (math.prod(x.shape), 1))
    repeated = b.add(Broadcast((columns.shape[0], channels // x.shape[-1])), columns)
    x = c.reshape(b, repeated, (*x.shape[:-1], channels))
    return b.add(Conv(node.op.window, channels), x, weight, bias)


@rule(Conv)
def stride_into_channels(b: Rewriter, node: Node[Conv]) -> Replacement:
    """Conv(x, stride) -> Conv(x with each stride's block of pixels as channels, stride 1)."""
    (x, weight, bias), window = node.inputs, node.op.window
    is_dense = node.op.groups == 1 and window.span == window.size
    if not is_dense or weight.data is None or max(window.stride) < _LONG_STRIDE:
        return None
    size = tuple(-(-n // stride) for n, stride in zip(window.size, window.stride, strict=True))
    blocks = [count + n - 1 for count, n in zip(node.output.shape[1:-1], size, strict=True)]
    # The layer's own padding comes first, and whole blocks may need more.
    ends = zip(x.shape[1:-1], window.padding, blocks, window.stride, strict=True)
    padding = [(pair[0], max(count * stride - n - pair[0], 0)) for n, pair, count, stride in ends]
    x = b.add(Pad(((0, 0), *padding, (0, 0)), x.type.zero_point), x)
    split, order, merged = _folding(x.shape, blocks, window)
    kept = (x.shape[0], *np.multiply(blocks, window.stride).tolist(), x.shape[-1])
    x = b.add(Slice((0,) * x.rank, kept, (1,) * x.rank), x)
    x = c.reshape(b, c.transpose(b, c.reshape(b, x, split), order), merged)

    spare = [(0, -n % stride) for n, stride in zip(window.size, window.stride, strict=True)]
    split, order, merged = _folding(weight.shape, size, window)
    taps = np.pad(weight.data, [(0, 0), *spare, (0, 0)]).reshape(split).transpose(order)
    ones = (1,) * window.rank
    conv = Conv(Window(size, ones, ones, ((0, 0),) * window.rank))
    return b.add(conv, x, constant(taps.reshape(merged), None, weight.type.quantization), bias)


def _folding(shape: Shape, blocks: Sequence[int], window: Window) -> tuple[Shape, Shape, Shape]:
    """Returns the reshape, transpose and reshape that turn each block of pixels into channels."""
    split = (shape[0], *itertools.chain(*zip(blocks, window.stride, strict=True)), shape[-1])
    last = len(split) - 1
    order = (0, *range(1, last, 2), *range(2, last, 2), last)
    return split, order, (shape[0], *blocks, math.prod(window.stride) * shape[-1])


@rule(MaxPool, Rescale)
def stride_by_slicing(b: Rewriter, node: Node[MaxPool | Rescale]) -> Replacement:
    """f(x, stride) -> every few results of f(x, a divisor of the stride), wasting the others."""
    windowed: Node[MaxPool | Conv] | None = node.output.made_by(MaxPool)
    if isinstance(node.op, Rescale):
        windowed = node.inputs[0].made_by(Conv)
    if windowed is None or max(windowed.op.window.stride) < _LONG_STRIDE:
        return None
    window = windowed.op.window
    strides = [max(n for n in range(1, _LONG_STRIDE) if old % n == 0) for old in window.stride]
    steps = (old // new for old, new in zip(window.stride, strides, strict=True))
    shorter = replace(windowed.op, window=replace(window, stride=tuple(strides)))
    dense = b.add(shorter, *windowed.inputs)
    if isinstance(node.op, Rescale):
        dense = b.add(node.op, dense)
    return b.add(Slice((0,) * dense.rank, node.output.shape, (1, *steps, 1)), dense)


@rule(AveragePool)
def average_with_other_divisors(b: Rewriter, node: Node[AveragePool]) -> Replacement:
    """AveragePool(x) -> the average of the taps on the input, times a ratio for each position."""
    (x,), op = node.inputs, node.op
    unpadded = ((0, 0),) * op.window.rank
    plain = AveragePool(op.window, unpadded)
    if op == plain or x.dtype is DType.FLOAT16:
        return None
    divisors = op.divisors(x.type)
    if not plain.divisors(x.type).all():
        x = b.add(Pad(((0, 0), *op.window.padding, (0, 0))), x)
        plain = AveragePool(replace(op.window, padding=unpadded), unpadded)
    ratios = plain.divisors(x.type) / divisors
    average = b.add(plain, x)
    return average if (ratios == 1).all() else c.mul(b, average, constant(ratios, x.dtype))


@rule(AveragePool)
def average_of_whole_windows(b: Rewriter, node: Node[AveragePool]) -> Replacement:
    """AveragePool(x) -> the average with all its padding counted, times a ratio for each place."""
    (x,), op = node.inputs, node.op
    ratios = math.prod(op.window.size) / op.divisors(x.type)
    if (ratios == 1).all():
        return None
    return c.mul(b, b.add(AveragePool(op.window, op.window.padding), x), constant(ratios, x.dtype))


@rule(Take)
def take_as_slices(b: Rewriter, node: Node[Take]) -> Replacement:
    """Take(x, constant indices) -> Concat(a Slice for each run of consecutive ones)."""
    (x, indices), axis = node.inputs, node.op.axis
    if indices.data is None or not node.output.type.size:
        return None
    places = indices.data.ravel()
    runs = list(itertools.islice(_runs(places.tolist()), _MOST_SLICES + 1))
    if len(runs) > _MOST_SLICES or places.min() < 0 or places.max() >= x.shape[axis]:
        return None
    parts = [c.narrow(b, x, axis, start, count) for start, count in runs]
    return c.reshape(b, c.concat(b, parts, axis), node.output.shape)


def _runs(places: list[int]) -> Iterator[tuple[int, int]]:
    for _, run in itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
        pairs = list(run)
        yield pairs[0][1], len(pairs)


RULES = (
    groups_apart,
    repeat_channels,
    stride_into_channels,
    stride_by_slicing,
    average_with_other_divisors,
    average_of_whole_windows,
    take_as_slices,
)
