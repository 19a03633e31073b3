"""Scores a program's outputs against a reference's, over a series of runs.

A real-valued output gets an SQNR, which is that of its worst part if its parts differ in size. An
integer or boolean output gets a rate of agreement. The quantizer's choices, the report and `verify`
all use these scores, so a figure means the same wherever it appears.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.ir import Array
from tinsmith.quantize.parts import Part, PartFinder, slice_sums

LEAST_GOOD_SQNR_DB = 20.0
LEAST_GOOD_AGREEMENT = 0.95
_LEAST_AGREEMENT_WITH_ONE_MISS = 0.9
"""One disagreement is more than 5% of a small set, and may be no more than a near tie."""
_LEAST_RARE_AGREEMENT = 0.75
_LEAST_RARE_ELEMENTS = 8


@dataclass(frozen=True)
class Agreement:
    """Counts the elements of an integer or boolean output that equal the reference's.

    The `rare` elements are those at which the reference does not hold its commonest value. They
    are counted by themselves too, since an alarm that never fires agrees on nearly every input.
    """

    equal: int
    total: int
    rare_equal: int = 0
    rare_total: int = 0

    @property
    def rate(self) -> float:
        return self.equal / self.total if self.total else 1.0

    @property
    def misses_rare_values(self) -> bool:
        enough = self.rare_total >= _LEAST_RARE_ELEMENTS
        return enough and self.rare_equal < _LEAST_RARE_AGREEMENT * self.rare_total

    @property
    def is_poor(self) -> bool:
        one_miss = self.total - self.equal == 1
        least = _LEAST_AGREEMENT_WITH_ONE_MISS if one_miss else LEAST_GOOD_AGREEMENT
        return self.rate < least or self.misses_rare_values


@dataclass(frozen=True)
class OutputScore:
    """How near one output is to the reference. It has an SQNR or an agreement, once measured.

    `part` is the part that the SQNR belongs to, or None if it belongs to the whole output.
    """

    sqnr_db: float | None = None
    part: Part | None = None
    agreement: Agreement | None = None
    rms_error: float | None = None
    """This is the RMS of a whole real-valued output's difference from the reference."""

    @property
    def agreement_rate(self) -> float | None:
        return None if self.agreement is None else self.agreement.rate

    def reaches(self, least_sqnr_db: float = LEAST_GOOD_SQNR_DB) -> bool:
        """Says whether the SQNR is at least this or, for integers, the agreement is good."""
        if self.agreement is not None:
            return not self.agreement.is_poor
        return self.sqnr_db is None or self.sqnr_db >= least_sqnr_db


def decibels(signal: float, noise: float) -> float:
    """Returns the ratio of two energies in decibels. It is infinite if there is no noise."""
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf


class SqnrMeter:
    """Sums the signal and the noise of a real-valued output, for each slice along each axis."""

    def __init__(self, first: Array) -> None:
        self.finder = PartFinder(first.shape)
        self._whole = np.zeros(2)
        self._count = 0
        self._slices = {axis: np.zeros((2, first.shape[axis])) for axis in self.finder.axes}

    def add(self, expected: Array, actual: Array) -> None:
        """A NaN or an infinity is infinite noise where the reference is finite. Where the
        reference is not finite, nothing counts, since no code could stand for it."""
        finite = np.isfinite(expected)
        with np.errstate(all="ignore"):
            signal = np.where(finite, expected, 0).astype(np.float64)
            noise = np.square(np.where(finite, signal - actual, 0))
            energies = np.square(signal), np.where(np.isnan(noise), math.inf, noise)
            self.finder.add(expected)
            self._count += expected.size
            self._whole += [energy.sum() for energy in energies]
            for axis, sums in self._slices.items():
                sums += [slice_sums(energy, axis) for energy in energies]

    def score(self) -> OutputScore:
        scores = [OutputScore(decibels(*self._whole.tolist()))]
        for part in self.finder.parts():
            energies = self._slices[part.axis][:, part.indices].sum(1)
            scores.append(OutputScore(decibels(*energies.tolist()), part))
        worst = min(scores, key=lambda score: score.sqnr_db or 0)
        return replace(worst, rms_error=math.sqrt(self._whole[1] / max(self._count, 1)))


class AgreementMeter:
    """Counts, for each value of an integer or boolean output, how often it is reproduced."""

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()
        self._equal: Counter[int] = Counter()

    def add(self, expected: Array, actual: Array) -> None:
        for counter, values in (self._seen, expected), (self._equal, expected[expected == actual]):
            found, counts = np.unique(values, return_counts=True)
            counter.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))

    def score(self) -> OutputScore:
        if not self._seen:
            return OutputScore()
        ((commonest, count),) = self._seen.most_common(1)
        equal, total = self._equal.total(), self._seen.total()
        rare = equal - self._equal[commonest], total - count
        return OutputScore(agreement=Agreement(equal, total, *rare))


class Scorer:
    """Scores the first `count` outputs of a series of runs, in memory that does not grow with it.

    Quantized outputs must be decoded first: the reference's dtype decides how an output is scored.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._meters: list[SqnrMeter | AgreementMeter] = []

    def add(self, expected: Sequence[Array], actual: Sequence[Array]) -> None:
        """Takes the outputs of one run. It ignores any after the first `count`, such as states."""
        self._meters = self._meters or [
            SqnrMeter(array) if array.dtype.kind == "f" else AgreementMeter()
            for array in expected[: self._count]
        ]
        for meter, reference, given in zip(self._meters, expected, actual, strict=False):
            meter.add(np.asarray(reference), np.asarray(given))

    def scores(self) -> tuple[OutputScore, ...]:
        return tuple(meter.score() for meter in self._meters) or (OutputScore(),) * self._count


def worst_sqnr_db(scores: Iterable[OutputScore]) -> float | None:
    """Returns the lowest SQNR among the scores, or None if none has one."""
    return min((score.sqnr_db for score in scores if score.sqnr_db is not None), default=None)
