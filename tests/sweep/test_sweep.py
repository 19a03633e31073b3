import dataclasses
import itertools

import numpy as np
import pytest

import tinsmith
from tests.support.programs import spoil_the_c_back_end
from tests.support.tools import require
from tinsmith.ir import DType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Binary, BinaryFunction
from tinsmith.ops.pooling import AveragePool
from tinsmith.ops.reduction import ArgReduce, TopK
from tinsmith.program.availability import survey
from tinsmith.quantize import tabulate
from tinsmith.sweep import search
from tinsmith.sweep.cases import random_cases
from tinsmith.sweep.search import Sweep
from tinsmith.sweep.steps import STEPS


def test_cases_are_seeded_and_reach_every_step():
    cases = list(itertools.islice(random_cases(0, list(STEPS)), 250))
    assert cases[:5] == list(itertools.islice(random_cases(0, list(STEPS)), 5))
    assert {name for case in cases for name in case.names} == STEPS.keys()


@pytest.mark.parametrize(
    ("target", "precision"),
    [
        ("host", "float32"),
        ("cortex-m4", "int8"),
        ("tosa", "a16w8"),
        ("ethos-u55-128", "int8"),
        ("qnn-sm8650", "float16"),
        ("pto", "float32"),
    ],
)
def test_a_quick_sweep_of_each_kind_of_target(target, precision):
    require(next(entry.runs for entry in survey() if entry.name == target), f"a tool for {target}")
    found = Sweep(target, precision).run(6)
    assert (found.right, found.failures) == (6, ())


def first_failure(monkeypatch, precision, step):
    monkeypatch.setattr(search, "_MOST_SHRINKING_TRIES", 2)
    monkeypatch.setattr(search, "_BATCH", 1)
    (failure,) = Sweep("portable", precision).run(12, only=[step], most_failures=1).failures
    assert failure.steps == (step,)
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
    failure = first_failure(monkeypatch, "float32", "average_pool")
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
