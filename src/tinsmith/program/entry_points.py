"""Handles a model with several entry points: their examples, calibration and joint report."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from tinsmith.backends.interface import Executable, Footprint
from tinsmith.data.samples import samples
from tinsmith.errors import InputError
from tinsmith.frontends.interface import Example, Imported
from tinsmith.ir import Array, Interpreter
from tinsmith.ir.signature import Signature
from tinsmith.program.tensors import TensorCaller
from tinsmith.quantize.joint import joint_calls
from tinsmith.report.figures import TensorReport
from tinsmith.report.report import Report
from tinsmith.tin.model import FORWARD, Model, naming_fault, worst

Calls: TypeAlias = Iterator[Sequence[Array]]
"""The inputs of one call after another, in the graph's layouts."""


class EntryPoint(TensorCaller):
    """One function of a built model, which runs on the target or on the interpreter."""

    def __init__(self, model: Model, executable: Executable) -> None:
        graph = model.graph
        inputs, outputs = ([value.type for value in side] for side in (graph.inputs, graph.outputs))
        super().__init__(model.name, model.signature, inputs, outputs, executable)
        self.model, self.executable = model, executable
        self.interpreter = Interpreter(graph)


def examples(
    inputs: Any, keywords: Mapping[str, Any] | None, entry_points: Any
) -> dict[str, Example]:
    """Returns the example of each entry point, from the arguments of `compile`."""
    if not isinstance(keywords, Mapping | None):
        raise InputError(f"example_kwargs maps names to inputs, and is not {keywords!r:.60}")
    if entry_points is None:
        return {FORWARD: (inputs, keywords)}
    if inputs is not None or keywords is not None:
        raise InputError(
            "Give either example inputs or entry_points, which holds an example for each name."
        )
    if not isinstance(entry_points, Mapping) or not entry_points:
        raise InputError(
            f"entry_points maps each name to its example inputs, and is not {entry_points!r:.60}"
        )
    if fault := naming_fault(list(entry_points)):
        raise InputError(fault)
    return {name: (example, None) for name, example in entry_points.items()}


def shapes_of(dynamic_shapes: Any, entry_points: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns the `dynamic_shapes` of each entry point that has any."""
    if dynamic_shapes is None or entry_points is None:
        return {} if dynamic_shapes is None else {FORWARD: dynamic_shapes}
    if not isinstance(dynamic_shapes, Mapping) or not dynamic_shapes.keys() <= entry_points.keys():
        expected = ", ".join(f"{name!r}: ..." for name in entry_points)
        raise InputError(f"each entry point has its own sizes: pass dynamic_shapes={{{expected}}}")
    return {name: shapes for name, shapes in dynamic_shapes.items() if shapes is not None}


def with_calibration(
    imported: Mapping[str, Imported], calibration: Any
) -> tuple[dict[str, Imported], Calls | None]:
    """Returns the entry points and the calibration's calls, which are read only once.

    The first call replaces an example that a front end made up, since it is real data.
    """
    if calibration is None:
        return dict(imported), None
    calls = _calibration_calls(calibration, {name: x.signature for name, x in imported.items()})
    if not any(entry.example_is_placeholder for entry in imported.values()):
        return dict(imported), calls
    first = [np.array(array) for array in next(calls)]
    arrays, entries = iter(first), {}
    for name, entry in imported.items():
        example = list(itertools.islice(arrays, len(entry.example)))
        real = replace(entry, example=example, example_is_placeholder=False)
        entries[name] = real if entry.example_is_placeholder else entry
    return entries, itertools.chain([first], calls)


def _calibration_calls(calibration: Any, signatures: Mapping[str, Signature]) -> Calls:
    """Returns inputs for the joint graph. With several entry points, `calibration` is by name."""
    if len(signatures) == 1:
        ((name, signature),) = signatures.items()
        is_named = isinstance(calibration, Mapping) and set(calibration) == {name}
        is_named &= name not in signature.arguments.keys
        return samples(calibration[name] if is_named else calibration, signature)
    if not isinstance(calibration, Mapping) or set(calibration) != set(signatures):
        expected = ", ".join(f"{name!r}: ..." for name in signatures)
        raise InputError(f"each entry point needs its own data: pass calibration={{{expected}}}")
    return joint_calls(
        [_naming_errors(name, samples(calibration[name], s)) for name, s in signatures.items()]
    )


def _naming_errors(name: str, calls: Iterable[Sequence[Array]]) -> Iterator[Sequence[Array]]:
    try:
        yield from calls
    except InputError as error:
        raise InputError(f"the calibration of {name}: {error}") from None


def overview(entries: Sequence[EntryPoint]) -> Report:
    """Returns one report for all entry points. It draws the arena of the one that fills it most."""
    reports = {entry.model.name: Report.of(entry.model, entry.executable) for entry in entries}
    parts = list(reports.values())
    if len(parts) == 1:
        return parts[0]
    footprint = Footprint.shared([entry.executable.footprint for entry in entries])
    losses = sorted((loss for part in parts for loss in part.losses), key=lambda x: x.sqnr_db)
    notes = [f"{name}: {note}" for name, part in reports.items() for note in part.notes]

    def tensors(side: str) -> tuple[TensorReport, ...]:
        return tuple(
            replace(tensor, name=f"{name}.{tensor.name}")
            for name, part in reports.items()
            for tensor in getattr(part, side)
        )

    return replace(
        max(parts, key=lambda part: max(part.live_bytes, default=0)),
        sqnr_db=worst(part.sqnr_db for part in parts),
        output_sqnr_db=tuple(figure for part in parts for figure in part.output_sqnr_db),
        worst_part=min(parts, key=lambda part: part.sqnr_db or math.inf).worst_part,
        agreement=worst(part.agreement for part in parts),
        output_agreement=tuple(rate for part in parts for rate in part.output_agreement),
        disagreements=tuple(
            f"{name}.{text}" for name, part in reports.items() for text in part.disagreements
        ),
        doubts=tuple(dict.fromkeys(doubt for part in parts for doubt in part.doubts)),
        example_sqnr_db=worst(part.example_sqnr_db for part in parts),
        stack_bytes=footprint.stack_bytes,
        code_bytes=footprint.code_bytes,
        inputs=tensors("inputs"),
        outputs=tensors("outputs"),
        notes=(
            f"The entry points {', '.join(reports)} share the arena, the weights and the state.",
            "The code size is the sum of theirs. An export holds common kernels only once.",
            *notes,
        ),
        layers=tuple(layer for part in parts for layer in part.layers),
        losses=tuple(losses[: max(len(part.losses) for part in parts)]),
        partitions=tuple(partition for part in parts for partition in part.partitions),
    )
