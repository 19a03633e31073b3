"""The results as Markdown and as JSON."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from operator import truediv

from benchmarks.host.comparison import Result
from benchmarks.host.peers import ExecuTorch
from benchmarks.host.runtimes import Tinsmith
from benchmarks.models import BROAD, HEADLINE, HELD_OUT
from benchmarks.tables import figure, table

_SETS = {
    title: {model.name for model in models}
    for title, models in (("headline", HEADLINE), ("broad", BROAD), ("held out", HELD_OUT))
}


@dataclass(frozen=True)
class Row:
    """Every runtime on one case, at one thread count."""

    model: str
    precision: str
    threads: int
    results: Mapping[str, Result]

    @property
    def ratio(self) -> float | None:
        """Tinsmith's latency over the fastest peer's, as the median of the ratios within rounds.

        A machine that changes its speed can give two runtimes' own medians at different speeds.
        """
        ours = self.results.get(Tinsmith.name)
        peers = [result.rounds for result in self.results.values() if result is not ours]
        if not (ours and peers):
            return None
        return max(statistics.median(map(truediv, ours.rounds, peer)) for peer in peers)

    def cells(self, runtimes: Sequence[str], field: str, digits: int) -> list[str]:
        return [figure(getattr(self.results.get(name), field, None), digits) for name in runtimes]


@dataclass(frozen=True)
class Summary:
    models: str
    precisions: str
    threads: int
    cases: int
    geometric_mean: float
    worst: float


@dataclass(frozen=True)
class Report:
    machine: str
    versions: Mapping[str, str]
    results: Sequence[Result]
    failures: Sequence[str]

    def to_json(self) -> str:
        summaries = list(map(asdict, self._summaries()))
        ratios = [[row.model, row.precision, row.threads, row.ratio] for row in self._rows()]
        return (
            json.dumps(asdict(self) | {"ratios": ratios, "summaries": summaries}, indent=1) + "\n"
        )

    def to_markdown(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        parts = [f"{self.machine}. Batch 1. {versions}."]
        rows = self._rows()
        first = [row for row in rows if row.threads == rows[0].threads]
        sections = {
            "Latency, ms": self._latency(rows),
            "Latency over the fastest peer's": self._ratios(),
            "Speed-up over one thread": self._speed_up(rows),
            "SQNR against eager PyTorch on held-out inputs, dB": self._accuracy(first),
            "Cold compile and arena": self._costs(first),
            "Failures": "\n".join(f"- {failure}" for failure in self.failures),
        }
        parts += [f"### {title}\n\n{body}" for title, body in sections.items() if body]
        return "\n\n".join(parts)

    def _rows(self) -> list[Row]:
        grouped: dict[tuple[str, str, int], dict[str, Result]] = {}
        for result in sorted(
            self.results, key=lambda result: (result.threads, result.precision != "float32")
        ):
            key = (result.model, result.precision, result.threads)
            grouped.setdefault(key, {})[result.runtime] = result
        return [Row(*key, results) for key, results in grouped.items()]

    def _summaries(self) -> Iterator[Summary]:
        groups: dict[tuple[str, str, int], list[float]] = {}
        for row in self._rows():
            sets = [title for title, names in _SETS.items() if row.model in names]
            for models, precisions in product(
                sets, ("all", row.precision.removeprefix("dynamic-"))
            ):
                if row.ratio is not None:
                    groups.setdefault((models, precisions, row.threads), []).append(row.ratio)
        for key, ratios in groups.items():
            yield Summary(*key, len(ratios), statistics.geometric_mean(ratios), max(ratios))

    def _latency(self, rows: Sequence[Row]) -> str:
        names = list(self.versions)
        return table(
            ["Model", "Precision", "Threads", *names, "Ratio"],
            [
                [
                    row.model,
                    row.precision,
                    row.threads,
                    *row.cells(names, "milliseconds", 2),
                    figure(row.ratio),
                ]
                for row in rows
            ],
        )

    def _ratios(self) -> str:
        return table(
            ["Models", "Precisions", "Threads", "Cases", "Geometric mean", "Worst"],
            [
                [
                    s.models,
                    s.precisions,
                    s.threads,
                    s.cases,
                    figure(s.geometric_mean),
                    figure(s.worst),
                ]
                for s in self._summaries()
            ],
        )

    def _speed_up(self, rows: Sequence[Row]) -> str:
        single = {(row.model, row.precision): row.results for row in rows if row.threads == 1}
        lines = []
        for row in rows:
            if row.threads > 1 and (one := single.get((row.model, row.precision))):
                gains = {
                    name: one[name].milliseconds / result.milliseconds
                    for name, result in row.results.items()
                    if name in one
                }
                cells = [figure(gains.get(name)) for name in self.versions]
                lines.append([row.model, row.precision, row.threads, *cells])
        return table(["Model", "Precision", "Threads", *self.versions], lines)

    def _accuracy(self, rows: Sequence[Row]) -> str:
        names = list(self.versions)
        return table(
            ["Model", "Precision", *names],
            [[row.model, row.precision, *row.cells(names, "sqnr_db", 1)] for row in rows],
        )

    def _costs(self, rows: Sequence[Row]) -> str:
        lines = []
        for row in rows:
            if ours := row.results.get(Tinsmith.name):
                seconds = row.cells([Tinsmith.name, ExecuTorch.name], "compile_seconds", 1)
                arena, bound = ours.arena_bytes, ours.arena_lower_bound
                excess = figure(arena / bound if arena and bound else None, 3)
                lines.append([row.model, row.precision, *seconds, figure(arena, 0), excess])
        timings = ["tinsmith, s", "executorch export and lowering, s"]
        return table(["Model", "Precision", *timings, "Arena, bytes", "Over lower bound"], lines)
