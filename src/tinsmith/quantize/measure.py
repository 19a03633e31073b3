"""Compares a converted graph with the float one, at its outputs and layer by layer."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, Graph, Value
from tinsmith.quantize.conversion import Converted, ConvertedLayer
from tinsmith.quantize.curves import EVERYTHING, Interval
from tinsmith.quantize.forms import Gains, op_names
from tinsmith.quantize.graphs import between
from tinsmith.quantize.report import LayerReport, Quantized
from tinsmith.quantize.samples import Progress, Sample, multiply_adds, run
from tinsmith.quantize.scoring import OutputScore, Scorer


@dataclass
class Energies:
    """Sums the signal and the noise of one tensor over samples."""

    signal: float = 0.0
    noise: float = 0.0
    measured: bool = False

    def add(self, expected: Array, actual: Array) -> None:
        """Integers, and places where the float graph is not finite, do not count."""
        if expected.dtype.kind != "f":
            return
        finite = np.isfinite(expected)
        if not finite.all():
            expected, actual = expected[finite], actual[finite]
        signal = expected.astype(np.float64).ravel()
        error = signal - actual.ravel()
        self.signal += float(signal @ signal)
        self.noise += float(np.nan_to_num(error @ error, nan=math.inf, posinf=math.inf))
        self.measured = True

    @property
    def sqnr_db(self) -> float | None:
        if not self.measured:
            return None
        if self.noise == 0:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf


@dataclass(frozen=True)
class FloatReference:
    """Holds the float graph, and says how to read its values as the user's model has them.

    A value matters only inside its `needed` interval, and equalization multiplied its channels
    by its `gains`.
    """

    graph: Graph
    needed: Mapping[Value, Interval] = field(default_factory=dict)
    gains: Mapping[Value, Array] = field(default_factory=dict)

    def view(self, value: Value, array: Array) -> Array:
        if (interval := self.needed.get(value, EVERYTHING)) != EVERYTHING:
            array = np.clip(array, *interval)
        return array / self.gains[value] if value in self.gains else array


class IsolatedLayer:
    """Runs one layer of a converted graph by itself, on the float graph's exact operands."""

    def __init__(self, converted: Converted, layer: ConvertedLayer) -> None:
        operands = (
            gains.inputs[0] if (gains := v.made_by(Gains)) else v for v in layer.node.inputs
        )
        inputs = {converted.values[value]: value for value in operands if value.data is None}
        self._operands = inputs.values()
        self._graph = between(tuple(inputs), converted.values[layer.node.outputs[0]])

    def run(self, exact: Mapping[Value, Array]) -> Array:
        return run(self._graph, tuple(exact[operand] for operand in self._operands))[0]


class _LayerProbe:
    """Measures one layer: as it ran in the converted graph, and alone on exact inputs."""

    def __init__(
        self, reference: FloatReference, converted: Converted, layer: ConvertedLayer
    ) -> None:
        self.layer = layer
        self._reference = reference
        self._value = layer.node.outputs[0]
        self.result = converted.values[self._value]
        self._alone = IsolatedLayer(converted, layer)
        self._accumulated, self._local = Energies(), Energies()

    def add(self, exact: Mapping[Value, Array], actual: Mapping[Value, Array]) -> None:
        if not self._value.dtype.is_float or self.result not in actual:
            return
        value, view = self._value, self._reference.view
        expected = view(value, exact[value])
        self._accumulated.add(expected, view(value, self.result.type.decode(actual[self.result])))
        self._local.add(expected, view(value, self._alone.run(exact)))

    def report(self) -> LayerReport:
        node, precision, note = self.layer.node, self.layer.precision, self.layer.note
        figures = self._accumulated.sqnr_db, self._local.sqnr_db
        return LayerReport(
            node.origin, op_names(node), precision.value, *figures, note, multiply_adds(node)
        )


class SampleJudge:
    """Scores converted graphs against the float one. Each carries its own state between samples."""

    def __init__(self, graph: Graph, samples: Sequence[Sample]) -> None:
        self._graph, self._samples = graph, samples

    @functools.cached_property
    def _expected(self) -> list[list[Array]]:
        return self._outputs(self._graph)

    def __call__(self, converted: Graph) -> Sequence[OutputScore]:
        scorer = Scorer(len(converted.outputs))
        for expected, actual in zip(self._expected, self._outputs(converted), strict=True):
            scorer.add(expected, actual)
        return scorer.scores()

    def _outputs(self, graph: Graph) -> list[list[Array]]:
        """A sample's own state is used at the start, and where the carried one is used up."""
        count, outputs = len(graph.outputs), list[list[Array]]()
        state: Sequence[Array] = ()
        for sample in self._samples:
            try:
                results = run(graph, (*sample[: len(sample) - len(state)], *state))
            except InputError:
                results = run(graph, sample)
            outputs.append(results[:count])
            state = results[count:]
        return outputs


def measure(
    reference: FloatReference, converted: Converted, samples: Sequence[Sample], progress: Progress
) -> Quantized:
    probes = [_LayerProbe(reference, converted, layer) for layer in converted.layers]
    outputs = [Energies() for _ in reference.graph.outputs]
    for done, sample in enumerate(samples, 1):
        exact: dict[Value, Array] = {}
        actual: dict[Value, Array] = {}
        expected = run(reference.graph, sample, exact.__setitem__)
        results = run(converted.graph, sample, actual.__setitem__)
        for energies, *pair in zip(outputs, expected, results, strict=False):
            energies.add(*pair)
        for probe in probes:
            probe.add(exact, actual)
        progress("measuring", done, len(samples))
    figures = tuple(energies.sqnr_db for energies in outputs)
    return Quantized(converted.graph, figures, tuple(probe.report() for probe in probes))
