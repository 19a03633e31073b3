"""The wheel of a model installs with pip, and runs where there is nothing but NumPy."""

import io
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from elftools.elf.elffile import ELFFile
from torch import nn

import tinsmith
from tests.support.stateful import ONES, frames, running_total
from tests.support.tools import require_program


def run_installed(folder, script):
    """Runs Python with the wheel and NumPy alone, and with no program on its path."""
    site = folder / "site"
    (wheel,) = folder.glob("*.whl")
    install = ["install", "-q", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    environment = {"PYTHONPATH": str(site), "PATH": "", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-S", "-c", script], cwd=folder, env=environment, check=True)


def test_state_threads_entry_points_and_pickles(tmp_path):
    program, inputs = running_total(), frames(2)
    program.export(tmp_path, "net", wheel=True)
    np.savez(tmp_path / "data.npz", x=inputs, y=list(map(program, inputs)), total=program(ONES))
    script = """
import pickle, numpy as np, net
data, model = np.load("data.npz"), net.Model()
assert np.array_equal(model(data["x"][0]), data["y"][0])
model = pickle.loads(pickle.dumps(model))
assert np.array_equal(model(x=data["x"][1]), data["y"][1])
assert np.array_equal(model["total"](np.ones((1, 4), "float32")), data["total"])
model.reset()
assert np.array_equal(model(data["x"][0]), data["y"][0])
"""
    run_installed(tmp_path, script)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.embed = nn.Conv2d(3, 4, 3), nn.Embedding(5, 4)

    def forward(self, image, *, ids):
        features = self.conv(image).relu()
        return {"map": features, "scores": features.mean((2, 3)) + self.embed(ids)}


def test_a_quantized_model_is_called_as_the_module_is(tmp_path):
    image = torch.randn(1, 3, 6, 6).contiguous(memory_format=torch.channels_last)
    ids = torch.tensor([2])
    data = [{"image": image, "ids": ids}]
    program = tinsmith.compile(
        Tagger().eval(), (image,), "portable", "int8", data, example_kwargs={"ids": ids}
    )
    program.export(tmp_path, "tagger", wheel=True)
    np.savez(tmp_path / "data.npz", image=image, **program(image, ids=ids))
    script = """
import numpy as np, tagger
data, model = np.load("data.npz"), tagger.Model()
found = model(data["image"], ids=np.array([2]))
assert list(found) == ["map", "scores"] and all(np.array_equal(found[k], data[k]) for k in found)
try:
    model(data["image"], ids=np.array([5]))
except tagger.Error as error:
    assert "out of range" in str(error) and "embed" in str(error)
else:
    raise AssertionError
"""
    run_installed(tmp_path, script)


def test_new_weights_give_a_new_version_in_place_of_the_old(tmp_path):
    names = []
    for _ in range(2):
        program = tinsmith.compile(nn.Linear(2, 2).eval(), (torch.ones(1, 2),), "portable")
        (wheel,) = program.export(tmp_path, "net", wheel=True).glob("*.whl")
        names.append(wheel.name)
    assert names[0] != names[1]


def test_a_wheel_for_another_architecture_is_cross_compiled(tmp_path):
    is_x86 = platform.machine() == "x86_64"
    target, machine = ("aarch64", "aarch64") if is_x86 else ("x86-avx2", "x86_64")
    require_program(f"{machine}-linux-gnu-gcc")
    program = tinsmith.compile(nn.Linear(2, 2).eval(), (torch.ones(1, 2),), target, verify=False)
    (wheel,) = program.export(tmp_path, "net", wheel=True).glob(f"*-linux_{machine}.whl")
    library = zipfile.ZipFile(wheel).read("net/prebuilt/libentry_forward.so")
    assert ELFFile(io.BytesIO(library))["e_machine"] == f"EM_{machine.upper()}"


@pytest.mark.parametrize(
    ("target", "name", "message"),
    [("host", "json", "already has a use"), ("cortex-m4", "net", "CPU that runs Python")],
)
def test_a_wheel_that_could_not_work_is_refused(target, name, message, tmp_path):
    program = tinsmith.compile(nn.ReLU().eval(), (torch.ones(2),), target, verify=False)
    with pytest.raises(tinsmith.Error, match=message):
        program.export(tmp_path / "out", name, wheel=True)
    assert not (tmp_path / "out").exists()
