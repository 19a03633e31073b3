"""Meets `max_flash_bytes` by giving 4-bit weights to the layers that lose the least by it.

Estimated sensitivities put the layers in order of noise added for each byte saved. Only a real
build tells the size of code and weights, so each choice is built before it is accepted.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tinsmith.errors import BudgetError
from tinsmith.ir import Graph, Value
from tinsmith.quantize.conversion import Site, Widened
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.sensitivity import NoiseSource


@dataclass(frozen=True)
class FlashBudget:
    """Holds a limit on code and weights together, and a way to build a graph and measure them."""

    max_bytes: int
    measure: Callable[[Graph], int]

    def exceeded(self, least_bytes: int, remedy: str) -> BudgetError:
        return BudgetError(
            f"max_flash_bytes={self.max_bytes} is too little: code and weights need at least "
            f"{least_bytes} bytes.\n  {remedy}"
        )


@dataclass(eq=False)
class _Narrowing:
    """The layers that share one weight. They save nothing unless all of them are narrowed."""

    change: dict[Site, Precision] = field(default_factory=dict)
    noise: float = 0.0
    saved_bytes: int = 0


def narrow(
    budget: FlashBudget,
    convert: Callable[[Widened], Graph],
    noises: Mapping[NoiseSource, float],
    first_bytes: int,
) -> Widened:
    """Returns layers whose narrowing fits the budget. `first_bytes` is the size with none."""
    by_weight: dict[Value, _Narrowing] = defaultdict(_Narrowing)
    for source, noise in noises.items():
        assert source.node is not None
        step = by_weight[weight := source.node.inputs[1]]
        step.change.update(source.change)
        step.noise, step.saved_bytes = step.noise + noise, max(weight.type.size // 2, 1)
    waiting = sorted(by_weight.values(), key=lambda step: step.noise / step.saved_bytes)
    narrowed: dict[Site, Precision] = {}
    size = first_bytes
    while size > budget.max_bytes and waiting:
        for step in _enough(waiting, size - budget.max_bytes):
            narrowed.update(step.change)
            waiting.remove(step)
        size = budget.measure(convert(narrowed))
    if size > budget.max_bytes:
        remedy = "That is with 4-bit weights wherever they may go. Ask for that much, or prune."
        raise budget.exceeded(min(size, first_bytes), remedy)
    return narrowed


def _enough(waiting: list[_Narrowing], excess: int) -> list[_Narrowing]:
    """Returns the first steps that should save this many bytes, less any that the last replaces."""
    taken = []
    for step in waiting:
        if excess > 0:
            taken.append(step)
            excess -= step.saved_bytes
    for step in sorted(taken, key=lambda step: -step.noise):
        if excess + step.saved_bytes <= 0:
            taken.remove(step)
            excess += step.saved_bytes
    return taken
