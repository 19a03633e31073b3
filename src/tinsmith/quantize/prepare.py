"""Respells float operators in terms of those that have integer forms."""

import math

import numpy as np

from tinsmith.ir import Graph, Node, Op, Replacement, Rewriter, Value, constant, rewrite, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.elementwise import Binary, BinaryFunction, Comparison
from tinsmith.ops.normalization import Attention, Softmax
from tinsmith.ops.reduction import Reduction
from tinsmith.quantize.forms import is_binary


def respell(graph: Graph) -> Graph:
    return rewrite(graph, [_open_attention, _divide_by_multiplying])


@rule(Attention)
def _open_attention(b: Rewriter, node: Node[Attention]) -> Replacement:
    """Unlike the operator's own expansion, this finds dead queries in the mask, since quantized
    scores cannot be -inf."""
    q, k, v, *masks = node.inputs
    batch, heads, queries, depth = q.shape
    shared, keys = k.shape[1:3]
    stacked = (batch, shared, heads // shared * queries)
    scores = b.add(MatMul(), c.reshape(b, q, (*stacked, depth)), c.move_axis(b, k, 2, 3))
    scores = c.mul(b, c.reshape(b, scores, (batch, heads, queries, keys)), node.op.scale)
    weights = b.add(Softmax(3), c.add(b, scores, masks[0]) if masks else scores)
    if masks and (dead := _dead_queries(b, masks[0])):
        weights = c.select(b, dead, 0.0, weights)
    mixed = b.add(MatMul(), c.reshape(b, weights, (*stacked, keys)), v)
    return c.reshape(b, mixed, node.output.shape)


def _dead_queries(b: Rewriter, mask: Value) -> Value | None:
    if mask.data is None:
        return c.compare(b, Comparison.EQUAL, c.reduce(b, Reduction.MAX, mask, [3]), -math.inf)
    dead = np.isneginf(mask.data).all(3, keepdims=True)
    return constant(dead) if dead.any() else None


@rule(Binary)
def _divide_by_multiplying(b: Rewriter, node: Node[Op]) -> Replacement:
    x, divisor = node.inputs
    if not is_binary(node, BinaryFunction.DIV) or not x.dtype.is_float or divisor.data is None:
        return None
    with np.errstate(all="ignore"):
        factor = 1 / divisor.data
    return c.mul(b, x, constant(factor, x.dtype)) if np.isfinite(factor).all() else None
