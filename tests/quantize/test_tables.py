"""Tables, on every input code."""

import numpy as np
import pytest

from tests.support.quantized import quantized, worst_sqnr_db
from tests.support.random_graphs import kinds, tensor, traced
from tinsmith.ir import DType, Interpreter, Quantization, TensorType
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Clamp, Comparison, UnaryFunction
from tinsmith.quantize.forms import Curve
from tinsmith.quantize.samples import run
from tinsmith.quantize.tabulate import tabulated

ALL_WORDS = np.arange(-32768, 32768).astype(np.int16)
STEP = 8 / 32768


def unary(name, gain=1.0):
    return lambda b, x: c.unary(b, UnaryFunction(name), c.mul(b, x, gain))


def output_codes(function, scale, codes=ALL_WORDS, step=STEP):
    curve = Curve(traced(function, tensor(len(codes))))
    out = TensorType(DType.INT16, (), Quantization((scale,)))
    x = tensor(len(codes), dtype=DType.of(codes.dtype), quantization=Quantization((step,)))
    return Interpreter(traced(lambda b, x: tabulated(b, curve, x, out), x)).run([codes])[0]


@pytest.mark.parametrize("bits", range(4, 17))
def test_a_16_bit_table_is_right_for_any_output_range(bits):
    scale = 1 / (2 ** (bits - 1) - 1)
    x = ALL_WORDS * STEP
    for name, exact in [("sigmoid", 1 / (1 + np.exp(-x))), ("tanh", np.tanh(x))]:
        error = output_codes(unary(name), scale) * scale - exact
        # Interpolating tanh between knots 1/32 apart is off by up to 9.4e-5.
        assert np.abs(error).max() <= scale / 2 + 1.1e-4


def test_a_table_of_zeros():
    assert not output_codes(lambda b, x: c.mul(b, x, 0.0), 1e-3).any()


@pytest.mark.parametrize("function", [unary("tanh", 1e4), unary("sign"), unary("sinh", 1e4)])
def test_a_step_over_the_whole_range_neither_wraps_nor_overshoots(function):
    codes = output_codes(function, 1 / 32767).astype(int)
    assert (np.diff(codes) >= 0).all()
    assert codes[:32640].max() <= -32766
    assert codes[32896:].min() >= 32766


def test_a_table_that_swings_from_limit_to_limit_at_one_knot():
    def jump(b, x):
        return c.select(b, c.compare(b, Comparison.LESS, x, 0.01), c.scalar(-1, x), 1.0)

    codes = output_codes(jump, 1 / 32767).astype(int)
    assert (np.diff(codes) >= 0).all()
    assert np.abs(codes[[0, -1]] - [-32767, 32767]).max() <= 2


def test_int8_to_int16_loses_nothing():
    codes = np.arange(-128, 128).astype(np.int8)
    error = output_codes(unary("tanh"), 1 / 32767, codes, 0.02) - 32767 * np.tanh(codes * 0.02)
    assert np.abs(error).max() < 0.51


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "gelu", "silu", "exp"])
def test_common_functions_reach_70_db(name):
    graph = traced(unary(name), tensor(65536))
    samples = [(np.linspace(-6, 6, 65536, dtype=np.float32),)]
    assert worst_sqnr_db(graph, quantized(graph, "a16w8", samples), samples) >= 70


@pytest.mark.parametrize(
    ("name", "adds"), [("gelu", 1), ("silu", 1), ("hardswish", 1), ("tanh", 0)]
)
def test_an_outlier_does_not_cost_a_function_its_bend(name, adds):
    graph = traced(lambda b, x: (unary(name)(b, x), x), tensor(4096))
    x = np.linspace(-4, 4, 4096, dtype=np.float32)
    result = quantized(graph, "a16w8", [(np.where(x == 4, np.float32(300), x),)])
    assert kinds(result.graph)["QuantizedAdd"] + kinds(result.graph)["AnchoredAdd"] == adds
    for inputs in (x, 75 * x):
        error = run(result.graph, (inputs,))[0] - run(graph, (inputs,))[0]
        assert np.abs(error).max() < 2 * result.graph.inputs[0].type.quantization.scale


def test_a_code_outside_a_functions_domain_gets_the_nearest_value():
    assert (output_codes(unary("log"), 1e-3)[:32768] == -32768).all()


def test_a_chain_of_functions_is_one_table():
    def chain(b, x):
        mish = c.mul(b, x, unary("tanh")(b, unary("log1p")(b, unary("exp")(b, x))))
        leaky = c.select(b, c.compare(b, Comparison.LESS, mish, 0.0), c.mul(b, mish, 0.1), mish)
        return b.add(Clamp(None, 2.0), c.add(b, leaky, 0.5))

    graph = traced(chain, tensor(500))
    result = quantized(graph)
    assert kinds(result.graph) == {"Table": 1}
    assert worst_sqnr_db(graph, result) > 40


def test_the_input_range_stops_where_the_function_is_flat():
    graph = traced(unary("hardsigmoid"), tensor(1000))
    result = quantized(graph, samples=[(np.linspace(-100, 100, 1000, dtype=np.float32),)])
    assert result.graph.inputs[0].type.quantization.scale < 7 / 255
