"""Measures the accuracy that the report states: the final program against the user's own model.

Both run through the calibration data in order, each with its own state, so errors that build up
from call to call count. Nothing that the compiler rewrote serves as the reference. `min_sqnr_db`
is held to the same measurement.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from tinsmith.backends.c.native import NativeExecutable
from tinsmith.backends.interface import Executable
from tinsmith.errors import InputError
from tinsmith.ir import Array, Graph, Interpreter
from tinsmith.ir.probes import is_placeholder, probe
from tinsmith.ir.runs import Runner, Steps, encoded
from tinsmith.quantize.prequantized import own_precision
from tinsmith.quantize.scoring import OutputScore, Scorer, worst_sqnr_db
from tinsmith.tin.model import Model, Recipe
from tinsmith.verify.excess import find_excess, is_worth_explaining
from tinsmith.verify.recorder import CallRecorder
from tinsmith.verify.source import (
    FloatSource,
    affordable_runs,
    real_outputs,
    repeated,
    valid_probes,
)
from tinsmith.verify.turns import InTurn, chained
from tinsmith.verify.verdict import with_distances, with_scores, with_warnings

_INTERPRETED_OPERATIONS = 3e10
_NATIVE_OPERATIONS = 3e11
_DITHERED_OPERATIONS = 3e9
_FIRST_CALLS, _EXPLAINED_CALLS, _DITHERED_TRIALS = 4, 9, 6
_MOST_BYTES = 256 << 20
_LEAST_CALLS, _MOST_CALLS = 2, 20_000
_ADVICE = "  Calibrate on a few dozen inputs like the real ones."

_Answer = tuple[Sequence[Array], Sequence[Array], bool]
"""A call's inputs, the oracle's outputs, and whether the state starts afresh before it."""


class EndToEnd:
    """Runs the entry points of one model in turn, on the calls that calibrate them.

    The quantizer reads `calibration`, and all else here works only after it has.
    """

    def __init__(
        self,
        sources: Sequence[FloatSource],
        recipe: Recipe,
        calibration: Iterable[Sequence[Array]] | None,
    ) -> None:
        self._sources, self._recipe = sources, recipe
        self._graph = chained([source.simplified for source in sources])
        capacity = self._affordable_calls(_NATIVE_OPERATIONS)
        self._recorder = CallRecorder(capacity, in_order=bool(self._graph.states))
        self.calibration = None if calibration is None else self._recorder.recorded(calibration)

    @property
    def example(self) -> list[Array]:
        """Returns all the example inputs, with made-up ones in place of a placeholder."""
        examples = (source.imported.example for source in self._sources)
        return [
            array
            for example in examples
            for array in (probe(example, 0, cautious=True) if is_placeholder(example) else example)
        ]

    def real_calls(self) -> list[Steps]:
        """Returns each entry point's calibration calls, unless those are of no use."""
        calls = () if self._recorder.flaw else self._recorder.kept()
        ends = itertools.accumulate(len(source.simplified.inputs) for source in self._sources)
        return [[call[a:b] for call in calls] for a, b in itertools.pairwise((0, *ends))]

    def judge(self, graphs: Sequence[Graph]) -> tuple[OutputScore, ...]:
        """Scores every output of these entry points, on the interpreter."""
        graph = chained(graphs)
        return self._scores(graph, Interpreter(graph), self._few_answers)

    def measured(self, models: Sequence[Model], executables: Sequence[Executable]) -> list[Model]:
        """Returns the models with their scores on the calibration data, and with any warnings."""
        if self._recorder.count:
            scores = iter(self._final_scores([model.graph for model in models], executables))
            models = [
                self._scored(model, list(itertools.islice(scores, len(model.graph.outputs))), each)
                for model, each in zip(models, executables, strict=True)
            ]
        elif not models[0].accuracy.checked_on:  # A quantized file's distances stay unknown.
            models = [
                with_distances(model, [OutputScore()] * len(model.graph.outputs), source)
                for model, source in zip(models, self._sources, strict=True)
            ]
        if models[0].accuracy.checked_on and not self._comes_quantized:
            models = [with_warnings(models[0], self._excess_warnings(models)), *models[1:]]
        starts = itertools.accumulate((len(model.graph.inputs) for model in models), initial=0)
        return [
            with_warnings(model, (*source.imported.warnings, *self._data_warnings(model, start)))
            for model, source, start in zip(models, self._sources, starts, strict=False)
        ]

    def _final_scores(
        self, graphs: Sequence[Graph], executables: Sequence[Executable]
    ) -> tuple[OutputScore, ...]:
        """Runs the target if that is this CPU, and else the interpreter, which it must equal."""
        if not isinstance(executables[0], NativeExecutable):
            return self.judge(graphs)
        graph, target = chained(graphs), InTurn(executables, graphs)
        least = self._recipe.min_sqnr_db
        if least is None:
            return self._scores(graph, target, self._answers(self._recorder.kept()))
        scores = self._scores(graph, target, self._few_answers)
        # Floats that the target rounds otherwise must not turn a met limit into a missed one.
        return scores if all(score.reaches(least) for score in scores) else self.judge(graphs)

    def _scored(self, model: Model, scores: Sequence[OutputScore], executable: Executable) -> Model:
        """The check's few runs count too on a target that rounds in its own way."""
        if executable.tolerance_db and model.accuracy.checked_on:
            scores = [
                replace(score, sqnr_db=own, part=None)
                if own is not None and own < (worst_sqnr_db([score]) or 0)
                else score
                for score, own in zip(scores, model.accuracy.output_sqnr_db, strict=True)
            ]
        model = with_distances(model, scores, self._sources[0])
        return with_scores(model, scores, self._sources[0].imported.oracle.name)

    def _excess_warnings(self, models: Sequence[Model]) -> Iterator[str]:
        """Warns of an output that looks accurate enough, and yet loses more than rounding would."""
        figures = (figure for model in models for figure in model.accuracy.output_sqnr_db)
        if self._recipe.is_float32 or not any(map(is_worth_explaining, figures)):
            return
        # A state that builds up may stall below one step, which is no fault, so few calls are used.
        most = _FIRST_CALLS if self._graph.states else _EXPLAINED_CALLS
        runs = self._affordable_calls(_DITHERED_OPERATIONS) - 1
        answers = self._few_answers[: min(most, runs)]
        if not answers or any(starts_afresh for *_, starts_afresh in answers):
            return
        steps, expected, _ = zip(*answers, strict=True)
        graph = chained([model.graph for model in models])
        names = [port.name for model in models for port in model.signature.outputs]
        if excess := find_excess(graph, steps, expected, min(runs // len(steps), _DITHERED_TRIALS)):
            name = names[excess.output]
            yield (
                f"The output {name} keeps {excess.sqnr_db:.1f} dB, where rounding alone would leave"
                f" {excess.explained_db:.1f} dB.\n  Either ranges clip the calibration data, or"
                " this is a bug in Tinsmith. The report names the layers that lose most."
            )

    @property
    def _comes_quantized(self) -> bool:
        return self._sources[0].imported.is_quantized or own_precision(self._graph) is not None

    def _data_warnings(self, model: Model, first_input: int) -> Iterator[str]:
        recorder, precision = self._recorder, self._recipe.precision
        if self._recipe.is_float32 or self._comes_quantized:
            return
        if flaw := recorder.flaw:
            yield f"{flaw}, so neither the ranges nor the SQNR hold for real inputs.\n{_ADVICE}"
            return
        inputs = zip(model.signature.inputs, model.graph.inputs, strict=True)
        for position, (port, value) in enumerate(inputs, first_input):
            if position in recorder.always_zero and value.type.quantization:
                yield (
                    f"The input {port.name} is all zeros in every calibration sample, so its range"
                    f" holds no other value.\n{_ADVICE}"
                )
        has_floats = any(port.dtype.is_float for port in model.signature.inputs)
        is_guess = not recorder.count and not precision.is_static
        if is_guess and has_floats and is_placeholder(model.example):
            yield (
                f"The example is a placeholder, so {precision.value} was judged only on made-up"
                " inputs, whose size is a guess.\n  Give a typical example, or calibration data."
            )

    def _affordable_calls(self, operations: float) -> int:
        graph = self._graph
        size = sum(value.type.nbytes for value in (*graph.inputs, *graph.outputs))
        most = min(affordable_runs(graph, operations), _MOST_CALLS, _MOST_BYTES // max(size, 1))
        return max(most, _LEAST_CALLS)

    @cached_property
    def _few_answers(self) -> list[_Answer]:
        """Holds as many calls as the interpreter can run several times, with their answers."""
        if self._recorder.count:
            calls = self._recorder.kept(self._affordable_calls(_INTERPRETED_OPERATIONS))
            return list(self._answers(calls))
        turns = zip(*map(_calls_without_data, self._sources), strict=False)
        return list(self._answers([[x for call in turn for x in call] for turn in turns]))

    def _answers(self, calls: Steps) -> Iterator[_Answer]:
        """Runs the oracle. Its state starts afresh if a call finds it used up, as a cache is."""
        graphs = [source.imported.graph for source in self._sources]
        oracle = InTurn([source.imported.oracle for source in self._sources], graphs)
        oracle.reset()
        for call in calls:
            try:
                answer = call, oracle.run(call), False
            except InputError:
                oracle.reset()
                answer = call, oracle.run(call), True
            yield answer
        oracle.reset()

    @staticmethod
    def _scores(
        graph: Graph, runner: Runner, answers: Iterable[_Answer]
    ) -> tuple[OutputScore, ...]:
        scorer = Scorer(len(graph.outputs))
        runner.reset()
        for call, expected, starts_afresh in answers:
            if starts_afresh:
                runner.reset()
            actual = runner.run(encoded(graph, call))
            scorer.add(real_outputs(graph, expected), real_outputs(graph, actual))
        runner.reset()
        return scorer.scores()


def _calls_without_data(source: FloatSource) -> Steps:
    """Returns the calls that the check scores a model on, if it has no calibration data."""
    graph, example = source.simplified, source.imported.example
    probes = valid_probes(graph, source.run_oracle, example) if is_placeholder(example) else ()
    return probes or repeated(graph, source.run_oracle, example)
