import math

import numpy as np
import pytest

from tinsmith.quantize.parts import Part
from tinsmith.quantize.scoring import Scorer


def score(expected, actual):
    scorer = Scorer(1)
    for pair in zip(expected, actual, strict=True):
        scorer.add(pair[:1], pair[1:])
    return scorer.scores()[0]


def rounded(x):
    step = np.ptp(x) / 255
    return np.rint(x / step) * step


def plain_db(expected, actual):
    return 20 * math.log10(np.linalg.norm(expected) / np.linalg.norm(expected - actual))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("runs", "small"),
    [
        (sigmoid(normal(1, 1, 7, 64)) * np.array([640] * 4 + [1] * 3)[:, None], np.s_[:, :, 4:]),
        (sigmoid(normal(8, 9, 84)) * np.array([32] * 4 + [1] * 80), np.s_[..., 4:]),
        (normal(64, 1, 2) * [1e5, 1e-3], np.s_[..., 1]),
        (normal(64, 1, 2) * [1, 6], np.s_[..., 0]),
        (normal(64, 1, 3) + np.array([1000, 0, 900]), np.s_[..., 1]),
    ],
)
def test_an_output_is_judged_by_its_small_part(runs, small):
    found = score(runs, rounded(runs))
    assert found.sqnr_db == pytest.approx(plain_db(runs[small], rounded(runs)[small]))


def test_sizes_that_fall_gradually_are_parts_too():
    runs = normal(64, 1, 40) * np.logspace(0, -3, 40)
    found = score(runs, rounded(runs))
    assert found.sqnr_db < 1
    assert min(found.part.indices) > 20


@pytest.mark.parametrize(
    "runs",
    [
        normal(32, 1, 1000),
        normal(1, 1, 1000),
        normal(32, 1, 10) / 20 + normal(10),
        np.maximum(normal(32, 1, 16, 5, 5) + np.linspace(-4, 1, 16)[:, None, None], 0),
        (lambda x: x / x.sum(-1, keepdims=True))(np.exp(normal(32, 1, 4) - [0, 0, 5, 12])),
        sigmoid(normal(32, 1, 80) - np.linspace(0, 12, 80)),
        normal(32, 1, 384) * np.where(np.arange(384) % 128, 1, 1e-8),
    ],
)
def test_sizes_that_differ_by_chance_leave_an_output_whole(runs):
    found = score(runs, rounded(runs))
    assert (found.part, found.sqnr_db) == (None, pytest.approx(plain_db(runs, rounded(runs))))


def test_a_nan_that_the_reference_lacks_is_infinite_noise():
    assert score([np.array([1.0, 2.0])], [np.array([1.0, np.nan])]).sqnr_db == -math.inf


def test_an_alarm_that_never_fires_is_poor_though_it_mostly_agrees():
    expected = np.arange(1000).reshape(100, 10) % 50 == 0
    found = score(expected, np.zeros_like(expected))
    assert found.agreement.rate == 0.98
    assert not found.reaches()
    assert score(expected, expected).reaches()


def test_a_part_names_its_indices_as_ranges():
    assert str(Part(1, (0, 1, 2, 5))) == "indices 0-2, 5"
