"""The commands that write a program: `compile` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tinsmith
from tinsmith.cli import options
from tinsmith.cli.output import show


def compile(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A .pt2 from torch.export.save, or file.py:function, where the function returns"
            " (module, example_inputs). Either can run code.",
        ),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default, the model's name with .tin.")
    ] = None,
    target: options.Target = "host",
    precision: options.Precision = "float32",
    calibration: Annotated[
        Path | None,
        Option(help="Typical inputs: a .npy, .npz, .safetensors or .pt file, or a folder."),
    ] = None,
    mean: options.Mean = None,
    std: options.Deviation = None,
    image_size: options.ImageSize = None,
    min_sqnr_db: Annotated[
        float | None, Option(help="Widen the fewest layers that reach this SQNR.")
    ] = None,
    max_ram_bytes: Annotated[int | None, Option(help="Fit the arena in this many bytes.")] = None,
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
    verify: Annotated[bool, Option(help="Run the example, and compare with PyTorch.")] = True,
    as_json: options.Json = False,
) -> None:
    """Compile a model, check it against PyTorch, and save it.

    \b
    Example:
      tinsmith compile net.pt2 --target cortex-m4 --precision int8 --calibration data.npy -o net.tin
    """
    source = options.model_file(model)
    output = output or source.parent / f"{source.stem}.tin"
    options.require_distinct(output, source, calibration)
    data = options.data(calibration, mean, std, image_size)
    settings = options.settings(target_option or [])
    module, example_inputs = options.model(model)
    program = tinsmith.compile(
        module,
        example_inputs,
        target=target,
        precision=precision,
        calibration=data,
        min_sqnr_db=min_sqnr_db,
        max_ram_bytes=max_ram_bytes,
        threads=threads,
        verify=verify,
        strict=strict,
        cpu_modules=cpu_module or (),
        target_options=settings,
    )
    program.save(output)
    show(f"{program.report}\nSaved {output}", program.report, as_json)


def export(
    model: options.Saved,
    folder: Annotated[Path, Option("--output", "-o", help="The folder to write.")],
    name: Annotated[str, Option(help="What C identifiers and files start with.")] = "model",
    target: options.OtherTarget = None,
    threads: options.Threads = 1,
    as_json: options.Json = False,
) -> None:
    """Write all that a firmware or an app needs.

    \b
    Example:
      tinsmith export net.tin -o firmware/net --name net
    """
    program = tinsmith.load(model, target, threads)
    program.export(folder, name)
    show(f"{program.report}\nExported to {folder}", program.report, as_json)
