"""Implements the commands that find faults: `verify` and `inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import tinsmith
from tinsmith.cli import options
from tinsmith.cli.output import show, user_output_to_stderr


def verify(
    model: options.Saved,
    against: Annotated[
        str | None,
        Option(
            help="The original model: a .tflite, a .onnx, a .pt2 or file.py:function. By default,"
            " the interpreter."
        ),
    ] = None,
    inputs: options.Inputs = None,
    outputs: Annotated[
        Path | None,
        Option(help="What a device gave: a data file, a raw .bin, or its self-test's log."),
    ] = None,
    mean: options.Mean = None,
    std: options.Deviation = None,
    image_size: options.ImageSize = None,
    entry: options.Entry = None,
    target: options.OtherTarget = None,
    as_json: options.Json = False,
) -> None:
    """Compare with the original model, and name the layer and the stage at fault.

    \b
    Example:
      tinsmith verify net.tin --against net.pt2 --inputs clips.npy
    """
    data = options.data(inputs, mean, std, image_size)
    program = options.program(model, entry, target, verify=False)
    with user_output_to_stderr():
        source = None if against is None else options.model(against)[0]
        result = program.verify(source, data, outputs)
    show(result, {"passed": result.passed, **vars(result)}, as_json)
    if not result.passed:
        raise Exit(1)


def inspect(
    model: options.Saved,
    html: Annotated[
        Path | None, Option(help="Write the whole report, with a profile, as one page.")
    ] = None,
    layers: Annotated[bool, Option("--layers", help="Print the accuracy of each layer.")] = False,
    graph: Annotated[bool, Option("--graph", help="Print the graph.")] = False,
    entry: options.Entry = None,
    target: options.OtherTarget = None,
    as_json: options.Json = False,
) -> None:
    """Show a compiled model's accuracy, memory and regions.

    \b
    Example:
      tinsmith inspect net.tin --html report.html
    """
    from tinsmith.files import write_file
    from tinsmith.ir import to_text
    from tinsmith.program.program import model_of
    from tinsmith.report import page, text

    options.check_output(html, model)
    program = options.program(model, entry, target)
    report = program.report
    sections = [str(report), report.warning]
    if layers:
        sections.append(text.layers(report))
    if graph:
        sections.append(to_text(model_of(program).graph))
    if html:
        try:
            measurement = program.profile()
        except tinsmith.Error as error:
            measurement = None
            sections.append(f"The page has no profile: {error}")
        write_file(html, page.document(model.name, report, measurement))
        sections.append(f"Saved {html}")
    show("\n\n".join(filter(None, sections)), report, as_json)
