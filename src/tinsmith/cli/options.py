"""Defines the options that several commands share, and turns their text into arguments."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import tinsmith
from tinsmith.errors import InputError
from tinsmith.files import require_writable

_IMAGES = "For a folder of images: "

Saved = Annotated[Path, typer.Argument(metavar="MODEL.tin", help="A compiled model.")]
Target = Annotated[str, typer.Option(help="One of those that `tinsmith targets` lists.")]
OtherTarget = Annotated[
    str | None, typer.Option("--target", help="Another target than the one it was compiled for.")
]
Precision = Annotated[
    str,
    typer.Option(
        help="float32, float16, bfloat16, int8, a16w8, a8w4, dynamic-int8 or dynamic-int4."
    ),
]
Threads = Annotated[int, typer.Option(help="How many threads a run may use.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Entry = Annotated[
    str | None, typer.Option(metavar="NAME", help="The entry point, if the model has several.")
]
Inputs = Annotated[
    Path | None,
    typer.Option(
        "--inputs",
        "--input",
        "-i",
        help="A .npy, .npz, .safetensors or .pt file, or a folder of those or of images."
        " By default, the example inputs.",
    ),
]
Mean = Annotated[
    str | None, typer.Option(help=f"{_IMAGES}the mean of pixels from 0 to 1, as 0.5 or R,G,B.")
]
Deviation = Annotated[str | None, typer.Option("--std", help=f"{_IMAGES}their deviation.")]
ImageSize = Annotated[
    str | None,
    typer.Option(
        help=f"{_IMAGES}the size to scale to before cropping the centre, as 256 or HEIGHTxWIDTH."
        " By default, the input's."
    ),
]


def program(
    path: Path, entry: str | None, target: str | None, threads: int = 1, verify: bool = True
) -> "tinsmith.Program":
    loaded = tinsmith.load(path, target, threads, verify)
    return loaded if entry is None else loaded[entry]


def data(path: Path | None, mean: str | None, std: str | None, size: str | None) -> Any:
    """Turns a path and the image options into data, as `tinsmith.compile` takes it."""
    if (mean, std, size) == (None, None, None):
        return path
    if path is None or (mean is None) != (std is None):
        raise InputError("Images need a folder and, for a float input, both --mean and --std.")
    if mean is None or std is None:
        return tinsmith.ImageFolder(path, size=_size(size))
    return tinsmith.ImageFolder(path, _numbers("--mean", mean), _numbers("--std", std), _size(size))


def model(text: str, example_file: Path | None = None) -> tuple[Any, Any]:
    """Returns the model that a path or `file.py:function` names, and its example inputs."""
    from tinsmith.data.reading import read_example

    path = model_file(text)
    example = None if example_file is None else read_example(example_file)
    if path.suffix != ".py":
        return path, example
    if text.endswith(".py"):
        raise InputError(f"Name the function that returns (module, example_inputs): {text}:NAME")
    from tinsmith.frontends.torch.loading import call_factory

    module, own = call_factory(path, text.rpartition(":")[2])
    return module, own if example is None else example


def model_file(text: str) -> Path:
    return Path(re.sub(r"(?<=\.py):[\w.]*$", "", text))


def pairs(option: str, texts: list[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise InputError(f"{option} takes NAME=VALUE here, not {text!r}")
    return dict(text.split("=", 1) for text in texts)


def entry_points(texts: list[str], examples: Any) -> dict[str, Any]:
    """Returns each `--entry`'s example, from its file or from the model's own examples."""
    from tinsmith.data.reading import read_example

    found = {}
    for name, _, file in (text.partition("=") for text in texts):
        if not file and not (isinstance(examples, Mapping) and name in examples):
            raise InputError(
                f"The entry point {name} has no example.\n  Give --entry {name}=FILE, or let the"
                f" function return (module, {{{name!r}: example_inputs}})."
            )
        found[name] = read_example(Path(file)) if file else examples[name]
    return found


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuses an output that cannot be written or is also an input, before any work is done."""
    if output is None:
        return
    if any(path and path.resolve() == output.resolve() for path in inputs):
        raise InputError(f"{output} is an input of this command, and would be overwritten")
    require_writable(output)


def _numbers(option: str, text: str) -> list[float]:
    try:
        return [float(part) for part in re.split(r"[,\s]+", text.strip("[]() "))]
    except ValueError:
        raise InputError(f"{option} takes numbers, as in 0.5,0.5,0.5, not {text!r}") from None


def _size(text: str | None) -> int | tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"(\d{1,5})(?:[xX,](\d{1,5}))?", text)):
        raise InputError(f"--image-size takes 256 or HEIGHTxWIDTH, not {text!r}")
    return (int(sides[1]), int(sides[2])) if sides[2] else int(sides[1])
