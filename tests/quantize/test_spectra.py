"""A spectrogram in front of an int8 network."""

import torch
from torch import nn

import tinsmith


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("bank", torch.rand(17, 6) ** 4)
        self.head = nn.Linear(6, 8)

    def forward(self, frames):
        power = torch.fft.rfft(frames * torch.hann_window(32)).abs().square()
        return self.head((power @ self.bank + 1e-6).log())


def test_quiet_and_loud_sounds_both_survive_plain_int8():
    torch.manual_seed(0)
    sounds = [(torch.randn(4, 32) * level,) for level in torch.logspace(-2, 0, 16)]
    report = tinsmith.compile(Listener().eval(), sounds[0], "portable", "int8", sounds).report
    assert [layer.precision for layer in report.layers if layer.origin.module == "head"] == ["int8"]
    assert report.sqnr_db > 30
