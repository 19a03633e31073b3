"""What the examples share: realistic random weights, and a comparison with PyTorch."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import tinsmith

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def images(count: int, size: int) -> Tensor:
    """Random images with detail at every scale, as photographs have."""
    scales = [torch.randn(count, 3, 2**level, 2**level) for level in range(1, size.bit_length())]
    return sum(F.interpolate(scale, size, mode="bilinear") for scale in scales) / 2


def with_batch_statistics(model: ModuleT, batch: Tensor) -> ModuleT:
    """Gives the batch norms of an untrained model the statistics of a batch.

    Without them its activations fade or explode, and a comparison would show nothing.
    """
    for module in model.eval().modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1.0
            module.train()
    with torch.no_grad():
        model(batch)
    return model.eval()


def damped(model: ModuleT) -> ModuleT:
    """Shifts the batch norms of an untrained model, so that most of its units are active.

    With half of them active, each random layer magnifies any error, as a trained one does not.
    """
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.5, 1.0)
            nn.init.uniform_(module.bias, 1.0, 2.0)
    return model


def sqnr_db(expected: Tensor, actual: Tensor) -> float:
    return float(20 * torch.log10(expected.norm() / (actual - expected).norm()))


def compare(program: tinsmith.Program, model: nn.Module, *inputs: Any, **keywords: Any) -> float:
    """The SQNR, in dB, of a model that gives one tensor or a sequence of them."""

    def flat(result: Tensor | Sequence[Tensor]) -> Tensor:
        parts = [result] if isinstance(result, Tensor) else result
        return torch.cat([part.flatten() for part in parts])

    with torch.no_grad():
        return sqnr_db(flat(model(*inputs, **keywords)), flat(program(*inputs, **keywords)))


def show(title: str, program: tinsmith.Program, decibels: float) -> None:
    report = program.report
    print(f"{title}: {decibels:.1f} dB on an unseen input, checked on {report.checked_on}")
    print(f"  arena {report.arena_bytes:,} bytes, weights {report.weight_bytes:,} bytes")
