"""Each technique that raises accuracy, on a case where it must."""

import numpy as np
import pytest

from tests.support.quantized import quantized, random_samples, worst_sqnr_db
from tests.support.random_graphs import assert_same, kinds, layer, tensor, traced, weights, window
from tinsmith.ir import DType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import BinaryFunction, Clamp, UnaryFunction
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.ops.pooling import MaxPool
from tinsmith.quantize.curves import gather_curves
from tinsmith.quantize.equalize import equalize
from tinsmith.quantize.histogram import Histogram, best_range
from tinsmith.quantize.rounding import InputMoments, full_scales, round_weight
from tinsmith.quantize.smooth import smooth


def test_a_range_clips_a_long_thin_tail():
    histogram, values = Histogram(), np.random.default_rng(0).laplace(size=4_000_000)
    histogram.add(values)
    low, high = best_range([histogram.weighted_points()], DType.INT8)
    assert 0.8 * values.min() < low < -9
    assert 9 < high < 0.8 * values.max()


def test_a_range_reaches_past_a_few_values():
    histogram, values = Histogram(), np.random.default_rng(0).normal(size=20)
    histogram.add(values)
    low, high = best_range([histogram.weighted_points()], DType.INT8)
    assert low < -3 < values.min() < values.max() < 3 < high


def test_compensated_rounding_beats_the_nearest_codes_on_unseen_inputs():
    generator = np.random.default_rng(0)
    seen, unseen = generator.normal(size=(2, 2048, 16)) @ generator.normal(size=(16, 200)) + 9
    (node,) = traced(lambda b, x: layer(b, Linear(), x, 32), tensor(256, 200)).nodes
    moments, weight = InputMoments(1, 200), node.inputs[1].data
    for rows in np.split(seen, 8):
        moments.add(node, rows)

    def errors(moments):
        rounded = round_weight(weight, full_scales(weight), moments)
        return (
            unseen @ (rounded.codes.type.decode(rounded.codes.data) - weight).T + rounded.correction
        )

    nearest, compensated = errors(None), errors(moments)
    assert compensated.std(0).mean() < nearest.std(0).mean() / 2
    assert np.abs(compensated.mean(0)).mean() < np.abs(nearest.mean(0)).mean() / 20


def test_equalization_keeps_the_function_and_rescues_quiet_channels():
    gains = np.geomspace(1, 100, 8, dtype=np.float32)

    def conv(b, x, before, after, groups=1):
        weight = weights(8, 3, 3, 8 // groups).data * after[:, None, None, None] / before
        return b.add(Conv(window(3, 3, padding=1), groups), x, constant(weight), constant(after))

    def network(b, x):
        ones = np.ones(8, np.float32)
        stream = b.add(Clamp(0.0), conv(b, x, ones, gains))
        stream = c.add(b, stream, conv(b, stream, np.float32(1), ones / 3, groups=8))
        return conv(b, b.add(MaxPool(window(2, 2)), stream), gains, ones)

    graph = traced(network, tensor(1, 12, 12, 8))
    equalized, found = equalize(graph, random_samples(graph))
    assert found
    assert_same(graph, equalized)
    assert worst_sqnr_db(graph, quantized(graph)) > 28


def test_smoothing_needs_no_data_to_tame_a_norms_outliers():
    scale = np.where(np.arange(64) < 2, 40, 1).astype(np.float32)

    def network(b, x):
        x = b.add(LayerNorm(1e-5), x, constant(scale), constant(0 * scale))
        return b.add(Linear(), x, constant(weights(32, 64).data / scale), weights(32))

    graph = traced(network, tensor(8, 64))
    assert_same(graph, smooth(graph, []))
    assert worst_sqnr_db(graph, quantized(graph, "dynamic-int8", calibrated=False)) > 38


def test_bounded_data_gets_almost_no_allowance_for_tails():
    histogram, values = Histogram(), np.random.default_rng(0).uniform(-1, 1, (16, 16))
    for row in values:
        histogram.add(row)
    low, high = best_range([histogram.weighted_points()], DType.INT8)
    assert 0.98 * np.ptp(values) < high - low < 1.08 * np.ptp(values)


@pytest.mark.parametrize("name", ["hardswish", "silu", "gelu", "leaky"])
def test_uneven_channels_pass_an_activation_in_int8(name):
    gains = np.geomspace(0.1, 60, 16, dtype=np.float32)

    def network(b, x):
        x = b.add(Linear(), x, constant(weights(16, 8).data * gains[:, None]), constant(0 * gains))
        if name == "leaky":
            x = c.binary(b, BinaryFunction.MAX, x, c.mul(b, x, 0.1))
        else:
            x = c.unary(b, UnaryFunction(name), x)
        return b.add(Linear(), x, constant(weights(4, 16).data / gains), weights(4))

    graph = traced(network, tensor(32, 8))
    result = quantized(graph)
    assert {layer.precision for layer in result.layers} == {"int8"}
    assert worst_sqnr_db(graph, result) > 28


@pytest.mark.parametrize("norm", [LayerNorm(1e-5), RmsNorm(1e-5)])
def test_outliers_in_a_residual_stream_pass_its_norms_in_int8(norm):
    is_outlier = np.arange(24) == 5
    scale = constant(np.where(is_outlier, 0.1, 20), DType.FLOAT32)
    parameters = [scale, constant(0 * scale.data)][: 1 + isinstance(norm, LayerNorm)]

    def network(b, x):
        x = b.add(
            Linear(), x, constant(weights(24, 8).data / 3), constant(90 * is_outlier, x.dtype)
        )
        branch = b.add(norm, x, *parameters)
        branch = b.add(Linear(), branch, constant(weights(24, 24).data / 20), weights(24))
        return b.add(norm, c.add(b, x, branch), *parameters)

    graph = traced(network, tensor(16, 8))
    assert_same(graph, equalize(gather_curves(graph), random_samples(graph))[0])
    result = quantized(graph)
    assert {layer.precision for layer in result.layers} == {"int8"}
    assert worst_sqnr_db(graph, result) > 27


def test_even_channels_get_no_operators_added():
    def network(b, x):
        x = c.unary(b, UnaryFunction.HARDSWISH, layer(b, Linear(), x, 16))
        return b.add(LayerNorm(1e-5), layer(b, Linear(), x, 16), weights(16), weights(16))

    counts = kinds(quantized(traced(network, tensor(32, 8))).graph)
    assert (counts["Rescale"], counts["QuantizedMultiply"]) == (2, 0)
