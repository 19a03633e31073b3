"""Models from torchao's PT2E flow compile to integers with their own scales."""

import numpy as np
import pytest
import torch
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

import tinsmith
from tinsmith.frontends.torch import import_model
from tinsmith.ops.contraction import Weighted
from tinsmith.passes.simplify import simplify
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.precision import Precision
from tinsmith.verify.comparison import sqnr_db

SHAPE = (4, 3, 12, 12)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.head = nn.Linear(8, 10)

    def forward(self, x):
        x = self.stem(x)
        x = nn.functional.max_pool2d(x + self.depthwise(x), 2)
        return self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


def signed(**settings):
    return xnnpack.XNNPACKQuantizer().set_global(
        xnnpack.get_symmetric_quantization_config(**settings)
    )


def unsigned():
    return x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())


def converted(quantizer, training=False):
    torch.manual_seed(0)
    exported = torch.export.export(Net().train(training), (torch.randn(SHAPE),)).module()
    prepared = (prepare_qat_pt2e if training else prepare_pt2e)(exported, quantizer)
    for _ in range(4):
        prepared(torch.randn(SHAPE))
    model = convert_pt2e(prepared)
    return move_exported_model_to_eval(model) if training else model


def recorded_scales(model):
    calls = [n for n in model.graph.nodes if "dequantize_per_tensor" in str(n.target)]
    return {node.args[1] for node in calls}


@pytest.mark.parametrize(
    ("quantizer", "training"),
    [
        (lambda: signed(is_per_channel=True), False),
        (lambda: signed(is_per_channel=False), False),
        (lambda: signed(is_per_channel=True, is_qat=True), True),
    ],
    ids=["per-channel", "per-tensor", "trained"],
)
def test_every_layer_is_integer_with_the_models_scales(quantizer, training):
    model, x = converted(quantizer(), training), torch.randn(SHAPE)
    result = quantize(simplify(import_model(model, (x,)).graph), Precision.FLOAT32)
    graph = result.graph
    assert {layer.precision for layer in result.layers} == {"int8"}
    activations = [node.inputs[0] for node in graph.nodes if isinstance(node.op, Weighted)]
    scales = {value.type.quantization.scale for value in (*activations, *graph.outputs)}
    assert len(scales) == 4
    assert scales <= recorded_scales(model)

    program = tinsmith.compile(model, (x,), precision="int8")
    step = graph.outputs[0].type.quantization.scale
    assert np.abs(program(x).numpy() - model(x).detach().numpy()).max() < 1.5 * step


@pytest.mark.parametrize(
    "quantizer",
    [unsigned, lambda: signed(is_per_channel=True, is_dynamic=True)],
    ids=["uint8", "dynamic"],
)
def test_other_schemes_give_what_the_model_gives(quantizer):
    model, x = converted(quantizer()), torch.randn(SHAPE)
    program = tinsmith.compile(model, (x,))
    assert sqnr_db(model(x).detach().numpy(), program(x).numpy()) > 45
