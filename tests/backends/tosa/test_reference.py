"""The `tosa` target against the interpreter, on Arm's reference model."""

import numpy as np
import pytest

from tests.support.random_graphs import CODES, random_graph, tensor, traced
from tests.support.tosa_cases import assert_runs_as_interpreted, compiled, graphs, joined
from tinsmith.errors import ToolchainError, UnsupportedError
from tinsmith.ir import DType, Quantization
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison, UnaryFunction
from tinsmith.ops.quantized.primitives import Dequantize, Quantize
from tinsmith.ops.reduction import TopK
from tinsmith.toolchain import tosa

SPECIAL = [0.0, 1e-6, 0.3, 0.5, 1.0, 1.5, 2.5, 3.0, 9.75, 2.0**23 + 1, np.inf, np.nan]
FLOATS = np.array([*SPECIAL, *np.negative(SPECIAL)], np.float32)
WITHOUT_A_FORM = {"asin", "acos", "atan", "asinh", "acosh", "not", "count_leading_zeros"}
WITHOUT_A_FORM.add("round_to_bfloat16")


@pytest.mark.parametrize(
    ("dtype", "is_plain"),
    [
        (DType.FLOAT32, False),
        (DType.FLOAT16, False),
        (DType.INT8, False),
        (DType.INT16, False),
        (DType.INT8, True),
        (DType.INT32, True),
    ],
)
def test_every_operator_runs_without_the_cpu(dtype, is_plain):
    cases = graphs(dtype, is_plain)
    graph = joined(cases.values())
    tolerance = 4e-3 if dtype is DType.FLOAT16 else 2e-5
    assert_runs_as_interpreted(compiled(graph, strict=True), graph, None, cases, tolerance)


def test_functions_keep_their_special_values_and_their_precision_near_zero():
    functions = [f for f in UnaryFunction if f.value not in WITHOUT_A_FORM]
    exponents = [2, 3, -1, -2, 0.5, -1.5]

    def model(b, x, finite):
        return [
            *(c.unary(b, function, x) for function in functions),
            *(c.binary(b, BinaryFunction.POW, finite, exponent) for exponent in exponents),
            c.binary(b, BinaryFunction.POW, 10000.0, c.div(b, finite, 16)),
            b.add(Clamp(None, 1.0), x),
            c.cast(b, x, DType.BOOL),
            *(c.cast(b, finite, dtype) for dtype in (DType.INT32, DType.INT8, DType.FLOAT16)),
        ]

    finite = FLOATS[np.isfinite(FLOATS)]
    graph = traced(model, tensor(FLOATS.size), tensor(finite.size))
    executable = compiled(graph, strict=True)
    names = [function.value for function in functions]
    assert_runs_as_interpreted(executable, graph, [FLOATS, finite], names, 3e-6)
    results = dict(zip(names, executable.run([np.full_like(FLOATS, 1e-6), finite]), strict=False))
    for name in ("expm1", "log1p", "sinh", "atanh"):
        assert results[name][0] == pytest.approx(1e-6, rel=1e-5, abs=0), name


def test_pairs_of_special_values_compare_and_divide_alike():
    def model(b, x, y):
        functions = map(BinaryFunction, ("div", "max", "min"))
        return [
            *(c.compare(b, k, x, y) for k in Comparison),
            *(c.binary(b, f, x, y) for f in functions),
        ]

    graph = traced(model, tensor(FLOATS.size, 1), tensor(1, FLOATS.size))
    assert_runs_as_interpreted(compiled(graph, strict=True), graph, [FLOATS[:, None], FLOATS[None]])


@pytest.mark.parametrize(
    ("dtype", "quantization"), [(DType.INT8, CODES), (DType.INT16, Quantization((0.0137,)))]
)
def test_quantizing_gives_the_same_code_on_either_side_of_every_tie(dtype, quantization):
    low, high = dtype.limits
    ties = ((np.arange(low - 9, high + 9) + 0.5) * quantization.scale).astype(np.float32)
    x = np.concatenate([FLOATS, *(ties + step * np.spacing(ties) for step in range(-2, 3))])

    def model(b, real):
        codes = b.add(Quantize(dtype, quantization), real)
        return [codes, b.add(Dequantize(), codes)]

    graph = traced(model, tensor(1, x.size, 1))
    executable = compiled(graph, strict=True)
    assert_runs_as_interpreted(executable, graph, [x[None, :, None]], tolerance=0)


def test_random_graphs_run_with_the_cpu_between_their_regions():
    graph = joined(random_graph(seed) for seed in range(40))
    executable = compiled(graph)
    assert {"tosa", "portable"} == {partition.target for partition in executable.partitions}
    assert_runs_as_interpreted(executable, graph, tolerance=1e-3)


@pytest.mark.parametrize(
    ("model", "x", "reason"),
    [
        (lambda b, x: b.add_multiple(TopK(2, 0), x), tensor(5), "TOSA has no TopK"),
        (lambda b, x: c.unary(b, UnaryFunction.ASIN, x), tensor(5), "TOSA has no asin"),
        (lambda b, x: c.add(b, x, x), tensor(5, dtype=DType.FLOAT64), "TOSA has no float64"),
        (lambda b, x: c.add(b, x, x), tensor(5, dtype=DType.INT64), "no int64"),
        (lambda b, x: c.div(b, x, x), tensor(5, dtype=DType.INT32), "divisor may be zero"),
    ],
)
def test_strict_says_why_tosa_does_not_take_a_node(model, x, reason):
    with pytest.raises(UnsupportedError, match=reason):
        compiled(traced(model, x), strict=True)


def test_an_undefined_result_is_an_error():
    executable = compiled(traced(lambda b, x: c.add(b, x, x), tensor(1, dtype=DType.INT32)))
    with pytest.raises(ToolchainError, match="undefined"):
        executable.run([np.array([2**30], np.int32)])


def test_a_damaged_flatbuffer_is_an_error_of_the_tool():
    with pytest.raises(ToolchainError, match="reference model"):
        tosa.run(b"not a flatbuffer", [])
