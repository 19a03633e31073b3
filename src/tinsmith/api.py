"""The pipeline: import, simplify, quantize, build for the target, and check."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tinsmith.files import PathLike
from tinsmith.passes.simplify import simplify
from tinsmith.program import archive, sources
from tinsmith.program.build import build
from tinsmith.program.checking.checker import Checker, Source
from tinsmith.program.checking.locate import fingerprints
from tinsmith.program.data.folders import ImageFolder
from tinsmith.program.data.samples import samples
from tinsmith.program.model import Accuracy, Model, Recipe, detached, positive
from tinsmith.program.program import Program
from tinsmith.program.progress import progress
from tinsmith.quantize.pipeline import quantize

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
) -> Program:
    """Compiles a model for a target, and checks the result against eager PyTorch.

    Args:
        model: an `nn.Module` in eval mode, an `ExportedProgram`, or the path of a `.pt2`.
        example_inputs: a tuple, as for `torch.export`. Optional if the export holds them.
        target: one of the names that `tinsmith targets` lists.
        precision: float32, float16, int8, a16w8 or dynamic-int8.
        calibration: typical inputs, which int8 and a16w8 need: an iterable of input tuples or
            tensors, a `DataLoader`, the path of a data file, or an `ImageFolder`.
        min_sqnr_db: widen the fewest layers that reach this, or raise `BudgetError`.
        max_ram_bytes: fit the arena in this, or raise `BudgetError`.
        threads: how many a call may use.
        verify: run the example, and raise `MismatchError` unless the result is right.
        example_kwargs: the example's keyword arguments.
        strict: on an accelerator, refuse to leave anything but `cpu_modules` to the CPU.
        cpu_modules: paths of modules to keep off the accelerator.
        target_options: settings for the vendor's compiler, such as Vela's `memory_mode`.
    """
    threads = positive("threads", threads)
    recipe = Recipe.checked(
        target, precision, min_sqnr_db, max_ram_bytes, strict, cpu_modules, target_options
    )
    with progress() as show:
        show("Importing")
        imported = sources.imported(model, example_inputs, example_kwargs)
        signature, example = imported.signature, tuple(x.copy() for x in imported.example)
        show("Simplifying")
        simplified = simplify(imported.graph)
        data = None if calibration is None else samples(calibration, signature)
        quantized = quantize(
            simplified,
            recipe.precision,
            data,
            min_sqnr_db=min_sqnr_db,
            example=example,
            progress=show,
        )
        accuracy = Accuracy(quantized.output_sqnr_db, quantized.layers)
        graph = detached(quantized.graph)
        compiled = Model(graph, signature, example, recipe, accuracy, fingerprints(simplified))
        show(f"Building for {target}")
        executable = build(graph, recipe, threads)
        if verify:
            show("Checking against PyTorch")
            compiled = Checker(compiled, executable, Source(imported, simplified)).checked_model()
    program = Program(compiled, executable)
    if warning := program.report.warning:
        warnings.warn(warning, stacklevel=2)
    return program


def load(
    path: PathLike, target: str | None = None, threads: int = 1, verify: bool = True
) -> Program:
    """Builds a saved program again, perhaps for another target. It needs no torch.

    With `verify`, one that now runs elsewhere than it was checked is checked again, against the
    interpreter.
    """
    threads = positive("threads", threads)
    saved = archive.read(path)
    model = replace(saved, recipe=saved.recipe.moved_to(target))
    with progress() as show:
        show(f"Building for {model.recipe.target}")
        checker = Checker(model, build(model.graph, model.recipe, threads))
        if (model.recipe, checker.runs_on) != (saved.recipe, saved.accuracy.checked_on):
            model = replace(model, accuracy=replace(saved.accuracy, checked_on=None))
            if verify and saved.accuracy.checked_on:
                show("Checking against the interpreter")
                model = checker.checked_model()
    return Program(model, checker.executable)
