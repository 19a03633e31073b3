"""Judges a graph's outputs, allowing for what rounding can do to them and for nothing else.

An element within the plain tolerance passes. One beyond it passes only if `conditioning` shows that
a little noise inside the graph moves it as far.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tinsmith.ir import Array, DType, Graph, TensorType
from tinsmith.ir.runs import Steps, computed_values
from tinsmith.ops.elementwise import TO_BFLOAT16
from tinsmith.verify.comparison import Tolerance, difference
from tinsmith.verify.conditioning import spreads

_NOISE_FLOORS = {DType.INT8: 0.5, DType.INT16: 32.0}
"""A target that rounds in its own way has this RMS error in codes, however faint the signal."""


@dataclass(frozen=True)
class Difference:
    """Says which output of which step is wrong, and how."""

    step: int
    output: int
    detail: str


def tolerance_of(graph: Graph) -> Tolerance:
    """Returns the tolerance of the narrowest float that the graph computes in."""
    return Tolerance(DType.FLOAT16 if has_16_bit_floats(graph) else DType.FLOAT32)


def has_16_bit_floats(graph: Graph) -> bool:
    """Says whether the graph rounds any computed value to float16 or to bfloat16."""
    halves = any(value.dtype is DType.FLOAT16 for value in computed_values(graph))
    return halves or any(node.op == TO_BFLOAT16 for node in graph.nodes)


def first_difference(
    graph: Graph,
    steps: Steps,
    expected: Steps,
    actual: Steps,
    least_sqnr_db: float | Sequence[float] | None = None,
) -> Difference | None:
    """Returns the first wrong output. `least_sqnr_db` is for all outputs, or has one for each.

    The conditioning is worked out only if an output looks wrong, and only until it is excused.
    """
    exact = tolerance_of(graph)

    @functools.cache
    def trials(first: int, least: float | None) -> Iterator[Steps]:
        """Runs one step, or all if they share state. Every reader goes over the same trials."""
        together = steps if graph.states else steps[first : first + 1]
        return itertools.tee(spreads(graph, together, least), 1)[0]

    def moved(step: int, least: float | None) -> Iterator[Sequence[Array]]:
        first = 0 if graph.states else step
        return (trial[step - first] for trial in itertools.tee(trials(first, least))[1])

    for step, outputs in enumerate(zip(expected, actual, strict=True)):
        for index, (value, right, given) in enumerate(zip(graph.outputs, *outputs, strict=True)):
            least = least_sqnr_db[index] if isinstance(least_sqnr_db, Sequence) else least_sqnr_db
            tolerance = replace(exact, sqnr_db=least)
            if detail := _difference(value.type, right, given, tolerance, None):
                for spread in moved(step, least):
                    detail = _difference(value.type, right, given, tolerance, spread[index])
                    if detail is None:
                        break
                else:
                    return Difference(step, index, str(detail))
    return None


def _difference(
    type_: TensorType, expected: Array, actual: Array, tolerance: Tolerance, spread: Array | None
) -> str | None:
    """Compares one output. Codes must be equal unless floats or a target's rounding move them."""
    exact = tolerance.sqnr_db is None and (spread is None or not spread.any())
    if type_.quantization and type_.dtype in _NOISE_FLOORS:
        floor = _NOISE_FLOORS[type_.dtype] * max(type_.quantization.scales)
        tolerance = replace(tolerance, noise_floor=floor)
    if not exact and expected.dtype == actual.dtype:
        expected, actual = type_.decode(expected), type_.decode(actual)
    return difference(expected, actual, tolerance, spread)
