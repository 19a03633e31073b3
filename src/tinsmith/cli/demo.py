"""Implements `tinsmith demo`, which trains a small model, compiles it and compares the results."""

import functools
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import tinsmith
from tinsmith.cli import options
from tinsmith.cli.output import show
from tinsmith.report.terminal import table

_TEST_PICTURES = 1000
_CALIBRATION_PICTURES = 64


@dataclass(frozen=True)
class DemoResult:
    """The figures of one way to run the model."""

    name: str
    accuracy: float
    seconds: float
    sqnr_db: float | None = None
    arena_bytes: int | None = None
    weight_bytes: int | None = None
    stack_bytes: int | None = None


def demo(
    folder: Annotated[Path, Option("--output", "-o", help="The folder to write.")] = Path(
        "tinsmith-demo"
    ),
    as_json: options.Json = False,
) -> None:
    """Train a small model, compile it, and compare it with PyTorch.

    \b
    Example:
      tinsmith demo -o build/demo
    """
    from tinsmith.frontends.torch.demo import digits, eager, trained_reader
    from tinsmith.progress import progress

    with progress() as step:
        model = trained_reader(step)
    pictures, labels = digits(_TEST_PICTURES, seed=1)
    calibration, _ = digits(_CALIBRATION_PICTURES, seed=2)
    rows = [DemoResult("PyTorch, float32", *_accuracy_and_seconds(eager(model), pictures, labels))]
    for precision in ("float32", "int8"):
        data = calibration if precision == "int8" else None
        program = tinsmith.compile(model, (pictures[:1],), precision=precision, calibration=data)
        program.export(folder / precision, name="digits")
        program.save(folder / f"{precision}.tin")
        report = program.report
        figures = report.sqnr_db, report.arena_bytes, report.weight_bytes, report.stack_bytes
        accuracy, seconds = _accuracy_and_seconds(program, pictures, labels)
        rows.append(DemoResult(f"Tinsmith, {precision}", accuracy, seconds, *figures))
    saved = folder / "int8.tin"
    show(
        f"A reader of seven-segment digits, trained just now, on {_TEST_PICTURES:,} new pictures.\n"
        f"Checked against PyTorch on {report.checked_on}. Times are for one thread.\n\n"
        f"{_table(rows)}\n\n"
        f"The C is in {folder / 'float32'} and {folder / 'int8'}. Next:\n"
        f"  tinsmith inspect {saved} --html {folder / 'report.html'}\n"
        f"  tinsmith profile {saved} --target cortex-m4",
        {"checked_on": report.checked_on, "folder": str(folder), "results": rows},
        as_json,
    )


def _accuracy_and_seconds(
    run: Callable[[Any], Any], pictures: Any, labels: Any
) -> tuple[float, float]:
    """Measures the share of right answers, and the seconds that a call takes."""
    answers = [run(picture[None]).argmax() for picture in pictures]
    rounds = timeit.repeat(functools.partial(run, pictures[:1]), number=100, repeat=10)
    return float((labels == answers).mean()), min(rounds) / 100


def _table(rows: list[DemoResult]) -> str:
    from tinsmith.report.text import decibels, duration

    header = ("", "accuracy", "SQNR", "time", "speed", "RAM bytes", "weight bytes", "stack bytes")
    cells = [
        (
            row.name,
            f"{row.accuracy:.1%}",
            decibels(row.sqnr_db),
            duration(row.seconds),
            f"{rows[0].seconds / row.seconds:.1f}x",
            *(
                "-" if count is None else f"{count:,}"
                for count in (row.arena_bytes, row.weight_bytes, row.stack_bytes)
            ),
        )
        for row in rows
    ]
    return table([header, *cells], right=range(1, len(header)))
