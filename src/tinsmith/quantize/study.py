"""Prepares a float graph for the precisions that were asked for, and learns from the samples.

The first samples, called the pilot, shape the float graph. Then they and all others calibrate it.
What comes out is a scheme, which can convert the graph with any choice of layers widened.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tinsmith.errors import InputError
from tinsmith.ir import Array, DType, Graph, Value
from tinsmith.quantize.bfloat16 import Bfloat16Scheme
from tinsmith.quantize.calibrate import calibrate
from tinsmith.quantize.conversion import Scheme
from tinsmith.quantize.curves import gather_curves
from tinsmith.quantize.dynamic import DynamicScheme
from tinsmith.quantize.equalize import equalize
from tinsmith.quantize.grouped import GroupedScheme
from tinsmith.quantize.half import HalfScheme
from tinsmith.quantize.inputs import scale_inputs
from tinsmith.quantize.masks import bound_masks
from tinsmith.quantize.measure import FloatReference
from tinsmith.quantize.mixed import FloatScheme, MixedScheme
from tinsmith.quantize.outputs import scale_outputs
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.prepare import with_integer_forms
from tinsmith.quantize.prequantized import PrequantizedScheme
from tinsmith.quantize.request import Request
from tinsmith.quantize.rounding import InputMoments
from tinsmith.quantize.samples import Progress, Sample, affordable, pilot_size
from tinsmith.quantize.smooth import smooth
from tinsmith.quantize.static import StaticScheme

_SURVEY_OPERATIONS = 2e10


@dataclass(frozen=True)
class Study:
    """Holds what the samples taught, and some of them to judge results on.

    `static` is the part of the scheme that has fixed scales, if there is one.
    """

    reference: FloatReference
    scheme: Scheme
    samples: Sequence[Sample]
    static: StaticScheme | None = None


def study_static(
    graph: Graph, request: Request, samples: Iterator[Sample], may_widen: bool, progress: Progress
) -> Study:
    pilot = list(itertools.islice(samples, pilot_size(graph)))
    few = affordable(graph, pilot, _SURVEY_OPERATIONS)
    graph = bound_masks(with_integer_forms(graph), few)
    if request.precision.is_static:
        graph = scale_outputs(scale_inputs(graph, pilot), few)
    graph, gains = gather_curves(graph), dict[Value, Array]()
    if widths := [
        precision.weight_bits for precision in request.precisions if precision.reads_bytes
    ]:
        graph, gains = equalize(graph, pilot, min(widths), may_widen)
    statistics = calibrate(graph, itertools.chain(pilot, samples), progress)
    static, kept = StaticScheme(graph, request, statistics), statistics.kept.samples
    needed = static.ranges.needed(DType.INT8 if request.precision.reads_bytes else DType.INT16)
    scheme = MixedScheme(graph, request, static, _others(graph, request, statistics.moments, kept))
    return Study(FloatReference(graph, needed, gains), scheme, kept, static)


def study_float(
    graph: Graph, request: Request, samples: Iterator[Sample], calibrated: bool, progress: Progress
) -> Study:
    """Studies the precisions with no fixed scales. An example never changes a dynamic model."""
    pilot = list(itertools.islice(samples, pilot_size(graph)))
    if Precision.FLOAT16 in request.precisions:
        graph = bound_masks(graph, pilot, for_float16=True)
    if request == Request(Precision.FLOAT16):
        return Study(
            FloatReference(graph), HalfScheme(graph, itertools.chain(pilot, samples)), pilot
        )
    moments: dict[Value, InputMoments] = {}
    if Precision.DYNAMIC_INT8 in request.precisions:
        graph = smooth(graph, pilot if calibrated else [])
    if calibrated:
        statistics = calibrate(graph, itertools.chain(pilot, samples), progress)
        moments, pilot = statistics.moments, statistics.kept.samples
    scheme = MixedScheme(graph, request, None, _others(graph, request, moments, pilot))
    return Study(FloatReference(graph), scheme, pilot)


def _others(
    graph: Graph, request: Request, moments: dict[Value, InputMoments], samples: Sequence[Sample]
) -> dict[Precision, FloatScheme]:
    schemes: dict[Precision, FloatScheme] = {}
    if Precision.FLOAT16 in request.precisions:
        schemes[Precision.FLOAT16] = HalfScheme(graph, samples)
    if Precision.DYNAMIC_INT8 in request.precisions:
        schemes[Precision.DYNAMIC_INT8] = DynamicScheme(graph, moments)
    if Precision.BFLOAT16 in request.precisions:
        schemes[Precision.BFLOAT16] = Bfloat16Scheme()
    if Precision.DYNAMIC_INT4 in request.precisions:
        schemes[Precision.DYNAMIC_INT4] = GroupedScheme(graph, Precision.DYNAMIC_INT4, moments)
    return schemes


def study_prequantized(graph: Graph, request: Request, samples: Iterator[Sample]) -> Study:
    """Inputs and states may be codes here, and a sample holds the numbers that they stand for."""
    if request.modules:
        raise InputError(
            "module_precision cannot change a model that came quantized.\n"
            "  Compile the float model that it was made from."
        )
    scheme = PrequantizedScheme(graph)
    pilot = [
        tuple(value.type.decode(array) for value, array in zip(graph.sources, sample, strict=True))
        for sample in itertools.islice(samples, pilot_size(graph))
    ]
    return Study(FloatReference(scheme.graph, scheme.needed()), scheme, pilot)
