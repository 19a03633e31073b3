"""Trains a classifier of waveforms, and exports it as C for a Cortex-M4."""

import argparse
from pathlib import Path

import torch
from torch import nn

import tinsmith

LENGTH = 64


def waves(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy square waves, triangle waves and plain noise, and which of the three each is."""
    periods = torch.empty(count, 1).uniform_(10, 24)
    phases = (torch.arange(LENGTH) / periods + torch.rand(count, 1)) % 1
    square, triangle = torch.where(phases < 0.5, 1.0, -1.0), 4 * (phases - 0.5).abs() - 1
    shapes = torch.stack([square, triangle, 2 * torch.rand(count, LENGTH) - 1])
    labels = torch.randint(3, (count,))
    signals = shapes[labels, torch.arange(count)] + 0.05 * torch.randn(count, LENGTH)
    return signals[:, None], labels


def trained() -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv1d(1, 8, 5, stride=2), nn.ReLU()),
        *(nn.Conv1d(8, 16, 3), nn.ReLU()),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(16, 3)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(200):
        signals, labels = waves(48)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(signals), labels).backward()
        optimizer.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    calibration = waves(64)[0].split(1)
    program = tinsmith.compile(
        trained(), (calibration[0],), "cortex-m4", precision="int8", calibration=calibration
    )
    print(program.report)
    program.export(folder, name="waves")


if __name__ == "__main__":
    main()
