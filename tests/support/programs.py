"""Small models, and planted faults, for tests of the whole pipeline."""

import functools
from collections import OrderedDict

import torch
from torch import nn

import tinsmith
from tinsmith.backends import c
from tinsmith.ir import rebuilt


def classifier():
    torch.manual_seed(0)
    layers = OrderedDict(
        stem=nn.Conv2d(3, 8, 3, padding=1),
        gate=nn.Tanh(),
        pool=nn.MaxPool2d(2),
        mix=nn.Conv2d(8, 8, 1),
        flatten=nn.Flatten(),
        head=nn.Linear(128, 10),
    )
    return nn.Sequential(layers).eval().requires_grad_(False)


def pictures(count, seed=1):
    return torch.randn(count, 3, 8, 8, generator=torch.Generator().manual_seed(seed))


@functools.cache
def compiled_classifier(precision="float32"):
    calibration = pictures(16) if precision == "int8" else None
    return tinsmith.compile(classifier(), (pictures(1),), "host", precision, calibration)


class Shout(nn.Module):
    """A layer that int8 cannot hold: a huge offset is added, and later taken off."""

    def __init__(self, offset):
        super().__init__()
        self.register_buffer("offset", torch.tensor([[offset] + [0.0] * 9]))

    def forward(self, x):
        return x.tanh() + self.offset


def with_a_bad_layer():
    layers = OrderedDict(body=classifier(), shout=Shout(300.0), last=nn.Linear(10, 10, bias=False))
    model = nn.Sequential(layers).eval().requires_grad_(False)
    model.last.weight[:, 0] = 0
    return model


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))
        self.eval()

    def forward(self, x):
        self.total.add_(x)
        return self.total * 2


def spoiled(graph, spoil):
    """The graph with each node replaced by `spoil(builder, node, inputs)`, unless that is None."""
    return rebuilt(graph, spoil)[0]


def spoil_the_c_back_end(monkeypatch, spoil):
    sound = c.compile_graph
    monkeypatch.setattr(
        c, "compile_graph", lambda graph, *rest: sound(spoiled(graph, spoil), *rest)
    )
