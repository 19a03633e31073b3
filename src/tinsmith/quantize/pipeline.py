"""Runs the steps of quantization: study the samples, meet the budgets, convert and measure."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from tinsmith.errors import InputError
from tinsmith.ir import Array, Graph, rewrite
from tinsmith.passes.control import run_both_branches
from tinsmith.quantize.blas import one_blas_thread
from tinsmith.quantize.budgets import NARROWER_PRECISION, Budgets, Judge
from tinsmith.quantize.measure import SampleJudge, measure
from tinsmith.quantize.narrow import FlashBudget
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.prequantized import own_precision, with_float_weights, with_ungrouped_weights
from tinsmith.quantize.report import Quantized
from tinsmith.quantize.request import Request
from tinsmith.quantize.samples import Progress, affordable, checked, with_state
from tinsmith.quantize.study import study_float, study_prequantized, study_static

_KEEP_GROUPED_WEIGHTS = {
    Precision.FLOAT32,
    Precision.BFLOAT16,
    Precision.DYNAMIC_INT8,
    Precision.DYNAMIC_INT4,
}
_MEASURING_OPERATIONS = 1e10
_MOST_MEASURED_SAMPLES = 32


@one_blas_thread()
def quantize(
    graph: Graph,
    precision: Precision,
    calibration: Iterable[Sequence[Array]] | None = None,
    *,
    module_precision: Mapping[str, Precision] | None = None,
    min_sqnr_db: float | None = None,
    flash: FlashBudget | None = None,
    example: Sequence[Array] | None = None,
    judge: Judge | None = None,
    progress: Progress | None = None,
) -> Quantized:
    """Lowers the precision of a simplified float graph, and measures what that loses.

    The calibration is read once. Precisions that need none are judged on the example instead.
    `judge` decides whether `min_sqnr_db` is met. By default it compares with the float graph.
    """
    progress = progress or (lambda stage, done, total: None)
    request = Request(precision, module_precision or {})
    prequantized = own_precision(graph) is not None
    if request.precisions == {Precision.FLOAT32} and not prequantized:
        if flash and (size := flash.measure(graph)) > flash.max_bytes:
            raise flash.exceeded(size, NARROWER_PRECISION)
        return Quantized(graph, (None,) * len(graph.outputs))
    if not prequantized:
        graph = with_float_weights(graph)
    if not request.precisions <= _KEEP_GROUPED_WEIGHTS:
        graph = with_ungrouped_weights(graph)
    graph = rewrite(graph, [run_both_branches])
    static = sorted(asked.value for asked in request.precisions if asked.is_static)
    if calibration is not None:
        calls: Iterable[Sequence[Array]] = checked(graph, calibration)
    elif static and not prequantized:
        raise InputError(
            f"{static[0]} needs calibration.\n"
            "  Give some inputs like the real ones; a few dozen are enough."
        )
    else:
        calls = [] if example is None else [example]

    counter = itertools.count()
    samples = (sample for sample, _ in zip(with_state(graph, calls), counter, strict=False))
    if prequantized:
        study = study_prequantized(graph, request, samples)
    elif static:
        study = study_static(graph, request, samples, min_sqnr_db is not None, progress)
    else:
        study = study_float(graph, request, samples, calibration is not None, progress)

    graph = study.reference.graph
    judge = judge or SampleJudge(graph, study.samples)
    chosen = Budgets(study, request, judge, next(counter), progress).meet(min_sqnr_db, flash)
    measured = affordable(graph, study.samples[-_MOST_MEASURED_SAMPLES:], _MEASURING_OPERATIONS)
    return measure(study.reference, study.scheme.convert(chosen), measured, progress)
