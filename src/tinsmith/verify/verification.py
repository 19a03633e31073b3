"""`Program.verify`: the checks of a compilation, on the user's data and on generated inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinsmith.errors import InputError
from tinsmith.frontends.dispatch import import_entry_points
from tinsmith.frontends.interface import Example, Imported
from tinsmith.ir import Array
from tinsmith.ir.runs import Steps, has_codes, leading_to
from tinsmith.ir.signature import Signature
from tinsmith.passes.simplify import simplify
from tinsmith.progress import progress
from tinsmith.tin.model import Model, worst
from tinsmith.verify.checker import Checker, FloatSource
from tinsmith.verify.drift import steepest_fall
from tinsmith.verify.findings import Check, Fault, Stage, Verification
from tinsmith.verify.losses import LEAST_GOOD_SQNR_DB, losses
from tinsmith.verify.saturation import saturation
from tinsmith.verify.turns import fault_in_turns

SCALES = (0.01, 1, 10)
"""Of generated inputs, relative to the example's."""
_NOTICED_DB = 3


def sources_of(models: Sequence[Model], against: Any) -> list[FloatSource]:
    """Imports the PyTorch model again, on the inputs that its entry points were compiled for."""
    again = import_entry_points(against, {model.name: _example_call(model) for model in models})
    return [_source(model.signature, again[model.name]) for model in models]


def _example_call(model: Model) -> Example:
    pairs = zip(model.signature.inputs, model.example, strict=True)
    return model.signature.call_with(port.from_graph(x.copy()) for port, x in pairs)


def _source(signature: Signature, again: Imported) -> FloatSource:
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
    return FloatSource(again, simplify(again.graph))


def verify(checker: Checker, samples: Steps | None, from_device: Steps | None) -> Verification:
    with progress() as show:
        label = "the example" if samples is None else f"your data ({len(samples)} to run)"
        show(f"Checking {label}")
        checks = [_check_data(checker, label, samples, from_device)]
        for label, steps in () if from_device else _generated(checker):
            show(f"Checking {label}")
            outcome = checker.check(steps)
            figure = worst(outcome.output_sqnr_db) if checker.is_lossless else None
            checks.append(Check(label, figure, outcome.fault))
    ran_on = "the device's outputs" if from_device else checker.runs_on
    return Verification(ran_on, tuple(checks), tuple(_notes(checker, checks)))


def _notes(checker: Checker, checks: Sequence[Check]) -> Iterator[str]:
    if checker.source is None:
        yield "No PyTorch model was given, so only the interpreter was compared with."
    if all(check.fault is None for check in checks):
        if changed := checker.changed_layer():
            yield f"The model has changed since it was compiled, first in {changed}"
        yield from (f"Quantization keeps only {x}" for x in losses(checker.model) if x.is_severe)


def verify_together(checkers: Sequence[Checker]) -> Verification:
    """Each entry point on its example and on generated inputs, and then all in turn."""
    results = {checker.model.name: verify(checker, None, None) for checker in checkers}
    checks = [
        replace(check, inputs=f"{name}, {check.inputs}")
        for name, result in results.items()
        for check in result.checks
    ]
    if checkers[0].model.graph.states:
        checks.append(Check("the examples in turn", None, fault_in_turns(checkers)))
    notes = dict.fromkeys(note for result in results.values() for note in result.notes)
    return Verification(checkers[0].runs_on, tuple(checks), tuple(notes))


def _check_data(
    checker: Checker, label: str, samples: Steps | None, from_device: Steps | None
) -> Check:
    """Only real data can judge quantization. Generated inputs were not calibrated for, and the
    example may be a placeholder, so without data the calibration's figure stands."""
    model, steps = checker.model, samples or [checker.model.example]
    _require_encodable(model, samples or ())
    outcome = checker.check(steps, from_device)
    figure, fault = worst(outcome.output_sqnr_db), outcome.fault
    saturated = saturation(model, steps) if has_codes(model.graph) else ()
    if fault is None and figure is not None and not checker.is_lossless:
        calibrated = worst(model.accuracy.output_sqnr_db)
        seen = model.accuracy.example_sqnr_db
        is_as_compiled = samples is None and seen is not None and figure > seen - _NOTICED_DB
        judged = calibrated if is_as_compiled and calibrated is not None else figure
        before = seen if samples is None else calibrated
        if before is not None and figure < before - _NOTICED_DB:
            fault = _change(checker, f"the SQNR has fallen from {before:.1f} to {figure:.1f} dB")
        fault = fault or _inaccuracy(checker, steps, judged)
    return Check(label, figure, fault, saturated)


def _require_encodable(model: Model, samples: Steps) -> None:
    for index, sample in enumerate(samples):
        for port, value, x in zip(model.signature.inputs, model.graph.inputs, sample, strict=True):
            if value.type.quantization and np.isnan(x).any():
                raise InputError(f"sample {index}: input {port.name} holds NaN, which has no code")


def _change(checker: Checker, detail: str) -> Fault | None:
    """Only a loss makes a change a fault, since another machine may fold weights otherwise."""
    changed = checker.changed_layer()
    return Fault(Stage.MODEL, detail, changed) if changed else None


def _inaccuracy(checker: Checker, steps: Steps, figure: float) -> Fault | None:
    model, source = checker.model, checker.source
    least = LEAST_GOOD_SQNR_DB if model.recipe.min_sqnr_db is None else model.recipe.min_sqnr_db
    if figure >= least or source is None:
        return None
    detail = f"the SQNR is {figure:.1f} dB, which is below {least:g} dB"
    if fault := _change(checker, detail):
        return fault
    known = losses(model)
    # If it was as poor at compile time, the quantizer's own figures are the sharper ones.
    if known and (worst(model.accuracy.output_sqnr_db) or 0) < figure + _NOTICED_DB:
        return Fault(Stage.QUANTIZATION, detail, known[0].layer)
    failing = leading_to(checker.worst_step(steps), model.graph, steps)
    layer = steepest_fall(source.simplified, model.graph, failing)
    if layer is None:
        detail += ". Most is lost as the inputs become codes"
    return Fault(Stage.QUANTIZATION, detail, layer)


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
