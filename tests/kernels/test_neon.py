"""NEON's tiles and their forms for each CPU, and what Armv7's vectors lack, under QEMU."""

import itertools

import numpy as np
import pytest

from tests.kernels.test_expressions import FLOATS, given, within_rounding
from tests.support.c_programs import Cases, agree
from tests.support.random_graphs import CODES, layer, window
from tests.support.tools import require
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.simulated import SimulatedExecutable
from tinsmith.ir import DType, Interpreter, Quantization, TensorType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, MatMul
from tinsmith.ops.elementwise import Cast, Compare, Comparison, UnaryFunction
from tinsmith.ops.quantized.primitives import Quantize, Table
from tinsmith.targets.cpu import AARCH64, ARMV7_NEON
from tinsmith.toolchain import tools
from tinsmith.toolchain.user_mode import USER_MODE

INT8 = TensorType(DType.INT8, (), CODES)
CPUS = {AARCH64: ("max", "cortex-a76", "cortex-a53"), ARMV7_NEON: ("cortex-a7",)}
each_neon = pytest.mark.parametrize("target", CPUS, ids=lambda target: target.name)


def check_on(cpus, cases, target, monkeypatch, same=agree):
    """Runs one build on each CPU, even on an AArch64 host, and returns their instructions."""
    mode, graph, counts = USER_MODE[target], cases.graph, []
    require(tools.all_present([*mode.build_tools, mode.simulator]), f"the tools of {target.name}")
    executable = SimulatedExecutable(plan_graph(graph, target))
    expected = Interpreter(graph).run(cases.arrays)
    for cpu in cpus:
        monkeypatch.setenv("TINSMITH_SIMULATOR_CPU", cpu)
        results = zip(cases.checks, expected, executable.run(cases.arrays), strict=True)
        assert not [(cpu, label) for (label, own), *pair in results if not (own or same)(*pair)]
        outcome = executable._simulate(cases.arrays)
        assert outcome.stack_bytes <= executable.footprint.stack_bytes
        counts.append(outcome.instructions)
    return counts


def raw_sums(cases, op, shape, weights, codes=None):
    unit = Quantization((1.0,))
    x = cases.input(TensorType(DType.INT8, shape, unit), codes)
    bias = constant(np.arange(len(weights)), DType.INT32, unit)
    cases.expect((op, shape), cases.b.add(op, x, constant(weights, DType.INT8, unit), bias))


@each_neon
def test_every_cpu_gives_the_same_integers_and_a_newer_one_takes_fewer_steps(target, monkeypatch):
    cases = Cases()
    for op, shape, outputs in (
        (Linear(), (64, 256), 32),
        (Linear(), (11, 24), 21),  # Odd rows and ragged columns, over four steps and then two.
        (Linear(), (10, 27), 16),  # Seven steps, which cannot pair up.
        (Conv(window(2, 3, dilation=2, padding=1), 2), (2, 5, 6, 16), 16),
        (Conv(window(3, 3, padding=1), 6), (1, 3, 4, 6), 6),
    ):
        cases.expect((op, shape), layer(cases.b, op, cases.input(INT8.with_shape(shape)), outputs))
    raw_sums(cases, Linear(), (8, 16), cases.random.integers(-8, 8, (12, 16)))
    for lowest in (-127, -128):  # Two products of -128 by -128 do not fit 16 bits.
        raw_sums(cases, Linear(), (8, 8), np.full((4, 8), lowest), np.full((8, 8), -128))
    depthwise, darkest = Conv(window(3, 1), 4), np.full((1, 3, 1, 4), -128)
    raw_sums(cases, depthwise, darkest.shape, np.full((4, 3, 1, 1), -128), darkest)
    every = given(cases, np.arange(-128, 128).astype(np.int8), CODES)
    table = constant(cases.random.permutation(256).astype(np.int8))
    cases.expect("table", cases.b.add(Table(), every, table))
    counts = check_on(CPUS[target], cases, target, monkeypatch)
    assert all(newer < 0.9 * older for newer, older in itertools.pairwise(counts))


@each_neon
def test_float_tiles_take_steps_by_four_two_and_one(target, monkeypatch):
    cases = Cases()

    def floats(*shape, dtype=DType.FLOAT32):
        return cases.input(TensorType(dtype, shape))

    cases.expect("linear", layer(cases.b, Linear(), floats(7, 15), 18))
    cases.expect("float16", layer(cases.b, Linear(), floats(3, 6, dtype=DType.FLOAT16), 8))
    cases.expect("conv", layer(cases.b, Conv(window(2, 3, stride=2)), floats(1, 5, 7, 3), 8))
    cases.expect("matmul", cases.b.add(MatMul(), floats(1, 5, 7), floats(1, 7, 6)))
    check_on(CPUS[target][-1:], cases, target, monkeypatch)


def test_armv7_divides_takes_roots_and_rounds_exactly_even_for_subnormals(monkeypatch):
    cases = Cases()
    halves = np.arange(-5, 6) / 2
    large = 2.0**23 + np.array([-1.5, -0.5, 0, 1])
    values = np.float32([*FLOATS, *halves, *large, *-large, 0.49999997, 1e-40, -1e-40])
    x, y = given(cases, values), given(cases, cases.random.permutation(values))

    def same_bits(expected, found):
        return np.array_equal(expected, found, True) and np.array_equal(
            np.signbit(expected[expected == 0]), np.signbit(found[found == 0])
        )

    for name in ("floor", "ceil", "trunc", "round", "sqrt", "reciprocal"):
        cases.expect(name, c.unary(cases.b, UnaryFunction(name), x), same=same_bits)
    cases.expect("div", c.div(cases.b, x, y), same=same_bits)
    cases.expect("quantize", cases.b.add(Quantize(DType.INT8, Quantization((1.0,))), x))
    cases.expect("float16", cases.b.add(Cast(DType.FLOAT16), x), same=same_bits)
    normal, other = (given(cases, np.float32(each)) for each in (FLOATS, FLOATS[::-1]))
    for comparison in Comparison:
        cases.expect(comparison, cases.b.add(Compare(comparison), normal, other))
    for function in (c.add, c.sub, c.mul):
        cases.expect(function, function(cases.b, normal, other))
    with np.errstate(all="ignore"):
        check_on(CPUS[ARMV7_NEON], cases, ARMV7_NEON, monkeypatch, within_rounding)
