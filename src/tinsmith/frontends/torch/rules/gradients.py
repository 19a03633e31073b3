"""Imports the gradient operators of Core ATen, for models that compute a gradient as they run."""

from collections.abc import Sequence

import numpy as np

from tinsmith.frontends.layers.movement import corner, to_channels_last
from tinsmith.frontends.torch.rule import Site, aten, per_axis
from tinsmith.frontends.torch.rules.contraction import conv, conv_transpose
from tinsmith.frontends.torch.rules.pooling import adaptive_spans, average_op, pooling_window
from tinsmith.ir import Builder, Shape, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.indexing import Combine, Scatter
from tinsmith.ops.reduction import Reduction

Setting = Sequence[int]


def _spread(b: Builder, gradient: Value, spans: Sequence[Sequence[range]], extents: Shape) -> Value:
    """Adds each element of `[..., rows, columns]` to every place in its window."""
    rows, columns = (
        np.array([[place in span for place in range(extent)] for span in axis])
        for axis, extent in zip(spans, extents, strict=True)
    )
    left, right = (
        c.with_rank(b, constant(m, gradient.dtype), gradient.rank) for m in (rows.T, columns)
    )
    return b.add(MatMul(), left, b.add(MatMul(), gradient, right))


@aten("_adaptive_avg_pool2d_backward")
def adaptive_average_pool(b: Site, gradient: Value, x: Value) -> Value:
    spans = list(map(adaptive_spans, x.shape[-2:], gradient.shape[-2:]))
    areas = [[len(rows) * len(columns) for columns in spans[1]] for rows in spans[0]]
    return _spread(b, c.div(b, gradient, constant(areas, x.dtype)), spans, x.shape[-2:])


@aten("avg_pool2d_backward")
def average_pool(
    b: Site,
    gradient: Value,
    x: Value,
    size: Setting,
    stride: Setting,
    padding: Setting,
    _ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    window = pooling_window(x.shape[-2:], gradient.shape[-2:], size, stride, padding, [1])
    divisors = average_op(window, counts_padding, divisor).divisors(to_channels_last(b, x, 2).type)
    axes = zip(gradient.shape[-2:], window.size, window.stride, window.padding, strict=True)
    spans = [
        [range(i * step - before, i * step - before + taps) for i in range(outputs)]
        for outputs, taps, step, (before, _) in axes
    ]
    return _spread(
        b, c.div(b, gradient, constant(divisors[0, ..., 0], x.dtype)), spans, x.shape[-2:]
    )


@aten("max_pool2d_with_indices_backward")
def max_pool(b: Site, gradient: Value, x: Value, *settings: Value) -> Value:
    def planes(value: Value) -> Value:
        return c.reshape(b, value, (*value.shape[:-2], value.shape[-2] * value.shape[-1]))

    op = Scatter(x.rank - 2, Combine.ADD)
    return b.add(op, planes(b.full(x.shape, 0)), planes(settings[-1]), planes(gradient))


@aten("convolution_backward")
def convolution(
    b: Site,
    gradient: Value,
    x: Value,
    weight: Value,
    _bias_shape: Setting | None,
    stride: Setting,
    padding: Setting,
    dilation: Setting,
    transposed: bool,
    _output_padding: Setting,
    groups: int,
    _wanted: Sequence[bool],
) -> list[Value]:
    rank = x.rank - 2
    if transposed:
        for_input = conv(b, gradient, weight, None, stride, padding, dilation, groups)
    else:
        spare = [step - 1 for step in per_axis(stride, rank)]
        for_input = conv_transpose(
            b, gradient, weight, None, stride, padding, spare, groups, dilation
        )
    # The weight's gradient is a convolution over the batch, with stride and dilation swapped.
    large, small = (gradient, x) if transposed else (x, gradient)
    batch, channels, *extents = large.shape
    grouped = c.reshape(b, large, (batch, groups, channels // groups, *extents))
    images = c.transpose(b, grouped, (2, 1, 0, *range(3, grouped.rank)))
    images = c.reshape(b, images, (channels // groups, groups * batch, *extents))
    sums = conv(b, images, c.move_axis(b, small, 0, 1), None, dilation, padding, stride, groups)
    gradients = (
        corner(b, for_input, x.shape),
        corner(b, c.move_axis(b, sums, 0, 1), weight.shape),
        c.reduce(b, Reduction.SUM, gradient, [0, *range(2, x.rank)]),
    )
    examples = b.node.meta["val"]
    return [g for g, example in zip(gradients, examples, strict=True) if example is not None]
