"""A streaming program gives what the whole-window model gives, for much less work a call."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tinsmith
from tests.support.tools import require_module
from tests.tin.fixture_models import Net


def dilated():
    """Causal, with skip connections, padded by F.pad in one layer and trimmed in the other."""

    def run(m, x):
        y = m.first(F.pad(x, (2, 0))).tanh()
        y = y + m.second(y)[..., :-16].relu()
        return m.last(F.max_pool1d(F.pad(y, (2, 0), value=-1), 3, 1))

    layers = nn.Conv1d(3, 8, 3), nn.Conv1d(8, 8, 3, dilation=8, padding=16), nn.Conv1d(8, 2, 1)
    return Net(run, **dict(zip(("first", "second", "last"), layers, strict=True))), (1, 3, 48)


def down_and_up():
    def run(m, x):
        return m.up(m.down(F.pad(x, (2, 0))).relu())[..., :-2] + x

    return Net(run, down=nn.Conv1d(2, 8, 4, 2), up=nn.ConvTranspose1d(8, 2, 4, 2)), (1, 2, 32)


def valid_classifier():
    stem = nn.Conv2d(1, 8, 3, (2, 1), (0, 1)), nn.BatchNorm2d(8), nn.ReLU(), nn.AvgPool2d(2)
    body = nn.Conv2d(8, 8, 3, padding=(0, 1), groups=8), nn.ReLU(), nn.Conv2d(8, 8, 1)
    return nn.Sequential(*stem, *body, nn.Flatten(), nn.Linear(8 * 10 * 3, 4)), (1, 1, 49, 6)


def cropped_skip():
    def run(m, x):
        y = m.first(x.transpose(1, 2)).relu()
        y = m.norm((m.second(y) + y[..., 2:-2]).transpose(1, 2))
        return m.gru(y)[1], y.softmax(-1), y[:, -1]

    layers = {"first": nn.Conv1d(4, 8, 3), "second": nn.Conv1d(8, 8, 5), "norm": nn.LayerNorm(8)}
    return Net(run, gru=nn.GRU(8, 4, batch_first=True), **layers), (2, 20, 4)


def spectrogram():
    def run(m, x):
        z = torch.stft(x, 100, 40, window=m.window, center=False, return_complex=True)
        return m.conv((m.bank @ z.abs() + 0.1).log()).amax(2)

    members = {"window": torch.hann_window(100), "bank": torch.rand(8, 51)}
    return Net(run, conv=nn.Conv1d(8, 4, 3), **members), (1, 830)


def made(make):
    torch.manual_seed(0)
    model, shape = make()
    return model.eval().requires_grad_(False), torch.randn(shape)


def share_of_work(program):
    (note,) = (note for note in program.report.notes if note.startswith("Streaming"))
    return float(re.search(r"\(([\d.]+)%", note)[1]) / 100


@pytest.mark.parametrize(("make", "step"), [(dilated, 1), (dilated, 4), (down_and_up, None)])
def test_a_causal_stream_equals_the_model_on_the_whole_signal(make, step):
    model, example = made(make)
    program = tinsmith.compile(model, (example,), stream_axis=2, stream_step=step)
    signal = torch.randn(*example.shape[:2], 120)
    chunks = signal.split(program.report.inputs[0].shape[2], 2)
    torch.testing.assert_close(torch.cat([program(x) for x in chunks], 2), model(signal))
    assert share_of_work(program) < 0.3


@pytest.mark.parametrize(
    ("make", "axis", "step"),
    [(valid_classifier, 2, 4), (cropped_skip, 1, 1), (spectrogram, -1, 40)],
)
def test_a_valid_stream_equals_the_model_on_the_latest_window(make, axis, step):
    model, example = made(make)
    program, window = tinsmith.compile(model, (example,), stream_axis=axis), example * 0
    for _ in range(40):
        new = torch.randn_like(example.narrow(axis, 0, step))
        window = torch.cat([window, new], axis).narrow(axis, step, example.shape[axis])
        expected = model(window)
        if make is cropped_skip:
            expected = expected[0], expected[1][:, -1:], expected[2]
        torch.testing.assert_close(program(new), expected, rtol=1e-4, atol=1e-5)
    assert share_of_work(program) < 0.4


@pytest.mark.parametrize("target", ["host", "ethos-u55-128"])
def test_a_quantized_stream_is_saved_and_verified_against_the_whole_model(target, tmp_path):
    require_module("ethosu", "tosa_tools")
    model, example = made(dilated)
    windows = torch.randn(4, *example.shape)
    program = tinsmith.compile(model, (example,), target, "int8", windows, stream_step=4)
    assert program.report.sqnr_db > 25 and len(program.report.partitions) == 1
    program.save(tmp_path / "stream.tin")
    loaded, steps = tinsmith.load(tmp_path / "stream.tin", "portable"), windows[0].split(4, 2)
    assert all(np.array_equal(loaded(x), program(x)) for x in steps)
    assert loaded.verify(model, list(steps))
    model.second.weight.neg_()
    assert not loaded.verify(model, list(steps))


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (nn.Conv1d(2, 2, 3, padding=1), {}, "pads the time axis"),
        (nn.Conv1d(2, 2, 3, 2), {"stream_step": 3}, "multiple of 6"),
        (nn.Conv1d(2, 2, 15), {"stream_step": 4}, "further than the example's window"),
        (nn.Linear(16, 2), {}, "needs the whole window"),
        (nn.Conv1d(2, 2, 3), {"stream_step": 16}, "below the window's 16"),
        (nn.Conv1d(2, 2, 3), {"stream_axis": 3}, "no such axis"),
    ],
)
def test_what_cannot_stream_is_refused_with_the_cause(layer, options, message):
    with pytest.raises(tinsmith.Error, match=message):
        tinsmith.compile(layer.eval(), (torch.randn(1, 2, 16),), **{"stream_axis": 2, **options})
