"""Imports convolutions, matrix products and attention."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.frontends.layers import products
from tinsmith.frontends.torch.refusals import training_mode
from tinsmith.frontends.torch.rule import Site, aten, per_axis
from tinsmith.frontends.torch.rules.arithmetic import add, scaled
from tinsmith.ir import Builder, DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose
from tinsmith.ops.normalization import Attention
from tinsmith.ops.window import Window

Setting = Sequence[int]


@aten("conv1d conv2d conv3d")
def conv(
    b: Site,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Setting,
    padding: Setting | str,
    dilation: Setting,
    groups: int,
) -> Value:
    size = weight.shape[2:]
    rank = len(size)
    dilation = per_axis(dilation, rank)
    if isinstance(padding, str):
        totals = [(n - 1) * d * (padding == "same") for n, d in zip(size, dilation, strict=True)]
        pairs = tuple((total // 2, total - total // 2) for total in totals)
    else:
        pairs = tuple((amount, amount) for amount in per_axis(padding, rank))
    op = Conv(Window(size, per_axis(stride, rank), dilation, pairs), groups)
    return products.conv_channels_first(b, op, x, weight, bias)


@aten("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    b: Site,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Setting,
    padding: Setting,
    output_padding: Setting,
    groups: int,
    dilation: Setting,
) -> Value:
    size = weight.shape[2:]
    rank = len(size)
    amounts = zip(per_axis(padding, rank), per_axis(output_padding, rank), strict=True)
    pairs = tuple((cropped, cropped - restored) for cropped, restored in amounts)
    window = Window(size, per_axis(stride, rank), per_axis(dilation, rank), pairs)
    return products.conv_transpose_channels_first(b, ConvTranspose(window, groups), x, weight, bias)


@aten("convolution _convolution")
def convolution(
    b: Site,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Setting,
    padding: Setting,
    dilation: Setting,
    transposed: bool,
    output_padding: Setting,
    groups: int,
    *_: bool,
) -> Value:
    if transposed:
        return conv_transpose(b, x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(b, x, weight, bias, stride, padding, dilation, groups)


@aten("linear")
def linear(b: Site, x: Value, weight: Value, bias: Value | None) -> Value:
    weight = c.with_rank(b, weight, 2)
    if bias is None or bias.shape == weight.shape[:1]:
        return products.linear(b, x, weight, bias)
    return c.add(b, c.reshape(b, products.linear(b, x, weight), b.result.shape), bias)


@aten("matmul mm.default bmm.default mv dot")
def matmul(b: Site, x: Value, y: Value) -> Value:
    return products.matmul(b, x, y)


@aten("addmm.default baddbmm.default addmv")
def addmm(b: Site, bias: Value, x: Value, y: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    # With a beta of 0, PyTorch does not read the bias, so NaN in it does not spread.
    product = c.reshape(b, matmul(b, x, y), b.result.shape)
    return add(b, scaled(b, bias, beta) if beta else 0, product, alpha)


@aten("addbmm")
def addbmm(b: Site, bias: Value, x: Value, y: Value, **factors: float) -> Value:
    """Imports a sum of products over a batch as one longer product."""
    batch, rows, depth = x.shape
    x = c.reshape(b, c.move_axis(b, x, 0, 1), (rows, batch * depth))
    return addmm(b, bias, x, c.reshape(b, y, (batch * depth, y.shape[2])), **factors)


@aten("bilinear")
def bilinear(b: Site, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    """Imports a bilinear layer as a linear layer on the outer product of its inputs."""
    *batch, _ = x.shape
    outputs, rows, columns = weight.shape
    pairs = c.mul(b, c.reshape(b, x, (*batch, rows, 1)), c.reshape(b, y, (*batch, 1, columns)))
    pairs = c.reshape(b, pairs, (*batch, rows * columns))
    return linear(b, pairs, c.reshape(b, weight, (outputs, rows * columns)), bias)


def _as_heads(b: Builder, x: Value, batch: Sequence[int]) -> Value:
    """Reshapes `[*batch, heads, rows, columns]` to have exactly one batch axis."""
    inner = c.with_rank(b, x, max(x.rank, 3)).shape[-3:]
    return c.reshape(b, c.broadcast(b, x, (*batch, *inner)), (math.prod(batch), *inner))


@aten("scaled_dot_product_attention")
def attention(
    b: Site,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout > 0:
        raise training_mode("attention's dropout")
    *batch, heads, queries, _ = (1,) * (3 - b.result.rank) + b.result.shape
    q, k, v = (_as_heads(b, x, batch) for x in (q, k, v))
    shared = max(k.shape[1], v.shape[1])
    q, k, v = (
        c.broadcast(b, x, (x.shape[0], count, *x.shape[2:]))
        for x, count in ((q, heads), (k, shared), (v, shared))
    )
    op = Attention(1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if causal:
        mask = constant(np.tri(queries, k.shape[2], dtype=bool))
    if mask is None:
        return b.add(op, q, k, v)
    if mask.dtype is DType.BOOL:
        mask = c.select(b, mask, b.typed(0), -math.inf)
    mask = _as_heads(b, b.typed(mask), batch if math.prod(mask.shape[:-3]) > 1 else mask.shape[:-3])
    return b.add(op, q, k, v, mask)
