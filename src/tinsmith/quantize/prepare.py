"""Rewrites attention, and division by a constant, as operators that have integer forms."""

import math

import numpy as np

from tinsmith.ir import Graph, Node, Op, Replacement, Rewriter, Value, constant, rewrite, rule
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Binary, BinaryFunction, Comparison
from tinsmith.ops.normalization import Attention
from tinsmith.ops.reduction import Reduction
from tinsmith.quantize import spelled_out
from tinsmith.quantize.forms import is_binary


def with_integer_forms(graph: Graph) -> Graph:
    return rewrite(graph, [*spelled_out.RULES, _open_attention, _divide_by_multiplying])


@rule(Attention)
def _open_attention(b: Rewriter, node: Node[Attention]) -> Replacement:
    """Expands attention into its products and its softmax.

    Unlike the operator's own expansion, this finds wholly masked queries in the mask, since
    quantized scores cannot be -inf.
    """
    return node.op.as_products(b, node.inputs, lambda _: _dead_queries(b, node.inputs[3]))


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
