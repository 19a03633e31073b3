"""The user's own model as the reference of a check, and the inputs that it is checked on.

One example is too little, and it is often zeros. So a check also runs made-up inputs, as
consecutive calls, once the model itself has shown that it can take them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.frontends.interface import Imported
from tinsmith.ir import Array, Graph, Interpreter
from tinsmith.ir.probes import probe
from tinsmith.ir.runs import Steps, run_steps
from tinsmith.ops.control import WhileLoop, all_nodes
from tinsmith.quantize.samples import operations
from tinsmith.quantize.scoring import OutputScore, Scorer

Reference = Callable[[Steps], Steps]
"""Gives the outputs of consecutive calls from the first state, and raises if it cannot."""

_MOST_PROBES = 3
_PROBING_OPERATIONS = 5e9
_OPERATIONS_PER_WEIGHT = 30
"""The interpreter widens every quantized weight in every run, which dominates a decoder's step."""


@dataclass(frozen=True)
class FloatSource:
    """Holds the user's model, with its graph as imported and as simplified."""

    imported: Imported
    simplified: Graph

    def run_oracle(self, steps: Steps) -> Steps:
        """Returns what the user's own model gives for consecutive calls."""
        # The interpreter gives up on a loop that does not end, and the model's runtime would not.
        if any(isinstance(node.op, WhileLoop) for node in all_nodes(self.simplified)):
            interpreted(self.simplified, steps)
        return run_steps(self.imported.graph, self.imported.oracle, steps)


def interpreted(graph: Graph, steps: Steps) -> Steps:
    return run_steps(graph, Interpreter(graph), steps)


def accepts(reference: Reference, steps: Steps, allows_nan: bool = True) -> bool:
    """Says whether the model runs on these calls: an index may be out of range, or a cache full."""
    try:
        outputs = reference(steps)
    except Exception:  # The user's own code may raise anything.
        return False
    return allows_nan or not any(np.isnan(array).any() for step in outputs for array in step)


def repeated(graph: Graph, reference: Reference, inputs: Sequence[Array]) -> Steps:
    """Returns the call twice if there is state, since only a second run shows its update."""
    twice = [inputs, inputs]
    return twice if graph.states and accepts(reference, twice) else [inputs]


def affordable_runs(graph: Graph, budget: float) -> int:
    """Returns how often the interpreter runs the graph's quantized form in this many operations."""
    weights = sum(value.type.size for value in graph.constants)
    return int(budget / (operations(graph) + _OPERATIONS_PER_WEIGHT * weights))


def probe_count(graph: Graph) -> int:
    """Returns how many calls to check beyond the example. A large model gets fewer."""
    count = min(affordable_runs(graph, _PROBING_OPERATIONS) - 1, _MOST_PROBES)
    return max(count, 2 if graph.states else 1)


def valid_probes(graph: Graph, reference: Reference, example: Sequence[Array]) -> Steps:
    """Returns consecutive made-up calls for which the model gives no error and no NaN."""
    count = probe_count(graph) if any(array.size for array in example) else 0
    steps = [probe(example, number) for number in range(count)]
    if not steps or accepts(reference, steps, allows_nan=False):
        return steps
    steps = []
    for number in range(count):
        before = steps if graph.states else []
        calls = (probe(example, number, cautious) for cautious in (False, True))
        valid = (call for call in calls if accepts(reference, [*before, call], allows_nan=False))
        if call := next(valid, None):
            steps.append(call)
    return steps


def real_outputs(graph: Graph, outputs: Sequence[Array]) -> list[Array]:
    """Returns a run's outputs with codes decoded. An oracle may give codes or real numbers."""
    return [
        value.type.decode(array) if array.dtype == value.dtype.numpy else array
        for value, array in zip(graph.outputs, outputs, strict=True)
    ]


def scores_of(graph: Graph, expected: Steps, actual: Steps) -> tuple[OutputScore, ...]:
    """Scores each output of the graph over all the steps. A wrong shape scores worst."""
    scorer = Scorer(len(graph.outputs))
    for pair in zip(expected, actual, strict=True):
        if any(right.shape != given.shape for right, given in zip(*pair, strict=True)):
            return (OutputScore(-np.inf),) * len(graph.outputs)
        scorer.add(*(real_outputs(graph, outputs) for outputs in pair))
    return scorer.scores()
