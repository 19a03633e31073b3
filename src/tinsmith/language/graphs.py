"""Derives all of a language model's graphs from one trace.

The model is traced, simplified and quantized once, for numbers of tokens and of logit rows that are
primes which none of its own sizes has as a factor. Any extent with such a factor therefore counts
tokens or rows, so the graph can be written again for other numbers, and be given a cache.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.ir import (
    Array,
    Builder,
    DType,
    Graph,
    InvalidGraphError,
    Node,
    Op,
    Shape,
    State,
    Value,
    constant,
    rewrite,
)
from tinsmith.ops import compose as c
from tinsmith.ops.causal import CACHE_MULTIPLE, CausalAttention
from tinsmith.ops.elementwise import Comparison
from tinsmith.ops.indexing import Put
from tinsmith.ops.movement import Broadcast, Reshape, Slice, replace_extent
from tinsmith.passes.simplify import CLEANUP

_Attend = Callable[[Builder, CausalAttention, Sequence[Value]], Value]
"""Builds one layer's attention from its queries, keys and values."""


def unused_primes(extents: set[int]) -> tuple[int, int]:
    """Returns two primes that divide none of these sizes."""
    primes = (n for n in itertools.count(37) if all(n % factor for factor in range(2, n)))
    rows, tokens = itertools.islice((p for p in primes if all(n % p for n in extents)), 2)
    return tokens, rows


@functools.lru_cache(8)
def _zeros(shape: Shape, dtype: DType) -> Array:
    """Returns one array for all empty caches of a shape, so that a saved file holds it once."""
    return np.zeros(shape, dtype.numpy)


@dataclass(frozen=True)
class Decoder:
    """A graph from tokens, their positions and the numbers of some rows, to those rows' logits."""

    graph: Graph

    def whole_text(self, length: int) -> Graph:
        """Returns a graph with no cache, from tokens `[1, length]` to the logits of each."""
        b, tokens = Builder(), Value(self.graph.inputs[0].type.with_shape((1, length)))
        order = np.arange(length)

        def attend(b: Builder, op: CausalAttention, operands: Sequence[Value]) -> Value:
            return b.add(op, *operands, constant(order, DType.INT32))

        logits = self._inline(b, [tokens, constant(order[None]), constant(order)], attend)
        return b.finish([tokens], [logits])

    def with_cache(self, length: int, max_tokens: int, dtype: DType) -> Graph:
        """Returns a graph that appends up to `length` tokens, and gives the last one's logits.

        Its inputs are int32: the tokens, the position of the first, and how many of them are real.
        The others write to a spare place in the cache, and attend at the cheapest position.
        """
        like = self.graph.inputs[0].type
        b, states = Builder(), list[State]()
        inputs = [
            Value(replace(like, dtype=DType.INT32, shape=s)) for s in ((1, length), (1,), (1,))
        ]
        tokens, start, count = (c.cast(b, value, DType.INT64) for value in inputs)
        order = constant(np.arange(length))
        is_real = c.compare(b, Comparison.LESS, order, count)
        wanted = c.add(b, order, start)
        # A position past the end is made an index that no cache has, so the run fails.
        is_inside = c.compare(b, Comparison.LESS, wanted, max_tokens)
        places = c.select(b, is_real, c.select(b, is_inside, wanted, -1), max_tokens)
        positions = c.select(b, is_real, wanted, 0)
        narrow_positions = c.cast(b, positions, DType.INT32)
        capacity = (max_tokens // CACHE_MULTIPLE + 1) * CACHE_MULTIPLE

        def cached(b: Builder, name: str, new: Value, axis: int) -> Value:
            empty = _zeros(replace_extent(new.shape, axis, capacity), dtype)
            cache = Value(constant(empty).type)
            updated = b.add(Put(axis), cache, places, c.cast(b, new, dtype))
            states.append(State(f"{name}_{len(states) // 2}", empty, cache, updated))
            return updated

        def attend(b: Builder, op: CausalAttention, operands: Sequence[Value]) -> Value:
            q, keys, values = operands
            caches = cached(b, "keys", keys, 2), cached(b, "values", values, 1)
            return b.add(op, q, *caches, narrow_positions)

        tokens = c.select(b, c.reshape(b, is_real, tokens.shape), tokens, 0)
        operands = [tokens, c.reshape(b, positions, tokens.shape), c.sub(b, count, 1)]
        logits = self._inline(b, operands, attend)
        logits = c.reshape(b, logits, (1, logits.shape[-1]))
        return rewrite(b.finish(inputs, [logits], states), CLEANUP)

    def _inline(self, b: Builder, inputs: Sequence[Value], attend: _Attend) -> Value:
        """Adds the graph, resized to these inputs, and returns its logits."""
        old = self.graph.inputs
        counts = {old[index].shape[-1]: inputs[index].shape[-1] for index in (0, 2)}

        def resized(shape: Shape) -> Shape:
            factors = ([p for p in counts if extent % p == 0] for extent in shape)
            return tuple(
                extent // math.prod(primes) * math.prod(counts[p] for p in primes)
                for extent, primes in zip(shape, factors, strict=True)
            )

        def change(b: Builder, node: Node[Op], operands: list[Value]) -> Sequence[Value]:
            op = node.op
            if isinstance(op, CausalAttention):
                return [attend(b, op, operands[:3])]
            if isinstance(op, Reshape | Broadcast | Slice):
                op = replace(op, shape=resized(op.shape))
            try:
                results = b.add_multiple(op, *operands)
            except InvalidGraphError:
                results = ()
            if not results or results[0].shape != resized(node.outputs[0].shape):
                raise UnsupportedError(
                    f"{op.name} depends on the number of tokens in a way that a cache cannot"
                    f" follow.\n  in {node.origin}"
                )
            return results

        new = dict(zip(old, inputs, strict=True))
        b.copy(self.graph.nodes, new, change)
        return new[self.graph.outputs[0]]
