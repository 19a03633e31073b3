"""Compares a file that came quantized with its own runtime, which rounds integers in another way.

A difference of one code in an early layer can grow to many at the output, and a saturated output
can hide a fault. So the import is checked a layer at a time, each on the runtime's own inputs. What
the whole program differs by is reported as a distance: the RMS of the difference, in codes.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tinsmith.frontends.codes import last_mark
from tinsmith.frontends.interface import Imported
from tinsmith.ir import Array, Graph, Value, evaluate
from tinsmith.ir.runs import Steps, encoded
from tinsmith.quantize.scoring import OutputScore
from tinsmith.verify.findings import Fault, Stage
from tinsmith.verify.locate import Culprit

_NEAR_CODES = 3.0
"""An output that is this near is right, even if it is so faint that its SQNR is poor."""
_LEAST_USUAL_DB = 10.0
"""A final softmax can magnify rounding to below 20 dB, as it does between LiteRT's own kernels."""

_LAYER_CODES = 2.0
_CODED_LAYER_DB = 30.0
"""A layer may differ by either. 16-bit kernels approximate functions by many of their codes."""
_FLOAT_LAYER_DB = 20.0
"""A runtime may quantize a float layer's input as it runs, with one scale for all of it."""


def distances(graph: Graph, scores: Sequence[OutputScore]) -> tuple[float | None, ...]:
    """Returns each output's distance in codes, or None for an output that has no codes."""
    return tuple(
        None
        if value.type.quantization is None or score.rms_error is None
        else score.rms_error / max(value.type.quantization.scales)
        for value, score in zip(graph.outputs, scores, strict=True)
    )


def are_all_near(found: Sequence[float | None]) -> bool:
    return bool(found) and all(x is not None and x <= _NEAR_CODES for x in found)


def furthest(found: Sequence[float | None]) -> float | None:
    return max((distance for distance in found if distance is not None), default=None)


def is_unusually_far(sqnr_db: float, found: Sequence[float | None]) -> bool:
    return sqnr_db < _LEAST_USUAL_DB and not are_all_near(found)


def import_fault(imported: Imported, steps: Steps, outputs: Steps) -> Fault | None:
    """Returns the first layer that is further from the oracle's than rounding explains.

    `outputs` are the oracle's. They are judged only if it cannot show its layers.
    """
    graph, oracle = imported.graph, imported.oracle
    state = [state.initial for state in graph.states]
    oracle.reset()
    try:
        for inputs, results in zip(steps, outputs, strict=True):
            expected = dict(oracle.layers(inputs)) or dict(zip(graph.outputs, results, strict=True))
            arrays = dict(zip(graph.sources, (*encoded(graph, inputs), *state), strict=True))
            if fault := _run_in_step(graph, arrays, expected, oracle.name):
                return fault
            state = [_read(arrays, each.update) for each in graph.states]
    finally:
        oracle.reset()
    return None


def _read(arrays: Mapping[Value, Array], value: Value) -> Array:
    return arrays[value] if value.data is None else value.data


def _run_in_step(
    graph: Graph, arrays: dict[Value, Array], expected: Mapping[Value, Array], runtime: str
) -> Fault | None:
    """Runs the graph into `arrays`. Each expected value is judged, and then replaces ours."""
    for node in graph.nodes:
        computed = evaluate(node, [_read(arrays, value) for value in node.inputs])
        for value, ours in zip(node.outputs, computed, strict=True):
            arrays[value] = expected.get(value, ours)
            if value in expected and (detail := _excess(value, expected[value], ours)):
                culprit = Culprit(node.origin, (node.op.name,))
                return Fault(Stage.IMPORT, f"a layer differs from {runtime}'s {detail}", culprit)
    return None


def _excess(value: Value, expected: Array, actual: Array) -> str | None:
    if expected.shape != actual.shape:
        return f"in shape: it has {actual.shape}, and not {expected.shape}"
    expected, actual = value.type.decode(expected), value.type.decode(actual)
    if expected.dtype.kind != "f":
        wrong = np.count_nonzero(expected != actual)
        return f"in {wrong:,} of {expected.size:,} values" if wrong else None
    finite = np.isfinite(expected)
    signal = expected[finite].astype(np.float64)
    size, error = (math.sqrt(x @ x / max(len(x), 1)) for x in (signal, signal - actual[finite]))
    mark = last_mark(value)
    quantization = value.type.quantization or (mark.quantization if mark else None)
    if quantization is None:
        is_near = error <= size * 10 ** (-_FLOAT_LAYER_DB / 20)
        return None if is_near else f"by {error:.3g} RMS, on values of {size:.3g} RMS"
    step = max(quantization.scales)
    is_near = error <= max(_LAYER_CODES * step, size * 10 ** (-_CODED_LAYER_DB / 20))
    return None if is_near else f"by {error / step:.1f} codes RMS"
