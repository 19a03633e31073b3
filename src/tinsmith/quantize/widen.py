"""Meets `min_sqnr_db` by widening the layers, inputs, outputs and states that gain the most.

Estimated sensitivities put the possible changes in order of noise removed for their cost. A few
real runs then find how many are needed, so the estimates never decide whether the goal is met.
"""

import bisect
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
_MARGIN = 0.8
"""The search tries to stay 1 dB above the goal, for inputs that calibration did not see."""
_AIM = 0.75
"""A guess aims this much lower again, as the estimates are rough."""
_FEW_TRIALS = 8
"""A model so slow that it gets fewer trials takes the first choice that is good and cheap."""


@dataclass(frozen=True, eq=False)
class _Widening:
    """One change of precisions, with the noise that it should remove, as a share of the allowed."""

    change: Widened
    gain: float

    @property
    def cost(self) -> float:
        return _cost(self.change)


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
    search = _Search(graph, goal, sum(step.gain for step in steps), noise)
    search.run([step for step in steps if Precision.FLOAT32 not in step.change.values()])
    if not any(search.is_cheap(trial.widened) for trial in search.passed):
        search.run(steps)
    if search.passed:
        return min(search.passed, key=search.rank).widened
    best = worst_sqnr_db(goal.score(_merged(steps)))
    reached = "too little agreement" if best is None else f"{min(best, _FLOAT32_SQNR_DB):.1f} dB"
    raise BudgetError(
        f"min_sqnr_db={goal.min_sqnr_db:g} is out of reach: with every layer widened that may be, "
        f"the model gives {reached}.\n  Ask for less."
    )


@dataclass(frozen=True)
class _Trial:
    widened: Widened
    noise: float


class _Search:
    """Tries choices of steps on real runs, and keeps those that reach the goal."""

    def __init__(self, graph: Graph, goal: Goal, estimate: float, noise: float) -> None:
        self.passed: list[_Trial] = []
        self._goal, self._estimate, self._first_noise = goal, estimate, noise
        self._multiply_adds = sum(map(multiply_adds, graph.nodes))
        self._trials_left = 0

    def is_cheap(self, widened: Widened) -> bool:
        layers = (site for site in widened if isinstance(site, Node))
        return sum(map(multiply_adds, layers)) <= _CHEAP_SHARE * self._multiply_adds

    def rank(self, trial: _Trial) -> tuple[bool, bool, bool, float]:
        """Prefers few widened multiply-adds, then no float, then a margin, and then low cost."""
        is_cheap = self.is_cheap(trial.widened)
        has_floats = Precision.FLOAT32 in trial.widened.values()
        return not is_cheap, has_floats, is_cheap and trial.noise > _MARGIN, _cost(trial.widened)

    def run(self, steps: Sequence[_Widening]) -> None:
        """Finds how many of the steps it takes, and then drops those that turn out needless.

        Each trial scales the estimates to what it measured, and they then suggest the next count.
        """
        gains = np.cumsum([0, *(step.gain for step in steps)])
        remaining = np.maximum(self._estimate - gains, 1e-9)
        # Far from the goal, noise does not add up as estimated, so the first guess doubts it.
        correction = float(np.clip(self._first_noise / remaining[0], 0.5, 2))
        too_few, enough, left, self._trials_left = 0, len(steps) + 1, 0.0, self._goal.trials
        most_cheap = bisect.bisect(
            range(1, len(steps) + 1), False, key=lambda n: not self.is_cheap(_merged(steps[:n]))
        )
        while enough - too_few > 1 and not self._may_stop(
            enough <= len(steps), enough <= most_cheap, too_few >= most_cheap
        ):
            predicted = remaining * correction
            count = int(np.argmax(np.append(predicted <= _AIM * _MARGIN, True)))
            if too_few < most_cheap < min(count, enough) and predicted[most_cheap] * _AIM <= 1:
                count = most_cheap
            if enough <= len(steps) and not too_few < count < enough:
                count = (too_few + enough) // 2
            count = min(max(count, too_few + 1), len(steps))
            if (noise := self._tried(steps[:count])) <= _MARGIN:
                enough, left = count, noise
            else:
                too_few = count
            # Once the trials are used up, each miss makes the next guess bolder.
            correction = noise / remaining[count] * 2 ** max(1 - self._trials_left, 0)
        if enough <= len(steps) and (self._goal.trials >= _FEW_TRIALS or enough > most_cheap):
            self._prune(list(steps[:enough]), left)

    def _may_stop(self, has_margin: bool, margin_is_cheap: bool, cheap_is_spent: bool) -> bool:
        """Half of the trials are left for pruning, and a margin is not worth many multiply-adds."""
        if has_margin and self._trials_left <= self._goal.trials // 2:
            return True
        if margin_is_cheap:
            return self._goal.trials < _FEW_TRIALS
        has_passed = any(self.is_cheap(trial.widened) for trial in self.passed)
        return has_passed and (cheap_is_spent or self._trials_left <= 1)

    def _tried(self, steps: Sequence[_Widening]) -> float:
        trial = _Trial(widened := _merged(steps), self._goal.noise(widened))
        self._trials_left -= 1
        self.passed += [trial] * (trial.noise <= 1)
        return trial.noise

    def _prune(self, taken: list[_Widening], noise: float) -> None:
        """Drops the slight steps together, and then tries to do without each, dearest first."""
        slight = sorted(taken, key=lambda step: step.gain)
        count = int(np.searchsorted(np.cumsum([step.gain for step in slight]), _MARGIN - noise))
        groups = [slight[:count]] * (count > 0)
        groups += [[step] for step in sorted(taken, key=lambda step: -step.cost) if step.gain < 4]
        for group in groups:
            rest = [step for step in taken if step not in group]
            if self._trials_left > 0 and _merged(rest) != _merged(taken):
                taken = rest if self._tried(rest) <= _MARGIN else taken


def _merged(steps: Iterable[_Widening]) -> Widened:
    """Returns the widest precision that the steps give each place."""
    changes = (pair for step in steps for pair in step.change.items())
    return dict(sorted(changes, key=lambda pair: _RELATIVE_COSTS[pair[1]]))


def _work(site: Site) -> int:
    values = (site,) if isinstance(site, Value) else site.outputs
    elements = _COST_OF_AN_ELEMENT * sum(value.type.size for value in values) + 1
    return elements if isinstance(site, Value) else elements + multiply_adds(site)


def _cost(widened: Widened) -> float:
    return sum(_work(site) * _RELATIVE_COSTS[rung] for site, rung in widened.items())
