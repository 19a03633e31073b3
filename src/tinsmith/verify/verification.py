"""Implements `Program.verify`: the checks of a compile, on the user's data and on generated inputs.

A failure is part of the result here, and is not raised.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinsmith.errors import InputError
from tinsmith.frontends.dispatch import import_entry_points
from tinsmith.frontends.interface import Example, Imported
from tinsmith.ir import Array
from tinsmith.ir.probes import noise_like
from tinsmith.ir.runs import Steps, has_codes, leading_to
from tinsmith.passes.simplify import simplify
from tinsmith.progress import progress
from tinsmith.quantize.scoring import LEAST_GOOD_SQNR_DB, OutputScore, worst_sqnr_db
from tinsmith.streaming import streamed, whole_example
from tinsmith.tin.model import Model, worst
from tinsmith.verify.checker import Checker
from tinsmith.verify.code_distance import are_all_near, distances, furthest
from tinsmith.verify.drift import steepest_fall
from tinsmith.verify.findings import Check, Fault, Stage, Verification
from tinsmith.verify.losses import losses
from tinsmith.verify.saturation import saturation
from tinsmith.verify.sizes import calls_at_other_sizes
from tinsmith.verify.source import FloatSource, accepts, repeated
from tinsmith.verify.turns import fault_in_turns
from tinsmith.verify.verdict import describe_disagreement, name_of_part

SCALES = (0.01, 1, 10)
"""Generated inputs have these sizes, relative to the example's."""
_NOTICED_DB = 3


def sources_of(models: Sequence[Model], against: Any) -> list[FloatSource]:
    """Imports the user's model again, on the inputs that its entry points were compiled for."""
    shapes = {model.name: model.signature.sizes for model in models if model.signature.sizes}
    again = import_entry_points(against, {m.name: _example_call(m) for m in models}, shapes)
    return [_source(model, again[model.name]) for model in models]


def _example_call(model: Model) -> Example:
    signature, example = model.signature, whole_example(model)
    if signature.sizes:
        return signature.call_with(x.copy("K") for x in signature.real_inputs(example))
    pairs = zip(signature.inputs, example, strict=True)
    return signature.call_with(port.from_graph(x.copy()) for port, x in pairs)


def _source(model: Model, again: Imported) -> FloatSource:
    if model.recipe.streaming:
        again = streamed(again, model.recipe.streaming, allows_rings=False).imported
    compiled, given = (
        [(port.dtype.value, port.shape, port.channels_last) for port in (*s.inputs, *s.outputs)]
        for s in (model.signature, again.signature)
    )
    if compiled != given:
        raise InputError(
            "This is not the model that was compiled: it has other inputs or outputs.\n"
            f"  compiled: {[port[:2] for port in compiled]}\n"
            f"  given:    {[port[:2] for port in given]}"
        )
    return FloatSource(again, simplify(again.graph))


def verify(checker: Checker, samples: Steps | None, from_device: Steps | None) -> Verification:
    """Checks one entry point on the samples or its example, and then on generated inputs."""
    with progress() as show:
        label = "the example" if samples is None else f"your data ({len(samples)} to run)"
        show(f"Checking {label}")
        checks = [_check_data(checker, label, samples, from_device)]
        for label, steps in () if from_device else _generated(checker):
            show(f"Checking {label}")
            outcome = checker.check(steps)
            figure = outcome.sqnr_db if checker.is_lossless else None
            checks.append(Check(label, figure, outcome.fault))
        for label, call in () if from_device else calls_at_other_sizes(checker.model):
            if accepts(checker.run_reference, [call]):
                show(f"Checking {label}")
                outcome = checker.check([call])
                figure = outcome.sqnr_db if checker.is_lossless else None
                checks.append(Check(label, figure, outcome.fault))
    ran_on = "the device's outputs" if from_device else checker.runs_on
    return Verification(ran_on, tuple(checks), tuple(_notes(checker, checks)))


def _notes(checker: Checker, checks: Sequence[Check]) -> Iterator[str]:
    if checker.source is None:
        yield "No model was given to compare against, so the interpreter stood in for it."
    if all(check.fault is None for check in checks):
        if changed := checker.changed_layer():
            yield f"The model has changed since it was compiled, first in {changed}"
        yield from (f"Quantization keeps only {x}" for x in losses(checker.model) if x.is_severe)


def verify_together(checkers: Sequence[Checker]) -> Verification:
    """Checks each entry point by itself, and then all of them in turn."""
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
    """Checks the user's data or else the example, and judges the quantization on it too."""
    model, steps = checker.model, samples or [checker.model.example]
    _require_encodable(model, samples or ())
    outcome = checker.check(steps, from_device)
    fault = outcome.fault
    saturated = saturation(model, steps) if has_codes(model.graph) else ()
    if fault is None and outcome.scores and not checker.is_lossless:
        fault = _quantization_fault(checker, steps, outcome.scores, is_example=samples is None)
    agreement = worst(score.agreement_rate for score in outcome.scores)
    is_quantized = checker.source is not None and checker.source.imported.is_quantized
    distance = furthest(distances(model.graph, outcome.scores)) if is_quantized else None
    return Check(label, outcome.sqnr_db, fault, saturated, agreement, distance)


def _quantization_fault(
    checker: Checker, steps: Steps, scores: Sequence[OutputScore], is_example: bool
) -> Fault | None:
    """Returns a fault if the scores are poor, or have fallen because the model has changed.

    Only real data can judge quantization. The example may be a placeholder, so if it scores as it
    did at compile time, the calibration's scores stand.
    """
    assert checker.source is not None
    model, figure = checker.model, worst_sqnr_db(scores)
    calibrated, seen = worst(model.accuracy.output_sqnr_db), model.accuracy.example_sqnr_db
    before = seen if is_example else calibrated
    has_fallen = figure is not None and before is not None and figure < before - _NOTICED_DB
    if has_fallen:
        detail = f"the SQNR has fallen from {before:.1f} to {figure:.1f} dB"
        if fault := _change(checker, detail):
            return fault
    if checker.source.imported.is_quantized and model.recipe.min_sqnr_db is None:
        # Its layers have passed one by one, so a distance is only the file's own magnification.
        is_near = are_all_near(distances(model.graph, scores))
        return None if is_near else _change(checker, "the outputs are far from the file's")
    pairs = list(zip(model.signature.outputs, scores, strict=True))
    parts = [name_of_part(*pair) for pair in pairs if pair[1].part and pair[1].sqnr_db == figure]
    disagreements: Sequence[str] = [
        describe_disagreement(port, score.agreement, checker.source.imported.oracle.name)
        for port, score in pairs
        if score.agreement and score.agreement.is_poor
    ]
    if is_example and model.accuracy.output_agreement:
        disagreements = model.accuracy.disagreements
    if is_example and not has_fallen and seen is not None and calibrated is not None:
        figure, parts = calibrated, []
    least = LEAST_GOOD_SQNR_DB if model.recipe.min_sqnr_db is None else model.recipe.min_sqnr_db
    if figure is not None and figure < least:
        where = f" in {parts[0]}" if parts else ""
        detail = f"the SQNR is {figure:.1f} dB{where}, which is below {least:g} dB"
        is_as_compiled = (calibrated or 0) < figure + _NOTICED_DB
        return _inaccuracy(checker, steps, detail, is_as_compiled)
    if disagreements:
        return _inaccuracy(checker, steps, disagreements[0], bool(model.accuracy.disagreements))
    return None


def _require_encodable(model: Model, samples: Steps) -> None:
    for index, sample in enumerate(samples):
        for place, port in enumerate(model.signature.inputs):
            is_coded = model.graph.inputs[place].type.quantization
            if (is_coded or place in model.signature.refuses_nan) and np.isnan(sample[place]).any():
                raise InputError(f"sample {index}: input {port.name} holds NaN, which has no code")


def _change(checker: Checker, detail: str) -> Fault | None:
    """Returns a fault if the model has changed since it was compiled.

    Only a loss makes a change a fault, since another machine may fold weights otherwise.
    """
    changed = checker.changed_layer()
    return Fault(Stage.MODEL, detail, changed) if changed else None


def _inaccuracy(checker: Checker, steps: Steps, detail: str, is_as_compiled: bool) -> Fault:
    """Returns the fault for a poor score, with the layer that loses most."""
    model, source = checker.model, checker.source
    assert source is not None
    if fault := _change(checker, detail):
        return fault
    # If it was as poor at compile time, the quantizer's own figures are the sharper ones.
    if is_as_compiled and (known := losses(model)):
        return Fault(Stage.QUANTIZATION, detail, known[0].layer)
    failing = leading_to(checker.worst_step(steps), model.graph, steps)
    layer = steepest_fall(source.simplified, model.graph, failing)
    if layer is None:
        detail += ". Most is lost as the inputs become codes"
    return Fault(Stage.QUANTIZATION, detail, layer)


def _generated(checker: Checker) -> Iterator[tuple[str, Steps]]:
    random = np.random.default_rng(0)
    for scale in SCALES:
        inputs = [_like(array, scale, random) for array in checker.model.example]
        steps = repeated(checker.model.graph, checker.run_reference, inputs)
        if accepts(checker.run_reference, steps):
            yield f"generated inputs, scale {scale:g}", steps


def _like(example: Array, scale: float, random: np.random.Generator) -> Array:
    """Returns noise for floats. Integers may be indices, so they are the example's, shuffled."""
    if example.dtype.kind != "f":
        return random.permutation(example.ravel()).reshape(example.shape)
    return noise_like(example, scale, random)
