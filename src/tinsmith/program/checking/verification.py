"""`Program.verify`: the checks of a compilation, on the user's data and on generated inputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array
from tinsmith.passes.simplify import simplify
from tinsmith.program.checking.checker import Checker, Source
from tinsmith.program.checking.findings import Check, Fault, Stage, Verification
from tinsmith.program.checking.runs import Steps, has_codes
from tinsmith.program.checking.saturation import saturation
from tinsmith.program.model import Model, worst
from tinsmith.program.progress import progress
from tinsmith.program.report import LEAST_GOOD_SQNR_DB, losses
from tinsmith.program.sources import call_with, imported

SCALES = (0.01, 1, 10)
"""Of generated inputs, relative to the example's."""


def source_of(model: Model, against: Any) -> Source:
    """Imports the PyTorch model again, on the inputs that it was compiled for."""
    from tinsmith.frontend import to_tensor

    signature = model.signature
    pairs = zip(signature.inputs, model.example, strict=True)
    tensors = (to_tensor(port.from_graph(array.copy())) for port, array in pairs)
    again = imported(against, *call_with(signature, tensors))
    compiled, given = (
        [(port.dtype.value, port.shape, port.channels_last) for port in (*s.inputs, *s.outputs)]
        for s in (signature, again.signature)
    )
    if compiled != given:
        raise InputError(
            "This is not the model that was compiled: it has other inputs or outputs.\n"
            f"  compiled: {[port[:2] for port in compiled]}\n"
            f"  given:    {[port[:2] for port in given]}"
        )
    return Source(again, simplify(again.graph))


def verify(checker: Checker, samples: Steps | None, from_device: Steps | None) -> Verification:
    with progress() as show:
        label = "the example" if samples is None else f"your data ({len(samples)} to run)"
        show(f"Checking {label}")
        checks = [_check_data(checker, label, samples or [checker.model.example], from_device)]
        for label, steps in () if from_device else _generated(checker):
            show(f"Checking {label}")
            outcome = checker.check(steps)
            figure = worst(outcome.output_sqnr_db) if checker.is_lossless else None
            checks.append(Check(label, figure, outcome.fault))
    notes = []
    if checker.source is None:
        notes.append("No PyTorch model was given, so only the interpreter was compared with.")
    elif changed := checker.changed_layer():
        notes.append(f"The model has changed since it was compiled, first in {changed}")
    ran_on = "the device's outputs" if from_device else checker.runs_on
    return Verification(ran_on, tuple(checks), tuple(notes))


def _check_data(checker: Checker, label: str, steps: Steps, from_device: Steps | None) -> Check:
    """Only real data can judge quantization: generated inputs were not calibrated for."""
    model = checker.model
    outcome = checker.check(steps, from_device)
    figure, fault = worst(outcome.output_sqnr_db), outcome.fault
    least = LEAST_GOOD_SQNR_DB if model.recipe.min_sqnr_db is None else model.recipe.min_sqnr_db
    saturated = saturation(model, steps) if has_codes(model.graph) else ()
    if fault is None and not checker.is_lossless and figure is not None and figure < least:
        detail = f"the SQNR is {figure:.1f} dB, which is below {least:g} dB"
        if changed := checker.changed_layer():
            fault = Fault(Stage.MODEL, detail, changed)
        else:
            layers = [loss.layer for loss in losses(model)]
            was_good = (worst(model.accuracy.output_sqnr_db) or 0) >= least
            blamed = layers[0] if layers and not (was_good and saturated) else None
            fault = Fault(Stage.QUANTIZATION, detail, blamed)
    return Check(label, figure, fault, saturated)


def _generated(checker: Checker) -> Iterator[tuple[str, Steps]]:
    random = np.random.default_rng(0)
    for scale in SCALES:
        steps = checker.repeated([_like(array, scale, random) for array in checker.model.example])
        if checker.accepts(steps):
            yield f"generated inputs, scale {scale:g}", steps


def _like(example: Array, scale: float, random: np.random.Generator) -> Array:
    """Normal noise for floats. Integers may be indices, so they are the example's, shuffled."""
    if example.dtype.kind != "f":
        return random.permutation(example.ravel()).reshape(example.shape)
    ordinary = np.abs(example) < np.sqrt(np.finfo(example.dtype).max)
    power = np.square(example[ordinary], dtype=np.float64).sum() / max(ordinary.sum(), 1)
    noise = random.standard_normal(example.shape) * scale * (np.sqrt(power) or 1)
    return np.where(ordinary, noise, example).astype(example.dtype)
