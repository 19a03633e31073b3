"""The command `sweep`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from tinsmith.cli import options
from tinsmith.cli.output import show
from tinsmith.files import write_file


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

    \b
    Example:
      tinsmith sweep --target cortex-m4 --precision int8 --cases 200
    """
    from tinsmith.sweep import search

    found = search.sweep(target or ["host"], precision, cases, seed, only or (), threads)
    lines = []
    for each in found:
        lines.append(
            f"{each.target}, {precision}: {each.right} right, {len(each.refusals)} refused,"
            f" {len(each.failures)} failed, on {each.checked_on}"
        )
        lines += [f"  refused {n}: {why}" for why, n in Counter(each.refusals).most_common()]
        for index, failure in enumerate(each.failures):
            path = folder / f"{each.target}_{precision}_{seed}_{index}.py"
            write_file(path, failure.script)
            lines += [f"\n{', '.join(failure.steps)}: {failure.message}", f"  Run: {path}\n"]
    show("\n".join(lines), found, as_json)
    if any(each.failures for each in found):
        raise Exit(1)
