"""Runs the small Python scripts that the sweep writes, and returns the models that they define."""

import functools
import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from tinsmith.frontends.torch.capture import quietly
from tinsmith.frontends.torch.tensors import to_array
from tinsmith.ir import Array

_LARGEST_ORDINARY = 1e3


@dataclass(frozen=True)
class Sample:
    """A model of one input, some inputs, and its outputs for them, stacked."""

    model: nn.Module
    inputs: Sequence[Any]
    outputs: Array

    @property
    def is_ordinary(self) -> bool:
        """Whether the outputs are finite, and far from the end of float16."""
        return bool((np.abs(self.outputs.astype(np.float64)) < _LARGEST_ORDINARY).all())


class SideBySide(nn.Module):
    """Several models as one, so that they share an export and a build."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.models = nn.ModuleList(sample.model for sample in samples)
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(model(x) for model, x in zip(self.models, inputs, strict=True))


@functools.lru_cache(maxsize=256)
def instantiate(source: str) -> Sample | None:
    """Runs a script that defines `model` and `inputs`. Returns None if PyTorch refuses them."""
    namespace: dict[str, Any] = {"__name__": "case"}
    name = f"case_{hash(source) & 0xFFFFFFFF:08x}.py"
    # So that a fault is reported with its line, though no file holds it.
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    try:
        with torch.random.fork_rng([]), quietly():
            exec(compile(source, name, "exec"), namespace)
            model, inputs = namespace["model"], namespace["inputs"]
            return Sample(model, inputs, np.stack([to_array(model(x)) for x in inputs]))
    except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError):
        return None
