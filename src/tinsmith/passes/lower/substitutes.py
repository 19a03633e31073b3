"""Replaces operators by their near relatives, for targets that have only those."""

import math

import numpy as np

from tinsmith.ir import DType, Node, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import (
    Binary,
    BinaryFunction,
    Cast,
    Clamp,
    Compare,
    Comparison,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.indexing import Put, Scatter
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.normalization import Attention, GroupNorm, LayerNorm
from tinsmith.ops.quantized.fixed_point import scaled
from tinsmith.ops.quantized.primitives import CODES
from tinsmith.ops.reduction import Reduction
from tinsmith.passes.matching import is_whole


@rule(Cast)
def truth_as_comparison(b: Rewriter, node: Node[Cast]) -> Replacement:
    """Cast(x, bool) -> x != 0."""
    is_truth = node.op.dtype is DType.BOOL
    return c.compare(b, Comparison.NOT_EQUAL, node.inputs[0], 0) if is_truth else None


@rule(Cast)
def truth_through_int8(b: Rewriter, node: Node[Cast]) -> Replacement:
    """Cast(x: bool, float) -> Cast(Cast(x, int8), float)."""
    (x,), dtype = node.inputs, node.op.dtype
    is_wanted = x.dtype is DType.BOOL and dtype.is_float
    return c.cast(b, c.cast(b, x, DType.INT8), dtype) if is_wanted else None


@rule(Cast)
def truncation_first(b: Rewriter, node: Node[Cast]) -> Replacement:
    """Cast(x: float, integer) -> Cast(Cast(trunc(x), int32)), for casts that round and saturate."""
    (x,), dtype = node.inputs, node.op.dtype
    if not (x.dtype.is_float and dtype.is_integer and dtype.itemsize <= 4):
        return None
    whole = x if is_whole(x) else c.unary(b, UnaryFunction.TRUNC, x)
    return c.cast(b, c.cast(b, whole, DType.INT32), dtype)


@rule(Compare)
def inequality_as_negation(b: Rewriter, node: Node[Compare]) -> Replacement:
    """x != y -> not (x == y)."""
    if node.op.comparison is not Comparison.NOT_EQUAL:
        return None
    return c.unary(b, UnaryFunction.NOT, c.compare(b, Comparison.EQUAL, *node.inputs))


@rule(Clamp)
def clamp_as_extremes(b: Rewriter, node: Node[Clamp]) -> Replacement:
    """Clamp(x: int32) -> min(max(x, low), high)."""
    (x,), low, high = node.inputs, node.op.low, node.op.high
    if x.dtype is not DType.INT32 or x.type.quantization:
        return None
    x = x if low is None else c.binary(b, BinaryFunction.MAX, x, low)
    return x if high is None else c.binary(b, BinaryFunction.MIN, x, high)


@rule(Binary)
def extreme_through_rescales(b: Rewriter, node: Node[Binary]) -> Replacement:
    """max(x: int8, y) -> Rescale(max(Rescale(x), Rescale(y))), in int32. An NPU fuses all four."""
    dtype = node.output.dtype
    if node.op.function not in (BinaryFunction.MAX, BinaryFunction.MIN) or dtype not in CODES:
        return None
    return scaled(b, b.add(node.op, *(scaled(b, x) for x in node.inputs)), 1.0, dtype)


@rule(Unary)
def rsqrt_in_two_steps(b: Rewriter, node: Node[Unary]) -> Replacement:
    """rsqrt(x) -> 1 / sqrt(x)."""
    if node.op.function is not UnaryFunction.RSQRT:
        return None
    return c.unary(b, UnaryFunction.RECIPROCAL, c.unary(b, UnaryFunction.SQRT, node.inputs[0]))


@rule(Put)
def put_as_scatter(b: Rewriter, node: Node[Put]) -> Replacement:
    """Put(x, indices, updates) -> Scatter(x, Broadcast(indices), updates)."""
    (x, indices, updates), op = node.inputs, node.op
    if op.wrap:
        return None
    shape = replace_extent(x.shape, op.axis, indices.type.size)
    along = c.reshape(b, indices, replace_extent((1,) * x.rank, op.axis, indices.type.size))
    each = c.broadcast(b, along, shape)
    return b.add(Scatter(op.axis, op.combine), x, each, c.reshape(b, updates, shape))


@rule(GroupNorm)
def group_norm_as_layer_norm(b: Rewriter, node: Node[GroupNorm]) -> Replacement:
    """GroupNorm(x, w, bias) -> LayerNorm(each group of x as a row) * w + bias."""
    (x, weight, bias), groups = node.inputs, node.op.groups
    batch, positions, width = x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1] // groups
    grouped = c.move_axis(b, c.reshape(b, x, (batch, positions, groups, width)), 1, 2)
    neutral = [constant(np.full(positions * width, fill), x.dtype) for fill in (1, 0)]
    rows = c.reshape(b, grouped, (batch, groups, positions * width))
    standard = c.reshape(b, b.add(LayerNorm(node.op.epsilon), rows, *neutral), grouped.shape)
    return c.add(b, c.mul(b, c.reshape(b, c.move_axis(b, standard, 2, 1), x.shape), weight), bias)


@rule(Attention)
def attention_in_float16(b: Rewriter, node: Node[Attention]) -> Replacement:
    """Attention(q, k, v, mask) -> softmax((scale * q) @ k.T + mask) @ v, without widening.

    Fully masked queries are found in the mask, since such targets' maxima lose infinities.
    """
    if node.output.dtype is not DType.FLOAT16:
        return None

    def masked_queries(scores: Value) -> Value:
        is_visible = c.compare(b, Comparison.NOT_EQUAL, node.inputs[3], -math.inf)
        any_visible = c.reduce(b, Reduction.MAX, c.cast(b, is_visible, scores.dtype), [3])
        return c.compare(b, Comparison.EQUAL, any_visible, 0)

    return node.op.as_products(b, node.inputs, masked_queries, scales_first=True)


@rule(Unary)
def gelu_in_float16(b: Rewriter, node: Node[Unary]) -> Replacement:
    """gelu(x) -> x/2 + x/2 * tanh(a cubic). The two forms of GELU differ by under 2**-11."""
    (x,) = node.inputs
    is_gelu = node.op.function in (UnaryFunction.GELU, UnaryFunction.GELU_TANH)
    if not is_gelu or x.dtype is not DType.FLOAT16:
        return None
    half = c.mul(b, x, 0.5)
    return c.add(b, half, c.mul(b, half, _erf_by_tanh(b, x, math.sqrt(0.5))))


@rule(Unary)
def erf_in_float16(b: Rewriter, node: Node[Unary]) -> Replacement:
    """erf(x) -> tanh(a cubic), which differs by under 2**-11."""
    (x,) = node.inputs
    is_erf = node.op.function is UnaryFunction.ERF and x.dtype is DType.FLOAT16
    return _erf_by_tanh(b, x, 1) if is_erf else None


def _erf_by_tanh(b: Rewriter, x: Value, gain: float) -> Value:
    """Approximates `erf(gain * x)` by the tanh of a cubic."""
    slope = 2 * gain / math.sqrt(math.pi)
    bend = 0.044715 * 2 * gain**2 * slope
    near = b.add(Clamp(-6.0, 6.0), x)  # tanh is 1 from here on, and the cube cannot overflow.
    cubic = c.mul(b, near, c.add(b, c.mul(b, c.mul(b, near, near), bend), slope))
    return c.unary(b, UnaryFunction.TANH, cubic)


RULES = (
    gelu_in_float16,
    erf_in_float16,
    truth_as_comparison,
    truth_through_int8,
    truncation_first,
    inequality_as_negation,
    clamp_as_extremes,
    extreme_through_rescales,
    rsqrt_in_two_steps,
    put_as_scatter,
    group_norm_as_layer_norm,
    attention_in_float16,
)
