"""Imports a PyTorch model: captures it with `torch.export`, decomposes it and translates it.

Each entry point comes out as a graph, a signature, its example inputs and an eager oracle.
"""

import contextlib
import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

import tinsmith.frontends.torch.rules  # noqa: F401
from tinsmith.errors import Error, InputError
from tinsmith.frontends.interface import NO_SHAPES, Example, Imported, Oracle
from tinsmith.frontends.sizes import SizedOracle
from tinsmith.frontends.torch import capture
from tinsmith.frontends.torch.arguments import read_arguments, with_result
from tinsmith.frontends.torch.capture import Call
from tinsmith.frontends.torch.carried import Carried, find_carried, listed
from tinsmith.frontends.torch.decompose import decompose
from tinsmith.frontends.torch.dynamic import export_with_sizes
from tinsmith.frontends.torch.eager import Eager
from tinsmith.frontends.torch.importer import translate
from tinsmith.frontends.torch.oracle import TRACING, EagerOracle
from tinsmith.frontends.torch.sandbox import sandboxed
from tinsmith.frontends.torch.tensors import tensors_in, to_array
from tinsmith.ir import verify
from tinsmith.ir.signature import Signature
from tinsmith.ir.sizes import NamedSize

TorchModel: TypeAlias = nn.Module | ExportedProgram | str | os.PathLike[str]

_BFLOAT16_SQNR_DB = 20.0
"""One rounding to bfloat16 leaves about 55 dB, and a deep model adds up hundreds of them."""


@dataclass(frozen=True)
class _Captured:
    """An entry point as a program of pure operators, whose shapes are static but for `sizes`."""

    program: ExportedProgram
    example: Call
    sizes: tuple[NamedSize, ...]
    dynamic_axes: Sequence[tuple[int, int]]
    frozen: Sequence[str] = ()
    warnings: tuple[str, ...] = ()


def import_model(
    model: TorchModel, example_inputs: Any = None, example_kwargs: Mapping[str, Any] | None = None
) -> Imported:
    """Imports a model's `forward`.

    `example_inputs` is a tuple, one tensor, or a mapping of keywords. Arrays may stand for tensors.
    """
    return import_entry_points(model, {"forward": (example_inputs, example_kwargs)})["forward"]


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    """Holds the lock on modules while this thread traces, and puts off full garbage collections.

    Tracing makes millions of objects that last, and each full collection visits them all.
    """
    with TRACING:
        young, middle, old = gc.get_threshold()
        gc.set_threshold(young, middle, 1 << 30)
        try:
            yield
        finally:
            gc.set_threshold(young, middle, old)


@_tracing()
def import_entry_points(
    model: TorchModel, examples: Mapping[str, Example], shapes: Mapping[str, Any] = NO_SHAPES
) -> dict[str, Imported]:
    """Imports one entry point for each example.

    All graphs have the same states, in one order, since what one entry point only reads another may
    write.
    """
    if isinstance(model, str | os.PathLike):
        model = capture.load(Path(model))
    if not isinstance(model, nn.Module | ExportedProgram):
        raise InputError(
            "expected a torch.nn.Module, an ExportedProgram or the path of a .pt2 file,"
            f" but got {type(model).__name__}"
        )
    eager = Eager(model)
    calls, captured = {}, {}
    for name, example in examples.items():
        with _naming_entry_point(name, len(examples)):
            own = eager.entry_point(name) if isinstance(model, nn.Module) else model
            calls[name] = _example(own, *example)
    carried = None
    if isinstance(model, nn.Module):
        carried = find_carried(model, [(eager.function(name), calls[name]) for name in calls])
    for name, call in calls.items():
        with _naming_entry_point(name, len(examples)):
            captured[name] = _capture(eager, name, call, carried, shapes.get(name))
    states = eager.find_states(entry.program for entry in captured.values())
    imported = {}
    for name, entry in captured.items():
        with _naming_entry_point(name, len(examples)):
            imported[name] = _import(eager, name, entry, states)
    return imported


@contextlib.contextmanager
def _naming_entry_point(entry_point: str, count: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if count > 1:
            error.args = (f"{error}\n  This is in the entry point {entry_point}.",)
        raise


def _capture(
    eager: Eager, name: str, example: Call, carried: Carried | None, shapes: Any
) -> _Captured:
    model = eager.model
    if isinstance(model, ExportedProgram):
        dynamic = capture.dynamic_axes(model)
        is_traced = dynamic or shapes is not None
        program, sizes = (
            export_with_sizes(eager.module, example, shapes) if is_traced else (model, ())
        )
        varying = {(axis.input, axis.axis) for size in sizes for axis in size.axes}
        fixed = [place for place in dynamic if place not in varying]
        return _Captured(decompose(program), example, sizes, fixed)
    assert carried is not None
    with sandboxed(model, carried.start):
        program, sizes = export_with_sizes(eager.entry_point(name, carried), example, shapes)
        return _Captured(decompose(program), example, sizes, (), carried.frozen, carried.warnings)


def _import(eager: Eager, name: str, entry: _Captured, states: Mapping[str, Tensor]) -> Imported:
    program, example = entry.program, entry.example
    signature = read_arguments(program, example, entry.sizes)
    arrays = signature.to_graph(
        list(map(to_array, signature.flatten(example.args, example.kwargs))), repeats=True
    )
    translation = translate(program, signature, states)
    notes = [_fixed_note(signature, *place) for place in entry.dynamic_axes]
    if entry.frozen:
        notes.append(f"Python numbers that a call changes are fixed: {listed(entry.frozen)}")
    if name != "forward" and not eager.has_method(name):
        notes.append(f"the model has no method {name}, so this calls forward")
    if has_bfloat16 := _computes_in_bfloat16(program):
        notes.append("bfloat16 is computed in float32, so results differ by PyTorch's own rounding")
    signature = replace(
        with_result(signature, program, translation.source),
        notes=tuple(notes),
        sized_outputs=translation.sized_outputs,
    )
    graph = translation.finish(signature.outputs)
    verify(graph)
    oracle: Oracle = EagerOracle(eager, name, program, signature, translation.values)
    oracle = SizedOracle(oracle, signature) if entry.sizes else oracle
    noise_db = _BFLOAT16_SQNR_DB if has_bfloat16 else None
    return Imported(graph, signature, arrays, oracle, warnings=entry.warnings, noise_db=noise_db)


def _computes_in_bfloat16(program: ExportedProgram) -> bool:
    """Returns whether anything that depends on an input is a bfloat16. Constants are exact."""
    variable = {n for n in program.graph.nodes if n.name in program.graph_signature.user_inputs}
    for node in program.graph.nodes:
        if not variable.isdisjoint(node.all_input_nodes):
            variable.add(node)
    examples = tensors_in([node.meta.get("val") for node in variable])
    return any(example.dtype is torch.bfloat16 for example in examples)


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
