"""Every function of the expression language, on ordinary and extreme values."""

import functools
import itertools

import numpy as np
import pytest

from tests.support.c_programs import SIMD_AND_PLAIN, Cases, run_sanitized
from tinsmith.arithmetic.rescale import cheap_multiplier
from tinsmith.ir import DType, InvalidGraphError, Quantization, TensorType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import (
    DIVISIONS,
    Binary,
    BinaryFunction,
    Cast,
    Clamp,
    Compare,
    Comparison,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.quantized.binary import QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.fixed_point import scaled
from tinsmith.ops.quantized.primitives import Dequantize, Quantize, Rescale, Table
from tinsmith.targets import cpu

FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -3.0, 7.0, -7.5, 1e-3, 88.0, -100.0, 300.5]
FLOATS += [6e4, -3e9, 1e30, 1e-30, np.inf, -np.inf, np.nan]


def samples(dtype):
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return np.array(FLOATS, dtype.numpy)
    low, high = dtype.limits
    numbers = {low, low + 1, high - 1, high, *range(-3, 4), 7, 8, 31, 32, 63, 64, -100}
    return np.array(sorted(n for n in numbers if low <= n <= high), dtype.numpy)


def given(cases, array, quantization=None):
    return cases.input(TensorType(DType.of(array.dtype), array.shape, quantization), array)


def within_rounding(expected, found, absolute=1e-35):
    if expected.dtype.kind != "f":
        return np.array_equal(expected, found)
    epsilon = float(np.finfo(expected.dtype).eps)
    return np.allclose(found.astype(float), expected.astype(float), 8 * epsilon, absolute, True)


def add_if_defined(cases, op, *operands):
    # These hold a sum that cancels, which leaves the rounding of its terms.
    cancels = any(name in str(op) for name in ("GELU", "HARD"))
    same = functools.partial(within_rounding, absolute=1.5e-6) if cancels else None
    try:
        cases.expect((op, operands[0].dtype), cases.b.add(op, *operands), same=same)
    except InvalidGraphError:
        return


@SIMD_AND_PLAIN
def test_unary_functions_and_casts(target):
    cases = Cases()
    for dtype in DType:
        ramp = np.linspace(-12, 12, 1001 * dtype.is_float).astype(dtype.numpy)
        x = given(cases, np.concatenate([samples(dtype), ramp]))
        functions = list(UnaryFunction)[:: 1 if dtype is not DType.FLOAT16 else 6]
        for op in (*map(Unary, functions), *map(Cast, DType), Clamp(0, 6), Clamp(low=1)):
            add_if_defined(cases, op, x)
    cases.check(target, within_rounding)


@SIMD_AND_PLAIN
def test_binary_functions_comparisons_and_select(target):
    cases = Cases()
    for dtype in DType:
        left, right = map(np.array, zip(*itertools.product(samples(dtype), repeat=2), strict=True))
        x, y = given(cases, left), given(cases, right)
        divisor = y if dtype.is_float else given(cases, np.where(right == 0, right.max(), right))
        for function in BinaryFunction:
            add_if_defined(cases, Binary(function), x, divisor if function in DIVISIONS else y)
        for comparison in Comparison:
            add_if_defined(cases, Compare(comparison), x, y)
        lowest = c.compare(cases.b, Comparison.LESS, x, samples(dtype)[0].item())
        differ = c.compare(cases.b, Comparison.NOT_EQUAL, x, y)
        cases.expect(("select", dtype), c.select(cases.b, differ, x, y), lowest)
    cases.check(target, within_rounding)


@SIMD_AND_PLAIN
def test_rescales_are_exact_on_both_sides_of_every_step(target):
    cases, result = Cases(), Quantization((1.0,), -7)
    scales = np.geomspace(2.0**-16, 0.499, 19)
    halves = (np.arange(-140, 140)[:, None, None] + 0.5) / scales + np.arange(-2, 3)[:, None]
    extremes = np.full((2, 5, 19), 2**30 - 1) * np.array([1, -1]).reshape(2, 1, 1)
    x = given(cases, np.concatenate([halves, extremes]).astype(np.int32))
    cheap = Rescale(*zip(*map(cheap_multiplier, scales), strict=True), DType.INT8, result)
    assert cheap.is_cheap
    cases.expect("cheap", cases.b.add(cheap, x))
    for dtype in (DType.INT8, DType.INT16, DType.INT32):
        general = Rescale.by(scales.tolist(), TensorType(dtype, ()), bound=2**31)
        cases.expect(("general", dtype), cases.b.add(general, x))
    for shift in (31, 32, 45, 62):
        cases.expect(shift, cases.b.add(Rescale((1 << 30,), (shift,), DType.INT32), x))
    cases.check(target)


@SIMD_AND_PLAIN
def test_every_code_through_tables_conversions_and_arithmetic(target):
    cases = Cases()
    for dtype, zero, knots in ((DType.INT8, 5, 256), (DType.INT16, 0, 513)):
        b, codes = cases.b, Quantization((0.03,), zero)
        every = np.arange(dtype.limits[0], dtype.limits[1] + 1).astype(dtype.numpy)
        x, y = given(cases, every, codes), given(cases, cases.random.permutation(every), codes)
        table = constant(cases.random.permutation(every)[:knots] // 2)
        product = Rescale.by([0.7 / len(every)], x.type)
        reals = np.concatenate([FLOATS, (every[:999].astype(float) - zero + 0.5) * 0.03])
        cases.expect(("table", dtype), b.add(Table(), x, table))
        cases.expect(("add", dtype), b.add(QuantizedAdd((21011, -9001), 14, dtype, codes), x, y))
        cases.expect(("multiply", dtype), b.add(QuantizedMultiply(product), x, y))
        cases.expect(("widen", dtype), b.add(Rescale.by([3.0], TensorType(DType.INT32, ())), x))
        cases.expect(
            ("quantize", dtype), b.add(Quantize(dtype, codes), given(cases, reals.astype("f")))
        )
        cases.expect(("dequantize", dtype), b.add(Dequantize(), x))
    cases.check(target, np.array_equal)


@pytest.mark.parametrize(
    "target", [cpu.X86_AVX2, cpu.X86_AVX512, cpu.AARCH64], ids=lambda t: t.name
)
def test_chains_of_integer_steps_keep_their_bits_when_simplified(target):
    """The steps' factors put results on both sides of 16 and 32 bits, where the rules change."""
    cases = Cases()
    b, random = cases.b, cases.random

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def codes(dtype):
        low, high = dtype.limits
        values = np.concatenate([[low, high, -1, 0, 1], random.integers(low, high + 1, 78)])
        return scaled(b, given(cases, random.permutation(values).astype(dtype.numpy)))

    def step(x):
        match pick("scale", "scale", "add", "multiply", "combine", "clamp"):
            case "scale":
                dtype = pick(DType.INT8, DType.INT16, DType.INT32, DType.INT32)
                scale = pick(2.0**-3, 2.0**-17, 0.375, 1 / 40, 1 / 3000, 2.0**-20 / 3, 0.49, 1.0)
                result = TensorType(
                    dtype, (), Quantization((1.0,), pick(0, -128, 9) * (dtype is DType.INT8))
                )
                return scaled(
                    b, b.add(Rescale.by([scale], result), b.add(Clamp(-(2**27), 2**27), x))
                )
            case "add":
                return c.add(b, x, pick(-1, 7, 32768, -65536, 2**31 - 200))
            case "multiply":
                return c.mul(b, x, pick(-32768, -3, 2, 255, 32767, 32768, 2**24 + 1))
            case "combine":
                return pick(c.add, c.sub, c.mul)(b, x, codes(pick(DType.INT8, DType.INT16)))
        return b.add(Clamp(*pick((0, None), (None, 100), (-32768, 32767), (200, 2**20))), x)

    for number in range(40):
        x = codes(pick(DType.INT8, DType.INT16))
        for _ in range(4):
            x = step(x)
        cases.expect(
            number, x if number % 2 else scaled(b, b.add(Clamp(-9999, 9999), x), 0.01, DType.INT8)
        )
    cases.check(target)


def test_tables_on_a_cpu_that_has_avx512_but_not_vbmi():
    cases, every = Cases(), np.arange(-128, 128).astype(np.int8)
    table = cases.random.permutation(every)
    cases.expect("table", cases.b.add(Table(), given(cases, every), constant(table)))
    flag = "-DMODEL_CPU_HAS_EXTENSION=0"
    assert np.array_equal(run_sanitized(cases.graph, cpu.X86_AVX512, [every], flag)[0], table)
