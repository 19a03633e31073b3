"""int8 and a16w8: the forms that operators take, and their accuracy on unseen inputs."""

import math

import numpy as np
import pytest

from tests.support.quantized import has_floats, quantized, random_samples, worst_sqnr_db
from tests.support.random_graphs import kinds, layer, random_graph, tensor, traced, weights, window
from tinsmith.ir import Builder, DType, Interpreter, State, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul
from tinsmith.ops.elementwise import BinaryFunction, Clamp, UnaryFunction
from tinsmith.ops.indexing import Put, Take
from tinsmith.ops.movement import Pad
from tinsmith.ops.normalization import Attention, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, Interpolation, MaxPool, Resize
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.ops.reduction import ArgReduce, Reduction, Scan

static = pytest.mark.parametrize("precision", ["int8", "a16w8"])
PADDED = window(3, 3, padding=1)


def relu(b, x):
    return b.add(Clamp(0.0), x)


def linear(weight, bias=None):
    weight = constant(weight, DType.FLOAT32)
    bias = constant(np.zeros(weight.shape[0]) if bias is None else bias, DType.FLOAT32)
    return lambda b, x: b.add(Linear(), x, weight, bias)


OPERATORS = {
    "conv": lambda b, x, y: layer(b, Conv(PADDED), x, 5),
    "grouped": lambda b, x, y: layer(b, Conv(window(3, 2, stride=2), 2), x, 6),
    "transposed": lambda b, x, y: layer(b, ConvTranspose(window(3, 3, stride=2)), x, 3),
    "linear": lambda b, x, y: layer(b, Linear(), x, 7),
    "matmul": lambda b, x, y: b.add(MatMul(), x, c.move_axis(b, y, 2, 3)),
    "add": lambda b, x, y: c.add(b, x, y),
    "subtract": lambda b, x, y: c.sub(b, weights(1, 1, 1, 8), x),
    "multiply": lambda b, x, y: c.mul(b, x, y),
    "divide": lambda b, x, y: c.div(b, x, constant([[[np.linspace(1, 99, 8)]]], DType.FLOAT32)),
    "maximum": lambda b, x, y: c.binary(b, BinaryFunction.MAX, x, c.mul(b, y, 3.0)),
    "concat": lambda b, x, y: c.concat(b, [c.mul(b, x, 0.01), y], 3),
    "pad": lambda b, x, y: b.add(Pad(((0, 0), (1, 0), (0, 2), (0, 0)), -7.0), x),
    "max pool": lambda b, x, y: b.add(MaxPool(PADDED), x),
    "average": lambda b, x, y: b.add(AveragePool(PADDED, PADDED.padding), x),
    "uneven average": lambda b, x, y: b.add(AveragePool(PADDED, ((0, 0), (0, 0))), x),
    "negative divisor": lambda b, x, y: b.add(AveragePool(PADDED, PADDED.padding, -2), x),
    "mean": lambda b, x, y: c.reduce(b, Reduction.MEAN, x, [1, 2]),
    "sum": lambda b, x, y: c.reduce(b, Reduction.SUM, x, [3]),
    "resize": lambda b, x, y: b.add(Resize(Interpolation.LINEAR, (9, 4), (0.6, 1.5), True), x),
    "softmax": lambda b, x, y: b.add(Softmax(2), x),
    "layer norm": lambda b, x, y: b.add(LayerNorm(1e-5), x, weights(8), weights(8)),
    "rms norm": lambda b, x, y: b.add(RmsNorm(1e-5), x, weights(8)),
    "attention": lambda b, x, y: b.add(Attention(0.3), x, y, y),
}


@pytest.mark.parametrize(("precision", "least"), [("int8", 29), ("a16w8", 43)])
@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_is_integer_and_accurate(name, precision, least):
    graph = traced(OPERATORS[name], tensor(2, 6, 6, 8), tensor(2, 6, 6, 8))
    result = quantized(graph, precision)
    assert not any(value.dtype.is_float for node in result.graph.nodes for value in node.inputs)
    assert worst_sqnr_db(graph, result) > least


@pytest.mark.parametrize(("precision", "least"), [("int8", 20), ("a16w8", 35), ("float16", 50)])
def test_random_graphs(precision, least):
    for seed in range(60):
        graph = random_graph(seed)
        samples = random_samples(graph, 8)
        assert worst_sqnr_db(graph, quantized(graph, precision, samples), samples) > least, seed


def test_a_network_has_one_rescale_for_each_layer_and_no_clamp():
    def network(b, x):
        x = b.add(
            MaxPool(window(2, 2, stride=2)), b.add(Clamp(0.0, 6.0), layer(b, Conv(PADDED), x, 8))
        )
        x = relu(b, c.add(b, x, layer(b, Conv(PADDED), x, 8)))
        branches = [relu(b, layer(b, Conv(PADDED), x, n)) for n in (3, 4)]
        joined = b.add(Pad(((0, 0), (1, 1), (0, 0), (0, 0))), c.concat(b, branches, 3))
        return layer(b, Linear(), c.reshape(b, joined, (1, 6 * 4 * 7)), 5)

    result = quantized(traced(network, tensor(1, 8, 8, 3)))
    counts = kinds(result.graph)
    assert (counts["Rescale"], counts["Clamp"], counts["QuantizedAdd"]) == (5, 0, 1)
    assert all(node.op.is_cheap for node in result.graph.nodes if isinstance(node.op, Rescale))


def test_a_narrow_tensor_keeps_its_precision_when_it_also_joins_a_wide_one():
    def network(b, x, y):
        return layer(b, Linear(), x, 4), c.concat(b, [x, c.mul(b, y, 100.0)], 1)

    graph = traced(network, tensor(8, 8), tensor(8, 8))
    assert worst_sqnr_db(graph, quantized(graph)) > 32


@static
@pytest.mark.parametrize(
    ("weight", "bias"),
    [
        (weights(4, 8).data * 1e-8, [5, -6, 1, 0]),
        (weights(4, 8).data * [[0], [1e-30], [1e-6], [1]], [0, 1, 0, 0]),
        (weights(4, 8).data * 1e12, [0, 1, 0, 0]),
        (np.zeros((4, 8)), [3, 3, 3, 3]),
    ],
    ids=["huge bias", "dead channels", "huge weights", "constant"],
)
def test_extreme_layers(weight, bias, precision):
    graph = traced(linear(weight, bias), tensor(16, 8))
    assert worst_sqnr_db(graph, quantized(graph, precision)) > 32


@static
def test_activations_that_never_vary(precision):
    def network(b, x):
        dead = relu(b, linear(np.zeros((8, 8)), -np.ones(8))(b, x))
        return c.add(b, x, c.mul(b, layer(b, Linear(), dead, 8), c.sub(b, x, x)))

    graph = traced(network, tensor(16, 8))
    assert worst_sqnr_db(graph, quantized(graph, precision)) > 32


@static
def test_no_input_overflows_a_layer_whose_results_nearly_cancel(precision):
    weight = np.tile([[1.0, -1.0]], (2, 512))
    graph = traced(linear(weight), tensor(1, 1024))
    samples = [
        (np.float32(np.full((1, 1024), level) + np.eye(1, 1024) * 1e-6),) for level in (-1, 1)
    ]
    result = quantized(graph, precision, samples)
    low, high = result.graph.inputs[0].dtype.limits
    worst = np.tile([[high, low]], (1, 512)).astype(result.graph.inputs[0].dtype.numpy)
    assert (Interpreter(result.graph).run([worst])[0] == high).all()


def test_a_layer_whose_sums_could_leave_int32_is_widened():
    graph = traced(linear(np.ones((2, 80_000))), tensor(1, 80_000))
    samples = [(np.full((1, 80_000), level, np.float32),) for level in (0.3, 1)]
    result = quantized(graph, samples=samples)
    assert [(layer.precision, "overflow" in layer.note) for layer in result.layers] == [
        ("a16w8", True)
    ]
    assert worst_sqnr_db(graph, result, samples) > 40


@static
def test_the_mean_of_a_large_image_is_integer(precision):
    graph = traced(lambda b, x: c.reduce(b, Reduction.MEAN, x, [1, 2]), tensor(1, 300, 300, 2))
    samples = [(np.random.default_rng(0).uniform(1, 2, (1, 300, 300, 2)).astype(np.float32),)]
    result = quantized(graph, precision, samples)
    assert not has_floats(result.graph)
    assert worst_sqnr_db(graph, result, samples) > 40


def test_what_has_no_integer_form_stays_float_and_says_so():
    def network(b, x):
        return layer(b, Linear(), b.add(Scan(Reduction.SUM, 1), layer(b, Linear(), x, 8)), 4)

    graph = traced(network, tensor(8, 8))
    result = quantized(graph)
    assert [layer.precision for layer in result.layers] == ["int8", "float32", "int8"]
    assert result.layers[1].note == "Scan(sum) has no integer form"
    assert worst_sqnr_db(graph, result) > 30


def test_a_function_deeper_than_pythons_stack_becomes_one_table():
    def chain(b, x):
        for _ in range(1100):
            x = c.unary(b, UnaryFunction.SIN, x)
        return x

    graph = traced(chain, tensor(8, 8))
    result = quantized(graph)
    assert len(result.layers) == 1
    assert worst_sqnr_db(graph, result) > 15


def test_infinities_are_not_saturated_silently():
    graph = traced(
        lambda b, x: c.unary(b, UnaryFunction.LOG, relu(b, layer(b, Linear(), x, 4))), tensor(8, 8)
    )
    assert quantized(graph).layers[-1].note.startswith("it meets an infinity")


def test_integers_are_never_quantized():
    def network(b, ids):
        rows = b.add(Take(0), weights(50, 8), c.add(b, ids, 1))
        return b.add(ArgReduce(1), rows), c.mul(b, ids, 1000)

    graph, ids = traced(network, tensor(40, dtype=DType.INT64)), np.arange(40)
    result = quantized(graph, samples=[(ids,)])
    assert not has_floats(result.graph)
    best, scaled = Interpreter(result.graph).run([ids])
    assert np.array_equal(scaled, ids * 1000)
    assert np.mean(best == Interpreter(graph).run([ids])[0]) > 0.9


def test_pixels_are_held_exactly():
    graph = traced(lambda b, x: layer(b, Conv(PADDED), x, 4), tensor(1, 16, 16, 3))
    pixels = np.random.default_rng(0).integers(0, 256, (8, 1, 16, 16, 3)).astype(np.float32)
    quantization = (
        quantized(graph, samples=[(x,) for x in pixels]).graph.inputs[0].type.quantization
    )
    assert (quantization.scale, quantization.zero_point) == (1, -128)


MASKED = {
    "attention": lambda b, q, keep, fill: b.add(
        Attention(0.5), q, q, q, c.select(b, keep, constant([0], q.dtype), fill)
    ),
    "added": lambda b, q, keep, fill: b.add(
        Softmax(3), c.add(b, q, c.select(b, keep, constant([0], q.dtype), fill))
    ),
    "filled": lambda b, q, keep, fill: b.add(Softmax(3), c.select(b, keep, q, fill)),
    "scaled": lambda b, q, keep, fill: b.add(
        Softmax(3), c.mul(b, c.select(b, keep, q, fill), 0.25)
    ),
}


@pytest.mark.parametrize("precision", ["int8", "a16w8", "float16"])
@pytest.mark.parametrize("fill", [-math.inf, float(np.finfo(np.float32).min), -1e4])
@pytest.mark.parametrize("name", MASKED)
def test_masks_work_even_if_no_calibration_sample_hides_anything(name, fill, precision):
    graph = traced(
        lambda b, *x: MASKED[name](b, *x, fill),
        tensor(1, 2, 8, 8),
        tensor(1, 1, 8, 8, dtype=DType.BOOL),
    )
    scores = [q for q, _ in random_samples(traced(lambda b, *x: x, graph.inputs[0], tensor()))]
    causal = np.tri(8, dtype=bool)[None, None]
    for seen in (causal, causal | True):
        result = quantized(graph, precision, [(q, seen) for q in scores])
        assert [layer.precision for layer in result.layers if layer.ops == ("Softmax",)] != [
            "float32"
        ]
        assert worst_sqnr_db(graph, result, [(q, causal) for q in scores]) > 28


def test_a_mask_may_be_an_input_and_may_hide_a_whole_row():
    graph = traced(
        lambda b, q, mask: b.add(Attention(0.5), q, q, q, mask),
        tensor(1, 2, 8, 8),
        tensor(1, 1, 8, 8),
    )
    mask = np.where(np.tri(8, k=-1), 0, -np.inf).astype(np.float32)[None, None]
    samples = [(q, mask) for q, _ in random_samples(graph)]
    assert worst_sqnr_db(graph, quantized(graph, samples=samples), samples) > 28


def test_a_cache_holds_codes_and_calibration_outlasts_it():
    b, x = Builder(), tensor(1, 8)
    cache, place = tensor(4, 8), tensor(1, dtype=DType.INT64)
    written = b.add(Put(0), cache, place, layer(b, Linear(), x, 8))
    states = [
        State("cache", np.zeros((4, 8), np.float32), cache, written),
        State("place", np.zeros(1, np.int64), place, c.add(b, place, 1)),
    ]
    graph = b.finish([x], [c.reduce(b, Reduction.SUM, written, [0])], states)
    result = quantized(graph, samples=random_samples(graph, 30))
    assert not has_floats(result.graph)
    exact, integer = Interpreter(graph), Interpreter(result.graph)
    for (call,) in random_samples(graph, 4):
        (codes,) = integer.run([result.graph.inputs[0].type.encode(call)])
        np.testing.assert_allclose(
            result.graph.outputs[0].type.decode(codes), exact.run([call])[0], atol=0.4
        )


@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.FLOAT64])
@pytest.mark.parametrize("precision", ["int8", "dynamic-int8", "float16"])
def test_models_in_other_floats(dtype, precision):
    def network(b, x):
        x = c.unary(b, UnaryFunction.TANH, c.mul(b, layer(b, Linear(), x, 32), 0.1))
        return b.add(Scan(Reduction.SUM, 0), layer(b, Linear(), x, 4))

    graph = traced(network, tensor(8, 32, dtype=dtype))
    result = quantized(graph, precision)
    assert result.graph.outputs[0].dtype is dtype
    assert worst_sqnr_db(graph, result) > 28
