"""A small model with state and two entry points, whose layers are large enough for threads."""

import functools

import numpy as np
import torch
from torch import nn

import tinsmith

WIDTH = 520
"""Makes a float `.tin` just large enough for the build cache to keep its libraries."""


class RunningTotal(nn.Module):
    """`forward` adds to a running total, and `total` only reads it."""

    def __init__(self, width):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(width, width)
        self.register_buffer("sum", torch.full((1, width), 0.25))

    def forward(self, x):
        self.sum.copy_(0.5 * self.sum + self.layer(x).tanh())
        return self.sum * 2

    def total(self, scale):
        return self.sum[:, :4] * scale


def frames(count, width=WIDTH):
    return list(np.random.default_rng(0).normal(size=(count, 1, width)).astype(np.float32))


ONES = np.ones((1, 4), np.float32)


@functools.cache
def _compiled(target, precision, threads, width):
    data = {"forward": frames(8, width), "total": [ONES] * 8}
    examples = {name: (torch.from_numpy(arrays[0]),) for name, arrays in data.items()}
    calibration = data if precision == "int8" else None
    model = RunningTotal(width).eval()
    return tinsmith.compile(
        model, None, target, precision, calibration, threads=threads, entry_points=examples
    )


def running_total(target="host", precision="float32", threads=2, width=WIDTH):
    """Returns the program in its first state. Tests share it."""
    program = _compiled(target, precision, threads, width)
    program.reset()
    return program
