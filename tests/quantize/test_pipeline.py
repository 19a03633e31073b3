"""What `quantize` promises for every model: its input checks, its report and its budget."""

import tracemalloc

import numpy as np
import pytest

from tests.support.quantized import has_floats, quantized, random_samples, worst_sqnr_db
from tests.support.random_graphs import kinds, layer, tensor, traced, weights
from tinsmith.errors import BudgetError, InputError
from tinsmith.ir import DType, Origin, constant, to_text
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.indexing import Take

GOOD = np.ones((8, 16), np.float32)


def chain(outlier=0.0):
    """Four layers. A bias gives the third an outlying input, which its weights ignore."""

    def network(b, x):
        for index in range(4):
            b.origin = Origin(f"layer{index}")
            weight = np.linalg.qr(np.roll(weights(16, 16).data, index))[0].astype(np.float32)
            weight[:, 0] *= index != 2
            bias = np.eye(16, dtype=np.float32)[0] * outlier * (index == 1)
            x = b.add(Clamp(-1e4, 1e4), b.add(Linear(), x, constant(weight), constant(bias)))
        return x

    return traced(network, tensor(8, 16))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "empty"),
        ([(GOOD,), (GOOD, GOOD)], "sample 1 has 2 inputs"),
        ([(GOOD,)] * 20 + [(GOOD.T,)], r"sample 20 has shape \(16, 8\)"),
        ([(GOOD.astype(int),)], "sample 0 is int64"),
        *[
            ([(GOOD,), (GOOD * bad,)], "sample 1 is not finite")
            for bad in (np.nan, np.inf, -np.inf)
        ],
    ],
)
def test_bad_calibration_names_the_sample(samples, message):
    with pytest.raises(InputError, match=message):
        quantized(chain(), samples=samples)


def test_static_precisions_need_calibration():
    with pytest.raises(InputError, match="a16w8 needs calibration"):
        quantized(chain(), "a16w8", calibrated=False)


def test_a_generator_that_reuses_its_buffer_gives_the_same_graph_as_a_list():
    graph = chain()
    samples, buffer, shown = random_samples(graph, 50), GOOD.copy(), []

    def generate():
        for (x,) in samples:
            buffer[:] = x
            yield (buffer,)

    first = quantized(graph, samples=samples)
    second = quantized(graph, samples=generate(), progress=lambda *step: shown.append(step))
    assert to_text(first.graph) == to_text(second.graph)
    assert first.layers == second.layers
    assert ("calibrating", 50, None) in shown


def test_every_sample_counts_and_memory_does_not_grow():
    graph = traced(lambda b, x: layer(b, Linear(), x, 16), tensor(256, 16))

    def run(count):
        generator = np.random.default_rng(0)
        sizes = [1] * (count - 1) + [50]
        samples = ((size * generator.random((256, 16), np.float32),) for size in sizes)
        tracemalloc.start()
        scale = quantized(graph, samples=samples).graph.inputs[0].type.quantization.scale
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return scale, peak

    (_, few), (scale, many) = run(60), run(600)
    assert many < 1.2 * few
    assert scale * 255 > 40


def test_the_report_finds_the_layer_that_loses_most():
    graph = chain(outlier=60)
    samples = random_samples(graph)
    result = quantized(graph, samples=samples)
    assert [layer.origin.module for layer in result.layers] == [f"layer{i}" for i in range(4)]
    assert min(result.layers, key=lambda layer: layer.local_sqnr_db).origin.module == "layer2"
    assert result.layers[3].sqnr_db < result.layers[3].local_sqnr_db - 6
    assert result.output_sqnr_db == pytest.approx([worst_sqnr_db(graph, result, samples)])


@pytest.mark.parametrize(
    ("least", "precisions"),
    [(10, ["int8"] * 4), (30, ["int8", "int8", "a16w8", "int8"])],
)
def test_a_budget_widens_only_what_it_must(least, precisions):
    result = quantized(chain(outlier=60), min_sqnr_db=least)
    assert [layer.precision for layer in result.layers] == precisions
    assert result.output_sqnr_db[0] >= least
    assert not has_floats(result.graph)


@pytest.mark.parametrize("precision", ["int8", "a16w8", "dynamic-int8", "float16"])
def test_a_high_budget_takes_floats_and_an_impossible_one_is_refused(precision):
    graph = chain()
    result = quantized(graph, precision, min_sqnr_db=70)
    assert "float32" in {layer.precision for layer in result.layers}
    assert worst_sqnr_db(graph, result, random_samples(graph)) >= 70
    with pytest.raises(BudgetError, match="min_sqnr_db=200 is out of reach"):
        quantized(graph, precision, min_sqnr_db=200)


def test_float16_keeps_the_interface_and_what_would_not_fit():
    def network(b, x):
        large = c.mul(b, layer(b, Linear(), x, 8), 1e5)
        return layer(b, Linear(), c.unary(b, UnaryFunction.ASINH, large), 4)

    graph = traced(network, tensor(8, 16))
    result = quantized(graph, "float16", calibrated=False)
    assert [v.dtype for v in (*result.graph.inputs, *result.graph.outputs)] == [DType.FLOAT32] * 2
    assert [layer.precision for layer in result.layers] == [
        "float16",
        "float32",
        "float32",
        "float16",
    ]
    assert "too large" in result.layers[1].note
    assert worst_sqnr_db(graph, result) > 50


@pytest.mark.parametrize(("peak", "precision"), [(1, "dynamic-int8"), (30, "float32")])
def test_an_embedding_is_int8_where_its_accuracy_holds(peak, precision):
    table = weights(64, 1024).data * np.geomspace(1e-3, 1, 64, dtype=np.float32)[:, None]
    table[:, 0] *= peak
    graph = traced(
        lambda b, ids: layer(b, Linear(), b.add(Take(0), constant(table), ids), 8),
        tensor(4, dtype=DType.INT64),
    )
    samples = [(np.arange(4),)]
    result = quantized(graph, "dynamic-int8", samples, calibrated=False)
    assert [layer.precision for layer in result.layers] == [precision, "dynamic-int8"]
    assert kinds(result.graph)["DynamicLinear"] == 1
    assert worst_sqnr_db(graph, result, samples) > 30
