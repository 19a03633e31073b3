"""Plants the faults of a published RMSNorm in a copy of the kernel. Each passed that one's test."""

import numpy as np
import pytest

from tinsmith import tile
from tinsmith.errors import InputError
from tinsmith.tile.library import KERNELS
from tinsmith.tile.precision import measure


def newton_rsqrt(a):
    """Four steps from 1/a, which converge only near a = 1."""
    y = 1 / a
    for _ in range(4):
        y = y * (1.5 - a * y * y * 0.5)
    return y


@tile.kernel(capacity=(8, 512), reference=KERNELS["rms_norm"].reference)
def rms_norm(rows, columns, *, epsilon=1e-6, fault=None):
    x = tile.input("x", np.float16, rows, columns)
    y = tile.output("y", np.float16, rows, columns)
    summed = 512 if fault in ("sums 512 columns", "512 columns") else columns.extent
    written = 512 if fault == "512 columns" else columns.extent
    for r in rows:
        if fault == "room for one row":
            r = tile.Span(r.start, r.count, capacity=1)
        squares = tile.full(0, np.float32, r, 1)
        for c in columns.over(summed):
            values = x[r, c].to(np.float32)
            squares += (values * values).row_sum()
        power = squares / summed + epsilon
        scale = newton_rsqrt(power) if fault == "newton" else power.rsqrt()
        for c in columns.over(written):
            y[r, c] = (x[r, c].to(np.float32) * scale).to(np.float16)


def test_the_copy_is_right_without_a_fault():
    assert tile.check(rms_norm)


@pytest.mark.parametrize("fault", ["newton", "512 columns", "sums 512 columns", "room for one row"])
def test_the_sweep_catches_each_planted_fault(fault):
    report = tile.check(rms_norm.configure(fault=fault))
    assert not report.passed and "FAILED" in str(report)


@pytest.mark.parametrize(
    ("fault", "shape", "tiling", "scale", "finding"),
    [
        ("newton", (16, 512), (1, 512), 0.1, "largest error inf absolute"),
        (
            "512 columns",
            (16, 1024),
            (1, 512),
            1,
            "8192 of the 16384 elements of y are left unwritten",
        ),
        ("sums 512 columns", (16, 1024), (1, 512), 1, "worst element"),
        ("512 columns", (13, 300), (1, 512), 1, "0:512 is outside axis 1 of x"),
        (
            "room for one row",
            (16, 512),
            (2, 512),
            1,
            "2x1 does not fit a tile whose capacity is 1x1",
        ),
    ],
)
def test_a_fault_hides_from_the_usual_test_and_is_named_by_ours(
    fault, shape, tiling, scale, finding
):
    faulty = rms_norm.configure(fault=fault)
    assert tile.check(faulty, (1, 512), (1, 512), scales=[1])
    report = tile.check(faulty, shape, tiling, scales=[scale])
    assert not report.passed and finding in str(report)


def test_a_sweep_with_a_tile_keeps_it_and_sizes_its_shapes_by_it():
    trials = tile.check(rms_norm, tile=(2, 3), scales=[1]).trials
    assert {trial.tile for trial in trials} == {(2, 3)}
    assert {(2, 3), (5, 7)} <= {trial.shape for trial in trials}


def test_the_figures_of_a_comparison():
    errors = measure("y", np.float16([[1, 2, 4 + 2**-5]]), np.array([[1, 2 + 2**-9, 4]]))
    assert (errors.absolute, errors.relative, errors.ulps) == (2**-5, 2**-7, 8)
    assert errors.mse == (2**-18 + 2**-10) / 3
    assert errors.worst == (0, 2) and not errors.passed


@pytest.mark.parametrize(
    ("actual", "golden", "passes"),
    [
        (np.float16([np.nan]), [1.0], False),
        (np.float16([1]), [np.nan], False),
        (np.float16([np.inf]), [6e4], False),
        (np.float16([-np.inf]), [7e4], False),
        (np.float16([0, 0]), [1e-4, -1e-4], False),
        (np.int32([2**24]), [2**24 + 1], False),
        (np.float16([np.inf, np.nan, 0]), [7e4, np.nan, 1e-9], True),
    ],
)
def test_what_passes_at_the_edges(actual, golden, passes):
    assert measure("y", actual, np.array(golden)).passed == passes


def test_the_sweep_keeps_within_an_axis_that_is_always_taken_whole():
    @tile.kernel(capacity=(8, 64), reference=np.negative)
    def negate(rows, columns):
        x, y = tile.input("x", "float32", rows, columns), tile.output("y", "float32", rows, columns)
        for r in rows:
            y[r, columns.whole] = -x[r, columns.whole]

    assert tile.check(negate)
    assert "does not fit" in tile.check(negate, (1, 65)).worst.fault


def test_a_reference_that_does_not_fit_is_refused():
    wrong = tile.kernel(capacity=(8, 512), reference=lambda x: x[0])(rms_norm.function)
    with pytest.raises(InputError, match=r"gives shapes \[\(7,\)\], not \[\(2, 7\)\]"):
        tile.check(wrong, (2, 7))
