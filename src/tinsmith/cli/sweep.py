"""Implements `tinsmith sweep`, which compares targets with PyTorch on random models."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from tinsmith.cli import options
from tinsmith.cli.output import show
from tinsmith.files import write_file

if TYPE_CHECKING:
    from tinsmith.sweep.search import SweepResult


def sweep(
    target: Annotated[
        list[str] | None,
        Option(help="By default, host. May be repeated, and each then gets the same models."),
    ] = None,
    precision: options.Precision = "float32",
    cases: Annotated[int, Option(min=1, help="How many random models to try.")] = 100,
    seed: Annotated[int, Option(help="The same seed gives the same models.")] = 0,
    only: Annotated[
        list[str] | None, Option(help="Use only this step, such as conv. May be repeated.")
    ] = None,
    folder: Annotated[
        Path, Option("--output", "-o", help="The folder for scripts that reproduce failures.")
    ] = Path("sweep-failures"),
    threads: options.Threads = 1,
    as_json: options.Json = False,
) -> None:
    """Compare with PyTorch on random models, and shrink failures.

    An interrupt ends it with what it has found so far.

    \b
    Example:
      tinsmith sweep --target cortex-m4 --precision int8 --cases 200
    """
    from tinsmith.sweep import search

    found: list[SweepResult] = []

    def keep(so_far: list["SweepResult"]) -> None:
        found[:] = so_far
        for each in found:
            for index, failure in enumerate(each.failures):
                write_file(folder / _script_name(each, seed, index), failure.script)

    try:
        search.sweep(target or ["host"], precision, cases, seed, only or (), threads, so_far=keep)
    finally:
        if found:
            show("\n".join(_text(each, folder, seed) for each in found), found, as_json)
    if any(each.failures for each in found):
        raise Exit(1)


def _script_name(found: "SweepResult", seed: int, index: int) -> str:
    return f"{found.target}_{found.precision}_{seed}_{index}.py"


def _text(found: "SweepResult", folder: Path, seed: int) -> str:
    lines = [
        f"{found.target}, {found.precision}: {found.right} right, {len(found.refusals)} refused,"
        f" {len(found.failures)} failed, on {found.checked_on}"
    ]
    lines += [f"  refused {n}: {why}" for why, n in Counter(found.refusals).most_common()]
    for index, failure in enumerate(found.failures):
        script = folder / _script_name(found, seed, index)
        lines += [f"\n{', '.join(failure.steps)}: {failure.message}", f"  Run: python {script}\n"]
    return "\n".join(lines)
