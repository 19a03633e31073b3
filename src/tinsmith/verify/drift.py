"""Finds the layer at which a quantized graph drifts from the float one, on given inputs.

Quantization replaces every node, so values are matched by their origins. It also moves gains
between channels and folds clamps into layers, so a value counts as its best match among a few, at
the best gain for each channel. Only error that lasts to an output counts, which forgives a bad one.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from tinsmith.ir import Array, Graph, Interpreter, Origin, Value
from tinsmith.ir.runs import Steps, encoded, is_real
from tinsmith.verify.comparison import sqnr_db
from tinsmith.verify.locate import Culprit, with_its_input

_GOOD_DB = 35.0
"""Above this, a fall is only ordinary rounding."""
_LEAST_ROWS_FOR_GAINS = 8


def steepest_fall(exact: Graph, quantized: Graph, steps: Steps) -> Culprit | None:
    """Returns the layer across which the last step's SQNR falls most, or None for an input."""
    figures = _error_that_lasts(quantized, _sqnr_by_value(exact, quantized, steps))
    falls: dict[Origin | None, float] = defaultdict(float)
    falls[None] = _GOOD_DB - min((figures.get(x, _GOOD_DB) for x in quantized.inputs), default=0)
    for node in quantized.nodes:
        before = min((figures.get(value, _GOOD_DB) for value in node.inputs), default=_GOOD_DB)
        falls[node.origin] += before - min(figures.get(value, before) for value in node.outputs)
        figures.update((value, before) for value in node.outputs if value not in figures)
    origin = max(falls, key=falls.__getitem__)
    if origin is None:
        return None
    ops = dict.fromkeys(node.op.name for node in exact.nodes if node.origin == origin)
    return with_its_input(quantized, origin, tuple(ops))


def _sqnr_by_value(exact: Graph, quantized: Graph, steps: Steps) -> dict[Value, float]:
    """Returns the SQNR of each value of the quantized graph that has a float counterpart."""
    expected, actual = _values(exact, steps), _values(quantized, steps)
    matches: dict[Origin, list[Value]] = defaultdict(list)
    for node in exact.nodes:
        for origin in {node.origin, *(v.producer.origin for v in node.inputs if v.producer)}:
            matches[origin] += node.outputs
    figures = {
        value: sqnr_db(expected[twin], actual[value])
        for value, twin in zip(quantized.inputs, exact.inputs, strict=True)
    }
    for node in quantized.nodes:
        for value in filter(is_real, node.outputs):
            twins = [expected[twin] for twin in matches[node.origin] if twin.shape == value.shape]
            if twins and value.type.size and (value.dtype.is_float or value.dtype.itemsize <= 2):
                figures[value] = _best_match(twins, actual[value])
    return {value: min(max(figure, 0), _GOOD_DB) for value, figure in figures.items()}


def _values(graph: Graph, steps: Steps) -> dict[Value, Array]:
    """Returns every value of the last step, as real numbers."""
    interpreter, seen = Interpreter(graph), {}
    for inputs in steps:
        seen = dict(zip(graph.inputs, encoded(graph, inputs), strict=True))
        interpreter.run(list(seen.values()), seen.__setitem__)
    return {value: value.type.decode(array) for value, array in seen.items()}


def _best_match(twins: Iterable[Array], actual: Array) -> float:
    """Returns the SQNR against the nearest candidate, at the best gain for each channel."""
    given = np.atleast_1d(actual).astype(np.float64)
    rows = given.reshape(-1, given.shape[-1])

    def match(twin: Array) -> float:
        expected = twin.reshape(rows.shape)
        with np.errstate(all="ignore"):
            gains = np.nan_to_num((expected * rows).sum(0) / np.square(rows).sum(0))
        return sqnr_db(
            expected, rows * np.abs(gains) if len(rows) >= _LEAST_ROWS_FOR_GAINS else rows
        )

    return max(map(match, twins))


def _error_that_lasts(graph: Graph, figures: Mapping[Value, float]) -> dict[Value, float]:
    """Raises each value's SQNR to that of the worst value that it leads to."""
    ahead: dict[Value, float] = dict.fromkeys(graph.results, 0.0)
    for node in reversed(graph.nodes):
        worst = min(max(figures.get(v, 0), ahead.get(v, _GOOD_DB)) for v in node.outputs)
        ahead.update({value: min(ahead.get(value, _GOOD_DB), worst) for value in node.inputs})
    return {value: max(figure, ahead.get(value, _GOOD_DB)) for value, figure in figures.items()}
