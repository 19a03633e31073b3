"""An ONNX file's symbolic sizes may vary from call to call, within the bounds that are stated."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import tinsmith
from tinsmith.cli import app


class Encoder(nn.Module):
    """Its export computes shapes, positions and a mask from the length."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 8), nn.Embedding(20, 8)
        self.heads, self.norm = nn.Linear(8, 24), nn.LayerNorm(8)
        self.conv, self.gru = nn.Conv1d(8, 6, 3, 2, 1), nn.GRU(6, 4, bidirectional=True)

    def forward(self, ids, mask):
        batch, length = ids.shape
        x = self.words(ids) + self.places(torch.arange(length)) + self.places.weight[:length]
        q, k, v = self.heads(x).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        seen = mask[:, None, None].expand(batch, 1, length, length) > 0
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, seen)
        x = self.norm(x + mixed.transpose(1, 2).reshape(batch, -1, 8))
        steps = nn.functional.max_pool1d(self.conv(x.transpose(1, 2)), 3, 1, 1)
        picked = x.gather(1, (ids % length)[..., None].expand(batch, length, 8))
        return x.flip(1) + picked, x.mean(1), *self.gru(steps.permute(2, 0, 1))


def call(batch, length):
    random = np.random.default_rng(length)
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    return random.integers(0, 50, (batch, length)), mask.astype(np.int64)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path, axes = tmp_path_factory.mktemp("varying") / "encoder.onnx", {0: "batch", 1: "length"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Encoder().eval(),
            tuple(map(torch.from_numpy, call(2, 5))),
            path,
            input_names=["ids", "mask"],
            dynamic_axes={"ids": axes, "mask": axes},
            dynamo=False,
        )
    return path


def assert_matches(program, path, ids, mask):
    expected = onnxruntime.InferenceSession(path).run(None, {"ids": ids, "mask": mask})
    for actual, right in zip(program(ids, mask), expected, strict=True):
        np.testing.assert_allclose(actual, right, atol=2e-5, strict=True)


def test_symbolic_sizes_vary_by_their_names(path):
    shapes = {"batch": "1..3", "ids": {1: torch.export.Dim("tokens", max=20)}}
    program = tinsmith.compile(path, call(2, 5), dynamic_shapes=shapes)
    for size in (1, 1), (3, 20), (2, 7), (1, 12):
        assert_matches(program, path, *call(*size))
    with pytest.raises(tinsmith.InputError, match=r"ids: axis 1 has 21.*tokens.*1 to 20"):
        program(*call(1, 21))


def test_the_command_line_compiles_and_runs_other_sizes(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, length in ("example", 5), ("other", 11):
        np.savez(name, **dict(zip(("ids", "mask"), call(1, length), strict=True)))
    commands = (
        f"compile {path} -o a.tin --example-inputs example.npz --dynamic-shapes ids:1=1..20",
        "run a.tin -i other.npz -o results.npz",
        f"verify a.tin --against {path}",
    )
    for command in commands:
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert next(iter(np.load("results.npz").values())).shape == (1, 11, 8)
    assert_matches(tinsmith.load("a.tin"), path, *call(1, 20))


def test_coordinates_count_from_the_real_end(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 18]>
        pick (float[n, m] x, int64[k, 2] at) => (float[k] y) { y = GatherND(x, at) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "pick.onnx")
    x, at = np.arange(12, dtype=np.float32).reshape(3, 4), np.array([[0, -1], [-1, 0], [0, 0]])
    program = tinsmith.compile(path, (x, at), dynamic_shapes=dict.fromkeys("nmk", "1..6"))
    assert program(x[:2, :3], at[:2]).tolist() == [2, 4]
    with pytest.raises(tinsmith.InputError, match="out of range"):
        program(x, np.array([[0, 4]]))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"time": "1..9"}, "should have entries for"), ({"length": "1..4"}, "axis 1 has 5")],
)
def test_sizes_that_do_not_fit_the_file_are_refused(path, shapes, message):
    with pytest.raises(tinsmith.InputError, match=message):
        tinsmith.compile(path, call(1, 5), dynamic_shapes=shapes)
