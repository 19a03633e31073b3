"""Defines a decoder's attention, in which a query's position says which keys it sees.

No mask is stored, so a kernel reads only the part of a cache that has been filled.
"""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Builder, Composite, DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.elementwise import Comparison, UnaryFunction
from tinsmith.ops.normalization import Softmax
from tinsmith.ops.reduction import Reduction

CACHE_MULTIPLE = 32
"""The kernel takes the caches whose length is a multiple of this."""


@dataclass(frozen=True)
class CausalAttention(Composite):
    """Attention of float32 queries `[heads, queries, depth]`, each at an int32 position.

    The keys are `[shared heads, depth, tokens]` and the values `[shared heads, tokens, depth]`, in
    float32 or float16. A query sees the keys up to its own position or, with a `window`, only that
    many of them. One that sees none gives zeros. A `cap` makes a score `cap * tanh(score / cap)`.
    """

    scale: float
    window: int | None = None
    cap: float | None = None

    def expand(self, b: Builder, q: Value, keys: Value, values: Value, positions: Value) -> Value:
        require(q.rank == keys.rank == values.rank == 3, "the operands have rank 3")
        (heads, queries, depth), (shared, _, tokens) = q.shape, keys.shape
        require(shared >= 1 and heads % shared == 0, "the heads do not group")
        require(values.shape[:2] == (shared, tokens), "the values do not fit")
        require(q.dtype is DType.FLOAT32 and keys.dtype is values.dtype, "the dtypes do not fit")
        require(keys.dtype in (DType.FLOAT32, DType.FLOAT16), "the cache is float32 or float16")
        require(positions.dtype is DType.INT32 and positions.shape == (queries,), "bad positions")
        require(self.window is None or 1 <= self.window < 2**31, "the window is out of range")
        require(self.cap is None or self.cap > 0, "the cap is positive")
        stacked = (shared, heads // shared * queries)
        scores = b.add(MatMul(), c.reshape(b, q, (*stacked, depth)), c.cast(b, keys, q.dtype))
        scores = c.mul(b, c.reshape(b, scores, (heads, queries, tokens)), self.scale)
        if self.cap:
            scores = c.mul(b, c.unary(b, UnaryFunction.TANH, c.div(b, scores, self.cap)), self.cap)
        own = c.cast(b, c.reshape(b, positions, (queries, 1)), DType.INT64)
        ages = c.sub(b, own, constant(np.arange(tokens), DType.INT64))
        scores = c.select(b, c.compare(b, Comparison.LESS, ages, 0), -math.inf, scores)
        if self.window:
            is_recent = c.compare(b, Comparison.LESS, ages, self.window)
            scores = c.select(b, is_recent, scores, -math.inf)
        best = c.reduce(b, Reduction.MAX, scores, [2])
        is_blind = c.compare(b, Comparison.EQUAL, best, -math.inf)
        weights = c.select(b, is_blind, 0.0, b.add(Softmax(2), scores))
        mixed = b.add(
            MatMul(), c.reshape(b, weights, (*stacked, tokens)), c.cast(b, values, q.dtype)
        )
        return c.reshape(b, mixed, (heads, queries, values.shape[2]))
