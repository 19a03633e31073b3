"""The command `sweep`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from tinsmith.cli import options
from tinsmith.cli.output import show
from tinsmith.files import write_file


def sweep(
    target: options.Target = "host",
    precision: options.Precision = "float32",
    cases: Annotated[int, Option(min=1, help="How many random models to try.")] = 100,
    seed: Annotated[int, Option(help="The same seed gives the same models.")] = 0,
    only: Annotated[
        list[str] | None, Option(help="Use only this step, such as conv. May be repeated.")
    ] = None,
    folder: Annotated[
        Path, Option("--output", "-o", help="The folder for scripts that reproduce failures.")
    ] = Path("sweep-failures"),
    as_json: options.Json = False,
) -> None:
    """Compare with PyTorch on random models, and shrink failures.

    \b
    Example:
      tinsmith sweep --target cortex-m4 --precision int8 --cases 200
    """
    from tinsmith.sweep.search import Sweep

    found = Sweep(target, precision).run(cases, seed, only or ())
    lines = [
        f"{precision} on {found.checked_on}: {found.right} right, {len(found.refusals)} refused,"
        f" {len(found.failures)} failed"
    ]
    lines += [f"  refused {n}: {reason}" for reason, n in Counter(found.refusals).most_common()]
    for index, failure in enumerate(found.failures):
        path = folder / f"{target}_{precision}_{seed}_{index}.py"
        write_file(path, failure.script)
        lines += ["", f"{', '.join(failure.steps)}: {failure.message}", f"  Reproduce with: {path}"]
    show("\n".join(lines), found, as_json)
    if found.failures:
        raise Exit(1)
