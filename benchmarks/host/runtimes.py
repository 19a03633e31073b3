"""What the benchmark asks of a runtime, and how Tinsmith answers.

All take the same float32 NCHW or int64 arrays and give float32, so quantizing the input and
changing its layout count as part of a run. Each imports its packages in its own process only.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from benchmarks.host.case import Case
from benchmarks.models import Sample, tensors


@dataclass(frozen=True)
class Loaded:
    bind: Callable[[Sample], Callable[[], Any]]
    """Gives the call to time. Whatever can be done before that call is done."""
    arena_bytes: int | None = None
    arena_lower_bound: int | None = None


class Runtime(Protocol):
    @property
    def name(self) -> str:
        """The name of its Python distribution."""

    def takes(self, case: Case) -> bool:
        """Says whether it has this precision for this kind of model."""

    def convert(self, case: Case, folder: Path) -> float:
        """Writes the model into an empty folder. Gives the seconds from the module to that."""

    def load(self, case: Case, folder: Path, threads: int) -> Loaded: ...


@dataclass(frozen=True)
class Tinsmith:
    target: str = "host"
    tune: bool = False
    name = "tinsmith"

    def takes(self, case: Case) -> bool:
        return True

    def convert(self, case: Case, folder: Path) -> float:
        import tinsmith

        module, example = case.module(), tensors(case.samples.example)
        calibration = list(map(tensors, case.samples.calibration))
        start = time.perf_counter()
        program = tinsmith.compile(
            module,
            example,
            target=self.target,
            precision=case.precision,
            calibration=calibration if case.precision == "int8" else None,
            tune=self.tune,
        )
        seconds = time.perf_counter() - start
        program.save(folder / "model.tin")
        return seconds

    def load(self, case: Case, folder: Path, threads: int) -> Loaded:
        import tinsmith

        program = tinsmith.load(folder / "model.tin", target=self.target, threads=threads)
        report = program.report
        return Loaded(
            lambda sample: partial(program, *sample), report.arena_bytes, report.arena_lower_bound
        )
