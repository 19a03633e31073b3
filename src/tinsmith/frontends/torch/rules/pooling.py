"""Imports pooling. `ceil_mode` becomes padding, and adaptive windows become plain if they can."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.frontends.layers.windows import (
    max_with_indices,
    over_channels_first,
    reaching,
    window_taps,
)
from tinsmith.frontends.torch.rule import Site, aten, per_axis
from tinsmith.ir import Builder, DType, Shape, Value
from tinsmith.ops import compose as c
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.reduction import Reduction
from tinsmith.ops.window import Window

Setting = Sequence[int]


def _spatial(b: Site, x: Value) -> tuple[Shape, Shape]:
    """Returns the spatial extents of the input and the result. The operator's name has the rank."""
    rank = int(b.operator.partition("pool")[2][0])
    return x.shape[-rank:], b.result.shape[-rank:]


def pooling_window(
    before: Shape, after: Shape, size: Setting, stride: Setting, padding: Setting, dilation: Setting
) -> Window:
    """Returns the window that gives PyTorch's extents, with just the padding that it reaches."""
    size, stride, padding, dilation = (
        per_axis(setting, len(before)) for setting in (size, stride or size, padding, dilation)
    )
    stated = Window(size, stride, dilation, tuple((amount, amount) for amount in padding))
    return reaching(stated, before, after)


def average_op(window: Window, counts_padding: bool, divisor: int | None) -> AveragePool:
    """Returns an average pool that never counts what hangs past the stated padding."""
    stated = tuple((before, min(before, after)) for before, after in window.padding)
    return AveragePool(window, stated if counts_padding else ((0, 0),) * window.rank, divisor)


def _pooled(b: Builder, op: MaxPool | AveragePool, x: Value) -> Value:
    return over_channels_first(b, op, x, op.window.rank)


@aten("avg_pool1d avg_pool2d avg_pool3d")
def average_pool(
    b: Site,
    x: Value,
    size: Setting,
    stride: Setting,
    padding: Setting,
    _ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    window = pooling_window(*_spatial(b, x), size, stride, padding, [1])
    x = x if x.dtype.is_float else c.cast(b, x, DType.FLOAT64)
    return _pooled(b, average_op(window, counts_padding, divisor), x)


@aten("max_pool1d max_pool2d max_pool3d")
@aten("max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(
    b: Site, x: Value, size: Setting, stride: Setting, padding: Setting, dilation: Setting, _: bool
) -> list[Value]:
    window = pooling_window(*_spatial(b, x), size, stride, padding, dilation)
    values = _pooled(b, MaxPool(window), x)
    if len(b.results) == 1:
        return [values]
    taps = window_taps(window, *_spatial(b, x))
    return [values, max_with_indices(b, x, taps)[1]]


def adaptive_spans(inputs: int, outputs: int) -> list[range]:
    return [range(i * inputs // outputs, -(-(i + 1) * inputs // outputs)) for i in range(outputs)]


def _even_window(before: Shape, after: Shape) -> Window | None:
    """Returns the plain window that an adaptive pool amounts to, or None if there is none."""
    sizes, strides = [], []
    for spans in map(adaptive_spans, before, after):
        stride = spans[1].start if len(spans) > 1 else len(spans[0])
        even = [range(i * stride, i * stride + len(spans[0])) for i in range(len(spans))]
        if stride == 0 or spans != even:
            return None
        sizes.append(len(spans[0]))
        strides.append(stride)
    return Window(tuple(sizes), tuple(strides), (1,) * len(sizes), ((0, 0),) * len(sizes))


@aten("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
@aten("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(b: Site, x: Value, _size: Setting) -> Value:
    before, after = _spatial(b, x)
    axes = range(x.rank - len(after), x.rank)
    if math.prod(after) == 1:
        return c.reduce(b, Reduction.MEAN, x, axes)
    if window := _even_window(before, after):
        return _pooled(b, AveragePool(window, window.padding), x)
    for axis, spans in zip(axes, map(adaptive_spans, before, after), strict=True):
        parts = [c.narrow(b, x, axis, span.start, len(span)) for span in spans]
        x = c.concat(b, [c.reduce(b, Reduction.MEAN, part, [axis]) for part in parts], axis)
    return x


@aten("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(b: Site, x: Value, _size: Setting) -> list[Value]:
    before, after = _spatial(b, x)
    taps = []
    for spans in map(adaptive_spans, before, after):
        steps = np.arange(max(map(len, spans)))
        taps.append(np.array([np.minimum(span.start + steps, span[-1]) for span in spans]))
    values, indices = max_with_indices(b, x, taps)
    window = _even_window(before, after)
    return [_pooled(b, MaxPool(window), x) if window else values, indices]
