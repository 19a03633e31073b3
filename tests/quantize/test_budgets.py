"""The choice of precisions: by module, to reach an SQNR, and to fit flash."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.support.quantized import has_floats, quantized, random_samples, worst_sqnr_db
from tests.support.random_graphs import layer, tensor, traced, weights, window
from tinsmith.ir import Builder, DType, Origin, State, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, MatMul
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.movement import Pad
from tinsmith.ops.normalization import LayerNorm, Softmax
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.quantize.gradients import backpropagate
from tinsmith.quantize.measure import SampleJudge
from tinsmith.quantize.narrow import FlashBudget
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.samples import run, with_state

PADDED = window(3, 3, padding=1)
DIFFERENTIATED = {
    "convolution": lambda b, x: layer(b, Conv(window(3, 2, stride=2, padding=1), 2), x, 6),
    "depthwise": lambda b, x: layer(b, Conv(PADDED, 4), x, 4),
    "pools": lambda b, x: b.add(AveragePool(PADDED, PADDED.padding), b.add(MaxPool(PADDED), x)),
    "attention": lambda b, x: b.add(Softmax(3), b.add(MatMul(), x, c.move_axis(b, x, 2, 3))),
    "norm": lambda b, x: b.add(LayerNorm(1e-5), x, weights(4), weights(4)),
    "gate": lambda b, x: c.mul(b, x, c.unary(b, UnaryFunction.TANH, c.narrow(b, x, 3, 1, 1))),
    "movement": lambda b, x: c.concat(
        b, [x, b.add(Pad(((0, 0), (1, 0), (0, 0), (0, 0)), 2), x)], 1
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_gradients_predict_a_small_change(name):
    graph = traced(DIFFERENTIATED[name], tensor(1, 5, 5, 4))
    ((x,), (step,)), arrays = random_samples(graph, 2), {}
    (y,) = run(graph, (x,), arrays.__setitem__)
    change = (run(graph, (x + 1e-3 * step,))[0] - y) / 1e-3
    gradient = backpropagate(graph, arrays, {graph.outputs[0]: change})[graph.inputs[0]]
    assert (gradient * step).sum() == pytest.approx(np.square(change).sum(), rel=0.05)


def test_a_slow_average_gets_16_bit_state_and_keeps_its_layer_in_int8():
    b, x, memory = Builder(), tensor(1, 32), tensor(1, 8)
    update = c.add(b, c.mul(b, memory, 0.995), c.mul(b, layer(b, Linear(), x, 8), 0.005))
    graph = b.finish([x], [update], [State("memory", np.zeros((1, 8), np.float32), memory, update)])
    calls = [(x + 1,) for (x,) in random_samples(graph, 150)]
    judge = SampleJudge(graph, list(with_state(graph, calls)))
    assert judge(quantized(graph, samples=calls).graph)[0].sqnr_db < 35
    result = quantized(graph, samples=calls, min_sqnr_db=40)
    assert judge(result.graph)[0].sqnr_db >= 40
    assert result.graph.states[0].value.dtype is DType.INT16
    assert linear_precisions(result) == ["int8"]


def test_an_output_is_widened_without_the_layer_that_makes_it():
    graph = traced(lambda b, x: layer(b, Linear(), x, 16), tensor(64, 8))
    pixels = [(x,) for x in np.random.default_rng(0).integers(-128, 128, (8, 64, 8)).astype("f4")]
    plain = quantized(graph, samples=pixels).output_sqnr_db[0]
    result = quantized(graph, samples=pixels, min_sqnr_db=plain + 4)
    assert [layer.precision for layer in result.layers] == ["int8"]
    assert result.graph.outputs[0].dtype is DType.INT16


def branches():
    """Three layers side by side. The later ones matter less and less to the output."""

    def network(b, x):
        parts = []
        for name, gain in (("body.main", 1), ("body.side", 0.1), ("extra", 0.01)):
            b.origin = Origin(name)
            weight = np.roll(weights(64, 64).data, len(parts)) * np.float32(gain)
            parts.append(b.add(Linear(), x, constant(weight), constant(0 * weight[0])))
        b.origin = Origin()
        return c.add(b, parts[0], c.add(b, *parts[1:]))

    return traced(network, tensor(8, 64))


def linear_precisions(result):
    return [layer.precision for layer in result.layers if layer.ops == ("Linear",)]


@pytest.mark.parametrize("base", ["float32", "float16", "int8", "a16w8", "dynamic-int8"])
@pytest.mark.parametrize("own", list(Precision))
def test_a_module_gets_its_own_precision_and_the_longest_path_wins(base, own):
    graph, modules = branches(), {"body": own, "body.main": Precision.A16W8}
    result = quantized(graph, base, random_samples(graph, 8), module_precision=modules)
    assert linear_precisions(result) == ["a16w8", own.value, base]
    assert bool(result.graph.outputs[0].type.quantization) == Precision(base).is_static
    assert worst_sqnr_db(graph, result) > 28


def test_a8w4_has_4_bit_weights_and_a_budget_restores_the_sensitive_ones():
    graph = branches()
    result = quantized(graph, "a8w4")
    codes = [node.inputs[1].data for node in result.graph.nodes if isinstance(node.op, Linear)]
    assert (np.min(codes), np.max(codes)) == (-8, 7)
    assert not has_floats(result.graph)
    assert worst_sqnr_db(graph, result) > 18
    assert linear_precisions(quantized(graph, "a8w4", min_sqnr_db=28)) == ["int8", "a8w4", "a8w4"]


def packed_bytes(graph):
    codes = (node.inputs[1].data for node in graph.nodes if isinstance(node.op, Linear))
    return sum(data.size // (2 if data.max() < 8 else 1) for data in codes)


def test_flash_narrows_the_least_sensitive_layers_that_are_not_pinned():
    graph, budget = branches(), FlashBudget(3 * 4096 - 1, packed_bytes)
    assert linear_precisions(quantized(graph, flash=budget)) == ["int8", "int8", "a8w4"]
    pinned = quantized(graph, flash=budget, module_precision={"extra": Precision.INT8})
    assert linear_precisions(pinned) == ["int8", "a8w4", "int8"]
    with pytest.raises(tinsmith.BudgetError):
        quantized(graph, flash=FlashBudget(3 * 2048, packed_bytes), min_sqnr_db=28)


def perceptron():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Sequential(nn.Linear(128, 8))).eval()
    data = [(torch.randn(1, 64),) for _ in range(16)]
    return model, data[0], "portable", "int8", data


@pytest.mark.filterwarnings("ignore:The SQNR")
def test_the_least_flash_in_the_error_is_enough():
    with pytest.raises(tinsmith.BudgetError, match="max_flash_bytes=1000 is too little") as error:
        tinsmith.compile(*perceptron(), max_flash_bytes=1000)
    least = int(re.search(r"at least (\d+)", str(error.value))[1])
    report = tinsmith.compile(*perceptron(), max_flash_bytes=least).report
    assert report.weight_bytes + report.code_bytes <= least
    assert report.weight_bytes < 64 * 128


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ({"2.1": "a16w8"}, r"names '2.1'.*\n.*nearest paths are 2.0"),
        ({"0": "int7"}, "no precision 'int7'"),
        (["0"], "maps paths to precisions"),
    ],
)
def test_bad_module_precision_is_explained(modules, message):
    with pytest.raises(tinsmith.InputError, match=message):
        tinsmith.compile(*perceptron(), module_precision=modules)


DIGEST = """
import zlib
import numpy as np
from tinsmith.ir import Builder, DType, TensorType, Value, constant
from tinsmith.ops.contraction import Linear
from tinsmith.quantize.pipeline import Precision, quantize
random = np.random.default_rng(0)
b, x = Builder(), Value(TensorType(DType.FLOAT32, (250, 777)))
y = b.add(Linear(), x, *(constant(random.normal(size=s), x.dtype) for s in ((501, 777), 501)))
samples = [(random.normal(size=x.shape).cumsum(1).astype("f4"),) for _ in range(4)]
graph = quantize(b.finish([x], [y]), Precision.INT8, samples).graph
print([zlib.crc32(value.data.tobytes()) for value in graph.constants], graph.outputs)
"""


def test_the_number_of_blas_threads_changes_nothing():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", DIGEST], env={**os.environ, "OPENBLAS_NUM_THREADS": count}
        )
        for count in "12"
    )
    assert first == second
