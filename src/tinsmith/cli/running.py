"""Implements the commands that run a program: `run` and `profile`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tinsmith.cli import options
from tinsmith.cli.output import show


def run(
    model: options.Saved,
    inputs: options.Inputs = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .npy, .npz or .safetensors file to write.")
    ] = None,
    mean: options.Mean = None,
    std: options.Deviation = None,
    image_size: options.ImageSize = None,
    entry: options.Entry = None,
    target: options.OtherTarget = None,
    threads: options.Threads = 1,
    reference: Annotated[
        bool, Option("--reference", help="Run on the NumPy interpreter instead.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run a compiled model on its target or simulator.

    \b
    Example:
      tinsmith run net.tin --inputs clips.npy -o scores.npy
    """
    from tinsmith.program import results

    options.check_output(output, model, inputs)
    data = options.data(inputs, mean, std, image_size)
    program = options.program(model, entry, target, threads)
    if output:
        results.check_destination(output, program)
    outputs = results.run_all(program, data, reference)
    if output:
        results.write(output, outputs)
    described = {
        name: {"dtype": str(array.dtype), "shape": array.shape}
        | ({} if output or not as_json else {"values": array.tolist()})
        for name, array in outputs.items()
    }
    show(results.preview(outputs) + (f"\nSaved {output}" if output else ""), described, as_json)


def profile(
    model: options.Saved,
    inputs: options.Inputs = None,
    mean: options.Mean = None,
    std: options.Deviation = None,
    image_size: options.ImageSize = None,
    entry: options.Entry = None,
    target: options.OtherTarget = None,
    threads: options.Threads = 1,
    top: Annotated[int, Option(min=0, help="How many of the costliest layers to print.")] = 20,
    as_json: options.Json = False,
) -> None:
    """Measure the time or the instructions of each layer.

    \b
    Example:
      tinsmith profile net.tin --target cortex-m55
    """
    from tinsmith.program import results
    from tinsmith.report import text

    data = options.data(inputs, mean, std, image_size)
    program = options.program(model, entry, target, threads)
    args, kwargs, _ = next(results.calls(program, data))
    measurement = program.profile(*args, **kwargs)
    show(text.profile(measurement, top), measurement, as_json)
