"""The pipeline: import, simplify, quantize, build for the target, and check."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tinsmith.backends.interface import Footprint
from tinsmith.build import build_entry_points, build_models, require_tuning, require_varying_sizes
from tinsmith.data.images import ImageFolder
from tinsmith.frontends.dispatch import import_entry_points
from tinsmith.ir import Graph
from tinsmith.ir.runs import inputs_that_become_codes
from tinsmith.passes.simplify import simplify
from tinsmith.passes.simplify.grouped import notes_on_widening
from tinsmith.program.built import BuiltModel
from tinsmith.program.entry_points import examples, shapes_of, with_calibration
from tinsmith.program.lazy_instance import LazyInstance
from tinsmith.program.program import Program, load
from tinsmith.progress import Progress, progress
from tinsmith.quantize.joint import join, split
from tinsmith.quantize.narrow import FlashBudget
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.prequantized import own_precision
from tinsmith.quantize.report import Quantized
from tinsmith.quantize.request import check_module_paths
from tinsmith.streaming import as_stream
from tinsmith.tin.model import Accuracy, Model, Recipe, Streaming, detached, positive
from tinsmith.verify.checker import Checker
from tinsmith.verify.end_to_end import EndToEnd
from tinsmith.verify.locate import fingerprints
from tinsmith.verify.source import FloatSource
from tinsmith.verify.verdict import checked_models

__all__ = ["ImageFolder", "Program", "compile", "load"]


def compile(
    model: Any,
    example_inputs: Any = None,
    target: str = "host",
    precision: str = "float32",
    calibration: Any = None,
    min_sqnr_db: float | None = None,
    max_ram_bytes: int | None = None,
    threads: int = 1,
    verify: bool = True,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    strict: bool = False,
    cpu_modules: Iterable[str] = (),
    target_options: Mapping[str, str] | None = None,
    entry_points: Mapping[str, Any] | None = None,
    stream_axis: int | None = None,
    stream_step: int | None = None,
    module_precision: Mapping[str, str] | None = None,
    max_flash_bytes: int | None = None,
    dynamic_shapes: Any = None,
    tune: bool = False,
) -> Program:
    """Compiles a model for a target, and checks the result against the model's own runtime.

    Args:
        model: an `nn.Module` in eval mode, an `ExportedProgram`, or the path of a `.pt2`, a
            `.tflite` or a `.onnx`.
        example_inputs: a tuple, as for `torch.export`. Optional if the export holds them, and for
            a `.tflite` or a `.onnx` whose shapes are fixed.
        target: one of the names that `tinsmith targets` lists.
        precision: float32, float16, bfloat16, int8, a16w8, a8w4, dynamic-int8 or dynamic-int4. A
            model that comes quantized keeps its own.
        calibration: typical inputs, which int8, a16w8 and a8w4 need: an iterable of input tuples
            or tensors, a `DataLoader`, the path of a data file, or an `ImageFolder`.
        min_sqnr_db: widen the most sensitive layers to reach this, or raise `BudgetError`.
        max_ram_bytes: fit the arena in this, or raise `BudgetError`.
        threads: how many a call may use.
        verify: run the example and a few more calls, and raise `MismatchError` for a wrong one.
        example_kwargs: the example's keyword arguments.
        strict: on an accelerator, refuse to leave anything but `cpu_modules` to the CPU.
        cpu_modules: paths of modules to keep off the accelerator.
        target_options: settings for the vendor's compiler, such as Vela's `memory_mode`.
        entry_points: in place of `example_inputs`, an example for each of several names. A name
            calls the model's method of that name if there is one, and otherwise `forward`. They
            share weights, state and one arena. `calibration` then maps each name to its data.
        stream_axis: the first input's time axis, by default its last. With this or `stream_step`,
            a call takes only new frames, and gives what the model gives on the latest window.
        stream_step: how many frames a call takes. By default, the network's total stride.
        module_precision: a precision for the layers under each of some module paths.
        max_flash_bytes: fit code and weights in this, by giving the least sensitive layers 4-bit
            weights, or raise `BudgetError`.
        dynamic_shapes: the axes that may vary from call to call, as for `torch.export`. Each needs
            a maximum. With `entry_points`, it maps names to these.
        tune: time each layer's candidate kernels on this CPU, and cache the fastest.
    """
    threads = positive("threads", threads)
    recipe = Recipe.checked(
        target,
        precision,
        min_sqnr_db,
        max_ram_bytes,
        strict,
        cpu_modules,
        target_options,
        module_precision,
        max_flash_bytes,
        tune,
    )
    streaming = Streaming.checked(stream_axis, stream_step)
    calls = examples(example_inputs, example_kwargs, entry_points)
    shapes = shapes_of(dynamic_shapes, entry_points)
    if shapes:
        require_varying_sizes(replace(recipe, streaming=streaming))
    if tune:
        require_tuning(recipe, len(calls))
    with progress() as show:
        show("Importing")
        imported = import_entry_points(model, calls, shapes)
        imported, data = with_calibration(imported, calibration)
        if streaming:
            imported, data, recipe = as_stream(imported, data, recipe, streaming)
        check_module_paths(dict(recipe.module_precision), (e.graph for e in imported.values()))
        show("Simplifying")
        floats = {
            name: FloatSource(entry, simplify(entry.graph)) for name, entry in imported.items()
        }
        own = own_precision(next(iter(floats.values())).simplified)
        recipe = replace(recipe, precision=own or recipe.precision)
        end_to_end = EndToEnd(list(floats.values()), recipe, data)
        models = _quantized(floats, recipe, end_to_end, threads, show)
        show(f"Building for {target}")
        executables = build_models(models, threads)
        if verify:
            show(f"Checking against {next(iter(imported.values())).oracle.name}")
            checkers = list(map(Checker, models, executables, floats.values()))
            models = checked_models(checkers, end_to_end.real_calls())
        show("Measuring accuracy")
        models = end_to_end.measured(models, executables)
    program = Program(LazyInstance.of(BuiltModel(models, executables, threads)))
    if warning := program.report.warning:
        warnings.warn(warning, stacklevel=2)
    return program


def _quantized(
    floats: Mapping[str, FloatSource],
    recipe: Recipe,
    end_to_end: EndToEnd,
    threads: int,
    show: Progress,
) -> list[Model]:
    """The entry points are quantized as one graph, so that they agree on weights and states."""
    graphs = [source.simplified for source in floats.values()]

    def apart(joint: Graph) -> list[Graph]:
        return [part.graph for part in split(Quantized(joint, ()), graphs)]

    def flash_bytes(joint: Graph) -> int:
        parts = build_entry_points(apart(joint), recipe, threads)
        footprint = Footprint.shared([part.footprint for part in parts])
        return footprint.weight_bytes + (footprint.code_bytes or 0)

    quantized = quantize(
        join(graphs),
        recipe.precision,
        end_to_end.calibration,
        module_precision=dict(recipe.module_precision),
        min_sqnr_db=recipe.min_sqnr_db,
        flash=FlashBudget(recipe.max_flash_bytes, flash_bytes) if recipe.max_flash_bytes else None,
        judge=lambda joint: end_to_end.judge(apart(joint)),
        example=end_to_end.example,
        progress=show,
    )
    parts = split(replace(quantized, graph=detached(quantized.graph)), graphs)
    return [
        Model(
            part.graph,
            replace(
                source.imported.signature,
                notes=source.imported.signature.notes + notes_on_widening(source.imported.graph),
                refuses_nan=inputs_that_become_codes(part.graph),
            ),
            tuple(array.copy() for array in source.imported.example),
            recipe,
            Accuracy(part.output_sqnr_db, part.layers),
            fingerprints(source.simplified),
            name,
        )
        for (name, source), part in zip(floats.items(), parts, strict=True)
    ]
