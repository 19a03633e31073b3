"""Rewrites the generated part of operators.md, from the import rules and from real compiles.

python -m docs.operators
"""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from torch import nn

import tinsmith
from benchmarks.tables import table
from tests.support.eager import Function
from tinsmith.files import write_file
from tinsmith.frontends import tflite
from tinsmith.frontends.onnx.definitions import is_defined, schema_of
from tinsmith.frontends.onnx.rule import RULES as ONNX_RULES
from tinsmith.frontends.torch.capture import quietly
from tinsmith.frontends.torch.rule import RULES

PAGE = Path(__file__).with_suffix(".md")
MARKER = "<!-- `python -m docs.operators` writes everything below. -->"
LISTED_OPSET = 26
"""The newest opset that every supported `onnx` package knows, so that all give the same page."""

COLUMNS = (
    ("host", "int8"),
    ("tosa", "int8"),
    ("ethos-u55-128", "int8"),
    ("ethos-u85-256", "int8"),
    ("qnn-sm8650", "int8"),
    ("pto", "float32"),
)
LAYERS = {
    "Convolution": nn.Conv2d(8, 8, 3, padding=1),
    "Depthwise convolution": nn.Conv2d(8, 8, 3, groups=8),
    "Transposed convolution": nn.ConvTranspose2d(8, 8, 2, 2),
    "Linear": nn.Linear(8, 8),
    "Matrix product": Function(lambda x: x @ x.mT),
    "Attention": Function(lambda x: F.scaled_dot_product_attention(x, x, x)),
    "Max pool": nn.MaxPool2d(2),
    "Average pool": nn.AvgPool2d(2),
    "Mean": Function(lambda x: x.mean((2, 3))),
    "Add, multiply": Function(lambda x: x + x * x.mT),
    "GELU, sigmoid": nn.Sequential(nn.GELU(), nn.Sigmoid()),
    "Softmax": nn.Softmax(-1),
    "Layer norm": nn.LayerNorm(8),
    "Group norm": nn.GroupNorm(2, 8),
    "Bilinear resize": nn.Upsample(scale_factor=2, mode="bilinear"),
    "Pad, slice, concatenate": Function(lambda x: torch.cat([F.pad(x[..., 2:], (1, 1)), x], 1)),
    "Top k": Function(lambda x: x.topk(2).values),
    "Grid sample": Function(lambda x: F.grid_sample(x, x[..., :2], align_corners=False)),
    "LSTM": Function(lambda s, x: s.lstm(x[0])[0], lstm=nn.LSTM(8, 8)),
}


def placement(layer: torch.export.ExportedProgram, target: str, precision: str) -> str:
    calibration = [layer.example_inputs[0]] if precision == "int8" else None
    try:
        strict = target != "host"
        tinsmith.compile(layer, None, target, precision, calibration, verify=False, strict=strict)
    except tinsmith.UnsupportedError:
        return "CPU" if strict else "no"
    return "yes"


def by_target() -> str:
    torch.manual_seed(0)
    rows = []
    for name, layer in LAYERS.items():
        with quietly():
            exported = torch.export.export(layer.eval(), (torch.randn(1, 8, 8, 8),))
        rows.append([name, *(placement(exported, *column) for column in COLUMNS)])
    return table(["Layer", *(f"`{target}` {precision}" for target, precision in COLUMNS)], rows)


def aten_rules() -> Iterator[tuple[str, Callable]]:
    for name, rule in RULES.items():
        if name.startswith(("aten.", "torchvision.")):
            yield name.split(".")[1], rule


def by_family(rules: Iterable[tuple[str, Callable]]) -> str:
    """Lists operators under the modules that hold their rules."""
    families = defaultdict(set)
    for name, rule in rules:
        families[rule.__module__.rpartition(".")[2]].add(name)
    lines = (
        f"- **{family.capitalize().replace('_', ' ')}:** "
        + " ".join(f"`{name}`" for name in sorted(names))
        for family, names in sorted(families.items())
    )
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)


def defined_by_onnx() -> str:
    """Lists the operators without a rule that ONNX defines by others, but for the random one."""
    names = {schema.name for schema in onnx.defs.get_all_schemas()} - {*ONNX_RULES, "Bernoulli"}
    defined = (name for name in names if is_defined(schema_of("", name, LISTED_OPSET)))
    return " ".join(f"`{name}`" for name in sorted(defined))


def page() -> str:
    sections = [
        PAGE.read_text().partition(MARKER)[0] + MARKER,
        "## Layers by target",
        "Each cell is a compile of that layer alone on a 1 x 8 x 8 x 8 input. `host` stands for\n"
        "every C target. CPU means that some of the layer leaves the accelerator for generated C.\n"
        "Other sizes can meet other limits: `report.partitions` gives the answer for a model.",
        by_target(),
        "## ATen operators with a rule of their own",
        "Each runs on the interpreter and on every C target. PyTorch reduces many more to these.",
        by_family(aten_rules()),
        "## TFLite",
        "[From TFLite Micro](tflite.md#operators-and-limits) has the limits.",
        by_family(tflite.RULES.items()),
        "## ONNX",
        "[ONNX files](onnx.md#operators-and-limits) has the limits.",
        by_family(ONNX_RULES.items()),
        textwrap.fill(
            f"These come through ONNX's own definitions: {defined_by_onnx()}. So do such operators"
            f" of opsets after {LISTED_OPSET}, if the installed package knows them.",
            100,
        ),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    write_file(PAGE, page())
