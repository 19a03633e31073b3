"""Transposes, shared concatenations, resizing, reductions of expressions, argmax and powers."""

import numpy as np
import pytest

from tests.support.c_programs import Cases
from tests.support.random_graphs import layer, tensor, traced, weights, window
from tinsmith.backends.c import plan_graph
from tinsmith.ir import DType, TensorType
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv
from tinsmith.ops.elementwise import BinaryFunction, Clamp, UnaryFunction
from tinsmith.ops.normalization import GroupNorm
from tinsmith.ops.pooling import Interpolation, Resize
from tinsmith.ops.reduction import ArgReduce, Reduction
from tinsmith.targets import cpu

VECTORS = pytest.mark.parametrize("target", [cpu.X86_AVX512, cpu.AARCH64], ids=lambda t: t.name)


def kinds(graph, target=cpu.X86_AVX512):
    return [step.kernel.kind for step in plan_graph(graph, target).steps]


def dense_block(b, x):
    parts = [layer(b, Conv(window(1, 1)), x, 32)]
    for _ in range(3):
        normed = b.add(Clamp(0.0), c.concat(b, parts, 3))
        parts.append(layer(b, Conv(window(3, 3, padding=1)), normed, 16))
    return layer(b, Conv(window(1, 1)), b.add(Clamp(0.0), c.concat(b, parts, 3)), 100)


@VECTORS
def test_transposes_reductions_and_argmax(target):
    cases = Cases()
    b = cases.b
    for dtype, shape in (
        (DType.FLOAT32, (3, 2, 29)),
        (DType.FLOAT32, (2, 21, 3)),
        (DType.INT32, (1, 9, 13)),
        (DType.INT8, (2, 4, 35)),
        (DType.INT8, (1, 3, 16)),
        (DType.INT16, (2, 11, 4)),
    ):
        x = cases.input(TensorType(dtype, shape))
        cases.expect(x, c.move_axis(b, x, 1, 2), same=np.array_equal)
    for dtype, rows, length in ((DType.FLOAT32, 19, 259), (DType.INT8, 3, 33)):
        x, y = (cases.input(TensorType(dtype, s)) for s in ((2, length, rows), (2, rows, length)))
        cases.expect(("transposed operand", x), c.add(b, c.move_axis(b, x, 1, 2), c.mul(b, y, y)))
    for axes, other in (([1], (2, 1, 21)), ([2], (2, 5, 1)), ([0, 2], (1, 5, 21))):
        x, y = (cases.input(TensorType(DType.FLOAT32, shape)) for shape in ((2, 5, 21), other))
        distance = c.unary(b, UnaryFunction.ABS, c.sub(b, x, y))
        how = Reduction.MAX if axes == [2] else Reduction.MEAN
        cases.expect(("prologue", axes), c.reduce(b, how, distance, axes))
    ties = cases.random.integers(-3, 4, (6, 37)).astype(float)
    odd = ties.copy()
    odd[1, [5, 30]], odd[2], odd[3, 36], odd[4, 5], odd[5, 0] = (
        np.nan,
        -np.inf,
        np.inf,
        np.nan,
        np.nan,
    )
    for dtype, data, largest in (
        (DType.FLOAT32, odd, True),
        (DType.INT8, ties * 42, False),
        (DType.UINT8, ties % 256, True),
    ):
        x = cases.input(TensorType(dtype, data.shape), data)
        cases.expect(("arg", x), *(b.add(ArgReduce(axis, largest), x) for axis in range(2)))
    x = cases.input(tensor(2, 3, 2, 6).type)
    cases.expect("group norm", b.add(GroupNorm(2, 1e-5), x, weights(6), weights(6)))
    for shape, extents, centered in (((2, 3, 4, 19), (7, 3), True), ((1, 1, 2, 1), (1, 5), False)):
        step = tuple(old / new for old, new in zip(shape[1:3], extents, strict=True))
        y = b.add(
            Resize(Interpolation.LINEAR, extents, step, centered), cases.input(tensor(*shape).type)
        )
        cases.expect(("resize", shape), c.add(b, y, cases.input(y.type)))
    cases.expect("dense block", dense_block(b, cases.input(tensor(1, 2, 3, 4).type)))
    cases.check(target)


@VECTORS
def test_powers_are_rounded_once(target):
    cases, whole = Cases(), np.arange(-12.0, 12)
    bases = np.concatenate([whole.repeat(7), np.geomspace(1e-42, 1e38, 500)]).astype("f")
    exponents = np.resize(np.arange(-1.0, 6), len(bases)).astype("f")
    exponents[-500:] = cases.random.uniform(-100, 90, 500) / np.log(bases[-500:])
    x, y = (cases.input(tensor(len(bases)).type, data) for data in (bases, exponents))
    with np.errstate(all="ignore"):
        exact = bases.astype(float) ** exponents

        def is_rounded(_, found):
            is_near = np.isclose(found, exact, 0.51 * 2**-23, 2.0**-149) | (
                found == exact.astype("f")
            )
            return is_near.all() and np.array_equal(found[:168], exact[:168].astype("f"))

        cases.expect("pow", c.binary(cases.b, BinaryFunction.POW, x, y), same=is_rounded)
        cases.check(target)


def test_a_dense_block_copies_nothing():
    assert "copy" not in kinds(traced(dense_block, tensor(1, 2, 3, 4)))


def test_a_group_norm_stores_only_its_result():
    norm = GroupNorm(2, 1e-5)
    graph = traced(lambda b, x: b.add(norm, x, weights(32), weights(32)), tensor(1, 9, 9, 32))
    written = (
        a.view
        for s in plan_graph(graph, cpu.X86_AVX2).steps
        for a in s.kernel.arguments
        if a.is_written
    )
    assert sum(view.size > 32 for view in written) == 1


def test_a_sum_of_squares_is_one_kernel():
    graph = traced(lambda b, x: c.reduce(b, Reduction.SUM, c.mul(b, x, x), [0]), tensor(9, 20))
    assert kinds(graph) == ["reduce_add"]
