"""Kinds of graph that can have any size. Each strains another part of a compiler."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

WIDTH = 8
SHAPE = (1, WIDTH, 4, WIDTH)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return (x + super().forward(x)).tanh()


class Branches(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class Skips(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        levels = [x := layer(x).tanh() for layer in self]
        for level in reversed(levels):
            x = (x + level).tanh()
        return x


class Gate(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x + 0.01 * x.sigmoid()


class Delay(nn.Linear):
    def __init__(self) -> None:
        super().__init__(WIDTH, WIDTH)
        self.register_buffer("last", torch.zeros(SHAPE))

    def forward(self, x: Tensor) -> Tensor:
        y = (super().forward(x) + self.last).tanh()
        self.last.copy_(x)
        return y


def perceptrons(nodes: int) -> nn.Module:
    """Every block has a width of its own, so no two share their kernels."""
    return nn.Sequential(
        *(
            Residual(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, n), nn.GELU(), nn.Linear(n, WIDTH))
            for n in range(WIDTH, WIDTH + nodes // 6)
        )
    )


def _convolution() -> nn.Module:
    return nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU())


KINDS: dict[str, Callable[[int], nn.Module]] = {
    "perceptrons": perceptrons,
    "convolutions": lambda nodes: nn.Sequential(
        *(Residual(_convolution()) for _ in range(nodes // 5))
    ),
    "branches": lambda nodes: Branches(_convolution() for _ in range(nodes // 3)),
    "skips": lambda nodes: Skips(nn.Linear(WIDTH, WIDTH) for _ in range(nodes // 4)),
    "elementwise": lambda nodes: nn.Sequential(*(Gate() for _ in range(nodes // 3))),
    "states": lambda nodes: nn.Sequential(*(Delay() for _ in range(nodes // 4))),
}
