"""Defines softmax, norms and attention, each by its expansion into simpler operators.

On float16 they compute in float32, and round once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tinsmith.ir import Builder, Composite, DType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.elementwise import Comparison, UnaryFunction, require_plain
from tinsmith.ops.movement import require_axis
from tinsmith.ops.reduction import Reduction


def _widened(b: Builder, *values: Value) -> list[Value]:
    require_plain(*(value.type for value in values))
    require(values[0].dtype.is_float, "the operands are not floats")
    return [c.cast(b, x, DType.FLOAT32) if x.dtype is DType.FLOAT16 else x for x in values]


def _unit_power(b: Builder, x: Value, epsilon: float) -> Value:
    power = c.reduce(b, Reduction.MEAN, c.mul(b, x, x), [-1])
    return c.mul(b, x, c.unary(b, UnaryFunction.RSQRT, c.add(b, power, epsilon)))


def _require_one_per_channel(x: Value, *parameters: Value) -> None:
    fit = x.rank >= 1 and all(parameter.shape == x.shape[-1:] for parameter in parameters)
    require(fit, "a norm's parameters run along the last axis")


@dataclass(frozen=True)
class Softmax(Composite):
    """The softmax along one axis or, with `log`, its logarithm."""

    axis: int
    log: bool = False

    def expand(self, b: Builder, x: Value) -> Value:
        require_axis(self.axis, x.type)
        (wide,) = _widened(b, x)
        shifted = c.sub(b, wide, c.reduce(b, Reduction.MAX, wide, [self.axis]))
        powers = c.unary(b, UnaryFunction.EXP, shifted)
        total = c.reduce(b, Reduction.SUM, powers, [self.axis])
        if self.log:
            return c.cast(b, c.sub(b, shifted, c.unary(b, UnaryFunction.LOG, total)), x.dtype)
        return c.cast(b, c.div(b, powers, total), x.dtype)


@dataclass(frozen=True)
class LayerNorm(Composite):
    """Standardizes the last axis, then scales and shifts it."""

    epsilon: float

    def expand(self, b: Builder, x: Value, weight: Value, bias: Value) -> Value:
        _require_one_per_channel(x, weight, bias)
        wide, weight, bias = _widened(b, x, weight, bias)
        deviation = c.sub(b, wide, c.reduce(b, Reduction.MEAN, wide, [-1]))
        standard = _unit_power(b, deviation, self.epsilon)
        return c.cast(b, c.add(b, c.mul(b, standard, weight), bias), x.dtype)


@dataclass(frozen=True)
class RmsNorm(Composite):
    """Divides the last axis by its root mean square, then scales it."""

    epsilon: float

    def expand(self, b: Builder, x: Value, weight: Value) -> Value:
        _require_one_per_channel(x, weight)
        wide, weight = _widened(b, x, weight)
        return c.cast(b, c.mul(b, _unit_power(b, wide, self.epsilon), weight), x.dtype)


@dataclass(frozen=True)
class GroupNorm(Composite):
    """Standardizes groups of channels over all positions of `[batch, *spatial, channels]`.

    With a group for each channel, this is instance norm.
    """

    groups: int
    epsilon: float

    def expand(self, b: Builder, x: Value, weight: Value, bias: Value) -> Value:
        _require_one_per_channel(x, weight, bias)
        require(x.rank >= 2 and self.groups >= 1, "a group norm needs a batch and channels")
        require(x.shape[-1] % self.groups == 0, "the channels do not group")
        wide, weight, bias = _widened(b, x, weight, bias)
        batch, channels = x.shape[0], x.shape[-1]
        pixels = c.reshape(b, wide, (batch, math.prod(x.shape[1:-1]), channels))

        def mean(values: Value) -> Value:
            """Repeats each group's mean for its channels, so that large tensors keep long rows."""
            grouped = (batch, self.groups, channels // self.groups)
            each = c.reshape(b, c.reduce(b, Reduction.MEAN, values, [1]), grouped)
            shared = c.broadcast(b, c.reduce(b, Reduction.MEAN, each, [2]), grouped)
            return c.reshape(b, shared, (batch, 1, channels))

        # Each use subtracts the mean for itself, so that the deviations need not be stored.
        means = mean(pixels)
        deviation = c.sub(b, pixels, means)
        variance = c.add(b, mean(c.mul(b, deviation, deviation)), self.epsilon)
        factor = c.mul(b, c.unary(b, UnaryFunction.RSQRT, variance), weight)
        result = c.add(b, c.mul(b, c.sub(b, pixels, means), factor), bias)
        return c.cast(b, c.reshape(b, result, x.shape), x.dtype)


@dataclass(frozen=True)
class Attention(Composite):
    """`softmax(scale * q @ k.T + mask) @ v`, on `[batch, heads, tokens, depth]`.

    Each head of `k` and `v` may serve several consecutive heads of `q`. The optional mask is
    `[batch, heads, queries, keys]`, and broadcasts. A query with every key at -inf gives zeros.
    """

    scale: float

    def expand(self, b: Builder, q: Value, k: Value, v: Value, mask: Value | None = None) -> Value:
        require(q.rank == k.rank == v.rank == 4, "attention takes tensors of rank 4")
        require(k.shape[:3] == v.shape[:3] and k.shape[0] == q.shape[0], "keys do not fit")
        require(k.shape[1] >= 1 and q.shape[1] % k.shape[1] == 0, "the heads do not group")
        require(mask is None or mask.rank == 4, "the mask has rank 4")

        def masked_queries(scores: Value) -> Value:
            best = c.reduce(b, Reduction.MAX, scores, [3])
            return c.compare(b, Comparison.EQUAL, best, -math.inf)

        operands = _widened(b, q, k, v, *([mask] if mask else []))
        return c.cast(b, self.as_products(b, operands, masked_queries), q.dtype)

    def as_products(
        self,
        b: Builder,
        operands: Sequence[Value],
        masked_queries: Callable[[Value], Value | None],
        scales_first: bool = False,
    ) -> Value:
        """Adds the two matrix products and the softmax between them, in the operands' own dtype.

        If there is a mask, `masked_queries` takes the scores, and returns which queries see no key,
        or None if all see one. `scales_first` scales `q`, so that narrow scores cannot overflow.
        """
        q, k, v, *masks = operands
        (batch, heads, queries, depth), (shared, keys) = q.shape, k.shape[1:3]
        stacked = (batch, shared, heads // shared * queries)
        rows = c.reshape(b, c.mul(b, q, self.scale) if scales_first else q, (*stacked, depth))
        scores = b.add(MatMul(), rows, c.move_axis(b, k, 2, 3))
        scores = c.reshape(b, scores, (batch, heads, queries, keys))
        scores = scores if scales_first else c.mul(b, scores, self.scale)
        scores = c.add(b, scores, masks[0]) if masks else scores
        weights = b.add(Softmax(3), scores)
        if masks and (masked := masked_queries(scores)):
            weights = c.select(b, masked, 0.0, weights)
        mixed = b.add(MatMul(), c.reshape(b, weights, (*stacked, keys)), v)
        return c.reshape(b, mixed, (batch, heads, queries, v.shape[3]))
