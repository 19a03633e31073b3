"""The steps of quantization, in order."""

import itertools
from collections.abc import Iterable, Sequence

from tinsmith.errors import InputError
from tinsmith.ir import Array, DType, Graph
from tinsmith.quantize.calibrate import calibrate
from tinsmith.quantize.curves import gather_curves
from tinsmith.quantize.masks import bound_masks
from tinsmith.quantize.measure import Reference, measure
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.prepare import respell
from tinsmith.quantize.report import Quantized
from tinsmith.quantize.samples import Progress, affordable, checked, with_state
from tinsmith.quantize.static import StaticScheme


def quantize(
    graph: Graph,
    precision: Precision,
    calibration: Iterable[Sequence[Array]] | None = None,
    *,
    min_sqnr_db: float | None = None,
    example: Sequence[Array] | None = None,
    progress: Progress | None = None,
) -> Quantized:
    """Lowers a float graph's precision."""
    progress = progress or (lambda stage, done, total: None)
    if not precision.is_static:
        return Quantized(graph, (None,) * len(graph.outputs))
    if calibration is None:
        raise InputError(f"{precision.value} needs calibration.")
    samples = with_state(graph, checked(graph, calibration))
    pilot = list(itertools.islice(samples, 16))
    graph = gather_curves(bound_masks(respell(graph), pilot))
    statistics = calibrate(graph, itertools.chain(pilot, samples), progress)
    scheme = StaticScheme(graph, precision, statistics)
    reference = Reference(graph, scheme.ranges.needed(DType.INT8))
    kept = affordable(graph, statistics.kept.samples, 1e10)
    return measure(reference, scheme.convert({}), kept, progress)
