"""Meets `min_sqnr_db` by widening the layers, inputs, outputs and states that gain the most.

Estimated sensitivities put the possible changes in order of noise removed for their cost. A few
real runs then find how many are needed, so the estimates never decide whether the goal is met.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.errors import BudgetError
from tinsmith.ir import Graph, Node, Value
from tinsmith.quantize.conversion import Site, Widened
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.samples import multiply_adds
from tinsmith.quantize.scoring import LEAST_GOOD_AGREEMENT, OutputScore, worst_sqnr_db
from tinsmith.quantize.sensitivity import NoiseSource

_FLOAT32_SQNR_DB = 120.0
"""Two float32 programs that sum in different orders differ by about this much."""
_RELATIVE_COSTS = {Precision.INT8: 0.5, Precision.A16W8: 1.0, Precision.FLOAT32: 3.0}
"""What widening to each precision adds to the time of a multiply-add, in rising order."""
_COST_OF_AN_ELEMENT = 4
_CHEAP_SHARE = 0.15
"""Float is avoided, since an NPU may have none, unless 16 bits take more of the work than this."""
_AIM = 0.9
"""The search aims at this share of the allowed noise, as its estimates are rough."""


@dataclass(frozen=True, eq=False)
class _Widening:
    """One change of precisions, with the noise that it should remove, as a share of the allowed."""

    change: Widened
    gain: float

    @property
    def cost(self) -> float:
        return sum(_work(site) * _RELATIVE_COSTS[rung] for site, rung in self.change.items())


@dataclass(frozen=True)
class Goal:
    """Holds the SQNR to reach, a way to score a choice, and how many scorings a search may use."""

    min_sqnr_db: float
    score: Callable[[Widened], Sequence[OutputScore]]
    trials: int

    def noise(self, widened: Widened) -> float:
        """Returns the worst output's noise over what is allowed, so at most 1 is good enough."""
        return max((self._noise(score) for score in self.score(widened)), default=0.0)

    def _noise(self, score: OutputScore) -> float:
        if score.agreement is not None:
            misses = (1 - score.agreement.rate) / (1 - LEAST_GOOD_AGREEMENT)
            return max(misses, 1.5) if score.agreement.is_poor else min(misses, 1.0)
        sqnr_db = min(math.inf if score.sqnr_db is None else score.sqnr_db, _FLOAT32_SQNR_DB)
        return 10 ** min((self.min_sqnr_db - sqnr_db) / 10, 30)


def widen(graph: Graph, goal: Goal, noises: Mapping[NoiseSource, float], noise: float) -> Widened:
    """Returns a cheap choice that reaches the goal. `noise` is the goal's with nothing widened."""
    gains: dict[tuple[tuple[Site, Precision], ...], float] = defaultdict(float)
    for source, estimate in noises.items():
        gains[tuple(source.change.items())] += estimate * 10 ** (goal.min_sqnr_db / 10)
    steps = [_Widening(dict(change), gain) for change, gain in gains.items()]
    steps.sort(key=lambda step: -step.gain / step.cost)
    total = sum(step.gain for step in steps)
    integer_steps = [step for step in steps if Precision.FLOAT32 not in step.change.values()]
    allowed = _CHEAP_SHARE * sum(map(multiply_adds, graph.nodes))
    in_integers = _search(goal, integer_steps, total, noise)
    if in_integers is not None and _widened_work(in_integers) <= allowed:
        return in_integers
    with_floats = _search(goal, steps, total, noise)
    if with_floats is not None and (in_integers is None or _widened_work(with_floats) <= allowed):
        return with_floats
    if in_integers is not None:
        return in_integers
    best = worst_sqnr_db(goal.score(_merged(steps)))
    reached = "no agreement" if best is None else f"{min(best, _FLOAT32_SQNR_DB):.1f} dB"
    raise BudgetError(
        f"min_sqnr_db={goal.min_sqnr_db:g} is out of reach: with every layer widened that may be, "
        f"the model gives {reached}.\n  Ask for less."
    )


def _search(goal: Goal, steps: Sequence[_Widening], total: float, noise: float) -> Widened | None:
    """Finds how many of the steps it takes, and then drops those that turn out to be needless.

    Each trial scales the estimates to what it measured, and they then suggest the next count.
    """
    remaining = np.maximum(total - np.cumsum([0, *(step.gain for step in steps)]), 1e-9)
    too_few, enough, left, trials = 0, len(steps) + 1, 0.0, goal.trials
    count, misses = 0, 0
    while enough - too_few > 1 and (enough > len(steps) or trials > goal.trials // 2):
        # Far from the goal, noise does not add up as estimated, so the first guess ignores it.
        correction = noise / remaining[count] if count or noise < 4 else 1.0
        guess = int(np.argmax(np.append(remaining * correction * 2**misses <= _AIM, True)))
        is_bracketed = enough <= len(steps) and not too_few < guess < enough
        count = (
            (too_few + enough) // 2 if is_bracketed else min(max(guess, too_few + 1), len(steps))
        )
        noise, trials = goal.noise(_merged(steps[:count])), trials - 1
        if noise <= 1:
            enough, left, misses = count, noise, 0
        else:
            too_few, misses = count, (misses + 0.5) * (enough > len(steps))
    if enough > len(steps):
        return None
    return _merged(_pruned(goal, list(steps[:enough]), left, max(trials, 1)))


def _pruned(goal: Goal, taken: list[_Widening], noise: float, trials: int) -> list[_Widening]:
    """Drops the slight steps together, and then tries to do without each other, dearest first."""
    slight = sorted(taken, key=lambda step: step.gain)
    count = int(np.searchsorted(np.cumsum([step.gain for step in slight]), _AIM * (1 - noise)))
    groups = [slight[:count]] * (count > 0)
    groups += [[step] for step in sorted(taken, key=lambda step: -step.cost) if step.gain < 4]
    for group in groups:
        rest = [step for step in taken if step not in group]
        if trials and _merged(rest) != _merged(taken):
            trials -= 1
            taken = rest if goal.noise(_merged(rest)) <= 1 else taken
    return taken


def _merged(steps: Iterable[_Widening]) -> Widened:
    """Returns the widest precision that the steps give each place."""
    changes = (pair for step in steps for pair in step.change.items())
    return dict(sorted(changes, key=lambda pair: _RELATIVE_COSTS[pair[1]]))


def _work(site: Site) -> int:
    values = (site,) if isinstance(site, Value) else site.outputs
    elements = _COST_OF_AN_ELEMENT * sum(value.type.size for value in values) + 1
    return elements if isinstance(site, Value) else elements + multiply_adds(site)


def _widened_work(widened: Widened) -> int:
    return sum(multiply_adds(site) for site in widened if isinstance(site, Node))
