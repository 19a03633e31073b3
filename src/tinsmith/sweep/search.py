"""Compiles cases in batches, and narrows a failure down to one short script."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith import api
from tinsmith.errors import BudgetError, InputError, ToolchainError, UnsupportedError
from tinsmith.frontend.scripts import SideBySide
from tinsmith.program.checking.checker import ONLY_THE_INTERPRETER
from tinsmith.program.checking.comparison import sqnr_db
from tinsmith.program.data.arrays import as_array
from tinsmith.program.progress import progress
from tinsmith.sweep.cases import Case, Step, random_cases
from tinsmith.sweep.steps import STEPS

_BATCH = 16
_MOST_SHRINKING_TRIES = 40
_ACTIVATION_BITS = {"float16": 11, "int8": 8, "a16w8": 16, "dynamic-int8": 8}
_LEAST_SQNR_DB = 15
_SQNR_MARGIN_DB = 15
_CHECK = """
import tinsmith

program = tinsmith.compile(
    model, (inputs[0],), target={target!r}, precision={precision!r}, calibration={calibration}
)
"""
_ACCURACY_CHECK = """\
expected = torch.stack([model(x) for x in inputs])
error = torch.stack([program.reference(x) for x in inputs]) - expected
assert 20 * torch.log10(expected.norm() / error.norm()) >= {least:.1f}
"""


@dataclass(frozen=True)
class Failure:
    """A case that went wrong, made as simple as it can be. `script` reproduces it."""

    steps: tuple[str, ...]
    message: str
    script: str


@dataclass(frozen=True)
class Findings:
    target: str
    precision: str
    checked_on: str
    right: int
    refusals: tuple[str, ...]
    failures: tuple[Failure, ...]


class _InaccurateError(Exception):
    """Quantization lost far more than rounding explains."""


@dataclass(frozen=True)
class Sweep:
    target: str
    precision: str

    def run(
        self, count: int, seed: int = 0, only: Sequence[str] = (), most_failures: int = 3
    ) -> Findings:
        if unknown := sorted(set(only) - STEPS.keys()):
            raise InputError(
                f"There is no step {unknown[0]!r}.\n  The steps are {', '.join(STEPS)}."
            )
        checked_on = self._compile([Case.of(0, (), [Step("linear", ())])])
        if checked_on == ONLY_THE_INTERPRETER:
            raise ToolchainError(f"This machine cannot run {self.target}. See: tinsmith targets")
        cases = itertools.islice(random_cases(seed, list(only or STEPS)), count)
        right, refusals, failures = 0, [], []
        with progress() as show:
            for done, (case, error) in enumerate(self._outcomes(cases), 1):
                show("Sweeping, case", done, count)
                if error is None:
                    right += 1
                elif isinstance(error, UnsupportedError):
                    refusals.append(str(error).partition("\n")[0])
                else:
                    show("Shrinking a failure")
                    failures.append(self._shrunk(case, error))
                    if len(failures) == most_failures:
                        break
        return Findings(
            self.target, self.precision, checked_on, right, tuple(refusals), tuple(failures)
        )

    def _outcomes(self, cases: Iterator[Case]) -> Iterator[tuple[Case, Exception | None]]:
        while batch := list(itertools.islice(cases, _BATCH)):
            yield from self._bisected(batch)

    def _bisected(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Exception | None]]:
        error = self._error(cases)
        if error is None or len(cases) == 1:
            yield from ((case, error) for case in cases)
            return
        explained = False
        for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]):
            for case, own_error in self._bisected(half):
                explained |= own_error is not None
                yield case, own_error
        if not explained and not isinstance(error, BudgetError):
            error.add_note(f"It takes {len(cases)} cases in one model: each half is right alone.")
            raise error

    def _error(self, cases: Sequence[Case]) -> Exception | None:
        try:
            self._compile(cases)
        except Exception as error:  # A crash of the compiler is a finding too.
            return error
        return None

    def _compile(self, cases: Sequence[Case]) -> str:
        """Where the cases ran. Raises if one is wrong."""
        samples = [case.sample() for case in cases]
        runs = list(zip(*(sample.inputs for sample in samples), strict=True))
        calibration = None if self.precision == "float32" else runs
        with warnings.catch_warnings(action="ignore"):
            program = api.compile(
                SideBySide(samples), runs[0], self.target, self.precision, calibration
            )
        if calibration:
            outputs = zip(*(program.reference(*inputs) for inputs in runs), strict=True)
            for case, sample, given in zip(cases, samples, outputs, strict=True):
                figure = sqnr_db(sample.outputs, np.stack(list(map(as_array, given))))
                if figure < _LEAST_SQNR_DB and figure < self._least_sqnr_db(case):
                    raise _InaccurateError(f"quantization leaves only {figure:.1f} dB")
        return str(program.report.checked_on)

    def _least_sqnr_db(self, case: Case) -> float:
        """Well below what PyTorch gives with noise of the precision's size before each step."""
        exact = case.sample().outputs
        if not case.is_smooth or np.abs(exact).max() < 1e-3:
            return -np.inf
        noisy = case.sample(_ACTIVATION_BITS[self.precision]).outputs
        return min(_LEAST_SQNR_DB, sqnr_db(exact, noisy) - _SQNR_MARGIN_DB)

    def _shrunk(self, case: Case, error: Exception) -> Failure:
        tried: set[Case] = set()
        candidates = case.simpler()
        while len(tried) < _MOST_SHRINKING_TRIES and (candidate := next(candidates, None)):
            if candidate not in tried:
                tried.add(candidate)
                again = self._error([candidate])
                if again is not None and type(again) is type(error):
                    case, error, candidates = candidate, again, candidate.simpler()
        calibration = None if self.precision == "float32" else "inputs"
        script = case.source() + _CHECK.format(**vars(self), calibration=calibration)
        if isinstance(error, _InaccurateError):
            script += _ACCURACY_CHECK.format(least=self._least_sqnr_db(case))
        return Failure(case.names, f"{type(error).__name__.lstrip('_')}: {error}", script)
