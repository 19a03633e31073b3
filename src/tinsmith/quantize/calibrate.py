"""Runs the float graph over the calibration samples, once, and gathers statistics.

The statistics have a fixed size, so memory does not grow with the number of samples.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tinsmith.ir import Array, Graph, Node, Op, Value
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.quantize import recurrent
from tinsmith.quantize.forms import carried, is_gated, refusal
from tinsmith.quantize.histogram import Histogram, Lattice
from tinsmith.quantize.rounding import InputMoments
from tinsmith.quantize.samples import Progress, Reservoir, Sample, run

_CALLS_ALIKE = 16
"""This many calls of a stream count as one, since rounding would overfit calls so alike."""


class CalibrationStatistics:
    """Holds a histogram of each value that a range depends on, and each weight's input moments."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.histograms: dict[Value, Histogram] = defaultdict(Histogram)
        self.lattices = {value: Lattice() for value in graph.inputs if value.dtype.is_float}
        self.moments: dict[Value, InputMoments] = {}
        self.kept = Reservoir(graph)
        self.state_peaks: dict[Value, float] = {}
        """For each result of an LSTM or a GRU, the magnitude that its state needs in the loop."""
        self._cell_operands: dict[Value, Array] = {}

    def observe(self, value: Value, array: Array) -> None:
        if not value.dtype.is_float:
            return
        if value in self.lattices:
            self.lattices[value].add(array)
        users = self.graph.users[value]
        only_passes = users and all(carried(user) == (value,) for user in users)
        if not only_passes or value in self.graph.results:
            self.histograms[value].add(array)
        for node in users:
            if isinstance(node.op, Conv | Linear) and refusal(node) is None:
                self._add_moments(node, array)
            if is_gated(node):
                self._cell_operands[value] = array
        if (layer := value.producer) and is_gated(layer) and value is layer.outputs[0]:
            self._add_loop(layer, array)

    def _add_loop(self, node: Node[Op], history: Array) -> None:
        operands = [self._cell_operands[v] if v.data is None else v.data for v in node.inputs]
        self._add_moments(node, recurrent.earlier_hidden_states(operands, history))
        with np.errstate(all="ignore"):
            peaks = np.nan_to_num(recurrent.state_peaks(operands, history), nan=1)
        for result, peak in zip(node.outputs, peaks.tolist(), strict=True):
            self.state_peaks[result] = max(self.state_peaks.get(result, 0), peak)

    def _add_moments(self, node: Node[Op], x: Array) -> None:
        weight = node.inputs[1]
        groups = node.op.groups if isinstance(node.op, Conv) else 1
        if weight not in self.moments:
            redundancy = _CALLS_ALIKE if self.graph.states else 1
            self.moments[weight] = InputMoments(
                groups, weight.type.size // weight.shape[0], redundancy
            )
        if self.moments[weight].groups == groups:
            self.moments[weight].add(node, x)


def calibrate(graph: Graph, samples: Iterable[Sample], progress: Progress) -> CalibrationStatistics:
    statistics = CalibrationStatistics(graph)
    for done, sample in enumerate(samples, 1):
        run(graph, sample, statistics.observe)
        statistics.kept.add(sample)
        progress("calibrating", done, None)
    return statistics
