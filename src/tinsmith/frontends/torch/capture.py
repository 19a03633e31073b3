"""Turns a module or a `.pt2` file into an `ExportedProgram`.

When `torch.export` fails, `diagnosis.py` restates the error in the user's terms.
"""

import contextlib
import inspect
import io
import logging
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

from tinsmith.errors import Error, InputError
from tinsmith.frontends.refusals import explain
from tinsmith.frontends.torch.any_length import any_length
from tinsmith.frontends.torch.assumptions import NUMBERS, TRUTHS, Answers
from tinsmith.frontends.torch.diagnosis import is_data_dependent, summary, why_not_exported
from tinsmith.frontends.torch.origin import origin_of_failure
from tinsmith.frontends.torch.sandbox import sandboxed
from tinsmith.frontends.torch.substitutes import substituted
from tinsmith.frontends.torch.tensors import copied_like, to_tensor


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


def export(module: nn.Module, call: Call, shapes: Any = None) -> ExportedProgram:
    """Exports the module. If Python branches on a tensor, it tries again on recorded answers.

    `shapes` is the export's `dynamic_shapes`.
    """
    for questions in (), TRUTHS, TRUTHS | NUMBERS:
        try:
            return _export(module, call, Answers(questions) if questions else None, shapes)
        except Error:
            raise
        except Exception as error:
            failure = error
            if not is_data_dependent(error):
                break
    _check_eagerly(module, call)
    raise why_not_exported(failure, module) from failure


def _export(module: nn.Module, call: Call, answers: Answers | None, shapes: Any) -> ExportedProgram:
    if answers:
        with answers:
            _check_eagerly(module, call)
        answers.is_replaying = True
    replaying = answers or contextlib.nullcontext()
    lengths = contextlib.nullcontext() if shapes is None else any_length()
    with quietly(), torch.no_grad(), sandboxed(module), substituted(module), lengths, replaying:
        return torch.export.export(
            module, call.args, call.kwargs, dynamic_shapes=shapes, strict=False
        )


def _check_eagerly(module: nn.Module, call: Call) -> None:
    own = Call.of(call.args, call.kwargs)  # The model may change its inputs in place.
    try:
        with quietly(), torch.no_grad(), sandboxed(module):
            module(*own.args, **own.kwargs)
    except Exception as error:
        message = f"PyTorch itself fails on the example inputs ({summary(error)})"
        raise InputError(explain(message, origin_of_failure(error, module))) from error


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
