"""Models as PyTorch's exporter and ONNX Runtime's quantizer write them."""

from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from torch import nn

import tinsmith
from tests.support.onnx_models import (
    assert_matches_onnx_runtime,
    exported,
    in_onnx_runtime,
    interpreted,
    noise,
    parsed,
    saved,
    simplified,
)
from tinsmith.ops.contraction import Weighted
from tinsmith.program.program import model_of

X = noise(1, 3, 12, 12)


class Hybrid(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.Hardswish())
        self.norm, self.qkv = nn.LayerNorm(8), nn.Linear(8, 24)
        self.head = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU(), nn.GELU("tanh"))

    def forward(self, x):
        tokens = self.norm(self.stem(x).permute(0, 2, 3, 1)).flatten(1, 2)
        q, k, v = self.qkv(tokens).view(1, -1, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, tokens[:, None, None, :, 0] > 0)
        return self.head(tokens + mixed.transpose(1, 2).flatten(2))


@pytest.mark.parametrize("opset", [14, 20])
def test_an_export_in_pieces_gives_the_graph_that_pytorch_gives(opset, tmp_path):
    def work(graph):
        nodes = (node for node in graph.nodes if node.op.name != "Reshape")
        return Counter((node.op.name, node.outputs[0].type.size) for node in nodes)

    torch.manual_seed(0)
    model, example = Hybrid().eval(), (torch.from_numpy(X),)
    path = exported(model, example, tmp_path / "model.onnx", opset)
    assert work(simplified(path, [X])) == work(simplified(model, example))
    assert_matches_onnx_runtime(path, [X])


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.LeakyReLU(0.1))
        self.mix, self.head = nn.Linear(6, 6), nn.Linear(16, 10)

    def forward(self, x):
        x = self.stem(x)
        x = torch.cat([x + self.branch(x), x * self.mix(x).sigmoid()], 1)
        return self.head(F.adaptive_avg_pool2d(F.avg_pool2d(x, 2), 1).flatten(1))


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": noise(*X.shape, seed=seed)} for seed in range(8))

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture(scope="module")
def float_file(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("onnx") / "float.onnx"
    return exported(Residual(), (torch.from_numpy(X),), path)


def layers_of(program):
    return [node for node in model_of(program).graph.nodes if isinstance(node.op, Weighted)]


def sqnr_db(program, path):
    inputs = [noise(*X.shape, seed=seed) for seed in range(20, 24)]
    expected = np.stack([in_onnx_runtime(path, [x])[0] for x in inputs])
    error = np.stack([program(x) for x in inputs]) - expected
    return 10 * np.log10(np.square(expected).sum() / max(np.square(error).sum(), 1e-30))


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True),
    ],
)
def test_a_statically_quantized_file_runs_in_integers(
    form, activations, weights, per_channel, float_file, tmp_path
):
    path = tmp_path / "model.onnx"
    settings = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    quantization.quantize_static(float_file, path, Samples(), form, **settings)
    program = tinsmith.compile(path, X)
    assert [layer.inputs[0].dtype.value for layer in layers_of(program)] == ["int8"] * 4
    assert {layer.precision for layer in program.report.layers} == {"int8"}
    assert sqnr_db(program, path) > 35


@pytest.mark.parametrize("weights", [QuantType.QInt8, QuantType.QUInt8])
def test_a_dynamically_quantized_file_keeps_its_integer_products(weights, float_file, tmp_path):
    path = tmp_path / "model.onnx"
    quantization.quantize_dynamic(float_file, path, weight_type=weights)
    program = tinsmith.compile(path, X)
    assert {layer.inputs[1].dtype.value for layer in layers_of(program)} == {"int8"}
    assert sqnr_db(program, path) > 60


def test_a_dynamically_quantized_lstm_after_an_embedding(tmp_path):
    torch.manual_seed(0)
    model, tokens = nn.Sequential(nn.Embedding(9, 8), nn.LSTM(8, 6)), torch.tensor([[1], [7], [4]])
    quantization.quantize_dynamic(exported(model, (tokens,), tmp_path / "a"), tmp_path / "b")
    (expected, *_), inputs = in_onnx_runtime(tmp_path / "b", [tokens.numpy()]), [tokens.numpy()]
    np.testing.assert_allclose(interpreted(tmp_path / "b", inputs)[0], expected, atol=0.02)


def test_activations_of_a_type_that_we_lack_are_rounded_in_float(float_file, tmp_path):
    path = tmp_path / "model.onnx"
    settings = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt4}
    quantization.quantize_static(float_file, path, Samples(), **settings)
    assert sqnr_db(tinsmith.compile(path, X), path) > 60


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_codes_at_the_ports_stay_codes_and_keep_their_scales(dtype, tmp_path):
    text = f"""g ({dtype}[4, 8] x) => ({dtype}[4, 3] y) {{
        y = QLinearMatMul(x, x_scale, zero, w, w_scale, w_zero, y_scale, zero)
    }}"""
    scales = {"x_scale": np.float32(0.5), "w_scale": np.float32(0.01), "y_scale": np.float32(2)}
    zeros = {"zero": np.array(7, dtype), "w_zero": np.int8(0)}
    model = parsed(text, w=(noise(8, 3) * 30).astype(np.int8), **scales, **zeros)
    program = tinsmith.compile(saved(model, tmp_path))
    x = np.random.default_rng(0).integers(100, size=(4, 8)).astype(dtype)
    assert program(x).dtype == dtype
    assert np.abs(program(x).astype(int) - in_onnx_runtime(model, [x])[0]).max() <= 1
    graph = model_of(program).graph
    assert [v.type.quantization.scale for v in (*graph.inputs, *graph.outputs)] == [0.5, 2]
