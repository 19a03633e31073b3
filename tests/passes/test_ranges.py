import itertools

import numpy as np
import pytest

from tinsmith.arithmetic.intervals import Interval
from tinsmith.ir import Builder, DType, Interpreter, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import DIVISIONS, BinaryFunction, Clamp, Comparison, UnaryFunction
from tinsmith.ops.indexing import Combine, Gather, Scatter, Take
from tinsmith.ops.movement import Pad
from tinsmith.ops.reduction import ArgReduce, Reduction, Scan, TopK
from tinsmith.passes.ranges import IntegerRanges

SPANS = [(-128, 127), (-128, -120), (-9, -2), (-5, 6), (-1, 0), (0, 3), (2, 11), (100, 127)]


def span(low, high, shape, dtype=DType.INT8):
    return constant(np.arange(low, high + 1).reshape(shape), dtype)


def assert_sound(b, values):
    ranges = IntegerRanges()
    for value, array in zip(values, Interpreter(b.finish([], values)).run([]), strict=True):
        seen = Interval(int(array.min()), int(array.max()))
        assert seen.within(ranges[value]), (value.producer.op, seen, ranges[value])


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT64])
def test_every_result_of_a_binary_function_is_in_its_range(dtype):
    b, values = Builder(), []
    functions = set(BinaryFunction) - {BinaryFunction.ATAN2}
    for function, first, second in itertools.product(functions, SPANS, SPANS):
        y = np.arange(second[0], second[1] + 1)
        y = y[y != 0] if function in DIVISIONS else y
        values.append(c.binary(b, function, span(*first, (-1, 1), dtype), constant(y[None], dtype)))
    assert_sound(b, values)


@pytest.mark.parametrize("bounds", SPANS)
def test_every_result_of_another_operator_is_in_its_range(bounds):
    b, x = Builder(), span(*bounds, (-1,))
    zeros = constant(np.zeros(x.shape, np.int32))
    unary = [UnaryFunction.NEG, UnaryFunction.ABS, UnaryFunction.SIGN, UnaryFunction.NOT]
    values = [c.unary(b, function, x) for function in unary]
    values += [c.cast(b, x, dtype) for dtype in (DType.BOOL, DType.UINT8, DType.INT64)]
    values += [c.reduce(b, how, x, [0]) for how in set(Reduction) - {Reduction.MEAN}]
    values += [b.add(Scan(how, 0), x) for how in (Reduction.SUM, Reduction.PROD)]
    values += [b.add(Scatter(0, how), x, zeros, x) for how in Combine]
    values += [b.add(Clamp(-3, 4), x), b.add(Pad(((1, 0),), 50), x), b.add(ArgReduce(0), x)]
    values += [c.concat(b, [x, span(40, 41, (-1,))], 0), *b.add_multiple(TopK(2, 0), x)]
    values.append(c.select(b, c.compare(b, Comparison.LESS, x, 1), x, -77))
    assert_sound(b, values)


def test_positions_counted_from_a_mask_are_bounded_by_its_length():
    b, ids = Builder(), Value(TensorType(DType.INT64, (1, 128)))
    mask = c.cast(b, c.compare(b, Comparison.NOT_EQUAL, ids, 1), DType.INT64)
    positions = c.add(b, c.mul(b, b.add(Scan(Reduction.SUM, 1), mask), mask), 1)
    assert IntegerRanges()[positions] == Interval(1, 129)
    assert IntegerRanges()[ids] == Interval.of_type(DType.INT64)


def test_a_chain_longer_than_the_python_stack():
    b, x = Builder(), constant([0], DType.INT64)
    for _ in range(3000):
        x = c.add(b, x, 1)
    assert IntegerRanges()[x] == Interval(3000, 3000)


def test_only_unproved_indices_and_divisors_may_fail():
    b, x = Builder(), Value(TensorType(DType.FLOAT32, (6,)))
    unknown, best = Value(TensorType(DType.INT64, (1,))), b.add(ArgReduce(0), x)
    safe = [
        b.add(Gather(0), x, best),
        b.add(Take(0, wrap=True), x, c.sub(b, best, 6)),
        c.div(b, unknown, c.add(b, best, 1)),
        c.div(b, x, x),
    ]
    unsafe = [
        b.add(Gather(0), x, unknown),
        b.add(Gather(0), x, c.add(b, best, 1)),
        b.add(Take(0), x, c.sub(b, best, 1)),
        c.div(b, unknown, best),
    ]
    assert not any(IntegerRanges().may_fail(value.producer) for value in safe)
    assert all(IntegerRanges().may_fail(value.producer) for value in unsafe)
