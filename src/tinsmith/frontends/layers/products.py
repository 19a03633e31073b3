"""Builds linear layers, matrix products and convolutions, where a bias may be missing."""

import numpy as np

from tinsmith.frontends.layers.movement import full, to_channels_first, to_channels_last
from tinsmith.ir import Builder, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul


def zero_bias(weight: Value) -> Value:
    return constant(np.zeros(weight.shape[0]), weight.dtype)


def linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """Returns `x @ weight.T + bias`, for any bias that broadcasts against the product."""
    if not x.type.size:
        product = full(b, (*x.shape[:-1], weight.shape[0]), 0, x.dtype)
    elif bias is not None and bias.shape == weight.shape[:1]:
        return b.add(Linear(), x, weight, bias)
    else:
        product = b.add(Linear(), x, weight, zero_bias(weight))
    return product if bias is None else c.add(b, product, bias)


def matmul(b: Builder, x: Value, y: Value) -> Value:
    """Returns NumPy's `x @ y`. A product with one constant matrix is a linear layer."""
    matrix = c.reshape(b, y, (*y.shape, 1)) if y.rank == 1 else y
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    shape = (*batch, *x.shape[-2:-1], *(y.shape[-1:] if y.rank > 1 else ()))
    if not x.type.size * y.type.size:
        return full(b, shape, 0, x.dtype)
    if matrix.rank == 2 and matrix.data is not None:
        return c.reshape(b, linear(b, x, c.move_axis(b, matrix, 0, 1)), shape)
    rank = max(x.rank, matrix.rank)
    product = b.add(MatMul(), c.with_rank(b, x, rank), c.with_rank(b, matrix, rank))
    return c.reshape(b, product, shape)


def conv_channels_first(b: Builder, op: Conv, x: Value, weight: Value, bias: Value | None) -> Value:
    """Convolves `[batch, channels, *spatial]` with `[outputs, inputs / groups, *window]`."""
    weight = to_channels_last(b, weight, op.window.rank)
    x = to_channels_last(b, x, op.window.rank)
    return to_channels_first(b, b.add(op, x, weight, bias or zero_bias(weight)))


def conv_transpose_channels_first(
    b: Builder, op: ConvTranspose, x: Value, weight: Value, bias: Value | None
) -> Value:
    """Takes `[batch, channels, *spatial]` and a weight of `[inputs, outputs / groups, *window]`."""
    inputs, outputs, *size = weight.shape
    grouped = c.reshape(b, weight, (op.groups, inputs // op.groups, outputs, *size))
    grouped = c.move_axis(b, grouped, 1, -1)
    weight = c.reshape(b, grouped, (op.groups * outputs, *size, inputs // op.groups))
    x = to_channels_last(b, x, len(size))
    return to_channels_first(b, b.add(op, x, weight, bias or zero_bias(weight)))
