"""Meets a limit on the outputs' SQNR by widening the fewest layers, the most sensitive first."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tinsmith.errors import BudgetError, InputError
from tinsmith.ir import Graph, Node, Op
from tinsmith.quantize.conversion import Scheme, Widened
from tinsmith.quantize.measure import Energies
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.samples import Progress, Sample, affordable, run

_SENSITIVITY_OPERATIONS = 3e11
_MOST_STEPS_TO_RETRY = 8
# Two float32 programs that sum in different orders differ by about this much.
_FLOAT32_SQNR_DB = 120.0


@dataclass(frozen=True)
class _Widening:
    """Widening one layer to one precision, and the noise that this is expected to remove."""

    node: Node[Op]
    precision: Precision
    gain: float


class _Judge:
    """Gives the SQNR of the worst float output, with some layers widened."""

    def __init__(self, graph: Graph, scheme: Scheme, samples: Sequence[Sample]) -> None:
        self._scheme = scheme
        self._count = len(graph.outputs)
        self._cases = [(sample, run(graph, sample)) for sample in samples]

    def sqnr_db(self, widened: Widened) -> float:
        graph = self._scheme.convert(widened).graph
        outputs = [Energies() for _ in range(self._count)]
        for sample, expected in self._cases:
            for energies, *pair in zip(outputs, expected, run(graph, sample), strict=False):
                energies.add(*pair)
        return min((e.sqnr_db for e in outputs if e.sqnr_db is not None), default=math.inf)


def widen(
    graph: Graph, scheme: Scheme, samples: Sequence[Sample], min_sqnr_db: float, progress: Progress
) -> Widened:
    """Stays below float32 if it can, since an NPU may have no float at all."""
    if not any(value.dtype.is_float for value in graph.outputs):
        raise InputError("min_sqnr_db needs a float output to judge, and the model has none.")
    judge = _Judge(graph, scheme, samples)
    if min(judge.sqnr_db({}), _FLOAT32_SQNR_DB) >= min_sqnr_db:
        return {}
    layers = [
        layer.node
        for layer in scheme.convert({}).layers
        if layer.precision is not Precision.FLOAT32
    ]
    for top in range(1, len(scheme.ladder)):
        best = min(judge.sqnr_db(dict.fromkeys(layers, scheme.ladder[top])), _FLOAT32_SQNR_DB)
        if best >= min_sqnr_db:
            few = affordable(graph, samples, _SENSITIVITY_OPERATIONS / (len(layers) * (top + 1)))
            steps = _steps(_Judge(graph, scheme, few), layers, scheme.ladder[: top + 1], progress)
            return _fewest(judge, steps, scheme.ladder, min_sqnr_db, progress)
    raise BudgetError(
        f"min_sqnr_db={min_sqnr_db:g} is out of reach: with every layer widened, "
        f"{scheme.ladder[0].value} gives {best:.1f} dB.\n"
        "  Ask for less."
    )


def _steps(
    judge: _Judge, layers: Sequence[Node[Op]], ladder: Sequence[Precision], progress: Progress
) -> list[_Widening]:
    """The steps with the most gain first. A layer's noise is that of the outputs when it alone
    is narrow."""
    exact = dict.fromkeys(layers, Precision.FLOAT32)
    floor = 10 ** (-judge.sqnr_db(exact) / 10)
    steps = []
    for done, node in enumerate(layers, 1):
        noises = [
            floor
            if rung is Precision.FLOAT32
            else 10 ** (-judge.sqnr_db({**exact, node: rung}) / 10)
            for rung in ladder
        ]
        rungs = zip(ladder[1:], noises, noises[1:], strict=False)
        steps += [_Widening(node, rung, before - after) for rung, before, after in rungs]
        progress("ranking layers", done, len(layers))
    return sorted(steps, key=lambda step: -step.gain)


def _fewest(
    judge: _Judge,
    steps: list[_Widening],
    ladder: Sequence[Precision],
    least: float,
    progress: Progress,
) -> Widened:
    def widened(taken: Sequence[_Widening]) -> Widened:
        rising = sorted(taken, key=lambda step: ladder.index(step.precision))
        return {step.node: step.precision for step in rising}

    def enough(taken: Sequence[_Widening]) -> bool:
        progress("widening layers", len(taken), None)
        return judge.sqnr_db(widened(taken)) >= least

    count = bisect.bisect_left(range(len(steps)), True, 1, key=lambda n: enough(steps[:n]))
    taken = steps[:count]
    # The last step may have made some before it needless.
    for step in reversed(taken[-1 - _MOST_STEPS_TO_RETRY : -1]):
        rest = [other for other in taken if other is not step]
        taken = rest if enough(rest) else taken
    return widened(taken)
