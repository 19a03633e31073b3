"""A fork, a pickle or a deep copy of a program goes on from its state, and apart from it."""

import copy
import multiprocessing
import pickle
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import tinsmith
from tests.support.stateful import ONES, WIDTH, RunningTotal, frames, running_total
from tests.support.tools import require, require_module

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
COPIES = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deep", "pickle"]
)


def in_pytorch(inputs):
    model = RunningTotal(WIDTH)
    with torch.no_grad():
        return [model(torch.from_numpy(x)).numpy() for x in inputs]


@COPIES
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_copy_goes_on_from_the_same_state_by_itself(duplicate, is_loaded, tmp_path):
    program, inputs = running_total(), frames(3)
    if is_loaded:
        program.save(tmp_path / "m.tin")
        program = tinsmith.load(tmp_path / "m.tin", threads=2)
        (tmp_path / "m.tin").unlink()
    program(inputs[0])
    other = duplicate(program)
    for each in (other, program):
        found = [each(x) for x in inputs[1:]]
        np.testing.assert_allclose(found, in_pytorch(inputs)[1:], atol=1e-4)
    other.reset()
    np.testing.assert_allclose(other(inputs[0]), in_pytorch(inputs)[0], atol=1e-4)
    assert other.report.arena_bytes == program.report.arena_bytes
    assert other.report.checked_on == program.report.checked_on


@COPIES
def test_views_that_are_copied_together_still_share_their_state(duplicate):
    program, (x,) = running_total(), frames(1)
    add, total = duplicate((program["forward"], program["total"]))
    assert np.array_equal(add(x)[:, :4], 2 * total(ONES))
    assert np.array_equal(program["total"](ONES), ONES / 4)
    with pytest.raises(tinsmith.InputError, match="expected float32 of shape"):
        total(x)


@COPIES
def test_a_simulated_program_keeps_both_of_its_states(duplicate):
    program, (x, y) = running_total("cortex-m4", "int8", 1, 8), frames(2, 8)
    require("QEMU" in program.report.checked_on, "the Cortex-M simulator")
    program(x)
    program.reference(y)
    other = duplicate(program)
    assert np.array_equal(other(ONES), program(ONES))
    assert np.array_equal(other.reference(ONES), program.reference(ONES))
    assert not np.array_equal(other(ONES), other.reference(ONES))


def test_a_program_on_an_accelerator_keeps_its_state():
    require_module("tosa_tools")
    x, y = frames(2, 8)
    program = tinsmith.compile(RunningTotal(8).eval(), (torch.from_numpy(x),), "tosa")
    program(x)
    assert np.array_equal(pickle.loads(pickle.dumps(program))(y), program(y))


def test_a_fork_waits_for_the_run_of_another_thread():
    """The total converges for a fixed input, unless a fork catches it half written."""
    program, (x,) = running_total(), frames(1)
    settled = [program(x) for _ in range(40)][-1]
    context, stop = multiprocessing.get_context("fork"), threading.Event()

    def keep_running():
        while not stop.is_set():
            program(x)

    def check():
        assert np.array_equal(program(x), settled)

    thread = threading.Thread(target=keep_running)
    thread.start()
    children = [context.Process(target=check, daemon=True) for _ in range(8)]
    try:
        for child in children:
            child.start()
    finally:
        stop.set()
        thread.join()
    for child in children:
        child.join(30)
        assert child.exitcode == 0


class Features(Dataset):
    def __init__(self, program):
        self.program, self.inputs = program, frames(4)

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        self.program.reset()
        return self.program(torch.from_numpy(self.inputs[index]))


def test_the_workers_of_a_data_loader_run_a_program():
    data = Features(running_total())
    expected = torch.stack([data[index] for index in range(4)])
    loader = DataLoader(data, 2, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert torch.equal(torch.cat(list(loader)), expected)


def test_a_spawned_process_runs_a_program():
    program, (x, y) = running_total(), frames(2)
    program(x)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.apply_async(program, (y,)).get(120)
    assert np.array_equal(found, program(y))
