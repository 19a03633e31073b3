"""Compares a converted graph with the float one, at its outputs and layer by layer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tinsmith.ir import Array, Graph, Value
from tinsmith.quantize.conversion import Converted, ConvertedLayer
from tinsmith.quantize.curves import EVERYTHING, Interval
from tinsmith.quantize.forms import op_names
from tinsmith.quantize.graphs import between
from tinsmith.quantize.report import LayerReport, Quantized
from tinsmith.quantize.samples import Progress, Sample, run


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
class Reference:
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


class _LayerProbe:
    """Measures one layer: as it ran in the converted graph, and alone on exact inputs."""

    def __init__(self, reference: Reference, converted: Converted, layer: ConvertedLayer) -> None:
        self.layer = layer
        self._reference = reference
        self._value = layer.node.outputs[0]
        self.result = converted.values[self._value]
        inputs = {converted.values[v]: v for v in layer.node.inputs if v.data is None}
        self._inputs, self._alone = inputs.values(), between(tuple(inputs), self.result)
        self._accumulated, self._local = Energies(), Energies()

    def add(self, exact: Mapping[Value, Array], actual: Mapping[Value, Array]) -> None:
        if not self._value.dtype.is_float or self.result not in actual:
            return
        value, view = self._value, self._reference.view
        expected = view(value, exact[value])
        self._accumulated.add(expected, view(value, self.result.type.decode(actual[self.result])))
        (alone,) = run(self._alone, tuple(exact[operand] for operand in self._inputs))
        self._local.add(expected, view(value, alone))

    def report(self) -> LayerReport:
        node, precision, note = self.layer.node, self.layer.precision, self.layer.note
        figures = self._accumulated.sqnr_db, self._local.sqnr_db
        return LayerReport(node.origin, op_names(node), precision.value, *figures, note)


def measure(
    reference: Reference, converted: Converted, samples: Sequence[Sample], progress: Progress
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
