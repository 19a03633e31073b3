import copy
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.support.eager import Function, assert_same
from tests.support.programs import (
    Accumulator,
    classifier,
    compiled_classifier,
    pictures,
    with_a_bad_layer,
)
from tinsmith.targets import host
from tinsmith.verify.comparison import sqnr_db

Pair = namedtuple("Pair", ["scaled", "best"])


def test_tensors_give_tensors_and_arrays_give_arrays():
    program, x = compiled_classifier(), pictures(1, seed=5)
    expected = classifier()(x)
    strided = torch.stack([x, x], -1)[..., 0]
    for call in (program, program.reference):
        for given in (
            x,
            strided,
            x.to(memory_format=torch.channels_last),
            x.clone().requires_grad_(),
        ):
            assert_same(call(given), expected)
        result = call(x.numpy())
        assert type(result) is np.ndarray
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_a_result_is_not_overwritten_by_the_next_call():
    program = compiled_classifier()
    first = program(pictures(1, seed=1))
    kept = first.clone()
    program(pictures(1, seed=2))
    assert torch.equal(first, kept)


def test_structure_and_keywords_survive_a_save(tmp_path):
    class Model(nn.Module):
        def forward(self, parts, *, gain):
            x = parts["left"] + parts["right"][0]
            return {"pair": Pair(x * gain, x.argmax()), "positive": [x > 0]}

    parts, gain = {"left": torch.randn(5), "right": (torch.randn(5),)}, torch.tensor(2.0)
    program = tinsmith.compile(Model(), (parts,), example_kwargs={"gain": gain})
    program.save(tmp_path / "m.tin")
    for each in (program, tinsmith.load(tmp_path / "m.tin")):
        assert_same(each(parts, gain=gain + 1), Model()(parts, gain=gain + 1))
        assert each.verify(Model())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), "expected 1 input"),
        ((pictures(1), pictures(1)), "expected 1 input"),
        ((pictures(2),), r"\(1, 3, 8, 8\).*\(2, 3, 8, 8\)"),
        ((pictures(1).double(),), "float32.*float64"),
        (("text",), "a tensor or an array"),
    ],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(tinsmith.InputError, match=message):
        compiled_classifier()(*inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cortex_m4"}, "Did you mean cortex-m4"),
        ({"precision": "int4"}, "precisions are float32"),
        ({"precision": "int8"}, "calibration"),
        ({"threads": 0}, "threads"),
        ({"max_ram_bytes": "1k"}, "max_ram_bytes"),
        ({"min_sqnr_db": float("nan")}, "min_sqnr_db"),
        ({"target_options": {"memory_mode": "x"}}, "no target option 'memory_mode'"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(tinsmith.InputError, match=message):
        tinsmith.compile(nn.ReLU().eval(), (torch.ones(2),), **options)


def test_state_starts_fresh_and_only_calls_change_it():
    model, x = Accumulator(), torch.arange(4.0)
    program, eager = tinsmith.compile(model, (x,)), copy.deepcopy(model)
    assert torch.equal(model.total, torch.ones(4))
    for _ in range(2):
        expected = eager(x)
        assert_same(program(x), expected)
        assert_same(program.reference(x), expected)
        program.profile(x)
        assert program.verify(model)
    program.reset()
    assert_same(program(x), Accumulator()(x))
    assert_same(program.reference(x), Accumulator()(x))


def test_later_training_does_not_change_a_program():
    model, x = nn.Linear(4, 4).eval().requires_grad_(False), torch.randn(1, 4)
    program, expected = tinsmith.compile(model, (x,)), model(x)
    model.weight.zero_()
    assert_same(program.reference(x), expected)


def test_threads_can_share_a_program():
    program, inputs = compiled_classifier(), pictures(200).split(1)
    with ThreadPoolExecutor(4) as pool:
        assert_same(torch.cat(list(pool.map(program, inputs))), classifier()(torch.cat(inputs)))


def test_the_report_of_a_quantized_model_is_true():
    program, inputs = compiled_classifier("int8"), pictures(16)
    actual = torch.cat([program(x) for x in inputs.split(1)])
    assert torch.equal(actual[:1], program.reference(inputs[:1]))
    report = program.report
    assert report.sqnr_db == pytest.approx(sqnr_db(classifier()(inputs), actual), abs=1)
    assert {"stem", "head"} <= {layer.origin.module for layer in report.layers}
    assert [part.target for part in report.partitions] == [report.target]
    assert max(report.live_bytes) <= report.arena_bytes < compiled_classifier().report.arena_bytes
    assert 0 < program.profile().stack_bytes <= report.stack_bytes


def test_poor_accuracy_warns_with_the_layer():
    with pytest.warns(UserWarning, match=r"lose most:\n.* dB in last.*\n.* comes from shout"):
        tinsmith.compile(with_a_bad_layer(), (pictures(1),), "host", "int8", pictures(8))


def test_a_target_that_cannot_run_here_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(host, "can_run", lambda target: target.name == "portable")
    program = tinsmith.compile(Function(torch.relu), (torch.randn(4),), "x86-avx512")
    assert "only the interpreter" in program.report.checked_on
    assert (program.export(tmp_path) / "model.h").exists()


def test_loading_and_running_need_no_torch(tmp_path):
    compiled_classifier("int8").save(tmp_path / "m.tin")
    script = (
        "import sys, tinsmith\n"
        "assert 'numpy' not in sys.modules\n"
        "import numpy\n"
        "program = tinsmith.load(sys.argv[1], 'portable')\n"
        "assert program(numpy.ones((1, 3, 8, 8), 'float32')).shape == (1, 10)\n"
        "assert 'portable' in program.report.checked_on\n"
        "assert 'torch' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.tin"], check=True)
