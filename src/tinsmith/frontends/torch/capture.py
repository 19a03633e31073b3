"""Turns a module or a `.pt2` file into an `ExportedProgram`.

When `torch.export` fails, the error is restated with its cause and the user's source line.
"""

import contextlib
import inspect
import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tinsmith.errors import Error, InputError, UnsupportedError
from tinsmith.frontends.refusals import explain
from tinsmith.frontends.torch.origin import origin_of_failure
from tinsmith.frontends.torch.sandbox import sandboxed
from tinsmith.frontends.torch.tensors import copied_like, to_tensor

_UNREGISTERED = re.compile(r"Deserializing (transformers\.[\w.]+)\.\w+ in pytree")


@dataclass(frozen=True)
class Call:
    """The positional and keyword arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @staticmethod
    def of(inputs: Any, keywords: Mapping[str, Any] | None) -> "Call":
        """Returns a call on copies of the tensors, as export merges inputs that are identical."""
        if isinstance(inputs, Mapping):
            inputs, keywords = (), {**inputs, **(keywords or {})}
        elif not isinstance(inputs, tuple | list):
            inputs = () if inputs is None else (inputs,)
        return Call(*pytree.tree_map(_fresh, (tuple(inputs), dict(keywords or {}))))


def _fresh(leaf: Any) -> Any:
    leaf = to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf
    if not isinstance(leaf, torch.Tensor):
        return leaf
    is_offset = leaf.layout is torch.strided and leaf.storage_offset()
    return copied_like(leaf.detach(), leaf) if is_offset else leaf.detach().clone()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Keeps PyTorch's own warnings, logs and graph dumps off the terminal."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def summary(error: BaseException) -> str:
    """Returns an exception's class and the first line of its message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def load(path: Path) -> ExportedProgram:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    with path.open("rb") as file, quietly():
        try:
            return torch.export.load(file)
        except Exception as error:
            raise InputError(
                f"{path} is not a program saved by torch.export.save ({summary(error)})"
            ) from error


def by_position(module: nn.Module, call: Call) -> Call:
    """Returns the same call with as many arguments by position as `forward` allows."""
    try:
        bound = inspect.signature(module.forward).bind(*call.args, **call.kwargs)
    except TypeError as error:
        raise InputError(
            f"the example inputs do not fit {type(module).__name__}.forward"
            f"{inspect.signature(module.forward)}: {error}"
        ) from None
    return Call(bound.args, bound.kwargs)


def export(module: nn.Module, call: Call) -> ExportedProgram:
    try:
        with quietly(), torch.no_grad(), sandboxed(module):
            return torch.export.export(module, call.args, call.kwargs, strict=False)
    except Error:
        raise
    except Exception as error:
        _check_eagerly(module, call)
        raise UnsupportedError(
            explain(_why_not_exported(error), origin_of_failure(error, module))
        ) from error


def _check_eagerly(module: nn.Module, call: Call) -> None:
    try:
        with quietly(), torch.no_grad(), sandboxed(module):
            module(*call.args, **call.kwargs)
    except Exception as error:
        message = f"PyTorch itself fails on the example inputs ({summary(error)})"
        raise InputError(explain(message, origin_of_failure(error, module))) from error


def _why_not_exported(error: Exception) -> str:
    if "DataDependent" in type(error).__name__:
        return (
            "a branch, a loop or a shape depends on the data, and the graph is fixed ahead of"
            " time.\nCompute both sides and choose with torch.where, or use torch.cond.\n"
            "To write at a computed index, give the index one axis."
        )
    if found := re.search(r"Found <class '[\w.]*?(\w*Cache)'> in output", str(error)):
        return (
            f"the model returns a {found[1]}, and a compiled model returns only tensors.\n"
            "Pass use_cache=False, or keep a StaticCache in a module around the model."
        )
    return (
        f"torch.export cannot capture the model ({summary(error)})\n"
        "Take and return only tensors, in tuples, lists or dicts, and keep state in buffers."
    )


def dynamic_axes(program: ExportedProgram) -> list[tuple[int, int]]:
    """Returns each symbolic extent of an input, as the tensor's index and the axis."""
    names = program.graph_signature.user_inputs
    values = (node.meta.get("val") for node in program.graph.nodes if node.name in names)
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    return [
        (index, axis)
        for index, tensor in enumerate(tensors)
        for axis, extent in enumerate(tensor.shape)
        if not isinstance(extent, int)
    ]
