"""Chooses the precisions that meet `min_sqnr_db` and `max_flash_bytes`, alone or together."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from tinsmith.ir import Graph, Node
from tinsmith.quantize.conversion import Site, Widened
from tinsmith.quantize.narrow import FlashBudget, narrow
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.request import Request
from tinsmith.quantize.samples import Progress, affordable, operations
from tinsmith.quantize.scoring import OutputScore
from tinsmith.quantize.sensitivity import NoiseSource, estimate_noise, layer_noise
from tinsmith.quantize.static_noise import narrowing_noise, widening_noise
from tinsmith.quantize.study import Study
from tinsmith.quantize.widen import Goal, widen

Judge = Callable[[Graph], Sequence[OutputScore]]
"""Runs a converted graph on calibration data, and scores each of its outputs."""

_RANKING_OPERATIONS = 3e10
_SEARCH_OPERATIONS = 1e11
_LEAST_TRIALS, _MOST_TRIALS = 4, 24


@dataclass
class Budgets:
    """Estimates each kind of sensitivity once, and only if a budget is not met as things stand."""

    study: Study
    request: Request
    judge: Judge
    sample_count: int
    progress: Progress

    def meet(self, min_sqnr_db: float | None, flash: FlashBudget | None) -> Widened:
        """Widening may cost flash, and narrowing costs accuracy, so they take turns.

        Narrowed layers only ever grow in number, which ends the loop.
        """
        narrowed: Widened = {}
        while True:
            widened = {} if min_sqnr_db is None else self._widened(min_sqnr_db, narrowed)
            more = self._narrowed(flash, {**widened, **narrowed}) if flash else {}
            narrowed = {**narrowed, **more}
            if not more or min_sqnr_db is None:
                return {**widened, **narrowed}

    def _widened(self, min_sqnr_db: float, narrowed: Widened) -> Widened:
        scored: dict[frozenset[tuple[Site, Precision]], Sequence[OutputScore]] = {}

        def score(widened: Widened) -> Sequence[OutputScore]:
            if (key := frozenset(widened.items())) not in scored:
                self.progress("widening layers", len(scored), None)
                scored[key] = self.judge(self._converted({**widened, **narrowed}))
            return scored[key]

        graph = self.study.reference.graph
        trials = int(_SEARCH_OPERATIONS / (operations(graph) * max(self.sample_count, 1)))
        goal = Goal(min_sqnr_db, score, min(max(trials, _LEAST_TRIALS), _MOST_TRIALS))
        if (noise := goal.noise({})) <= 1:
            return {}
        noises = {s: n for s, n in self._widening_noises.items() if s.node not in narrowed}
        return widen(graph, goal, noises, noise)

    def _narrowed(self, flash: FlashBudget, chosen: Widened) -> Widened:
        self.progress("fitting flash", len(chosen), None)
        if (size := flash.measure(self._converted(chosen))) <= flash.max_bytes:
            return {}
        if self.study.static is None:
            raise flash.exceeded(size, NARROWER_PRECISION)
        noises = {s: n for s, n in self._narrowing_noises.items() if not _is_done(s, chosen)}
        return narrow(flash, lambda more: self._converted({**chosen, **more}), noises, size)

    def _converted(self, chosen: Widened) -> Graph:
        return self.study.scheme.convert(chosen).graph

    @functools.cached_property
    def _widening_noises(self) -> dict[NoiseSource, float]:
        static = self.study.static if self.request.precision.is_static else None
        return self._estimated(
            widening_noise(static) if static else layer_noise(self.study.scheme.convert({}))
        )

    @functools.cached_property
    def _narrowing_noises(self) -> dict[NoiseSource, float]:
        assert self.study.static is not None
        return self._estimated(narrowing_noise(self.study.static))

    def _estimated(self, sources: Iterable[NoiseSource]) -> dict[NoiseSource, float]:
        """Leaves out the changes to layers that `module_precision` has decided."""
        free = []
        for source in sources:
            pinned = [n for n in source.change if isinstance(n, Node) and self.request.is_pinned(n)]
            if next(iter(source.change)) not in pinned:
                change = {site: rung for site, rung in source.change.items() if site not in pinned}
                free.append(replace(source, change=change))
        graph = self.study.reference.graph
        samples = affordable(graph, self.study.samples, _RANKING_OPERATIONS)
        return estimate_noise(graph, free, samples, self.progress)


NARROWER_PRECISION = "Only calibrated int8 and a16w8 layers can be narrowed: try int8 or a8w4."


def _is_done(source: NoiseSource, chosen: Widened) -> bool:
    return all(chosen.get(site) is rung for site, rung in source.change.items())
