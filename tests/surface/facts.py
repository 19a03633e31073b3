"""Lists the public surface of the installed Tinsmith, one fact on each line.

    python -m tests.surface.facts

It uses only the public interface, so that a released commit can run it, with `PYTHONPATH` on that
commit's `src`. That is how `released.txt` was written.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import sys
import tempfile
import warnings
from unittest import mock

import numpy as np
import torch
import typer
from torch import nn

import tinsmith
from tinsmith import cli, tile


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("memory", torch.zeros(1, 4))

    def forward(self, x):
        self.memory.copy_((self.layer(x) + self.memory).tanh())
        return self.memory * 2


def parameters(name, function):
    """A parameter that may be passed by position has its place. It may gain a default."""
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
        bare = parameter.replace(annotation=parameter.empty)
        yield re.sub(r" at 0x\w+", "", f"{name}({where}: {bare})")
        yield f"{name}({where}: {bare.replace(default=parameter.empty)})"


def python_names():
    for module in (tinsmith, tile):
        for name in module.__all__:
            member, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(member):
                yield from parameters(path, member)
            elif issubclass(member, Exception):
                yield f"{path} is an Error: {issubclass(member, tinsmith.Error)}"
            else:
                yield from class_members(path, member)
    yield from parameters("tinsmith.ImageFolder", tinsmith.ImageFolder)


def class_members(path, kind):
    yield path
    for name in dir(kind):
        member = getattr(kind, name)
        if inspect.isfunction(member) and (name[0] != "_" or name in ("__call__", "__getitem__")):
            yield from parameters(f"{path}.{name}", member)
        elif name[0] != "_":
            yield f"{path}.{name}"


def fields(path, value):
    """The attributes of a result, and of the records within it."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from fields(f"{path}[]", item)
    elif dataclasses.is_dataclass(value):
        for name in dir(value):
            if name[0] != "_" and not callable(getattr(value, name)):
                yield f"{path}.{name}"
                yield from fields(f"{path}.{name}", getattr(value, name))


def flags(path, command):
    yield path
    for place, parameter in enumerate(command.params):
        kind = "flag" if getattr(parameter, "is_flag", False) else "value"
        kind += ", repeated" * parameter.multiple + ", required" * parameter.required
        if parameter.param_type_name == "argument":
            yield f"{path} <argument {place}>: {kind}"
        else:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"{path} {flag}: {kind}, default {parameter.default}"
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(f"{path} {name}", child)


def keys(path, data):
    if isinstance(data, list):
        for item in data:
            yield from keys(f"{path}[]", item)
    elif isinstance(data, dict):
        for key, item in data.items():
            yield f"{path}.{key}"
            yield from keys(f"{path}.{key}", item)


def printed_json(line):
    with (
        mock.patch.object(sys, "argv", ["tinsmith", *line.split(), "--json"]),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        cli.main()
    return json.loads(printed.getvalue())


def json_keys():
    for line in (
        "compile model.pt2 --precision int8 --calibration data.npy -o model.tin",
        "run model.tin --inputs data.npy",
        "verify model.tin --against model.pt2 --inputs loud.npy",
        "inspect model.tin",
        "profile model.tin",
        "export model.tin -o folder",
        "targets",
        "tile check rms_norm --shape 3x9",
    ):
        name = re.match(r"(tile )?\w+", line)[0]
        yield from keys(f"JSON of {name}: ", printed_json(line))
    yield from (f"target {target['name']}" for target in printed_json("targets"))


def header(label, program):
    """The declarations of an export. Only the error codes' values are part of the interface."""
    folder = program.export(label, name="net")
    text = re.sub(r"/\*.*?\*/", "", (folder / "net.h").read_text(), flags=re.S)
    for line in re.findall(r"^#define \w+_ERROR_.*|^#define \w+|^\w.*;$", text, re.M):
        yield f"header of {label}: {line}"
    for path in folder.rglob("[!.]*.*"):
        yield f"file of {label}: {path.relative_to(folder).as_posix()}"


def results_and_exports(data):
    example = (data[0],)
    program = tinsmith.compile(Filter().eval(), example, "cortex-m4", "int8", list(data))
    yield from fields("report", program.report)
    yield from fields("profile()", program.profile())
    yield from fields("verify()", program.verify(Filter().eval(), data * 50))
    yield from header("cortex-m4", program)
    entry_points = {"first": example, "second": example}
    yield from header(
        "portable", tinsmith.compile(Filter().eval(), None, "portable", entry_points=entry_points)
    )
    program = tinsmith.compile(nn.Linear(4, 4).eval(), example, "ethos-u55-128", "int8", list(data))
    yield from header("ethos-u55-128", program)


def surface():
    torch.manual_seed(0)
    data = torch.randn(16, 1, 4)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        torch.export.save(torch.export.export(Filter().eval(), (data[0],)), "model.pt2")
        np.save("data.npy", data.numpy())
        np.save("loud.npy", data.numpy() * 50)
        with warnings.catch_warnings(action="ignore"):
            facts = {*json_keys(), *results_and_exports(data)}
    return facts | {*python_names(), *flags("tinsmith", typer.main.get_command(cli.app))}


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
