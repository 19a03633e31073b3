import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from tinsmith.arithmetic.rescale import (
    cheap_multiplier,
    is_cheap,
    nearest_multiplier,
    pair_fits,
    paired_multipliers,
    rescale,
    sum_bounds,
)

CHEAP_SCALES = [2.0**-16, 2.0**-8, 0.25, math.nextafter(0.5, 0), *np.geomspace(2e-5, 0.49, 200)]


def test_rescale_rounds_once_with_ties_upwards():
    values = [-(2**31), -6, -2, -1, 0, 1, 2, 6, 2**31 - 1]
    for x, multiplier, shift in product(values, [0, 1, 2**30, 2**31 - 1], [2, 31, 32, 62]):
        exact = Fraction(x * multiplier, 2**shift)
        assert rescale(x, multiplier, shift) == math.floor(exact + Fraction(1, 2))


@pytest.mark.parametrize("bits", [15, 31])
def test_the_nearest_multiplier_fills_its_bits(bits):
    for scale in [math.nextafter(1, 0), 1.0, *np.geomspace(1e-9, 4000, 99)]:
        multiplier, shift = nearest_multiplier(scale, bits)
        assert multiplier.bit_length() == bits
        assert math.ldexp(multiplier, -shift) == pytest.approx(scale, rel=2.0**-bits)
    assert nearest_multiplier(1e-30, bits) == (0, 62)


def test_a_cheap_multiplier_moves_no_int8_result_by_a_hundredth_of_a_step():
    for scale in CHEAP_SCALES:
        multiplier, shift = cheap_multiplier(scale)
        assert is_cheap(multiplier, shift)
        assert abs(math.ldexp(multiplier, -shift) / scale - 1) * 255 < 0.01


def test_the_cheap_form_is_a_float32_and_meets_no_tie():
    for scale in CHEAP_SCALES:
        multiplier, shift = cheap_multiplier(scale)
        assert int(np.float32(multiplier)) == multiplier
        thresholds = np.rint((np.arange(-256, 256) + 0.5) * 2.0**shift / multiplier)
        x = thresholds[:, None] + [-1, 0, 1]
        assert np.array_equal(rescale(x, multiplier, shift), np.rint(x * multiplier / 2**shift))


def test_other_multipliers_are_not_cheap():
    assert cheap_multiplier(0.5) is None
    assert cheap_multiplier(2.0**-17) is None
    for multiplier, shift in [(2**20, 31), (2**29 + 1, 31), (2**20 + 1, 32), (2**30 + 128, 31)]:
        assert not is_cheap(multiplier, shift)


@pytest.mark.parametrize("bound", [255, 32768])
def test_paired_multipliers_are_close_and_fit(bound):
    for first, second in product([1e-7, 0.3, 0.99999, 1, 700], [-0.99999, 1e-3, 2]):
        pair, shift = paired_multipliers(first, second, bound)
        assert pair_fits(pair, shift, bound)
        assert max(map(abs, pair)) < 2**15
        error = np.abs(np.ldexp(pair, -shift) - [first, second]).max()
        assert error <= max(first, abs(second)) * 2.0**-14


def test_sum_bounds_are_reached_and_never_passed():
    weight = np.array([[[-128, 127], [3, 0]], [[-1, -2], [-3, -4]]], np.int8)
    inputs = np.array(list(product([-55, 0, 200], repeat=4)))
    sums = inputs @ weight.reshape(2, 4).T + [7, -9]
    least, greatest = sum_bounds(weight, [7, -9], -55, 200)
    assert (least.tolist(), greatest.tolist()) == (sums.min(0).tolist(), sums.max(0).tolist())
