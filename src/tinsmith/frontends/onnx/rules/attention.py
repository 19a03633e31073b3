"""Imports `Attention` as the IR's own operator, wherever that has the same meaning.

The rarer forms go through ONNX's definition, which spells the operator out.
"""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.frontends.onnx.rule import NodeSite, UseDefinitionError, onnx
from tinsmith.ir import DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.elementwise import Comparison, UnaryFunction
from tinsmith.ops.normalization import Attention, Softmax
from tinsmith.ops.reduction import Reduction


def split_heads(b: NodeSite, x: Value, heads: int) -> Value:
    """Turns `[batch, tokens, heads * depth]` into `[batch, heads, tokens, depth]`."""
    batch, tokens, width = x.shape
    return c.move_axis(b, c.reshape(b, x, (batch, tokens, heads, width // heads)), 2, 1)


def join_heads(b: NodeSite, x: Value) -> Value:
    batch, heads, tokens, depth = x.shape
    return c.reshape(b, c.move_axis(b, x, 1, 2), (batch, tokens, heads * depth))


def _capped(
    b: NodeSite, q: Value, k: Value, v: Value, masks: Sequence[Value], scale: float, cap: float
) -> Value:
    """Spells out attention whose scores pass through `cap * tanh(score / cap)` before the mask."""
    batch, heads, queries, depth = q.shape
    stacked = (batch, k.shape[1], heads // k.shape[1] * queries)
    scores = b.add(MatMul(), c.reshape(b, q, (*stacked, depth)), c.move_axis(b, k, 2, 3))
    scores = c.mul(b, c.unary(b, UnaryFunction.TANH, c.mul(b, scores, scale / cap)), cap)
    scores = c.reshape(b, scores, (batch, heads, queries, k.shape[2]))
    weights = b.add(Softmax(3), c.add(b, scores, masks[0]) if masks else scores)
    if masks:
        best = c.reduce(b, Reduction.MAX, masks[0], [3])
        weights = c.select(b, c.compare(b, Comparison.EQUAL, best, -math.inf), 0.0, weights)
    mixed = b.add(MatMul(), c.reshape(b, weights, (*stacked, k.shape[2])), v)
    return c.reshape(b, mixed, (batch, heads, queries, v.shape[3]))


@onnx("Attention")
def attention(
    b: NodeSite,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    unpadded_lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    is_windowed = (left_window_size, right_window_size) != (-1, -1)
    if is_windowed or unpadded_lengths or b.output_count > 3 or v.dtype is not q.dtype:
        raise UseDefinitionError
    is_flat, past = q.rank == 3, 0
    if is_flat:
        q, k, v = map(split_heads, [b] * 3, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads))
    if past_k and past_v and past_k.type.size:
        past, k, v = past_k.shape[2], c.concat(b, [past_k, k], 2), c.concat(b, [past_v, v], 2)
    queries, keys = q.shape[2], k.shape[2]
    if (mask and mask.shape[-1] != keys) or (is_causal and past and keys != past + queries):
        raise UseDefinitionError
    zero = constant(0, q.dtype)
    if mask and mask.dtype is DType.BOOL:
        mask = c.select(b, mask, zero, -math.inf)
    mask = mask and c.cast(b, mask, q.dtype)
    if is_causal:
        earlier = constant(np.tri(queries, keys, past, bool))
        mask = c.select(b, earlier, mask or zero, -math.inf)
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else scale
    masks = [c.with_rank(b, mask, 4)] if mask else []
    if softcap > 0:
        result = _capped(b, q, k, v, masks, scale, softcap)
    else:
        result = b.add(Attention(scale), q, k, v, *masks)
    return [join_heads(b, result) if is_flat else result, k, v]
