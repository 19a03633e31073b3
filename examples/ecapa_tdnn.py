"""An ECAPA-TDNN speaker model (Desplanques and others, 2020) in a16w8, with seeded random
weights and real batch statistics. The Arm targets need the `arm` extra.

    python -m examples.ecapa_tdnn [TARGET ...]
"""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor, nn

import tinsmith
from examples.common import compare, show, with_batch_statistics

BANDS = 80


def tdnn(inputs: int, outputs: int, size: int = 1, dilation: int = 1) -> nn.Sequential:
    conv = nn.Conv1d(inputs, outputs, size, padding="same", dilation=dilation)
    return nn.Sequential(conv, nn.ReLU(), nn.BatchNorm1d(outputs))


class Block(nn.Module):
    """A Res2Net block with squeeze and excitation."""

    def __init__(self, width: int, dilation: int, scale: int) -> None:
        super().__init__()
        part = width // scale
        self.enter, self.leave = tdnn(width, width), tdnn(width, width)
        self.branches = nn.ModuleList(tdnn(part, part, 3, dilation) for _ in range(scale - 1))
        self.gate = nn.Sequential(
            nn.Conv1d(width, width // 4, 1),
            nn.ReLU(),
            nn.Conv1d(width // 4, width, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        first, *others = self.enter(x).chunk(len(self.branches) + 1, 1)
        parts = [first]
        for branch, part in zip(self.branches, others, strict=True):
            parts.append(branch(part + parts[-1] if len(parts) > 1 else part))
        y = self.leave(torch.cat(parts, 1))
        return x + y * self.gate(y.mean(2, keepdim=True))


def statistics(x: Tensor, weights: Tensor | float) -> Tensor:
    """The weighted mean and standard deviation over time."""
    mean = (weights * x).sum(2, keepdim=True)
    variance = (weights * (x - mean) ** 2).sum(2, keepdim=True)
    return torch.cat([mean, variance.clamp(min=1e-4).sqrt()], 1)


class Ecapa(nn.Module):
    def __init__(self, width: int = 512, scale: int = 8, embedding: int = 192) -> None:
        super().__init__()
        self.stem = tdnn(BANDS, width, 5)
        self.blocks = nn.ModuleList(Block(width, dilation, scale) for dilation in (2, 3, 4))
        self.merge = tdnn(3 * width, 3 * width)
        self.attention = nn.Sequential(
            tdnn(9 * width, width // 4),
            nn.Tanh(),
            nn.Conv1d(width // 4, 3 * width, 1),
            nn.Softmax(2),
        )
        self.head = nn.Sequential(nn.BatchNorm1d(6 * width), nn.Conv1d(6 * width, embedding, 1))

    def forward(self, features: Tensor) -> Tensor:
        levels = [self.stem(features)]
        for block in self.blocks:
            levels.append(block(levels[-1]))
        x = self.merge(torch.cat(levels[1:], 1))
        frames = x.shape[2]
        context = statistics(x, 1 / frames).expand(-1, -1, frames)
        weights = self.attention(torch.cat([x, context], 1))
        return self.head(statistics(x, weights)).flatten(1)


def utterances(count: int, frames: int) -> Tensor:
    """Random filterbank features. Each speaker has a spectrum of their own."""
    return torch.randn(count, BANDS, 1) + torch.randn(count, BANDS, frames)


def run(model: Ecapa, frames: int, targets: Sequence[str]) -> tuple[float, bool]:
    """The SQNR on the host, and whether every target gives the host's bits."""
    model = with_batch_statistics(model, utterances(32, frames))
    unseen, *calibration = utterances(17, frames).split(1)
    programs = {
        target: tinsmith.compile(model, (calibration[0],), target, "a16w8", calibration)
        for target in ("host", *targets)
    }
    for target, program in programs.items():
        show(target, program, compare(program, model, unseen))
    on_host = programs["host"](unseen)
    exact = all(torch.equal(programs[target](unseen), on_host) for target in targets)
    print("every target gives the host's bits" if exact else "the targets differ")
    return compare(programs["host"], model, unseen), exact


if __name__ == "__main__":
    torch.manual_seed(0)
    run(Ecapa(), 200, sys.argv[1:] or ("tosa", "ethos-u85-256"))
