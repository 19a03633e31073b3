import dataclasses
import itertools

import numpy as np
import pytest

import tinsmith
from tests.support.programs import spoil_the_c_back_end
from tests.support.tools import require
from tinsmith.backends.availability import survey
from tinsmith.ir import DType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import Binary, BinaryFunction
from tinsmith.ops.pooling import AveragePool
from tinsmith.ops.reduction import ArgReduce, TopK
from tinsmith.quantize import tabulate
from tinsmith.sweep import search
from tinsmith.sweep.cases import random_cases
from tinsmith.sweep.search import sweep
from tinsmith.sweep.steps import STEPS


def test_cases_are_seeded_and_reach_every_step():
    cases = list(itertools.islice(random_cases(0, list(STEPS)), 250))
    assert cases[:5] == list(itertools.islice(random_cases(0, list(STEPS)), 5))
    assert {name for case in cases for name in case.names} == STEPS.keys()


@pytest.mark.parametrize(
    ("precision", "targets"),
    [
        ("float32", ["host", "pto", "linx"]),
        ("int8", ["portable", "cortex-m4", "riscv64-v", "wasm32", "tosa", "ethos-u55-128"]),
        ("int8", ["qnn-sm8650"]),
    ],
)
def test_a_quick_sweep_of_each_kind_of_target(precision, targets, request):
    if "qnn-sm8650" in targets:
        request.getfixturevalue("qnn_simulator")
    for entry in survey():
        require(entry.runs or entry.name not in targets, f"a tool for {entry.name}")
    found = sweep(targets, precision, 6)
    assert [(each.right, each.failures) for each in found] == [(6, [])] * len(targets)


def first_failure(monkeypatch, precision, *steps):
    monkeypatch.setattr(search, "_MOST_SHRINKING_TRIES", 3)
    monkeypatch.setattr(search, "_BATCH", 2)
    (found,) = sweep(["portable"], precision, 12, only=steps, most_failures=1)
    (failure,) = found.failures
    assert failure.steps == steps[:1]
    return failure


def test_it_finds_a_zeroed_table(monkeypatch):
    monkeypatch.setattr(tabulate, "trace", lambda curve, knots: np.zeros_like(knots))
    failure = first_failure(monkeypatch, "a16w8", "activation")
    assert "0.0 dB" in failure.message
    with pytest.raises(AssertionError), pytest.warns(UserWarning, match="SQNR"):
        exec(failure.script, {})


def test_it_finds_a_wrong_pooling_divisor(monkeypatch):
    def ignore_the_divisor(b, node, inputs):
        if isinstance(node.op, AveragePool):
            whole = int(np.prod(node.op.window.size))
            return b.add_multiple(dataclasses.replace(node.op, divisor=whole), *inputs)
        return None

    spoil_the_c_back_end(monkeypatch, ignore_the_divisor)
    failure = first_failure(monkeypatch, "float32", "average_pool", "activation")
    with pytest.raises(tinsmith.MismatchError, match=r"F\.avg_pool|AveragePool"):
        exec(failure.script, {})
    monkeypatch.undo()
    exec(failure.script, {})


def test_it_finds_a_misread_index_width(monkeypatch):
    def leave_the_high_half_unwritten(b, node, inputs):
        if isinstance(node.op, TopK | ArgReduce):
            *values, indices = b.add_multiple(node.op, *inputs)
            high = constant(np.full((1,) * indices.rank, 32), DType.INT64)
            return *values, c.add(
                b, indices, b.add(Binary(BinaryFunction.SHIFT_LEFT), indices, high)
            )
        return None

    spoil_the_c_back_end(monkeypatch, leave_the_high_half_unwritten)
    failure = first_failure(monkeypatch, "float32", "indices")
    assert "[TopK]" in failure.message or "[ArgReduce]" in failure.message


def test_a_fault_that_takes_two_cases_gets_a_script_of_both(monkeypatch):
    def negate_the_second_model(b, node, inputs):
        if node.origin.module.startswith(("models.1", "1.")) and isinstance(node.op, Linear):
            return (c.mul(b, b.add(node.op, *inputs), -1.0),)
        return None

    spoil_the_c_back_end(monkeypatch, negate_the_second_model)
    monkeypatch.setattr(search, "_MOST_SHRINKING_TRIES", 0)
    (found,) = sweep(["portable"], "float32", 2, seed=1, only=["linear"])
    (failure,) = found.failures
    with pytest.raises(tinsmith.MismatchError):
        exec(failure.script, {})
