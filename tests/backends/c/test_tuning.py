"""Tuning is tested against a made-up clock, so that no test depends on real times."""

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tinsmith.backends.c.native import NativeExecutable
from tinsmith.errors import InputError


def _model():
    torch.manual_seed(0)
    layers = nn.Conv2d(32, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)
    return nn.Sequential(*layers).eval().requires_grad_(False), torch.randn(1, 32, 8, 8)


def _answers(program):
    return dict(program._instance.built.entries[0].executable.plan.machine.choices.answers)


@pytest.fixture
def timed_plans(monkeypatch, tmp_path):
    """The first layer gains by each second candidate, and all others lose by any change."""
    monkeypatch.setenv("TINSMITH_CACHE", str(tmp_path / "cache"))
    plans = []

    def time_layers(executable, inputs):
        plans.append(plan := executable.plan)
        seconds = dict.fromkeys((layer.likeness for layer in plan.layers), 1.0)
        for question, rank in plan.machine.choices.answers.items():
            gains = question.layer == plan.layers[0].likeness and rank == 1
            seconds[question.layer] *= 0.5 if gains else 2
        return np.array([[seconds[layer.likeness] for layer in plan.layers]])

    monkeypatch.setattr(NativeExecutable, "time_layers", time_layers)
    return plans


def test_tuning_keeps_only_the_faster_candidates_and_remembers_them(timed_plans, tmp_path):
    model, x = _model()
    program = tinsmith.compile(model, (x,), tune=True)
    answers, first = _answers(program), timed_plans[0].layers[0].likeness
    assert answers
    assert {(question.layer, rank) for question, rank in answers.items()} == {(first, 1)}
    assert len({q.layer for q in timed_plans[0].machine.choices.asked}) > 1
    torch.testing.assert_close(program(x), model(x))
    assert f"in {len(answers)} of" in " ".join(program.report.notes)

    timed_plans.clear()
    program.save(tmp_path / "model.tin")
    assert _answers(tinsmith.load(tmp_path / "model.tin")) == answers
    assert not _answers(tinsmith.load(tmp_path / "model.tin", "cortex-m4", verify=False))
    assert not timed_plans


def test_nothing_is_timed_unless_asked(timed_plans):
    model, x = _model()
    assert not _answers(tinsmith.compile(model, (x,), verify=False))
    assert not timed_plans


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "cortex-m4"}, "cannot run cortex-m4"),
        ({"target": "tosa"}, "cannot run tosa"),
        ({"max_flash_bytes": 10_000}, "max_flash_bytes"),
        ({"example_inputs": None, "entry_points": {"a": (), "b": ()}}, "only one"),
    ],
)
def test_what_cannot_be_tuned_is_refused(options, cause):
    model, x = _model()
    with pytest.raises(InputError, match=cause):
        tinsmith.compile(model, **{"example_inputs": (x,), **options}, tune=True)
