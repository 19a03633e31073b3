"""dynamic-int4, and the four-bit weights that a model brings, against PyTorch."""

import pytest
import torch
from torch import nn

import tinsmith
from tests.support.tools import require_module


def sqnr_db(program, model, x):
    with torch.no_grad():
        expected = model(x)
    return float(10 * (expected.square().sum() / (expected - program(x)).square().sum()).log10())


def test_calibration_makes_rounding_errors_cancel():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(100, 256), nn.ReLU(), nn.Linear(256, 128)).eval()
    *calibration, x = torch.randn(9, 128, 12) @ torch.randn(12, 100)
    plain, calibrated = (
        tinsmith.compile(model, (x,), precision="dynamic-int4", calibration=data)
        for data in (None, calibration)
    )
    assert sqnr_db(calibrated, model, x) > sqnr_db(plain, model, x) + 6 > 26
    assert calibrated.report.weight_bytes < 6.5 / 8 * sum(p.numel() for p in model.parameters())
    assert calibrated.report.warning is None


@pytest.mark.parametrize("mapping", ["SYMMETRIC", "ASYMMETRIC"])
def test_torchaos_weights_stay_four_bit(mapping):
    require_module("torchao")
    from torchao import quantization as ao

    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(200, 128), nn.Linear(128, 96)).eval()
    config = ao.IntxWeightOnlyConfig(
        weight_dtype=torch.int4, granularity=ao.PerGroup(64), mapping_type=ao.MappingType[mapping]
    )
    ao.quantize_(model, config, lambda module, _: isinstance(module, nn.Linear | nn.Embedding))
    x = torch.arange(0, 200, 20)
    program = tinsmith.compile(model, (x,))
    assert sqnr_db(program, model, x) > 110
    assert program.report.weight_bytes < 5 / 8 * 128 * (200 + 96)
    static = tinsmith.compile(model, (x,), precision="int8", calibration=[x, x + 1])
    assert {layer.precision for layer in static.report.layers} - {"float32"}
    assert sqnr_db(static, model, x) > 30


@pytest.mark.parametrize(("group", "is_noted"), [(16, True), (32, False)])
def test_the_report_says_when_torchaos_weights_are_widened(group, is_noted):
    require_module("torchao")
    from torchao import quantization as ao

    model = nn.Sequential(nn.Linear(64, 8)).eval()
    ao.quantize_(model, ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(group)))
    notes = tinsmith.compile(model, (torch.randn(1, 64),)).report.notes
    assert any("Four-bit weights are widened" in note for note in notes) == is_noted
