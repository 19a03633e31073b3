"""Checks that entry points hand their state to each other, by calling them in turn.

One round of calls is treated as one run of a single graph, which has all their inputs and outputs.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tinsmith.ir import Array, Builder, Graph, Interpreter, Value
from tinsmith.ir.probes import is_placeholder, probe
from tinsmith.ir.runs import Runner, Steps, run_steps
from tinsmith.verify.checker import Checker
from tinsmith.verify.findings import Fault, Stage
from tinsmith.verify.judge import first_difference


@dataclass(frozen=True)
class InTurn:
    """Calls runners that share their state, one after another. `graphs` tell their inputs apart."""

    runners: Sequence[Runner]
    graphs: Sequence[Graph]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        remaining = iter(inputs)
        return [
            output
            for runner, graph in zip(self.runners, self.graphs, strict=True)
            for output in runner.run(list(itertools.islice(remaining, len(graph.inputs))))
        ]

    def reset(self) -> None:
        self.runners[0].reset()


def fault_in_turns(checkers: Sequence[Checker]) -> Fault | None:
    """Runs every entry point's example in order, twice over, and returns any fault."""
    models = [checker.model for checker in checkers]
    if len(models) == 1 or not models[0].graph.states:
        return None
    examples = [
        array
        for model in models
        for array in (
            probe(model.example, 0, True) if is_placeholder(model.example) else model.example
        )
    ]
    names = [f"{model.name}.{port.name}" for model in models for port in model.signature.outputs]

    def fault(stage: Stage, chain: Graph, judge: Runner, judged: Runner) -> Fault | None:
        expected = _accepted_rounds(chain, judge, examples)
        steps = [examples] * len(expected)
        found = first_difference(chain, steps, expected, run_steps(chain, judged, steps))
        if found is None:
            return None
        return Fault(stage, f"{names[found.output]} is wrong after the others ran: {found.detail}")

    if sources := [checker.source for checker in checkers if checker.source]:
        graphs = [source.simplified for source in sources]
        chain, oracle = chained(graphs), InTurn([s.imported.oracle for s in sources], graphs)
        if found := fault(Stage.IMPORT, chain, oracle, Interpreter(chain)):
            return found
    if not checkers[0].executable.runs_on:
        return None
    graphs = [model.graph for model in models]
    chain, target = chained(graphs), InTurn([c.executable for c in checkers], graphs)
    return fault(Stage.TARGET, chain, Interpreter(chain), target)


def _accepted_rounds(chain: Graph, judge: Runner, examples: Sequence[Array]) -> Steps:
    """Returns the outputs of as many of two rounds as the model runs: a cache may be full."""
    for rounds in (2, 1):
        try:
            return run_steps(chain, judge, [examples] * rounds)
        except Exception:  # The user's own code may raise anything.
            continue
    return []


def chained(graphs: Sequence[Graph]) -> Graph:
    """Returns one graph that does what calling each of these in order does."""
    if len(graphs) == 1:
        return graphs[0]
    b = Builder()
    held: Sequence[Value] = [state.value for state in graphs[0].states]
    outputs: list[Value] = []
    for graph in graphs:
        results = b.inline(graph, *graph.inputs, *held)
        outputs += results[: len(graph.outputs)]
        held = results[len(graph.outputs) :]
    states = [replace(s, update=update) for s, update in zip(graphs[0].states, held, strict=True)]
    return b.finish([value for graph in graphs for value in graph.inputs], outputs, states)
