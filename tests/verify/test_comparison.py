import math

import numpy as np
import pytest

from tinsmith.ir import Builder, DType, Interpreter, TensorType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.indexing import Gather
from tinsmith.ops.reduction import ArgReduce, TopK
from tinsmith.verify.comparison import Tolerance, difference, sqnr_db
from tinsmith.verify.judge import first_difference


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("expected", "actual", "is_right"),
    [
        (floats(1, 2), floats(1.00001, 2), True),
        (floats(1, 2), floats(1.001, 2), False),
        (floats(1, 2, -1e30), floats(1.01, 2, -1e30), False),
        (floats(math.nan, math.inf), floats(math.nan, math.inf), True),
        (floats(1, math.nan), floats(1, 0), False),
        (floats(1, 0), floats(1, math.nan), False),
        (floats(1, math.inf), floats(1, -math.inf), False),
        (floats(1, math.inf), floats(1, 3e38), False),
        (floats(1, 2), floats(1, 2).astype(np.float64), False),
        (floats(1, 1), floats(1), False),
        (floats(), floats(), True),
        (np.array(2**60), np.array(2**60 + 1), False),
        (np.array([True]), np.array([False]), False),
    ],
)
def test_what_counts_as_the_same(expected, actual, is_right):
    assert (difference(expected, actual, Tolerance()) is None) == is_right


def test_a_stated_sqnr_replaces_the_tolerance_of_floats_only():
    promise = Tolerance(sqnr_db=30)
    assert difference(floats(1, 2), floats(1.01, 2.01), promise) is None
    assert "dB" in difference(floats(1, 2), floats(1.2, 2), promise)
    assert difference(np.array([1000]), np.array([1001]), promise)


def test_sqnr():
    assert sqnr_db(floats(3, 4), floats(3, 4.5)) == pytest.approx(20)
    assert sqnr_db(floats(1, -math.inf), floats(1, -math.inf)) == math.inf
    assert sqnr_db(floats(1, 2), floats(1, math.nan)) == -math.inf


def excuses(build, x, actual, least_sqnr_db=None):
    b, source = Builder(), Value(TensorType(DType.of(x.dtype), x.shape))
    graph = b.finish([source], [build(b, source)])
    expected = Interpreter(graph).run([x])
    given = [np.array(actual, expected[0].dtype)]
    assert not np.array_equal(expected, given)
    return first_difference(graph, [[x]], [expected], [given], least_sqnr_db) is None


def top_two(b, x):
    return b.add_multiple(TopK(2, 0), x)[1]


def test_only_a_near_tie_may_flip():
    def best(b, x):
        return b.add(ArgReduce(0), x)

    assert excuses(best, floats(1, 1.0000001, 0), [0])
    assert not excuses(best, floats(1, 1.001, 0), [0])
    assert excuses(best, floats(1, 1.001, 0), [0], least_sqnr_db=30)
    assert not excuses(best, floats(1, 2, 0), [0], least_sqnr_db=30)


def test_a_targets_own_rounding_may_cross_only_a_near_whole_number():
    def whole(b, x):
        return c.cast(b, x, DType.INT32)

    assert not excuses(whole, floats(2.99, 1.5), [3, 1])
    assert excuses(whole, floats(2.99, 1.5), [3, 1], least_sqnr_db=30)
    assert not excuses(whole, floats(2.99, 1.5), [2, 2], least_sqnr_db=30)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_equal_values_may_come_in_any_order(dtype):
    x = np.array([0, 5, 0, 0], dtype)
    assert excuses(top_two, x, [1, 3])
    assert not excuses(top_two, x, [2, 3])


def test_a_flipped_tie_excuses_only_what_it_gathers():
    def picked(b, x):
        return b.add(Gather(0), c.add(b, x, c.mul(b, x, x)), top_two(b, c.mul(b, x, x)))

    x = floats(3, 1, -1)
    assert excuses(picked, x, [12, 0])
    assert not excuses(picked, x, [12.1, 0])


def test_cancellation_and_jumps_are_excused_as_far_as_rounding_reaches():
    def less_a_million(b, x):
        return c.sub(b, x, 1e6)

    def floor(b, x):
        return c.unary(b, UnaryFunction.FLOOR, x)

    assert excuses(less_a_million, floats(1e6 + 1), [1.0625])
    assert not excuses(less_a_million, floats(1e6 + 1), [100])
    assert excuses(floor, floats(3, 3.5, 7.5), [2, 3, 7])
    assert not excuses(floor, floats(3, 3.5, 7.5), [3, 2, 7])


def test_a_noise_floor_excuses_a_faint_signal_and_no_more():
    tolerance, faint = Tolerance(sqnr_db=25, noise_floor=0.5), np.zeros(100, np.float32)
    assert difference(faint, faint + (np.arange(100) < 20), tolerance) is None
    assert difference(faint, faint + (np.arange(100) < 30), tolerance)
