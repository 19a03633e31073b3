"""Each technique that raises accuracy, on a case where it must."""

import numpy as np

from tests.support.quantized import quantized, random_samples, worst_sqnr_db
from tests.support.random_graphs import assert_same, layer, tensor, traced, weights, window
from tinsmith.ir import DType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.normalization import LayerNorm
from tinsmith.ops.pooling import MaxPool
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
