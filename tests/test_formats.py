import warnings

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import tinsmith
from tests.support.programs import classifier, pictures
from tests.support.tools import require_module


def exported(path):
    with path.open("wb") as file:
        torch.export.save(torch.export.export(nn.Linear(2, 2), (torch.ones(2),)), file)


def cut_off(path):
    exported(path)
    path.write_bytes(path.read_bytes()[:-100])


def with_a_flipped_weight(path):
    model = nn.Linear(2, 2)
    with path.open("wb") as file:
        torch.export.save(torch.export.export(model, (torch.ones(2),)), file)
    weights = model.weight.detach().numpy()
    path.write_bytes(path.read_bytes().replace(weights.tobytes(), (-weights).tobytes()))


def onnx_model(path):
    require_module("onnx")
    from onnx import helper

    path.write_bytes(helper.make_model(helper.make_graph([], "g", [], [])).SerializeToString())


def old_checkpoint(path):
    torch.save(nn.Linear(2, 2).state_dict(), path, _use_new_zipfile_serialization=False)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: torch.save(nn.Linear(2, 2).state_dict(), path), "state_dict.*export.save"),
        (old_checkpoint, "state_dict.*export.save"),
        (lambda path: safetensors.numpy.save_file({"w": np.ones(2)}, path), "safetensors"),
        (
            lambda path: torch.jit.script(nn.Linear(2, 2)).save(str(path)),
            "TorchScript.*export.save",
        ),
        (onnx_model, "damaged: it has no outputs"),
        (
            lambda path: path.write_bytes(b"\x1c\0\0\0TFL3" + bytes(40)),
            "damaged, or from an older version of TFLite",
        ),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "lfs pull"),
        (cut_off, "cut off"),
        (with_a_flipped_weight, "damaged.*weight"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: None, "No such file"),
    ],
)
def test_a_wrong_model_file_is_recognised_whatever_its_name(tmp_path, write, message):
    write(tmp_path / "model.pt2")
    with pytest.raises(tinsmith.InputError, match=f"(?s){message}"):
        tinsmith.compile(tmp_path / "model.pt2")


def test_an_export_and_a_tin_are_told_apart(tmp_path):
    exported(tmp_path / "a")
    with pytest.raises(tinsmith.InputError, match="Compile it first"):
        tinsmith.load(tmp_path / "a")
    tinsmith.compile(tmp_path / "a").save(tmp_path / "b")
    with pytest.raises(tinsmith.InputError, match=r"tinsmith\.load"):
        tinsmith.compile(tmp_path / "b")


def test_a_loaded_object_that_is_no_model_is_named():
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(classifier(), pictures(1))
    for model, name in ((classifier().state_dict(), "state_dict"), (traced, "TorchScript")):
        with pytest.raises(tinsmith.InputError, match=rf"(?s){name}.*torch\.export\.save"):
            tinsmith.compile(model, (pictures(1),))
