"""Implements the commands under `tile`, which check tile kernels and write them as PTO C++."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from tinsmith.cli import options
from tinsmith.cli.output import show
from tinsmith.errors import InputError
from tinsmith.files import write_folder
from tinsmith.report.terminal import table

app = Typer(
    help="Check tile kernels, and write them as C++ for PTO.",
    epilog="Start with: tinsmith tile check rms_norm",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_KERNEL = "A kernel of the library, or your own as file.py:name."
_SHAPE = "An extent for each axis, as in 16x512."
Name = Annotated[str, Argument(metavar="KERNEL", help=_KERNEL)]
OptionalName = Annotated[str | None, Argument(metavar="KERNEL", help=_KERNEL)]
Every = Annotated[bool, Option("--all", help="Every kernel of the library.")]
Tile = Annotated[str | None, Option(help="A tile extent for each axis. 0 or less is the default.")]
Settings = Annotated[
    list[str] | None, Option("--option", help="An option of the kernel, as in dtype=float32.")
]
Seed = Annotated[int, Option(help="Of the random inputs.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to write.")]


def _extents(text: str) -> list[int]:
    if not re.fullmatch(r"-?\d{1,18}(x-?\d{1,18})*", text):
        raise InputError(f"extents are integers joined by x, as in 16x512, and not {text!r}")
    return [int(extent) for extent in text.split("x")]


def _names(name: str | None, every: bool) -> list[str]:
    from tinsmith.tile.library import KERNELS

    if every == (name is not None):
        raise InputError("name one kernel, or give --all")
    return list(KERNELS) if name is None else [name]


@app.command("list")
def list_kernels(as_json: options.Json = False) -> None:
    """List the kernels of the library, with their axes, capacities and options.

    \b
    Example:
      tinsmith tile list
    """
    from tinsmith.tile.definition import programs
    from tinsmith.tile.launch import shape_text
    from tinsmith.tile.library import KERNELS

    rows = [("kernel", "axes", "capacity", "options")]
    data = []
    for name, kernel in KERNELS.items():
        capacities, known = [p.capacity for p in programs(kernel)], list(kernel.options)
        rows.append(
            (
                name,
                " x ".join(kernel.axes),
                ", ".join(map(shape_text, capacities)),
                ", ".join(known),
            )
        )
        data.append({"name": name, "axes": kernel.axes, "capacities": capacities, "options": known})
    show(table(rows), data, as_json)


@app.command()
def check(
    name: OptionalName = None,
    shape: Annotated[str | None, Option(help=f"{_SHAPE} By default, a sweep.")] = None,
    tile: Tile = None,
    scale: Annotated[
        list[float] | None, Option(help="Of the inputs. By default, several from 1e-3 to 3e3.")
    ] = None,
    settings: Settings = None,
    seed: Seed = 0,
    every: Every = False,
    as_json: options.Json = False,
) -> None:
    """Run a kernel on the simulator, and compare it with its float64 reference.

    \b
    Example:
      tinsmith tile check rms_norm --shape 16x512 --tile 1x512
    """
    from tinsmith.tile import harness, loading

    tiling = [None if text is None else _extents(text) for text in (shape, tile)]
    reports = {}
    for one in _names(name, every):
        bare, kernel = loading.find(one, settings or ())
        reports[bare] = harness.check(kernel, tiling[0], tiling[1], scale or harness.SCALES, seed)
    data = [
        {"kernel": bare, "passed": report.passed, "worst": report.worst, "trials": report.trials}
        for bare, report in reports.items()
    ]
    text = "\n".join(f"{bare}: {report}" for bare, report in reports.items())
    show(text, data if every else data[0], as_json)
    if not all(reports.values()):
        raise Exit(1)


@app.command()
def data(
    name: Name,
    shape: Annotated[str, Option(help=_SHAPE)],
    tile: Tile = None,
    scale: Annotated[float, Option(help="Of the inputs.")] = 1.0,
    settings: Settings = None,
    seed: Seed = 0,
    folder: Folder = Path(),
) -> None:
    """Write input.bin, golden.bin and tiling_info.bin, for a run on a device.

    \b
    Example:
      tinsmith tile data rms_norm --shape 13x300 --scale 0.1 -o case
    """
    from tinsmith.tile import exchange, loading

    _, kernel = loading.find(name, settings or ())
    tiling = None if tile is None else _extents(tile)
    files = exchange.make_files(kernel, _extents(shape), tiling, scale, seed)
    write_folder(folder, files)
    show(f"Wrote {', '.join(files)} in {folder}")


@app.command()
def compare(
    name: Name,
    folder: Annotated[Path, Argument(help="What `tile data` wrote.")] = Path(),
    output: Annotated[
        Path | None, Option(help="What the device gave. By default, output.bin in that folder.")
    ] = None,
    settings: Settings = None,
    as_json: options.Json = False,
) -> None:
    """Judge an output.bin from any device against golden.bin.

    \b
    Example:
      tinsmith tile compare rms_norm case
    """
    from tinsmith.tile import exchange, loading

    bare, kernel = loading.find(name, settings or ())
    errors = exchange.compare_files(kernel, folder, output)
    passed = all(one.passed for one in errors)
    text = "\n".join([f"{bare}: {'passed' if passed else 'FAILED'}", *map(str, errors)])
    show(text, {"kernel": bare, "passed": passed, "errors": errors}, as_json)
    if not passed:
        raise Exit(1)


@app.command()
def emit(
    name: OptionalName = None,
    settings: Settings = None,
    every: Every = False,
    folder: Folder = Path(),
    target: Annotated[str, Option(help="The dialect: pto or linx.")] = "pto",
    shape: Annotated[str | None, Option(help=f"{_SHAPE} Only linx takes it.")] = None,
    tile: Annotated[
        str | None, Option(help="For linx, the largest tile. By default, the best that fits.")
    ] = None,
) -> None:
    """Write a kernel as C++ for pto-isa or for Linx, with a driver that reads tiling_info.bin.

    \b
    Examples:
      tinsmith tile emit rms_norm -o case
      tinsmith tile emit rms_norm --target linx --shape 13x300 -o case
    """
    from tinsmith.backends.pto import emitter, linx
    from tinsmith.tile import loading

    names, files = _names(name, every), {}
    if target == "linx":
        if every or shape is None:
            raise InputError(
                "linx fixes a shape at compile time: name one kernel, and give --shape"
            )
        tiling = _extents(shape), None if tile is None else _extents(tile)
        files = linx.emit_kernel(*loading.find(names[0], settings or ()), *tiling)
    elif target != "pto":
        raise InputError(f"the target of a tile kernel is pto or linx, and not {target!r}")
    elif shape is not None or tile is not None:
        raise InputError("pto takes its shape and tile at run time: give them to `tile data`")
    else:
        for one in names:
            files |= emitter.emit_kernel(*loading.find(one, settings or ()))
    write_folder(folder, files)
    show(f"Wrote {', '.join(sorted(files))} in {folder}")
