"""Compares each stage of a compilation with the one before it, back to eager PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.backends.interface import Executable
from tinsmith.build import build
from tinsmith.errors import MismatchError
from tinsmith.frontends.interface import Imported
from tinsmith.ir import Array, Graph, Interpreter
from tinsmith.ir.runs import Steps, has_codes, leading_to, run_steps
from tinsmith.ops.reduction import ArgReduce, TopK
from tinsmith.passes.simplify import simplify
from tinsmith.quantize.precision import Precision
from tinsmith.tin.model import Model, worst
from tinsmith.verify import locate
from tinsmith.verify.comparison import sqnr_db, without_jumps
from tinsmith.verify.findings import Fault, Stage
from tinsmith.verify.judge import Difference, first_difference, tolerance_of

ONLY_THE_INTERPRETER = "only the interpreter, since this machine cannot run the target"
_OWN_ROUNDING_DB = 6
_UNFLIPPED_DB = 70
_TIE_NOTE = "a near tie went another way than in PyTorch, and the SQNR leaves out what it moved"


@dataclass(frozen=True)
class FloatSource:
    """The model in PyTorch, with its graph as imported and as simplified."""

    imported: Imported
    simplified: Graph

    def eager(self, steps: Steps) -> Steps:
        return run_steps(self.imported.graph, self.imported.oracle, steps)


@dataclass(frozen=True)
class CheckOutcome:
    """`output_sqnr_db` is against PyTorch, and None for an output that is no float."""

    output_sqnr_db: tuple[float | None, ...]
    fault: Fault | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checker:
    """With no `source`, only the target can be checked. It leaves the executable reset."""

    model: Model
    executable: Executable
    source: FloatSource | None = None

    @property
    def runs_on(self) -> str:
        return self.executable.runs_on or ONLY_THE_INTERPRETER

    @property
    def is_lossless(self) -> bool:
        return self.model.recipe.precision is Precision.FLOAT32 and not has_codes(self.model.graph)

    def checked_model(self) -> Model:
        """The model with what its example showed. Raises `MismatchError` if that is a fault."""
        outcome = self.check(self.repeated(self.model.example))
        if outcome.fault:
            raise MismatchError(str(outcome.fault))
        accuracy = replace(self.model.accuracy, checked_on=self.runs_on)
        if figures := outcome.output_sqnr_db:
            accuracy = replace(accuracy, example_sqnr_db=worst(figures))
            # The quantizer's figures are on real data, but know nothing of a target's own rounding.
            if self.is_lossless or self.executable.tolerance_db or not accuracy.output_sqnr_db:
                accuracy = replace(accuracy, output_sqnr_db=figures)
        notes = (*self.model.signature.notes, *outcome.notes)
        signature = replace(self.model.signature, notes=notes)
        return replace(self.model, accuracy=accuracy, signature=signature)

    def repeated(self, inputs: Sequence[Array]) -> Steps:
        """The inputs twice where there is state, since only a second run shows its update."""
        twice = [inputs, inputs]
        return twice if self.model.graph.states and self.accepts(twice) else [inputs]

    def accepts(self, steps: Steps) -> bool:
        """Whether the model itself runs on inputs that we made up: a cache may be full."""
        try:
            self.source.eager(steps) if self.source else _interpreted(self.model.graph, steps)
        except Exception:  # The user's own code may raise anything.
            return False
        return True

    def check(self, steps: Steps, from_device: Steps | None = None) -> CheckOutcome:
        """Judges what the target gives or, if there are any, a device's outputs."""
        graph, source = self.model.graph, self.source
        runner = self.executable if self.executable.runs_on else Interpreter(graph)
        actual = from_device or run_steps(graph, runner, steps)
        stage = Stage.DEVICE if from_device else Stage.TARGET
        if source is None:
            return CheckOutcome((), self._target_fault(stage, steps, actual, None))
        eager = source.eager(steps)
        figures = self._figures(eager, actual)
        overall = None
        if self.is_lossless:
            overall = first_difference(graph, steps, eager, actual, self.executable.tolerance_db)
            if overall is None:
                return self._passed(figures, eager, actual)
        fault = self._float_fault(source, steps, eager)
        fault = fault or self._target_fault(stage, steps, actual, eager)
        if fault is None and overall:
            changed = self.changed_layer()
            fault = self._fault(Stage.MODEL if changed else stage, overall, steps, changed)
        return CheckOutcome(figures, fault)

    def changed_layer(self) -> locate.Culprit | None:
        """The first layer that is not as it was compiled: in the source, or in a float file."""
        if self.source is None:
            return None
        compiled = self.model.fingerprints
        changed = locate.in_changed_model(self.source.simplified, compiled)
        if changed is None and self.is_lossless:
            return locate.in_changed_model(self.model.graph, compiled)
        return changed

    def worst_step(self, steps: Steps) -> int:
        """The step whose outputs on the interpreter are furthest from PyTorch's."""
        assert self.source is not None
        pairs = zip(self.source.eager(steps), _interpreted(self.model.graph, steps), strict=True)
        return int(np.argmin([worst(self._figures([e], [a])) or 0 for e, a in pairs]))

    def _passed(
        self, figures: tuple[float | None, ...], eager: Steps, actual: Steps
    ) -> CheckOutcome:
        """Of a float model that is right. Rows that a near tie swapped are not noise."""
        graph, least = self.model.graph, worst(figures)
        decides = any(isinstance(node.op, TopK | ArgReduce) for node in graph.nodes)
        if not decides or least is None or least >= _UNFLIPPED_DB or self.executable.tolerance_db:
            return CheckOutcome(figures, None)
        settled = [
            [without_jumps(*pair, tolerance_of(graph)) for pair in zip(*step, strict=True)]
            for step in zip(eager, actual, strict=True)
        ]
        return CheckOutcome(self._figures(eager, settled), None, (_TIE_NOTE,))

    def _float_fault(self, source: FloatSource, steps: Steps, eager: Steps) -> Fault | None:
        simplified, graph = source.simplified, source.imported.graph
        found = first_difference(simplified, steps, eager, _interpreted(simplified, steps))
        if found is None:
            return None
        if early := first_difference(graph, steps, eager, _interpreted(graph, steps)):
            inputs = leading_to(early.step, graph, steps)[0]
            oracle = source.imported.oracle
            layer = locate.in_import(graph, inputs, oracle.layers(inputs))
            layer = layer or locate.in_export(graph, inputs, oracle.modules(inputs))
            return self._fault(Stage.IMPORT, early, steps, layer)
        failing = leading_to(found.step, graph, steps)
        layer = locate.in_stage(graph, failing, lambda part: Interpreter(simplify(part)))
        return self._fault(Stage.PASS, found, steps, layer)

    def _target_fault(
        self, stage: Stage, steps: Steps, actual: Steps, eager: Steps | None
    ) -> Fault | None:
        graph = self.model.graph
        reference = _interpreted(graph, steps)
        least = self._least_sqnr_db(eager, reference)
        found = first_difference(graph, steps, reference, actual, least)
        if found is None:
            return None
        layer = None
        if stage is Stage.TARGET:
            recipe, failing = self.model.recipe, leading_to(found.step, graph, steps)
            bar = least[found.output] if least else None
            layer = locate.in_stage(graph, failing, lambda part: build(part, recipe), bar)
        return self._fault(stage, found, steps, layer)

    def _least_sqnr_db(self, eager: Steps | None, reference: Steps) -> list[float] | None:
        """For each output. A target that rounds in its own way has noise as large as the
        interpreter's, and apart from it. So it cannot be nearer to the interpreter than that is to
        the float model."""
        promised = self.executable.tolerance_db
        if promised is None:
            return None
        own = self._figures(eager, reference) if eager else self._saved_figures()
        noisiest = worst(own)
        own = tuple(noisiest if figure is None else figure for figure in own)
        return [
            promised if figure is None else min(promised, max(figure - _OWN_ROUNDING_DB, 0))
            for figure in own
        ]

    def _saved_figures(self) -> tuple[float | None, ...]:
        """Each output's SQNR at compile time, less what the example lost beyond that."""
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

    def _figures(self, eager: Steps, actual: Steps) -> tuple[float | None, ...]:
        return tuple(self._sqnr_db(i, eager, actual) for i in range(len(self.model.graph.outputs)))

    def _sqnr_db(self, output: int, eager: Steps, actual: Steps) -> float | None:
        if not self.model.signature.outputs[output].dtype.is_float:
            return None
        decode = self.model.graph.outputs[output].type.decode
        expected = np.stack([step[output] for step in eager])
        given = np.stack([decode(step[output]) for step in actual])
        return sqnr_db(expected, given) if expected.shape == given.shape else -np.inf


def _interpreted(graph: Graph, steps: Steps) -> Steps:
    return run_steps(graph, Interpreter(graph), steps)
