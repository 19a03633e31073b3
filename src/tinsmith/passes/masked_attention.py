"""Recognises float32 attention whose scores are filled, or masked more than once.

Before: `softmax(where(hidden, -1e9, q @ k * scale + bias)) @ v`.
After: `FilledAttention(q, k.T, v, where(hidden, -1e9, bias))`.

A fill hides whatever the score was, even NaN, and an added mask does not. Only the C back end has a
kernel for that, so this runs there, and a saved graph keeps such attention spelled out.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Builder, DType, Graph, Node, Replacement, Rewriter, Value, rewrite, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.elementwise import BinaryFunction, Comparison, Select
from tinsmith.ops.movement import Reshape
from tinsmith.ops.normalization import Attention, Softmax
from tinsmith.ops.reduction import Reduction
from tinsmith.passes.matching import either_way, number, operands, product
from tinsmith.passes.simplify import CLEANUP
from tinsmith.passes.simplify.attention import Scores, fold_scales, whole_attention

_MOST_STEPS = 8


@dataclass(frozen=True)
class FilledAttention(Attention):
    """Attention in which a mask of `floor` or less takes the place of the score."""

    floor: float

    def expand(self, b: Builder, q: Value, k: Value, v: Value, mask: Value | None = None) -> Value:
        assert mask is not None
        scores = c.add(b, c.mul(b, b.add(MatMul(), q, c.move_axis(b, k, 2, 3)), self.scale), mask)
        scores = c.select(b, c.compare(b, Comparison.LESS_EQUAL, mask, self.floor), mask, scores)
        best = c.reduce(b, Reduction.MAX, scores, [3])
        is_blind = c.compare(b, Comparison.EQUAL, best, -math.inf)
        return b.add(MatMul(), c.select(b, is_blind, 0.0, b.add(Softmax(3), scores)), v)


def fuse_masked_attention(graph: Graph) -> Graph:
    outputs = (node.output for node in graph.nodes if isinstance(node.op, Softmax))
    users = (user for output in outputs for user in graph.users[output])
    if not any(isinstance(user.op, MatMul | Select) for user in users):
        return graph
    return rewrite(graph, (_masked_attention, *CLEANUP, fold_scales))


@rule(MatMul)
def _masked_attention(b: Rewriter, node: Node[MatMul]) -> Replacement:
    return whole_attention(b, node, _scores) if node.output.dtype is DType.FLOAT32 else None


def _paths(b: Rewriter, scores: Value, steps: int = _MOST_STEPS) -> Iterator[list[Value]]:
    """Yields the values from a product to the scores, if each is a step from the one before."""
    node = scores.producer
    if node is None or not steps or not b.has_one_use(scores):
        return
    scale, factors = product(scores, 1)
    sources = [x for x, _ in either_way(scores, BinaryFunction.ADD)]
    match node.op:
        case MatMul():
            yield [scores]
        case Reshape():
            sources = [node.inputs[0]]
        case Select():
            _, x, y = node.inputs
            sources = [kept for kept, fill in ((x, y), (y, x)) if number(fill) is not None]
        case _ if len(factors) == 1 and factors[0] is not scores and 0 < scale < math.inf:
            sources = factors
    for source in sources:
        yield from ([*path, scores] for path in _paths(b, source, steps - 1))


def _scores(b: Rewriter, scores: Value) -> Scores | None:
    """Applies to a mask of zeros what the model applies to the product."""
    path = next(_paths(b, scores), None)
    if not path or not (matmul := path[0].made_by(MatMul)):
        return None
    # `least` is a bound on the mask where no fill has been.
    scale, least, floor = 1.0, 0.0, None
    for before, after in itertools.pairwise(path):
        node = after.producer
        assert node is not None
        others = [value for value in node.inputs if value is not before]
        if isinstance(node.op, Select):
            floor = max(-math.inf if floor is None else floor, number(others[-1]) or 0)
        elif operands(after, BinaryFunction.ADD):
            data = others[0].data
            is_finite = data is not None and np.isfinite(data).all()
            if floor is not None and not (is_finite and floor == -math.inf):
                return None
            least += -math.inf if data is None else float(data.min())
        elif not isinstance(node.op, Reshape):
            factor = product(after, 1)[0]
            scale, least = scale * factor, least * factor
            floor = None if floor is None else floor * factor
    if floor is not None and not floor / 2 < min(least, 0):
        return None
    # Half of the greatest fill lies above every fill, however that was rounded.
    op = Attention(scale) if floor is None else FilledAttention(scale, floor / 2)
    return Scores(op, matmul, lambda: [_mask(b, path)])


def _mask(b: Rewriter, path: list[Value]) -> Value:
    mask = c.with_rank(b, c.scalar(0, path[0]), path[0].rank)
    for before, after in itertools.pairwise(path):
        node = after.producer
        assert node is not None
        if isinstance(node.op, Reshape):
            mask = c.reshape(b, c.broadcast(b, mask, before.shape), after.shape)
        else:
            mask = b.add(node.op, *(mask if x is before else x for x in node.inputs))
    return mask
