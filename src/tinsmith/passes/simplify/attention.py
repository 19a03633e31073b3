"""Recognises attention that a model spells out, and trims the operands of the whole operator."""

import math

import numpy as np

from tinsmith.ir import DType, Node, Replacement, Rewriter, Value, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.elementwise import BinaryFunction, Select
from tinsmith.ops.movement import Broadcast, Reshape, replace_extent
from tinsmith.ops.normalization import Attention, Softmax
from tinsmith.ops.reduction import Reduction
from tinsmith.passes.matching import either_way, product


def _scaled_product(b: Rewriter, scores: Value) -> tuple[float, Node[MatMul]] | None:
    scale, factors = product(scores)
    matmul = factors[0].made_by(MatMul) if len(factors) == 1 else None
    if not matmul or not b.has_one_use(scores) or not b.has_one_use(matmul.output):
        return None
    return (scale, matmul) if 0 < scale < math.inf else None


def _scores(b: Rewriter, scores: Value) -> tuple[float, Node[MatMul], list[Value]] | None:
    """Returns the parts of `scale * (q @ k) + mask`, where there may be no mask."""
    if found := _scaled_product(b, scores):
        return (*found, [])
    for unmasked, mask in either_way(scores, BinaryFunction.ADD):
        if b.has_one_use(scores) and (found := _scaled_product(b, unmasked)):
            return (*found, [mask])
    return None


def _is_finite(value: Value) -> bool:
    if value.data is not None:
        return bool(np.isfinite(value.data).all())
    if select := value.made_by(Select):
        return all(map(_is_finite, select.inputs[1:]))
    node = value.producer
    return bool(node and isinstance(node.op, Reshape | Broadcast) and _is_finite(node.inputs[0]))


def _has_no_blind_query(mask: Value) -> bool:
    return _is_finite(mask) if mask.data is None else bool(np.isfinite(mask.data.max(-1)).all())


@rule(MatMul)
def attention(b: Rewriter, node: Node[MatMul]) -> Replacement:
    """softmax(scale * (q @ k) + mask) @ v -> Attention(q, k.T, v, mask)."""
    weights, v = node.inputs
    softmax = weights.made_by(Softmax)
    if not softmax or softmax.op != Softmax(v.rank - 1) or not b.has_one_use(weights):
        return None
    if v.rank > 4 or v.dtype is DType.FLOAT16 or not (found := _scores(b, softmax.inputs[0])):
        return None
    scale, matmul, masks = found
    q, k = matmul.inputs
    same_heads = q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    if (
        not same_heads
        or matmul.output.shape != weights.shape
        or not weights.type.size * q.type.size
    ):
        return None
    parts = [c.with_rank(b, x, 4) for x in (q, c.move_axis(b, k, -1, -2), v, *masks)]
    result = b.add(Attention(scale), *parts)
    if masks and not _has_no_blind_query(masks[0]):
        # A query with every key at -inf gives NaN when spelled out, and zeros when whole.
        best = c.reduce(b, Reduction.MAX, parts[3], [3])
        result = c.add(b, result, c.sub(b, best, best))
    return c.reshape(b, result, node.output.shape)


@rule(Attention)
def trim_mask(b: Rewriter, node: Node[Attention]) -> Replacement:
    """Attention(q, k, v, Broadcast(mask)) -> Attention(q, k, v, mask), and no mask if it is 0."""
    q, k, v, *masks = node.inputs
    if masks and (broadcast := masks[0].made_by(Broadcast)):
        return b.add(node.op, q, k, v, *broadcast.inputs)
    if masks and masks[0].data is not None and not masks[0].data.any():
        return b.add(node.op, q, k, v)
    return None


def _shared_heads(x: Value) -> Value | None:
    """Returns the `[batch, heads, 1, tokens, depth]` tensor whose heads `x` repeats."""
    reshape = x.made_by(Reshape)
    broadcast = reshape.inputs[0].made_by(Broadcast) if reshape else None
    if not broadcast or broadcast.output.rank != 5:
        return None
    batch, heads, repeats, *rest = broadcast.output.shape
    (source,) = broadcast.inputs
    fits = (x.shape, source.shape) == ((batch, heads * repeats, *rest), (batch, heads, 1, *rest))
    return source if fits else None


@rule(Attention)
def share_heads(b: Rewriter, node: Node[Attention]) -> Replacement:
    """Attention(q, repeat(k), repeat(v)) -> Attention(q, k, v), each head serving several."""
    q, repeated_k, repeated_v, *masks = node.inputs
    k, v = _shared_heads(repeated_k), _shared_heads(repeated_v)
    if not k or not v or k.shape[1] != v.shape[1]:
        return None
    return b.add(node.op, q, *(c.reshape(b, x, replace_extent(x.shape, 2)) for x in (k, v)), *masks)


RULES = (attention, trim_mask, share_heads)
