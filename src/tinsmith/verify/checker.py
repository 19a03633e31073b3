"""Compares each stage of a compilation with the one before it, back to the user's own model.

A compiled model and some inputs go in. Out come a score for each output and, if a stage changed the
result by more than rounding explains, a `Fault` that names the stage and the layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.backends.interface import Executable
from tinsmith.build import build
from tinsmith.ir import Array, Graph, Interpreter
from tinsmith.ir.runs import Steps, has_codes, leading_to, run_steps
from tinsmith.ops.reduction import ArgReduce, TopK
from tinsmith.passes.simplify import simplify
from tinsmith.quantize.scoring import OutputScore, worst_sqnr_db
from tinsmith.tin.model import Model, worst
from tinsmith.verify import code_distance, locate
from tinsmith.verify.comparison import sqnr_db, without_jumps
from tinsmith.verify.conditioning import with_coarse_sigmoids
from tinsmith.verify.findings import Fault, Stage
from tinsmith.verify.judge import Difference, first_difference, tolerance_of
from tinsmith.verify.source import FloatSource, interpreted, real_outputs, scores_of

ONLY_THE_INTERPRETER = "only the interpreter, since this machine cannot run the target"
_OWN_ROUNDING_DB = 6
_UNFLIPPED_DB = 70
"""A float32 result above this SQNR holds no swapped rows."""


@dataclass(frozen=True)
class CheckOutcome:
    """Holds the result of one check. `scores` are against the oracle, and empty without one."""

    scores: tuple[OutputScore, ...]
    fault: Fault | None
    notes: tuple[str, ...] = ()

    @property
    def sqnr_db(self) -> float | None:
        return worst_sqnr_db(self.scores)


@dataclass(frozen=True)
class Checker:
    """Checks one entry point, and leaves its executable reset.

    With no `source`, it can compare only the target with the interpreter.
    """

    model: Model
    executable: Executable
    source: FloatSource | None = None

    @property
    def runs_on(self) -> str:
        return self.executable.runs_on or ONLY_THE_INTERPRETER

    @property
    def is_lossless(self) -> bool:
        if self.source and self.source.imported.is_quantized:
            return False
        return self.model.recipe.is_float32 and not has_codes(self.model.graph)

    def run_reference(self, steps: Steps) -> Steps:
        """Returns the oracle's outputs or, with no source, the interpreter's."""
        if self.source is None:
            return interpreted(self.model.graph, steps)
        return self.source.run_oracle(steps)

    def check(self, steps: Steps, from_device: Steps | None = None) -> CheckOutcome:
        """Judges what the target gives or, if they are given, a device's outputs."""
        graph, source = self.model.graph, self.source
        runner = self.executable if self.executable.runs_on else Interpreter(graph)
        actual = from_device or run_steps(graph, runner, steps)
        stage = Stage.DEVICE if from_device else Stage.TARGET
        if source is None:
            return CheckOutcome((), self._target_fault(stage, steps, actual, None))
        expected = source.run_oracle(steps)
        overall = None
        if self.is_lossless:
            promised = self.executable.tolerance_db
            overall = self._differs_from_oracle(graph, steps, expected, actual, promised)
            if overall is None and source.imported.noise_db is None:
                return self._outcome_of_match(source, expected, actual)
        fault = self._float_fault(source, steps, expected)
        fault = fault or self._target_fault(stage, steps, actual, expected)
        if fault is None and overall:
            changed = self.changed_layer()
            fault = self._fault(Stage.MODEL if changed else stage, overall, steps, changed)
        return CheckOutcome(self._scores(expected, actual), fault)

    def changed_layer(self) -> locate.Culprit | None:
        """Returns the first layer that is not as it was compiled, in the source or a float file."""
        if self.source is None:
            return None
        compiled = self.model.fingerprints
        changed = locate.in_changed_model(self.source.simplified, compiled)
        if changed is None and self.is_lossless:
            return locate.in_changed_model(self.model.graph, compiled)
        return changed

    def worst_step(self, steps: Steps) -> int:
        """Returns the step whose outputs on the interpreter are furthest from the oracle's."""
        pairs = zip(self.run_reference(steps), interpreted(self.model.graph, steps), strict=True)

        def rank(scores: Sequence[OutputScore]) -> tuple[float, float]:
            rates = [score.agreement.rate for score in scores if score.agreement]
            return min(rates, default=1), worst_sqnr_db(scores) or 0

        ranks = [rank(self._scores([expected], [actual])) for expected, actual in pairs]
        return ranks.index(min(ranks))

    def _differs_from_oracle(
        self,
        graph: Graph,
        steps: Steps,
        expected: Steps,
        actual: Steps,
        least_sqnr_db: float | None = None,
    ) -> Difference | None:
        """Returns where the outputs of a graph without losses are not the oracle's.

        Simplification may fold a cancellation away, whose rounding the oracle still has. So what
        rounding can do to the imported graph is excused as well.
        """
        assert self.source is not None
        found, least_sqnr_db = None, worst((least_sqnr_db, self.source.imported.noise_db))
        imported = self.source.imported
        as_run = (
            with_coarse_sigmoids(imported.graph) if imported.has_coarse_sigmoid else imported.graph
        )
        for excusing in dict.fromkeys((graph, as_run)):
            found = first_difference(excusing, steps, expected, actual, least_sqnr_db)
            if found is None:
                break
        return found

    def _outcome_of_match(
        self, source: FloatSource, expected: Steps, actual: Steps
    ) -> CheckOutcome:
        """Scores a float model that is right. Rows that a near tie swapped are not noise."""
        graph, scores = self.model.graph, self._scores(expected, actual)
        least = worst_sqnr_db(scores)
        decides = any(isinstance(node.op, TopK | ArgReduce) for node in graph.nodes)
        if not decides or least is None or least >= _UNFLIPPED_DB or self.executable.tolerance_db:
            return CheckOutcome(scores, None)
        settled = [
            [without_jumps(*pair, tolerance_of(graph)) for pair in zip(*step, strict=True)]
            for step in zip(expected, actual, strict=True)
        ]
        note = (
            f"a near tie went another way than in {source.imported.oracle.name}, and the SQNR"
            " leaves out what it moved"
        )
        return CheckOutcome(self._scores(expected, settled), None, (note,))

    def _float_fault(self, source: FloatSource, steps: Steps, expected: Steps) -> Fault | None:
        """Checks the import and the simplifying passes, on the interpreter."""
        simplified, graph = source.simplified, source.imported.graph
        if source.imported.is_quantized:
            if fault := code_distance.import_fault(source.imported, steps, expected):
                return fault
            expected = interpreted(graph, steps)
        found = self._differs_from_oracle(
            simplified, steps, expected, interpreted(simplified, steps)
        )
        if found is None:
            return None
        if early := self._differs_from_oracle(graph, steps, expected, interpreted(graph, steps)):
            inputs = leading_to(early.step, graph, steps)[0]
            oracle = source.imported.oracle
            layer = locate.in_import(graph, inputs, oracle.layers(inputs))
            layer = layer or locate.in_export(graph, inputs, oracle.modules(inputs))
            return self._fault(Stage.IMPORT, early, steps, layer)
        failing = leading_to(found.step, graph, steps)
        layer = locate.in_stage(graph, failing, lambda part: Interpreter(simplify(part)))
        return self._fault(Stage.PASS, found, steps, layer)

    def _target_fault(
        self, stage: Stage, steps: Steps, actual: Steps, expected: Steps | None
    ) -> Fault | None:
        """Checks the target's or the device's outputs against the interpreter's."""
        graph = self.model.graph
        reference = interpreted(graph, steps)
        least = self._least_sqnr_db(expected, reference)
        found = first_difference(graph, steps, reference, actual, least)
        if found is None:
            return None
        layer = None
        if stage is Stage.TARGET:
            recipe, failing = self.model.recipe, leading_to(found.step, graph, steps)
            bar = least[found.output] if least else None
            layer = locate.in_stage(graph, failing, lambda part: build(part, recipe), bar)
        return self._fault(stage, found, steps, layer)

    def _least_sqnr_db(self, expected: Steps | None, reference: Steps) -> list[float] | None:
        """Returns the SQNR that each output must keep, on a target that rounds in its own way.

        Its noise is as large as the interpreter's, and independent of it. So it cannot be nearer to
        the interpreter than that is to the float model.
        """
        promised = self.executable.tolerance_db
        if promised is None:
            return None
        own = self._whole_sqnr_db(expected, reference) if expected else self._saved_figures()
        noisiest = worst(own)
        own = tuple(noisiest if figure is None else figure for figure in own)
        return [
            promised if figure is None else min(promised, max(figure - _OWN_ROUNDING_DB, 0))
            for figure in own
        ]

    def _saved_figures(self) -> tuple[float | None, ...]:
        """Returns each output's SQNR at compile time, less what the example lost beyond that."""
        accuracy = self.model.accuracy
        figures = accuracy.output_sqnr_db or (None,) * len(self.model.graph.outputs)
        usual, example = worst(figures), accuracy.example_sqnr_db
        loss = (
            usual - example if usual is not None and example is not None and example < usual else 0
        )
        return tuple(None if figure is None else figure - loss for figure in figures)

    def _fault(
        self, stage: Stage, found: Difference, steps: Steps, layer: locate.Culprit | None
    ) -> Fault:
        name = self.model.signature.outputs[found.output].name
        run = f" of run {found.step}" if len(steps) > 1 else ""
        return Fault(stage, f"{name}{run} is wrong: {found.detail}", layer)

    def _scores(self, expected: Steps, actual: Steps) -> tuple[OutputScore, ...]:
        """Scores each output. One without losses is scored as a whole.

        Each of its elements is judged anyway, and a small part of it may be rounding and no more.
        """
        scores = scores_of(self.model.graph, expected, actual)
        if not self.is_lossless:
            return scores
        pairs = zip(scores, self._whole_sqnr_db(expected, actual), strict=True)
        return tuple(OutputScore(figure, None, score.agreement) for score, figure in pairs)

    def _whole_sqnr_db(self, expected: Steps, actual: Steps) -> tuple[float | None, ...]:
        """Returns each real-valued output's SQNR over all steps, whatever its parts are."""

        def by_output(steps: Steps) -> list[Array]:
            outputs = (real_outputs(self.model.graph, step) for step in steps)
            return list(map(np.stack, zip(*outputs, strict=True)))

        return tuple(
            None if x.dtype.kind != "f" else sqnr_db(x, y) if x.shape == y.shape else -np.inf
            for x, y in zip(by_output(expected), by_output(actual), strict=True)
        )
