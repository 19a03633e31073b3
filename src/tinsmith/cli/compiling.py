"""Implements the commands that write a program: `compile` and `export`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import tinsmith
from tinsmith.cli import options
from tinsmith.cli.output import show, user_output_to_stderr
from tinsmith.errors import InputError


def compile(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A .tflite, a .onnx, a .pt2 from torch.export.save, or file.py:function, where the"
            " function returns (module, example_inputs). The last two can run code.",
        ),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default, the model's name with .tin.")
    ] = None,
    example_inputs: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A data file with the inputs of one call. They fix the sizes that a model file"
            " leaves open.",
        ),
    ] = None,
    target: options.Target = "host",
    precision: options.Precision = "float32",
    calibration: Annotated[
        list[str] | None,
        Option(
            metavar="PATH",
            help="Typical inputs: a file of arrays, a table or a recording, or a folder of those or"
            " of images. With several entry points, give NAME=PATH for each.",
        ),
    ] = None,
    mean: options.Mean = None,
    std: options.Deviation = None,
    image_size: options.ImageSize = None,
    min_sqnr_db: Annotated[
        float | None, Option(help="Widen the most sensitive layers to reach this SQNR.")
    ] = None,
    max_ram_bytes: Annotated[int | None, Option(help="Fit the arena in this many bytes.")] = None,
    max_flash_bytes: Annotated[
        int | None, Option(help="Fit code and weights in this many bytes, with 4-bit weights.")
    ] = None,
    module_precision: Annotated[
        list[str] | None,
        Option(metavar="PATH=PRECISION", help="A module's own precision. May be repeated."),
    ] = None,
    dynamic_shapes: Annotated[
        list[str] | None,
        Option(
            metavar="INPUT:AXIS=NAME:MIN..MAX",
            help="An axis whose size may vary, as in ids:1=tokens:1..256. May be repeated. With"
            " --entry, start with the entry point's name and a colon.",
        ),
    ] = None,
    entry: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=FILE]",
            help="An entry point, and the data file with its example. May be repeated.",
        ),
    ] = None,
    stream_axis: Annotated[
        int | None, Option(help="At each call, take only the new frames along this axis.")
    ] = None,
    stream_step: Annotated[
        int | None, Option(help="How many frames a streaming call takes. By default, the stride.")
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="On an accelerator, refuse to fall back to the CPU.")
    ] = False,
    cpu_module: Annotated[
        list[str] | None, Option(help="A module to keep off the accelerator. May be repeated.")
    ] = None,
    target_option: Annotated[
        list[str] | None, Option(help="NAME=VALUE, for the vendor's compiler. May be repeated.")
    ] = None,
    threads: options.Threads = 1,
    tune: Annotated[
        bool, Option("--tune", help="Time candidate kernels on this CPU, and cache the fastest.")
    ] = False,
    verify: Annotated[bool, Option(help="Run the example, and compare with the model.")] = True,
    as_json: options.Json = False,
) -> None:
    """Compile a model, check it against its own runtime, and save it.

    \b
    Example:
      tinsmith compile net.pt2 --target cortex-m4 --precision int8 --calibration data.npy -o net.tin
      tinsmith compile net.tflite --target cortex-m4
    """
    source = options.model_file(model)
    output = output or source.parent / f"{source.stem}.tin"
    paths = _calibration_paths(calibration or [], entry or [])
    examples = (Path(text.partition("=")[2]) for text in entry or () if "=" in text)
    options.check_output(output, source, example_inputs, *paths.values(), *examples)
    data = {name: options.data(path, mean, std, image_size) for name, path in paths.items()}
    settings = options.pairs("--target-option", target_option or [])
    with user_output_to_stderr():
        module, example = options.model(model, example_inputs)
        program = tinsmith.compile(
            module,
            None if entry and not example_inputs else example,
            target=target,
            precision=precision,
            calibration=data.get("", data),
            min_sqnr_db=min_sqnr_db,
            max_ram_bytes=max_ram_bytes,
            threads=threads,
            verify=verify,
            tune=tune,
            strict=strict,
            stream_axis=stream_axis,
            stream_step=stream_step,
            cpu_modules=cpu_module or (),
            target_options=settings,
            module_precision=options.pairs("--module-precision", module_precision or []),
            max_flash_bytes=max_flash_bytes,
            dynamic_shapes=_dynamic_shapes(dynamic_shapes or [], has_entries=bool(entry)),
            entry_points=options.entry_points(entry, example) if entry else None,
        )
    program.save(output)
    show(f"{program.report}\nSaved {output}", program.report, as_json)


def export(
    model: options.Saved,
    folder: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    name: Annotated[str, Option(help="What C identifiers and files start with.")] = "model",
    target: options.OtherTarget = None,
    threads: options.Threads = 1,
    separate_state: Annotated[
        bool,
        Option("--separate-state", help="Keep the state out of the arena, which models may share."),
    ] = False,
    weights_section: Annotated[str | None, Option(help="The weights' linker section.")] = None,
    arena_section: Annotated[
        str | None, Option(help="Define an arena in this linker section.")
    ] = None,
    wheel: Annotated[
        bool, Option("--wheel", help="Also build a Python wheel that needs only NumPy.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write all that a firmware or an app needs.

    \b
    Example:
      tinsmith export net.tin -o firmware/net --name net
    """
    program = tinsmith.load(model, target, threads)
    program.export(
        folder,
        name,
        separate_state=separate_state,
        weights_section=weights_section,
        arena_section=arena_section,
        wheel=wheel,
    )
    show(f"{program.report}\nExported to {folder}", program.report, as_json)


def _dynamic_shapes(texts: list[str], has_entries: bool) -> dict[str, Any] | None:
    """Turns the flags into the argument of the same name, whose sizes may be text."""
    entries: dict[str, dict[str, dict[int, str]]] = {}
    for text in texts:
        found = re.fullmatch(("(\\w+):" if has_entries else "()") + r"(.+):(-?\d{1,3})=(.+)", text)
        if not found:
            example = "encode:" * has_entries + "ids:1=tokens:1..256"
            raise InputError(f"--dynamic-shapes takes text such as {example}, and not {text!r}")
        entries.setdefault(found[1], {}).setdefault(found[2], {})[int(found[3])] = found[4]
    return (entries or None) if has_entries else entries.get("")


def _calibration_paths(texts: list[str], entries: list[str]) -> Mapping[str, Path | None]:
    """Maps each entry point to its data. A plain model's one path has the empty name."""
    if len(entries) > 1 and texts:
        return {name: Path(path) for name, path in options.pairs("--calibration", texts).items()}
    if len(texts) > 1:
        raise InputError(
            "--calibration is given twice.\n  Put the files in a folder, and give that."
        )
    return {"": Path(texts[0]) if texts else None}
