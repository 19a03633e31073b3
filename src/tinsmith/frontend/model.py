"""The way from a model to a graph: capture, decompose, translate."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn
from torch.export import ExportedProgram

import tinsmith.frontend.rules  # noqa: F401
from tinsmith.errors import InputError
from tinsmith.frontend import capture
from tinsmith.frontend.arguments import read_arguments, with_result
from tinsmith.frontend.capture import Call
from tinsmith.frontend.decompose import decompose
from tinsmith.frontend.importer import translate
from tinsmith.frontend.oracle import Oracle
from tinsmith.frontend.tensors import to_array
from tinsmith.ir import Array, Graph, verify
from tinsmith.ir.signature import Signature


@dataclass(frozen=True)
class Imported:
    """`example` holds the example inputs in the graph's layouts.

    The graph's constants share memory with the model's parameters.
    """

    graph: Graph
    signature: Signature
    example: list[Array]
    oracle: Oracle


def import_model(
    model: nn.Module | ExportedProgram | str | os.PathLike[str],
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
) -> Imported:
    """`example_inputs` is a tuple, one tensor, or a mapping of keywords. Arrays do for tensors."""
    if isinstance(model, str | os.PathLike):
        model = capture.load(Path(model))
    if not isinstance(model, nn.Module | ExportedProgram):
        raise InputError(
            "expected a torch.nn.Module, an ExportedProgram or the path of a .pt2 file,"
            f" but got {type(model).__name__}"
        )
    example = _example(model, example_inputs, example_kwargs)
    dynamic = capture.dynamic_axes(model) if isinstance(model, ExportedProgram) else []
    if isinstance(model, nn.Module):
        program = capture.export(model, example)
    else:
        program = capture.export(model.module(), example) if dynamic else model

    program = decompose(program)
    signature = read_arguments(program, example)
    arrays = signature.to_graph(
        list(map(to_array, signature.flatten(example.args, example.kwargs)))
    )
    translation = translate(program, signature.inputs)
    notes = tuple(_fixed_note(signature, *place) for place in dynamic)
    signature = replace(with_result(signature, program), notes=notes)
    graph = translation.finish(signature.outputs)
    verify(graph)
    return Imported(graph, signature, arrays, Oracle(model, program, signature, translation.values))


def _example(
    model: nn.Module | ExportedProgram, inputs: Any, keywords: Mapping[str, Any] | None
) -> Call:
    if inputs is None and keywords is None:
        if isinstance(model, nn.Module) or not model.example_inputs:
            raise InputError("the model comes with no example inputs: pass a tuple of tensors")
        inputs, keywords = model.example_inputs
    call = Call.of(inputs, keywords)
    return capture.by_position(model, call) if isinstance(model, nn.Module) else call


def _fixed_note(signature: Signature, index: int, axis: int) -> str:
    port = signature.inputs[index]
    return f"dynamic dimension {axis} of {port.name} is fixed at the example's {port.shape[axis]}"
