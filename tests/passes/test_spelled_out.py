"""Norms, GELU and attention in the pieces that exporters break them into."""

import math

import pytest

from tests.support.random_graphs import assert_same, kinds, tensor, traced, weights
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.elementwise import Clamp, Comparison, UnaryFunction
from tinsmith.ops.normalization import GroupNorm, Softmax
from tinsmith.ops.reduction import Reduction
from tinsmith.passes.simplify import simplify


def work(build, *inputs):
    graph = traced(build, *inputs)
    result = simplify(graph)
    assert_same(graph, result)
    return {kind: n for kind, n in kinds(result).items() if kind not in ("Reshape", "Transpose")}


def unary(b, name, x):
    return c.unary(b, UnaryFunction(name), x)


def mean(b, x):
    return c.reduce(b, Reduction.MEAN, x, [-1])


def two_passes(b, x):
    deviation = c.sub(b, x, mean(b, x))
    return mean(b, c.mul(b, deviation, deviation))


def by_a_sum(b, x, count=8.0):
    deviation = c.sub(b, x, mean(b, x))
    return c.div(b, c.reduce(b, Reduction.SUM, c.mul(b, deviation, deviation), [-1]), count)


def one_pass(b, x):
    average = mean(b, x)
    return b.add(Clamp(0.0), c.sub(b, mean(b, c.mul(b, x, x)), c.mul(b, average, average)))


def as_pytorch(b, x, power):
    return c.div(b, c.sub(b, x, mean(b, x)), unary(b, "sqrt", power))


def as_flax(b, x, power):
    factor = c.mul(b, c.div(b, 1.0, unary(b, "sqrt", power)), weights(8))
    return c.mul(b, c.sub(b, x, mean(b, x)), factor)


def as_tensorflow(b, x, power):
    factor = c.mul(b, unary(b, "reciprocal", unary(b, "sqrt", power)), weights(8))
    return c.add(b, c.mul(b, x, factor), c.sub(b, weights(1, 8), c.mul(b, mean(b, x), factor)))


def as_keras(b, x, power):
    factor = c.mul(b, unary(b, "rsqrt", power), weights(8))
    shift = c.add(b, c.mul(b, unary(b, "neg", mean(b, x)), factor), weights(1, 8))
    return c.add(b, c.mul(b, x, factor), shift)


@pytest.mark.parametrize("variance", [two_passes, by_a_sum, one_pass])
@pytest.mark.parametrize("scaled", [as_pytorch, as_flax, as_tensorflow, as_keras])
def test_a_layer_norm_after_a_reshape(variance, scaled):
    def build(b, x):
        x = c.reshape(b, x, (6, 8))
        return scaled(b, x, c.add(b, variance(b, x), 1e-2))

    assert work(build, tensor(2, 3, 8)) == {"LayerNorm": 1}


@pytest.mark.parametrize("scaled", [as_pytorch, as_tensorflow])
def test_an_unbiased_variance_is_no_layer_norm(scaled):
    found = work(lambda b, x: scaled(b, x, c.add(b, by_a_sum(b, x, 7.0), 1e-2)), tensor(3, 8))
    assert "LayerNorm" not in found and "RmsNorm" not in found


@pytest.mark.parametrize("groups", [1, 2, 3])
def test_an_instance_norm_of_groups_is_a_group_norm_if_they_are_whole_channels(groups):
    def build(b, x):
        rows = c.move_axis(b, c.reshape(b, x, (2, groups, 48 // groups)), 1, 2)
        normalized = b.add(GroupNorm(groups, 1e-3), rows, weights(groups), weights(groups))
        return c.mul(b, c.reshape(b, c.move_axis(b, normalized, 2, 1), x.shape), weights(4, 1, 1))

    assert ("Binary" in work(build, tensor(2, 4, 3, 4))) == (groups == 3)


@pytest.mark.parametrize(
    ("outer", "inner", "is_gelu"), [(-1, -1, True), (1, 1, True), (1, -1, False)]
)
def test_gelu_with_its_half_inside_or_by_erfc(outer, inner, is_gelu):
    def build(b, x):
        odd = unary(b, "erf", c.mul(b, unary(b, "neg", x) if inner < 0 else x, math.sqrt(0.5)))
        return c.mul(b, x, c.sub(b, 0.5, c.mul(b, odd, -0.5 * outer)))

    assert (work(build, tensor(9)) == {"Unary": 1}) == is_gelu


def test_attention_with_scaled_operands_and_zeroed_weights():
    def build(b, q, k, v, mask):
        q, k = c.mul(b, q, 0.7), c.mul(b, c.move_axis(b, k, 2, 3), 0.7)
        shares = b.add(Softmax(3), c.add(b, b.add(MatMul(), q, k), mask))
        shares = c.select(b, c.compare(b, Comparison.NOT_EQUAL, shares, shares), 0.0, shares)
        return b.add(MatMul(), shares, v)

    assert work(build, *(tensor(1, 2, 4, 4) for _ in range(4))) == {"Attention": 1}
