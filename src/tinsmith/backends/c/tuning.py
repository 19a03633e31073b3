"""Times the kernel generators' candidates on this CPU, and keeps the fastest for each layer.

Candidates are timed inside the whole model, where weights are as cold as in a real run. One build
tries the second candidate of every layer at once, the next build the third, and so on.
"""

import json
import platform
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tinsmith.backends.c.native import NativeExecutable
from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.source import sources
from tinsmith.errors import BudgetError
from tinsmith.ir import Array
from tinsmith.kernels.choices import Choices, Question
from tinsmith.toolchain import cache, tools

Answers: TypeAlias = Mapping[Question, int]
Planner: TypeAlias = Callable[[Choices], Plan]

_TURNS = 3
_LEAST_GAIN = 0.03
"""A candidate must save this share of a layer's time, or the difference may be noise."""
_ANSWERS = "answers.json"


def tuned(planner: Planner, example: Sequence[Array]) -> Plan:
    """Returns the plan with the fastest candidates. The build cache remembers which those are."""
    plan = planner(Choices())

    def search(folder: Path) -> None:
        (folder / _ANSWERS).write_text(json.dumps(list(_search(plan, planner, example).items())))

    machine = [*platform.uname(), tools.version(tools.native_compiler())]
    folder = cache.entry(["tuning", *machine, *cache.key_of(sources(plan, "model"))], search)
    stored = json.loads((folder / _ANSWERS).read_text())
    answers = {Question(*question): rank for question, rank in stored}
    best = planner(Choices(answers)) if answers else plan
    asked = best.machine.choices.asked
    note = f"Tuning overruled the cost model in {len(answers)} of {len(asked)} choices."
    return replace(best, notes=(*best.notes, note))


def _search(plan: Plan, planner: Planner, example: Sequence[Array]) -> Answers:
    """Settles one topic after another, since an answer can change the later questions."""
    best, settled = NativeExecutable(plan), set[str]()
    while topics := [q.topic for q in best.plan.machine.choices.asked if q.topic not in settled]:
        settled.add(topics[0])
        if winners := _winners(best, topics[0], planner, example):
            with suppress(BudgetError):
                trial = _built(best, winners, planner)
                before, after = _seconds(best, trial, example)
                best = trial if after.sum() < before.sum() else best
    return best.plan.machine.choices.answers


def _winners(
    best: NativeExecutable, topic: str, planner: Planner, example: Sequence[Array]
) -> Answers:
    """Returns the candidates of one topic that beat the present choice."""
    counts = {q: n for q, n in best.plan.machine.choices.asked.items() if q.topic == topic}
    winners, ratios = {}, dict.fromkeys(counts, 1 - _LEAST_GAIN)
    for rank in range(1, max(counts.values())):
        questions = [question for question, count in counts.items() if rank < count]
        try:
            trial = _built(best, dict.fromkeys(questions, rank), planner)
        except BudgetError:
            continue
        before, after = map(_by_layer, (best.plan, trial.plan), _seconds(best, trial, example))
        for question in questions:
            old, new = before[question.layer], after[question.layer]
            # If a candidate moved its layer into another chain, the two times mean different work.
            if old.keys() != new.keys() or not any(old.values()):
                continue
            if (ratio := sum(new.values()) / sum(old.values())) < ratios[question]:
                winners[question], ratios[question] = rank, ratio
    return winners


def _built(best: NativeExecutable, changes: Answers, planner: Planner) -> NativeExecutable:
    return NativeExecutable(planner(Choices({**best.plan.machine.choices.answers, **changes})))


def _seconds(a: NativeExecutable, b: NativeExecutable, example: Sequence[Array]) -> list[Array]:
    """Returns each layer's least time in two builds, which take turns to share any slow spell."""
    turns = [(a.time_layers(example), b.time_layers(example)) for _ in range(_TURNS)]
    return [np.concatenate(runs).min(0) for runs in zip(*turns, strict=True)]


def _by_layer(plan: Plan, seconds: Array) -> defaultdict[str, dict[str, float]]:
    """Returns, for each kind of layer, the time of each kind of step that computes it."""
    times = defaultdict[str, dict[str, float]](lambda: defaultdict(float))
    for layer, spent in zip(plan.layers, seconds, strict=True):
        for likeness in {part.likeness for part in (layer, *layer.members)}:
            times[likeness][layer.likeness] += spent
    return times
