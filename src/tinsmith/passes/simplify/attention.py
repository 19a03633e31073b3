"""Recognises attention that a model spells out, and trims the operands of the whole operator."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinsmith.ir import DType, Node, Replacement, Rewriter, Value, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.elementwise import BinaryFunction, Compare, Comparison, Select
from tinsmith.ops.movement import Broadcast, Reshape, Slice, Transpose, replace_extent
from tinsmith.ops.normalization import Attention, Softmax
from tinsmith.ops.reduction import Reduction
from tinsmith.passes.matching import either_way, is_about, number, product


def _scaled_product(b: Rewriter, scores: Value) -> tuple[float, Node[MatMul]] | None:
    scale, factors = product(scores)
    matmul = factors[0].made_by(MatMul) if len(factors) == 1 else None
    if not matmul or not b.has_one_use(scores) or not b.has_one_use(matmul.output):
        return None
    return (scale, matmul) if 0 < scale < math.inf else None


class Scores(NamedTuple):
    """Scores in parts. `masks` adds any nodes that the operator's mask needs."""

    op: Attention
    matmul: Node[MatMul]
    masks: Callable[[], list[Value]]


def _scores(b: Rewriter, scores: Value) -> Scores | None:
    """Returns the parts of `scale * (q @ k) + mask`, where there may be no mask."""
    if found := _scaled_product(b, scores):
        return Scores(Attention(found[0]), found[1], list)
    for unmasked, mask in either_way(scores, BinaryFunction.ADD):
        if b.has_one_use(scores) and (found := _scaled_product(b, unmasked)):
            return Scores(Attention(found[0]), found[1], [mask].copy)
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


def _before_zeroing(b: Rewriter, weights: Value) -> Value | None:
    """Returns `p` if the weights are `where(isnan(p), 0, p)`."""
    select = weights.made_by(Select)
    if not select or number(select.inputs[1]) != 0 or not b.has_one_use(weights):
        return None
    condition, _, kept = select.inputs
    test = condition.made_by(Compare)
    is_nan = test and test.op == Compare(Comparison.NOT_EQUAL) and test.inputs == (kept, kept)
    return kept if is_nan else None


@rule(MatMul)
def attention(b: Rewriter, node: Node[MatMul]) -> Replacement:
    """softmax(scale * (q @ k) + mask) @ v -> Attention(q, k.T, v, mask).

    PyTorch's exporters to ONNX set NaN weights to zero, to get zeros for a query with every key
    masked. The whole operator gives those too but, as in PyTorch, passes on a NaN in `q` or `k`.
    """
    return whole_attention(b, node, _scores)


def whole_attention(
    b: Rewriter, node: Node[MatMul], read: Callable[[Rewriter, Value], Scores | None]
) -> Value | None:
    """Returns the product of a softmax and values as one operator, if it can `read` the scores."""
    weights, v = node.inputs
    zeroed = _before_zeroing(b, weights)
    softmax = (zeroed or weights).made_by(Softmax)
    if not softmax or softmax.op != Softmax(v.rank - 1) or not b.has_one_use(weights):
        return None
    if v.rank > 4 or v.dtype is DType.FLOAT16 or not (found := read(b, softmax.inputs[0])):
        return None
    matmul = found.matmul
    q, k = matmul.inputs
    same_heads = q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    if (
        not same_heads
        or matmul.output.shape != weights.shape
        or not weights.type.size * q.type.size
    ):
        return None
    masks = found.masks()
    parts = [c.with_rank(b, x, 4) for x in (q, c.move_axis(b, k, -1, -2), v, *masks)]
    result = b.add(found.op, *parts)
    if masks and not zeroed and not _has_no_blind_query(masks[0]):
        # A query with every key at -inf gives NaN when spelled out, and zeros when whole.
        best = c.reduce(b, Reduction.MAX, parts[3], [3])
        result = c.add(b, result, c.sub(b, best, best))
    return c.reshape(b, result, node.output.shape)


def _unscaled(b: Rewriter, x: Value) -> tuple[float, Value]:
    """Returns a positive number and a tensor whose product is `x`, which is cheaper to compute."""
    node = x.producer
    if node is None or not b.has_one_use(x):
        return 1, x
    if isinstance(node.op, Reshape | Transpose | Slice):
        scale, source = _unscaled(b, node.inputs[0])
        return scale, x if scale == 1 else b.add(node.op, source)
    scale, factors = product(x, 1)
    return (
        (scale, factors[0]) if len(factors) == 1 and 0 < scale < math.inf and scale != 1 else (1, x)
    )


@rule(Attention)
def fold_scales(b: Rewriter, node: Node[Attention]) -> Replacement:
    """Attention(q * s, k * t, v) -> Attention(q, k, v), with its scale times s * t."""
    if node.output.dtype is DType.FLOAT16:  # The scaling may be what keeps the scores in range.
        return None
    (q_scale, q), (k_scale, k) = (_unscaled(b, x) for x in node.inputs[:2])
    if (q, k) == node.inputs[:2]:
        return None
    # Exporters scale each by a rounded square root of the usual scale.
    scale, usual = node.op.scale * q_scale * k_scale, 1 / math.sqrt(max(q.shape[3], 1))
    op = replace(node.op, scale=usual if is_about(scale, usual) else scale)
    return b.add(op, q, k, *node.inputs[2:])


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
