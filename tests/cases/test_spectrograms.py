"""Spectrograms match PyTorch, and take little flash however long the signal is."""

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.support.boards import require_tools
from tinsmith.targets.cpu import CORTEX_M4


class Spectrogram(nn.Module):
    def __init__(self, finish, size=400, hop=160, center=True):
        super().__init__()
        self.finish, self.settings = finish, {"n_fft": size, "hop_length": hop, "center": center}
        self.register_buffer("window", torch.hann_window(size))
        bins = torch.arange(size // 2 + 1)
        self.register_buffer("bank", (1 - (bins - 5 * torch.arange(40)[:, None]).abs() / 5).relu())
        self.eval()

    def forward(self, x):
        return self.finish(
            self, torch.stft(x, window=self.window, return_complex=True, **self.settings)
        )


def mel(m, spectrum):
    return m.bank @ spectrum.abs().square()


def filtered(m, spectrum):
    return torch.istft(spectrum * m.bank[3, :, None], window=m.window, **m.settings)


@pytest.mark.parametrize(
    ("finish", "size", "hop"),
    [(mel, 400, 160), (filtered, 40, 16), (filtered, 22, 7), (mel, 134, 134)],
)
def test_stft_and_istft_match_pytorch(finish, size, hop):
    model, (example, x) = Spectrogram(finish, size, hop), torch.randn(2, 2, 700)
    expected = model(x)
    torch.testing.assert_close(
        tinsmith.compile(model, (example,))(x),
        expected,
        rtol=1e-4,
        atol=1e-5 * expected.abs().max(),
    )


def test_a_second_of_mel_features_takes_under_30_kb_of_flash():
    require_tools(CORTEX_M4)
    report = tinsmith.compile(Spectrogram(mel), (torch.randn(1, 16000),), "cortex-m4").report
    assert report.code_bytes + report.weight_bytes < 30_000 and report.sqnr_db > 100


@pytest.mark.parametrize("precision", ["int8", "a16w8"])
def test_a_quantized_filter_bank_skips_its_zeros(precision):
    bank = Spectrogram(mel).bank
    layer = nn.Linear(201, 40).eval().requires_grad_(False)
    layer.weight.copy_(bank)
    data = torch.rand(8, 3, 201) + 0.5
    program = tinsmith.compile(layer, (data[0],), precision=precision, calibration=data)
    assert program.report.weight_bytes < bank.numel() // 3
    assert np.array_equal(program(data[1]), program.reference(data[1]))
