"""The steps of quantization, in order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tinsmith.errors import InputError
from tinsmith.ir import Array, DType, Graph, rewrite
from tinsmith.passes.control import run_both_branches
from tinsmith.quantize.calibrate import calibrate
from tinsmith.quantize.conversion import Scheme, Widened
from tinsmith.quantize.curves import gather_curves
from tinsmith.quantize.dynamic import DynamicScheme
from tinsmith.quantize.equalize import equalize
from tinsmith.quantize.half import HalfScheme
from tinsmith.quantize.masks import bound_masks
from tinsmith.quantize.measure import Reference, measure
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.prepare import respell
from tinsmith.quantize.prequantized import PrequantizedScheme, own_precision, with_float_weights
from tinsmith.quantize.report import Quantized
from tinsmith.quantize.samples import Progress, Sample, affordable, checked, with_state
from tinsmith.quantize.smooth import smooth
from tinsmith.quantize.static import StaticScheme
from tinsmith.quantize.widen import widen

# The first samples shape the float graph; then they and all others calibrate it.
_PILOT_SAMPLES = 16
_MEASURING_OPERATIONS = 1e10


@dataclass(frozen=True)
class _Study:
    """What the samples taught, and some of them to judge the result on."""

    reference: Reference
    scheme: Scheme
    samples: Sequence[Sample]


def quantize(
    graph: Graph,
    precision: Precision,
    calibration: Iterable[Sequence[Array]] | None = None,
    *,
    min_sqnr_db: float | None = None,
    example: Sequence[Array] | None = None,
    progress: Progress | None = None,
) -> Quantized:
    """Lowers the precision of a simplified float graph, and measures what that loses.

    The calibration is read once. Precisions that need none are judged on the example instead.
    """
    progress = progress or (lambda stage, done, total: None)
    prequantized = own_precision(graph) is not None
    if precision is Precision.FLOAT32 and not prequantized:
        return Quantized(graph, (None,) * len(graph.outputs))
    if not prequantized:
        graph = with_float_weights(graph)
    graph = rewrite(graph, [run_both_branches])
    if calibration is not None:
        samples = with_state(graph, checked(graph, calibration))
    elif precision.is_static and not prequantized:
        raise InputError(
            f"{precision.value} needs calibration.\n"
            "  Give some inputs like the real ones; a few dozen are enough."
        )
    else:
        samples = with_state(graph, [] if example is None else [example])

    if prequantized:
        study = _study_prequantized(graph, samples)
    elif precision.is_static:
        study = _study_static(graph, precision, samples, progress)
    elif precision is Precision.FLOAT16:
        study = _study_half(graph, samples)
    else:
        study = _study_dynamic(graph, samples, calibration is not None, progress)

    graph, judged = study.reference.graph, study.samples
    widened: Widened = {}
    if min_sqnr_db is None:
        judged = affordable(graph, judged, _MEASURING_OPERATIONS)
    else:
        widened = widen(graph, study.scheme, judged, min_sqnr_db, progress)
    return measure(study.reference, study.scheme.convert(widened), judged, progress)


def _study_static(
    graph: Graph, precision: Precision, samples: Iterator[Sample], progress: Progress
) -> _Study:
    pilot = list(itertools.islice(samples, _PILOT_SAMPLES))
    graph = gather_curves(bound_masks(respell(graph), pilot))
    graph, gains = equalize(graph, pilot) if precision is Precision.INT8 else (graph, {})
    statistics = calibrate(graph, itertools.chain(pilot, samples), progress)
    scheme = StaticScheme(graph, precision, statistics)
    needed = scheme.ranges.needed(DType.INT8 if precision is Precision.INT8 else DType.INT16)
    return _Study(Reference(graph, needed, gains), scheme, statistics.kept.samples)


def _study_prequantized(graph: Graph, samples: Iterator[Sample]) -> _Study:
    """Inputs and states may be codes here, and a sample holds the numbers that they stand for."""
    scheme = PrequantizedScheme(graph)
    pilot = [
        tuple(value.type.decode(array) for value, array in zip(graph.sources, sample, strict=True))
        for sample in itertools.islice(samples, _PILOT_SAMPLES)
    ]
    return _Study(Reference(scheme.graph, scheme.needed()), scheme, pilot)


def _study_half(graph: Graph, samples: Iterator[Sample]) -> _Study:
    pilot = list(itertools.islice(samples, _PILOT_SAMPLES))
    graph = bound_masks(graph, pilot, for_float16=True)
    return _Study(Reference(graph), HalfScheme(graph, itertools.chain(pilot, samples)), pilot)


def _study_dynamic(
    graph: Graph, samples: Iterator[Sample], calibrated: bool, progress: Progress
) -> _Study:
    """An example only judges: its values change nothing."""
    pilot = list(itertools.islice(samples, _PILOT_SAMPLES))
    graph = smooth(graph, pilot if calibrated else [])
    reference = Reference(graph)
    if not calibrated:
        return _Study(reference, DynamicScheme(graph, {}), pilot)
    statistics = calibrate(graph, itertools.chain(pilot, samples), progress)
    return _Study(reference, DynamicScheme(graph, statistics.moments), statistics.kept.samples)
