"""Converts, checks and times one case on every runtime."""

import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from benchmarks.host import tasks
from benchmarks.host.case import Case
from benchmarks.host.peers import ExecuTorch
from benchmarks.host.runtimes import Runtime, Tinsmith
from benchmarks.host.worker import Worker
from benchmarks.models import HEADLINE, sqnr_db

_ROUND_SECONDS = 0.05
_LEAST_FLOAT32_DB = 40
_SPOT_CHECKS = 2
"""The samples that every thread count but the first is judged on."""


@dataclass(frozen=True)
class Result:
    model: str
    precision: str
    runtime: str
    threads: int
    milliseconds: float
    """The median of the rounds."""
    rounds: Sequence[float]
    sqnr_db: float
    compile_seconds: float | None
    """None where the converted model came from an earlier run."""
    arena_bytes: int | None
    arena_lower_bound: int | None


@dataclass(frozen=True)
class Settings:
    runtimes: Sequence[Runtime]
    threads: Sequence[int]
    rounds: int
    keep_tin: bool
    time_lowering: bool

    def thread_counts(self, case: Case) -> Sequence[int]:
        return self.threads if case.model in HEADLINE else self.threads[:1]

    def converts_again(self, runtime: Runtime, case: Case) -> bool:
        if isinstance(runtime, Tinsmith):
            return not self.keep_tin
        return (
            isinstance(runtime, ExecuTorch) and self.time_lowering and case.precision == "float32"
        )


def _require_right(case: Case, decibels: float) -> None:
    """A wrong result is not timed. In int8, random weights leave too little signal to tell."""
    if case.precision == "float32" and not decibels >= _LEAST_FLOAT32_DB:
        raise ArithmeticError(f"its result has an SQNR of {decibels:.1f} dB")


class Comparison(ExitStack):
    """Owns the workers. A runtime that fails on a case is noted in `failures`, and left out."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.failures: list[str] = []
        self._environment = {"ORT_DISABLE_TELEMETRY": "1"}
        if not settings.keep_tin:  # An empty build cache makes Tinsmith's compile cold.
            self._environment["TINSMITH_CACHE"] = self.enter_context(tempfile.TemporaryDirectory())
        self._converters: dict[Runtime, Worker] = defaultdict(self._new_worker)
        self._runners: dict[tuple[Runtime, int], Worker] = defaultdict(self._new_worker)

    def _new_worker(self) -> Worker:
        worker = Worker(self._environment)
        self.callback(worker.close)
        return worker

    def measure(self, case: Case) -> list[Result]:
        compile_seconds: dict[Runtime, float | None] = {}
        checks: dict[tuple[Runtime, int], tasks.Check] = {}
        expected = case.expected()
        for runtime in filter(lambda runtime: runtime.takes(case), self.settings.runtimes):
            label = f"{case.model.name} in {case.precision} on {runtime.name}"
            print(label, file=sys.stderr)
            try:
                folder = case.folder / f"{case.precision}-{runtime.name}-{version(runtime.name)}"
                compile_seconds[runtime] = self._convert(runtime, case, folder)
                samples = case.samples.held_out
                for threads in self.settings.thread_counts(case):
                    runner = self._runners[runtime, threads]
                    check = runner.call(tasks.load, runtime, case, folder, threads, samples)
                    _require_right(case, sqnr_db(expected[: len(samples)], check.outputs))
                    checks[runtime, threads] = check
                    samples = samples[:_SPOT_CHECKS]
            except Exception as error:
                self.failures.append(f"{label}: {type(error).__name__}: {error}")
                print(error.__cause__ or error, file=sys.stderr)
        rounds = self._time(list(checks))
        return [
            Result(
                case.model.name,
                case.precision,
                runtime.name,
                threads,
                statistics.median(rounds[runtime, threads]),
                rounds[runtime, threads],
                sqnr_db(expected[: len(check.outputs)], check.outputs),
                compile_seconds[runtime],
                check.arena_bytes,
                check.arena_lower_bound,
            )
            for (runtime, threads), check in checks.items()
        ]

    def _convert(self, runtime: Runtime, case: Case, folder: Path) -> float | None:
        if folder.exists() and not self.settings.converts_again(runtime, case):
            return None
        return self._converters[runtime].call(tasks.convert, runtime, case, folder)

    def _time(self, runs: Sequence[tuple[Runtime, int]]) -> dict[tuple[Runtime, int], list[float]]:
        """Returns each round's milliseconds. By turns, a slow spell falls on all runtimes alike."""
        rounds: dict[tuple[Runtime, int], list[float]] = defaultdict(list)
        for _ in range(self.settings.rounds):
            for run in sorted(runs, key=lambda run: run[1]):
                seconds = self._runners[run].call(tasks.time_round, _ROUND_SECONDS, run[1])
                rounds[run].append(1000 * seconds)
        return rounds
