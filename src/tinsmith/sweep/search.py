"""Runs a sweep: tries random cases in batches on each target, and counts the results.

A batch that fails is split until the failing case stands alone. That case is then shrunk, and
written as a short script that reproduces the failure.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tinsmith import targets
from tinsmith.errors import BudgetError, InputError, ToolchainError, UnsupportedError
from tinsmith.progress import progress
from tinsmith.sweep.cases import Case, ChosenStep, random_cases
from tinsmith.sweep.steps import STEPS
from tinsmith.sweep.trial import BatchTrial
from tinsmith.verify.checker import ONLY_THE_INTERPRETER

BatchOutcome: TypeAlias = tuple[Sequence[Case], Exception | None]

_BATCH = 24
_MOST_SHRINKING_TRIES = 30
_PLAINEST = Case.of(0, (), [ChosenStep("linear", ())])


@dataclass(frozen=True)
class ShrunkFailure:
    """A case that went wrong, made as simple as it can be. `script` reproduces it."""

    steps: tuple[str, ...]
    message: str
    script: str


@dataclass
class SweepResult:
    """Holds the results of a sweep on one target. `right` counts the cases that passed."""

    target: str
    precision: str
    checked_on: str
    right: int = 0
    refusals: list[str] = field(default_factory=list)
    failures: list[ShrunkFailure] = field(default_factory=list)


def sweep(
    target_names: Sequence[str],
    precision: str,
    count: int,
    seed: int = 0,
    only: Sequence[str] = (),
    threads: int = 1,
    most_failures: int = 3,
    so_far: Callable[[list[SweepResult]], None] = lambda found: None,
) -> list[SweepResult]:
    """Tries the same `count` random models on each target, until it has `most_failures`.

    `so_far` gets the findings after each batch, so that a long sweep can be cut short.
    """
    if unknown := sorted(set(only) - STEPS.keys()):
        raise InputError(f"There is no step {unknown[0]!r}.\n  The steps are {', '.join(STEPS)}.")
    for name in target_names:
        targets.find(name)
    cases = itertools.islice(random_cases(seed, list(only or STEPS)), count)
    with contextlib.closing(BatchTrial(precision, threads)) as trial, progress() as show:
        found = [SweepResult(name, precision, _runs_on(trial, name)) for name in target_names]
        for done in range(0, count, _BATCH):
            batch = list(itertools.islice(cases, _BATCH))
            for findings in found:
                if len(findings.failures) < most_failures:
                    show(f"Sweeping {findings.target}, case", done, count)
                    failed = _TargetSweep(trial, findings.target).record(
                        batch, findings, most_failures
                    )
                    # One fault of the front end would otherwise be found again on every target.
                    batch = [case for case in batch if case not in failed]
                    so_far(found)
    return found


def _runs_on(trial: BatchTrial, target: str) -> str:
    """Says where the target's code runs, or raises if this machine cannot run it."""
    place = trial.run([_PLAINEST], target)
    if place == ONLY_THE_INTERPRETER:
        raise ToolchainError(f"This machine cannot run {target}. See: tinsmith targets")
    return place


@dataclass(frozen=True)
class _TargetSweep:
    """Tries batches on one target, and isolates and shrinks their failures."""

    trial: BatchTrial
    target: str

    def record(
        self, batch: Sequence[Case], findings: SweepResult, most_failures: int
    ) -> list[Case]:
        """Adds the batch's outcomes to the findings, and gives the cases that failed."""
        failed: list[Case] = []
        for cases, error in self._outcomes(batch) if batch else ():
            if error is None:
                findings.right += len(cases)
            elif isinstance(error, UnsupportedError | BudgetError):
                findings.refusals.append(str(error).partition("\n")[0])
            else:
                failed += cases
                findings.failures.append(self._shrunk(cases, error))
                if len(findings.failures) == most_failures:
                    break
        return failed

    def _outcomes(self, cases: Sequence[Case]) -> Iterator[BatchOutcome]:
        """Splits a batch that fails until each failure stands alone, if it can."""
        error = self._error(cases)
        if error is None or len(cases) == 1:
            yield cases, error
            return
        explained = isinstance(error, BudgetError)
        for part in _split(cases, error):
            for outcome in self._outcomes(part):
                explained |= outcome[1] is not None
                yield outcome
        if not explained:
            yield cases, error

    def _error(self, cases: Sequence[Case]) -> Exception | None:
        try:
            self.trial.run(cases, self.target)
        except Exception as error:  # A crash of the compiler is a finding too.
            return error
        return None

    def _shrunk(self, cases: Sequence[Case], error: Exception) -> ShrunkFailure:
        """Returns the simplest variant of the cases that fails with the same kind of error."""
        tried: set[Sequence[Case]] = set()
        candidates = _simpler(cases)
        while len(tried) < _MOST_SHRINKING_TRIES and (candidate := next(candidates, None)):
            if candidate not in tried:
                tried.add(candidate)
                again = self._error(candidate)
                if again is not None and type(again) is type(error):
                    cases, error, candidates = candidate, again, _simpler(candidate)
        steps = tuple(name for case in cases for name in case.names)
        script = self.trial.script(cases, self.target, error)
        return ShrunkFailure(steps, f"{type(error).__name__}: {error}", script)


def _split(cases: Sequence[Case], error: Exception) -> list[Sequence[Case]]:
    """Splits a failed batch into the cases that the error names and the rest, or else in halves."""
    named = {int(index) for index in re.findall(r"\bmodels\.(\d+)", str(error))}
    if not named:
        return [cases[: len(cases) // 2], cases[len(cases) // 2 :]]
    rest = [case for index, case in enumerate(cases) if index not in named]
    return [*([cases[index]] for index in sorted(named)), *([rest] if rest else [])]


def _simpler(cases: Sequence[Case]) -> Iterator[tuple[Case, ...]]:
    """Yields simpler variants of one case, or smaller subsets of several."""
    if len(cases) == 1:
        yield from ((case,) for case in cases[0].simpler())
        return
    for gap in dict.fromkeys((len(cases) // 2, len(cases) // 4 or 1, 1)):
        yield from ((*cases[:i], *cases[i + gap :]) for i in range(0, len(cases), gap))
