"""Judges a graph's outputs, allowing for what rounding can do to them and for nothing else."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tinsmith.ir import Array, DType, Graph, TensorType
from tinsmith.ir.runs import Steps, computed_values, leading_to
from tinsmith.verify.comparison import Tolerance, difference
from tinsmith.verify.conditioning import spreads

_NOISE_FLOORS = {DType.INT8: 0.5, DType.INT16: 32.0}
"""In codes, for a target that rounds in its own way. Its noise does not shrink with the signal."""


@dataclass(frozen=True)
class Difference:
    step: int
    output: int
    detail: str


def tolerance_of(graph: Graph) -> Tolerance:
    """A graph is as precise as the narrowest float in it."""
    halves = any(value.dtype is DType.FLOAT16 for value in computed_values(graph))
    return Tolerance(DType.FLOAT16 if halves else DType.FLOAT32)


def first_difference(
    graph: Graph,
    steps: Steps,
    expected: Steps,
    actual: Steps,
    least_sqnr_db: float | Sequence[float] | None = None,
) -> Difference | None:
    """The first output that is wrong. `least_sqnr_db` is for all outputs, or has one for each.

    The conditioning is worked out only if an output looks wrong, and only until it is excused.
    """
    exact = tolerance_of(graph)

    @functools.cache
    def moved(step: int, least: float | None) -> Sequence[Iterator[list[Array]]]:
        """Each output reads the same trials."""
        trials = spreads(graph, leading_to(step, graph, steps), least)
        return itertools.tee(trials, len(graph.outputs))

    for step, outputs in enumerate(zip(expected, actual, strict=True)):
        for index, (value, right, given) in enumerate(zip(graph.outputs, *outputs, strict=True)):
            least = least_sqnr_db[index] if isinstance(least_sqnr_db, Sequence) else least_sqnr_db
            tolerance = replace(exact, sqnr_db=least)
            if detail := _difference(value.type, right, given, tolerance, None):
                for spread in moved(step, least)[index]:
                    detail = _difference(value.type, right, given, tolerance, spread[index])
                    if detail is None:
                        break
                else:
                    return Difference(step, index, str(detail))
    return None


def _difference(
    type_: TensorType, expected: Array, actual: Array, tolerance: Tolerance, spread: Array | None
) -> str | None:
    """Codes are exact, unless a float went into them or the target rounds in its own way."""
    exact = tolerance.sqnr_db is None and (spread is None or not spread.any())
    if type_.quantization and type_.dtype in _NOISE_FLOORS:
        floor = _NOISE_FLOORS[type_.dtype] * max(type_.quantization.scales)
        tolerance = replace(tolerance, noise_floor=floor)
    if not exact and expected.dtype == actual.dtype:
        expected, actual = type_.decode(expected), type_.decode(actual)
    return difference(expected, actual, tolerance, spread)
