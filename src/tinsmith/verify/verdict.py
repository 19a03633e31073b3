"""Runs the check that ends a compile or a load, and records what it showed in the model.

Each entry point runs its example, and then a few more calls: calibration data if there is any, and
made-up inputs otherwise. A fault raises `MismatchError`. Scores and warnings go into the model's
`Accuracy`, from which the report reads them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tinsmith.errors import InputError, MismatchError
from tinsmith.ir.probes import is_placeholder
from tinsmith.ir.runs import Steps
from tinsmith.ir.structure import Port
from tinsmith.quantize.scoring import Agreement, OutputScore
from tinsmith.tin.model import Model
from tinsmith.verify.checker import Checker, CheckOutcome
from tinsmith.verify.code_distance import distances
from tinsmith.verify.sizes import calls_at_other_sizes
from tinsmith.verify.source import (
    FloatSource,
    accepts,
    interpreted,
    probe_count,
    repeated,
    valid_probes,
)
from tinsmith.verify.turns import fault_in_turns

_PLACEHOLDER_NOTE = "the example is a placeholder, so the check also ran on {}"
_UNCHECKED = (
    "The example is a placeholder, and the model takes none of the inputs that were made up in its"
    " place, so the check shows little.\n  Give a typical example."
)


def checked_models(checkers: Sequence[Checker], real_calls: Sequence[Steps] = ()) -> list[Model]:
    """Returns each entry point with what its check showed. A fault raises `MismatchError`."""
    models = list(map(_checked_model, checkers, real_calls or [()] * len(checkers)))
    if fault := fault_in_turns(checkers):
        raise MismatchError(str(fault))
    return models


def with_scores(model: Model, scores: Sequence[OutputScore], oracle_name: str | None) -> Model:
    """Records each output's score. With the oracle's name, poor agreement gets a warning."""
    pairs = list(zip(model.signature.outputs, scores, strict=True))
    accuracy = replace(
        model.accuracy,
        output_sqnr_db=tuple(score.sqnr_db for score in scores),
        output_agreement=tuple(score.agreement_rate for score in scores),
        worst_parts=tuple(name_of_part(*pair) if pair[1].part else "" for pair in pairs),
        disagreements=tuple(
            describe_disagreement(port, score.agreement, oracle_name)
            for port, score in pairs
            if oracle_name and score.agreement and score.agreement.is_poor
        ),
    )
    return replace(model, accuracy=accuracy)


def with_distances(model: Model, scores: Sequence[OutputScore], source: FloatSource) -> Model:
    """Records how far a quantized file's outputs are from its own runtime's."""
    found = distances(model.graph, scores) if source.imported.is_quantized else ()
    return replace(model, accuracy=replace(model.accuracy, output_distance_codes=found))


def with_warnings(model: Model, warnings: Iterable[str]) -> Model:
    joined = tuple(dict.fromkeys((*model.accuracy.warnings, *warnings)))
    return replace(model, accuracy=replace(model.accuracy, warnings=joined))


def name_of_part(port: Port, score: OutputScore) -> str:
    """Names what a score belongs to, by the user's order of axes."""
    if score.part is None:
        return port.name
    return f"{port.name}, {score.part} of axis {port.permutation[score.part.axis]}"


def describe_disagreement(port: Port, agreement: Agreement, oracle_name: str) -> str:
    text = (
        f"{port.name} agrees with {oracle_name} in only {agreement.rate:.1%} of"
        f" {agreement.total:,} values"
    )
    if agreement.misses_rare_values and agreement.rare_total < agreement.total / 4:
        text += (
            f", and in {agreement.rare_equal:,} of the {agreement.rare_total:,} that are not its"
            " commonest"
        )
    return text


def _checked_model(checker: Checker, real_calls: Steps) -> Model:
    model, reference = checker.model, checker.run_reference
    on_example = checker.check(repeated(model.graph, reference, model.example))
    if on_example.fault:
        raise MismatchError(str(on_example.fault))
    model = with_warnings(model, _check_sizes(checker))
    is_flat = is_placeholder(model.example)
    steps, inputs = real_calls[: probe_count(model.graph)], "calibration data"
    is_real = bool(steps) and accepts(reference, steps)
    if not is_real:
        # A model that is only being loaded again has passed the made-up inputs before.
        is_needed = is_flat or checker.source is not None
        steps = valid_probes(model.graph, reference, model.example) if is_needed else ()
        inputs = "made-up inputs"
    on_others = _check_others(checker, steps, inputs)
    model = replace(model, accuracy=replace(model.accuracy, checked_on=checker.runs_on))
    if checker.source is None:
        return model
    typical = on_others if on_others and (is_real or is_flat) else on_example
    # A float model that passed differs only where a near tie may go either way.
    oracle_name = None if checker.is_lossless else checker.source.imported.oracle.name
    model = with_scores(model, typical.scores, oracle_name)
    model = with_distances(model, typical.scores, checker.source)
    notes = [*model.signature.notes, *typical.notes]
    if is_flat and on_others:
        notes.append(_PLACEHOLDER_NOTE.format(inputs))
    model = replace(
        model,
        signature=replace(model.signature, notes=tuple(notes)),
        accuracy=replace(model.accuracy, example_sqnr_db=on_example.sqnr_db),
    )
    return with_warnings(model, [_UNCHECKED] if is_flat and not on_others else [])


def _check_sizes(checker: Checker) -> list[str]:
    """Checks the ends of each size's range, and warns of a size that the model cannot take."""
    warnings = []
    for label, call in calls_at_other_sizes(checker.model):
        try:
            checker.run_reference([call])
        except InputError as error:
            reason = str(error).partition("\n")[0]
            warnings.append(f"The example could not be checked at {label}.\n  {reason}")
            continue
        if fault := checker.check([call]).fault:
            raise MismatchError(f"At {label}, {fault}")
    return warnings


def _check_others(checker: Checker, steps: Steps, inputs: str) -> CheckOutcome | None:
    """Checks calls other than the example. It returns None if there are none that can run."""
    if not steps:
        return None
    try:
        outcome = checker.check(steps)
    except InputError:
        # The graph may refuse what the model takes, such as more rows than it has room for.
        if accepts(lambda calls: interpreted(checker.model.graph, calls), steps):
            raise
        return None
    if outcome.fault:
        raise MismatchError(f"On {inputs}, {outcome.fault}")
    return outcome
