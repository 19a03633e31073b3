"""A fault that is planted in each stage is found, with its layer."""

import dataclasses
import re
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.support.programs import (
    Accumulator,
    Shout,
    classifier,
    compiled_classifier,
    pictures,
    spoil_the_c_back_end,
    spoiled,
    with_a_bad_layer,
)
from tests.support.tools import require_module
from tinsmith import api
from tinsmith.backends import offload
from tinsmith.frontends.torch.rule import RULES
from tinsmith.ir import Value
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv
from tinsmith.passes.simplify import simplify
from tinsmith.program.program import model_of
from tinsmith.tin import archive
from tinsmith.verify import checker
from tinsmith.verify.findings import Stage


def reverse_the_weights_of_mix(b, node, inputs):
    if isinstance(node.op, Conv) and node.origin.module == "mix":
        x, weight, bias = inputs
        if weight.data is not None:
            return b.add_multiple(node.op, x, Value(weight.type, weight.data[..., ::-1]), bias)
        return b.add_multiple(node.op, x, c.mul(b, weight, 2.0), bias)
    return None


@pytest.mark.parametrize("exported", [lambda x: 2 * x, lambda x: x])
def test_a_module_that_exports_differently(exported):
    class TwoFaced(nn.Module):
        def forward(self, x):
            return exported(x) if torch.compiler.is_exporting() else 3 * x

    model = classifier()
    model.gate = TwoFaced().eval()
    with pytest.raises(tinsmith.MismatchError, match=r"first in gate .*\n.*import is at fault"):
        tinsmith.compile(model, (pictures(1),))
    assert tinsmith.compile(model, (pictures(1),), verify=False).report.checked_on is None


def test_a_wrong_import_rule(monkeypatch):
    monkeypatch.setitem(RULES, "aten.tanh", lambda b, x: c.mul(b, x, 0.5))
    with pytest.raises(tinsmith.MismatchError, match=r"first in gate.*\n.*import is at fault"):
        tinsmith.compile(classifier(), (pictures(1),))


def test_a_wrong_pass(monkeypatch):
    for module in (api, checker):
        monkeypatch.setattr(
            module, "simplify", lambda graph: simplify(spoiled(graph, reverse_the_weights_of_mix))
        )
    with pytest.raises(tinsmith.MismatchError, match=r"first in mix.*\n.*pass is at fault"):
        tinsmith.compile(classifier(), (pictures(1),))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_wrong_kernel(monkeypatch, precision):
    spoil_the_c_back_end(monkeypatch, reverse_the_weights_of_mix)
    with pytest.raises(tinsmith.MismatchError, match=r"first in mix.*\n.*target is at fault"):
        tinsmith.compile(classifier(), (pictures(1),), "host", precision, pictures(4))


def test_a_wrong_layer_inside_a_region(monkeypatch):
    require_module("tosa_tools")
    sound = offload.compile_entry_points
    monkeypatch.setattr(
        offload,
        "compile_entry_points",
        lambda graphs, *rest: sound([spoiled(graphs[0], reverse_the_weights_of_mix)], *rest),
    )
    with pytest.raises(tinsmith.MismatchError, match=r"first in mix.*\n.*target is at fault"):
        tinsmith.compile(classifier(), (pictures(1),), "tosa", "int8", pictures(4))


def test_state_that_the_export_does_not_see():
    class Counting(Accumulator):
        def forward(self, x):
            result = super().forward(x)
            if not torch.compiler.is_exporting():
                self.total.add_(1)
            return result

    with pytest.raises(tinsmith.MismatchError, match="of run 1 is wrong"):
        tinsmith.compile(Counting(), (torch.ones(4),))


def test_generated_inputs_find_what_the_example_hides():
    class Clipped(nn.Module):
        def forward(self, x):
            return x.clamp(max=5 if torch.compiler.is_exporting() else 50)

    result = tinsmith.compile(Clipped(), (torch.ones(64),)).verify(Clipped())
    assert [check.fault is None for check in result.checks] == [True, True, True, False]
    assert not result


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_layer_that_changed_since_the_compile(precision):
    program, model = compiled_classifier(precision), classifier()
    assert program.verify(model, pictures(3, seed=7)).passed
    model.mix.weight.mul_(1.06)
    fault = program.verify(model).fault
    assert (fault.stage, fault.layer.origin.module) == (Stage.MODEL, "mix")


def test_an_ill_conditioned_float_model_is_not_told_to_calibrate():
    warning = dataclasses.replace(compiled_classifier().report, sqnr_db=-np.inf).warning
    assert "ill-conditioned" in warning
    assert "calibrate" not in warning


def test_data_that_has_no_codes():
    with pytest.raises(tinsmith.InputError, match=r"sample 0: .* NaN"):
        compiled_classifier("int8").verify(classifier(), pictures(2).log())


def test_another_model_altogether():
    with pytest.raises(tinsmith.InputError, match="other inputs or outputs"):
        compiled_classifier().verify(nn.ReLU().eval())


@pytest.mark.filterwarnings("ignore:The SQNR")
def test_a_layer_that_quantizes_badly():
    model = with_a_bad_layer()
    fault = tinsmith.compile(model, (pictures(1),), "host", "int8", pictures(8)).verify(model).fault
    assert fault.stage is Stage.QUANTIZATION
    assert (fault.layer.reads.module, fault.layer.origin.module) == ("shout", "last")


def test_a_bad_layer_is_named_even_if_the_outputs_hide_it():
    model = with_a_bad_layer()
    model.append(Shout(10.0).eval())
    model[-1].offset.fill_(10)
    result = tinsmith.compile(model, (pictures(1),), "host", "int8", pictures(8)).verify(model)
    assert result.passed
    assert re.search(r"keeps only .* dB in last .*\n.* from shout", str(result))


@pytest.mark.parametrize(("precision", "stage"), [("float32", "model"), ("int8", "quantization")])
def test_a_layer_whose_weights_changed_in_the_file(tmp_path, precision, stage):
    model = model_of(compiled_classifier(precision))
    changed = dataclasses.replace(model, graph=spoiled(model.graph, reverse_the_weights_of_mix))
    archive.write(tmp_path / "changed.tin", [changed])
    fault = tinsmith.load(tmp_path / "changed.tin").verify(classifier()).fault
    assert (fault.stage.value, fault.layer.origin.module) == (stage, "mix")


@pytest.mark.filterwarnings("ignore:The SQNR")
def test_a_layer_that_fails_only_on_new_data():
    class Rare(nn.Module):
        def forward(self, x):
            return x[:, 1:] + 50 * (x[:, :1] * x[:, 1:]).relu()

    torch.manual_seed(0)
    layers = OrderedDict(rare=Rare(), head=nn.Linear(16, 16))
    model, calibration = nn.Sequential(layers).eval(), torch.randn(32, 17)
    calibration[:, 0] = 0
    program = tinsmith.compile(model, (torch.zeros(1, 17),), "portable", "int8", calibration)
    assert program.verify(model), "a placeholder example is no reason to fail"
    fault = program.verify(model, torch.ones(2, 17)).fault
    assert (fault.stage, fault.layer.origin.module) == (Stage.QUANTIZATION, "rare")


def test_inputs_beyond_the_calibration():
    inputs = pictures(3) * torch.tensor([1, 10, 1]).view(3, 1, 1, 1)
    check = compiled_classifier("int8").verify(classifier(), inputs).checks[0]
    assert check.fault.stage is Stage.QUANTIZATION
    assert [(each.place, each.sample, each.samples) for each in check.saturated[:1]] == [
        ("the input input", 1, 1)
    ]
    assert check.saturated[1].place.startswith("stem")


def test_the_outputs_of_a_device(tmp_path):
    program, inputs = compiled_classifier("int8"), pictures(3)
    real = np.concatenate([program(x.numpy()) for x in inputs.split(1)])
    codes = model_of(program).graph.outputs[0].type.encode(real)
    np.save(tmp_path / "real.npy", real)
    codes.tofile(tmp_path / "codes.bin")
    for outputs in (codes, tmp_path / "real.npy", tmp_path / "codes.bin"):
        assert program.verify(inputs=inputs, outputs=outputs)
    codes[2, 4] ^= 1
    fault = program.verify(inputs=inputs, outputs=codes).fault
    assert fault.stage is Stage.DEVICE
    assert "of run 2 is wrong: 1 of 10 elements differ; at [0, 4]" in fault.detail
    with pytest.raises(tinsmith.InputError, match=r"has 30 bytes.* 10 bytes for each run"):
        program.verify(inputs=inputs[:2], outputs=tmp_path / "codes.bin")
