"""A `.tin` that this machine has built before starts without the compiler, and is no different."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinsmith
from tests.support.stateful import ONES, frames, running_total
from tinsmith.program.built import BuiltModel


@pytest.fixture
def saved(tmp_path):
    running_total().save(tmp_path / "m.tin")
    return tmp_path / "m.tin"


@pytest.fixture
def builds(monkeypatch):
    """The files that have been built from scratch."""
    built, from_file = [], BuiltModel.from_file
    monkeypatch.setattr(BuiltModel, "from_file", lambda file: built.append(file) or from_file(file))
    return built


def test_a_warm_load_imports_no_compiler(saved):
    script = (
        "import sys, numpy, tinsmith\n"
        "print(tinsmith.load(sys.argv[1], threads=2)(numpy.ones((1, 4), 'float32')).sum())\n"
        "slow = {'tinsmith.ops', 'tinsmith.kernels', 'tinsmith.tin', 'jinja2', 'subprocess'}\n"
        "assert not slow & sys.modules.keys(), slow & sys.modules.keys()\n"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script, saved])) == 1


def test_the_state_lasts_through_the_first_report(saved, builds):
    program, original, (x, y) = tinsmith.load(saved, threads=2), running_total(), frames(2)
    view = program["total"]
    assert np.array_equal(program(x), original(x))
    saved.write_bytes(b"gone")
    assert not builds
    assert program.report.layers == original.report.layers
    assert np.array_equal(program(y), original(y))
    assert np.array_equal(view(ONES), original(ONES))
    assert len(builds) == 1


def test_other_arguments_are_built_once_more(saved, builds):
    for _ in range(2):
        assert tinsmith.load(saved, "portable")(ONES).sum() == 1
    assert len(builds) == 1
    with pytest.raises(tinsmith.InputError, match="threads is a whole number"):
        tinsmith.load(saved, "portable", threads=True)


def test_a_damaged_file_is_not_taken_for_the_one_in_the_cache(saved):
    content = bytearray(saved.read_bytes())
    content[len(content) // 2] ^= 1
    saved.write_bytes(content)
    with pytest.raises(tinsmith.InputError, match="damaged"):
        tinsmith.load(saved, threads=2)


def test_a_damaged_cache_is_built_again(saved, builds):
    for weights in Path(os.environ["TINSMITH_CACHE"]).glob("builds/*/weights.bin"):
        weights.write_bytes(bytes(weights.stat().st_size))
    (x,) = frames(1)
    assert np.array_equal(tinsmith.load(saved, threads=2)(x), running_total()(x))
    assert len(builds) == 1
