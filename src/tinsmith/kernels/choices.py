"""Lets tuning overrule the cost model, where a generator has several ways to compute a layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

Candidate = TypeVar("Candidate")

MOST_CANDIDATES = 4
"""Each candidate that tuning tries costs one build of the model."""


class Question(NamedTuple):
    """One decision, which is made alike for all layers with the same operators and shapes."""

    layer: str
    topic: str


@dataclass(eq=False)
class Choices:
    """Holds tuning's answers, and records what the generators ask while one plan is made."""

    answers: Mapping[Question, int] = field(default_factory=dict)
    """The rank of the candidate to take. A question that is missing gets the first."""
    layer: str = ""
    """Describes the layer whose kernels are being generated."""
    asked: dict[Question, int] = field(default_factory=dict)
    """How many candidates each question had."""

    def choose(self, topic: str, candidates: Sequence[Candidate]) -> Candidate:
        question, count = Question(self.layer, topic), min(len(candidates), MOST_CANDIDATES)
        if count > 1:
            self.asked[question] = count
        return candidates[min(self.answers.get(question, 0), count - 1)]
