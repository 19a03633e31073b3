"""Lowers layers that no tuned kernel takes to matrix products and reductions."""

import math

import numpy as np

from tinsmith.ir import DType, Node, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, MatMul, Weighted
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Pad
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.reduction import Reduction
from tinsmith.ops.window import Window


def _is_exact(x: Value) -> bool:
    """Tells whether a layer on `x` can be split up. On codes or float16, each part would round."""
    return x.type.quantization is None and x.dtype is not DType.FLOAT16


@rule(Weighted)
def bias_apart(b: Rewriter, node: Node[Weighted]) -> Replacement:
    """Conv(x, w, bias) -> Conv(x, w, 0) + bias, where the bias is no constant."""
    x, weight, bias = node.inputs
    if bias.data is not None or not _is_exact(x):
        return None
    return c.add(b, b.add(node.op, x, weight, constant(np.zeros(bias.shape), bias.dtype)), bias)


@rule(LayerNorm, RmsNorm)
def norm_parameters_apart(b: Rewriter, node: Node[LayerNorm | RmsNorm]) -> Replacement:
    """LayerNorm(x, w, bias) -> LayerNorm(x, 1, 0) * w + bias, where they are no constants."""
    x, weight, *biases = node.inputs
    if all(value.data is not None for value in (weight, *biases)) or not _is_exact(x):
        return None
    neutral = [constant(np.full(weight.shape, fill), x.dtype) for fill in (1, 0)]
    scaled = c.mul(b, b.add(node.op, x, *neutral[: 1 + len(biases)]), weight)
    return c.add(b, scaled, biases[0]) if biases else scaled


@rule(Linear)
def linear_as_matmul(b: Rewriter, node: Node[Linear]) -> Replacement:
    """Linear(x, w, bias) -> MatMul(x, w.T) + bias."""
    x, weight, bias = node.inputs
    if not _is_exact(x):
        return None
    rows = c.reshape(b, x, (math.prod(x.shape[:-1]), x.shape[-1]))
    total = c.add(b, b.add(MatMul(), rows, c.transpose(b, weight, (1, 0))), bias)
    return c.reshape(b, total, node.output.shape)


def _windows(b: Rewriter, x: Value, window: Window, fill: float) -> Value:
    """Gathers every window, as `[batch, positions, taps, positions, taps, ..., channels]`."""
    extents = window.output_extents(x.type)
    x = b.add(Pad(((0, 0), *window.padding, (0, 0)), fill), x)
    for axis in reversed(range(window.rank)):
        starts = np.arange(extents[axis]) * window.stride[axis]
        places = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        x = b.add(Take(1 + axis), x, constant(places, DType.INT32))
    return x


@rule(Conv)
def conv_as_matmul(b: Rewriter, node: Node[Conv]) -> Replacement:
    """Conv(x, w, bias) -> MatMul(the windows of x, w.T) + bias, with a batch for each group."""
    (x, weight, bias), groups = node.inputs, node.op.groups
    if not _is_exact(x):
        return None
    windows = _windows(b, x, node.op.window, 0)
    last = windows.rank - 1
    grouped = c.reshape(b, windows, (*windows.shape[:-1], groups, weight.shape[-1]))
    moved = c.transpose(b, grouped, (last, 0, *range(1, last, 2), *range(2, last, 2), last + 1))
    depth = math.prod(weight.shape[1:])
    rows = c.reshape(b, moved, (groups, math.prod(node.output.shape[:-1]), depth))
    columns = c.move_axis(b, c.reshape(b, weight, (groups, weight.shape[0] // groups, depth)), 1, 2)
    sums = c.move_axis(b, b.add(MatMul(), rows, columns), 0, 1)
    return c.add(b, c.reshape(b, sums, node.output.shape), bias)


@rule(MaxPool, AveragePool)
def pool_as_reduce(b: Rewriter, node: Node[MaxPool | AveragePool]) -> Replacement:
    """MaxPool(x) -> Reduce(the windows of x), and likewise for an average."""
    (x,), op = node.inputs, node.op
    taps = range(2, 2 * op.window.rank + 1, 2)
    if isinstance(op, MaxPool):
        lowest = -math.inf if x.dtype.is_float else x.dtype.limits[0]
        best = c.reduce(b, Reduction.MAX, _windows(b, x, op.window, lowest), taps)
        return c.reshape(b, best, node.output.shape)
    if not _is_exact(x):
        return None
    total = c.reduce(b, Reduction.SUM, _windows(b, x, op.window, 0), taps)
    return c.div(b, c.reshape(b, total, node.output.shape), constant(op.divisors(x.type), x.dtype))


RULES = (bias_apart, norm_parameters_apart, linear_as_matmul, conv_as_matmul, pool_as_reduce)
