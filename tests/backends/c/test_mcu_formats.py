"""The microcontroller kernels for a16w8, floats, four-bit weights and products of activations."""

from functools import partial

import numpy as np
import pytest

from tests.support.boards import each_of
from tests.support.c_programs import Cases
from tests.support.random_graphs import CODES, layer, traced, window
from tests.support.random_graphs import weights as random_weights
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.plan import linked
from tinsmith.backends.c.source import sources
from tinsmith.ir import DType, Quantization, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul, sum_type
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.quantized.binary import QuantizedAdd
from tinsmith.ops.quantized.pooling import QuantizedAveragePool
from tinsmith.ops.quantized.primitives import Dequantize, Rescale
from tinsmith.ops.window import Window
from tinsmith.targets import cpu

INT8 = TensorType(DType.INT8, (), CODES)
INT16 = TensorType(DType.INT16, (), Quantization((1e-3,)))
FLOAT32 = TensorType(DType.FLOAT32, ())
FLOAT16 = TensorType(DType.FLOAT16, ())
PADDED = window(3, 3, padding=1)
UNEVEN = Window((5, 2), (2, 1), (1, 2), ((2, 3), (2, 0)))

each_arm_core = each_of(cpu.CORTEX_M4, cpu.CORTEX_M55)

# Rows, depth and channels: below, at and above the edges of each routine's tile and unrolled runs.
EDGES = [(1, 1, 1), (1, 33, 49), (1, 120, 104), (2, 8, 25), (3, 16, 16), (4, 7, 3), (7, 53, 34)]


def fresh(cases, kind, *shape):
    return cases.input(kind.with_shape(shape))


def common_layers(cases, kind, clamps):
    """Every kind of layer, each with the next of several epilogues."""
    b, found = cases.b, []
    for rows, depth, channels in EDGES:
        found.append(layer(b, Linear(), fresh(cases, kind, rows, depth), channels))
    for sliding, channels, outputs in ((PADDED, 3, 10), (UNEVEN, 4, 8)):
        found.append(layer(b, Conv(sliding), fresh(cases, kind, 2, 5, 4, channels), outputs))
    for sliding, channels in ((PADDED, 16), (UNEVEN, 22), (PADDED, 3), (window(2, 2), 13)):
        x = fresh(cases, kind, 1, 5, 6, channels)
        found.append(layer(b, Conv(sliding, channels), x, channels))
    found.append(layer(b, Conv(PADDED, 2), fresh(cases, kind, 1, 3, 3, 16), 10))
    for index, y in enumerate(found):
        bounds = clamps[index % len(clamps)]
        cases.expect((y.type, bounds), b.add(Clamp(*bounds), y) if bounds else y)
    # Views that start inside a word, and outputs that are part of a larger tensor.
    flat = c.narrow(b, fresh(cases, kind, 97), 0, 1, 96)
    cases.expect("odd start", layer(b, Linear(), c.reshape(b, flat, (6, 16)), 4))
    x = c.narrow(b, fresh(cases, kind, 1, 4, 4, 12), 3, 1, 8)
    parts = [layer(b, Conv(PADDED), x, 3), layer(b, Conv(PADDED, 8), x, 8)]
    cases.expect("concatenated", c.concat(b, parts, 3))


def integer_layer(b, op, x, weights, scale, result=None, bias=0):
    weight = constant(weights, DType.INT8, Quantization((1.0,)))
    sums = sum_type(x.type, weight.type, (len(weights),))
    total = b.add(
        op, x, weight, constant(np.full(len(weights), bias), sums.dtype, sums.quantization)
    )
    scales = scale * np.linspace(0.5, 1, len(weights))
    return b.add(Rescale.by(scales.tolist(), result or x.type, sums.dtype), total)


@each_arm_core
def test_sixteen_bit_layers_give_the_interpreters_bits(target):
    cases = Cases()
    b = cases.b
    common_layers(cases, INT16, [None, (0, None), (-900, 4000)])
    for channels in (2, 11, 16):
        x = fresh(cases, INT16, 1, 5, 4, channels)
        cases.expect(("max", channels), b.add(MaxPool(PADDED), x))
        mean, quarter = (Rescale.by([1 / count], INT16) for count in (9, 4))
        cases.expect(("quarter", channels), b.add(QuantizedAveragePool(window(2, 2), quarter), x))
        cases.expect(("mean", channels), b.add(QuantizedAveragePool(PADDED, mean), x))
    # Sums on both sides of 32 bits, from codes and weights at their limits.
    for depth, bias in ((516, 0), (517, 0), (1030, 5 << 33)):
        x = cases.input(INT16.with_shape((2, depth)), np.repeat([[-32768], [32767]], depth, 1))
        weights = np.outer([127, -127, 127, 1, -1], np.ones(depth))
        cases.expect(depth, integer_layer(b, Linear(), x, weights, 2**-20, bias=bias))
    # Scales on both sides of what a high multiply holds, and results of the other width.
    weights = cases.random.integers(-20, 20, (6, 9))
    for kind, scale, result in [
        *[(INT16, 0.2499, INT16), (INT16, 0.6, INT16), (INT16, 2**-33, INT16)],
        *[
            (INT16, 1e-4, INT8),
            (INT8, 0.2, INT16),
            (INT8, 0.9, INT8),
            (INT8, 7.3, INT16),
            (INT16, 300, INT16),
        ],
    ]:
        y = integer_layer(b, Linear(), fresh(cases, kind, 5, 9), weights, scale, result, 77)
        cases.expect((kind, scale), y)
    x = fresh(cases, INT8, 1, 4, 4, 1)
    y = integer_layer(b, Conv(PADDED), x, weights.reshape(6, 3, 3, 1), 0.2, INT16)
    cases.expect("widened padding", b.add(Dequantize(), y), same=np.array_equal)
    cases.check(target)


@each_arm_core
@pytest.mark.parametrize("kind", [FLOAT32, FLOAT16], ids=["float32", "float16"])
def test_float_layers_agree_with_the_interpreter(target, kind):
    cases = Cases()
    b = cases.b
    common_layers(cases, kind, [None, (0, None), (-0.7, 1.3), (None, 0.5)])
    x = fresh(cases, kind, 1, 4, 4, 8)
    y = c.unary(b, UnaryFunction.HARDSWISH, c.add(b, layer(b, Conv(PADDED), x, 8), x))
    cases.expect("residual", y)
    holes = cases.random.normal(size=(1, 4, 4, 9))
    holes[0, 0, 0, 0], holes[0, 3, 3, 1] = np.nan, np.inf
    for op in (Conv(PADDED), Conv(PADDED, 9)):
        y = layer(b, op, cases.input(kind.with_shape(holes.shape), holes), 9)
        cases.expect(("NaN passes a clamp", op), b.add(Clamp(0, 6), y))
    # Partial sums that float16 cannot hold, or would stall on. The error is that of rounding them.
    for value, weights in ((30000, [1] * 8 + [-1] * 8), (30000, [90, -90]), (1, [2**-9] * 4000)):
        matrix, bias = (
            constant(np.array([weights] * 3), kind.dtype),
            constant(np.ones(3), kind.dtype),
        )
        x = cases.input(kind.with_shape((1, len(weights))), np.full((1, len(weights)), value))
        allowed = float(np.finfo(kind.dtype.numpy).eps) * value * np.abs(weights).sum()
        same = partial(np.allclose, rtol=0, atol=allowed)
        cases.expect((value, weights[0]), b.add(Linear(), x, matrix, bias), same=same)
    cases.check(target)


def four_bit_layer(b, op, x, outputs, result=None):
    inner = (*op.window.size, x.shape[-1] // op.groups) if isinstance(op, Conv) else x.shape[-1:]
    weights = np.random.default_rng(outputs).integers(-8, 8, (outputs, *inner))
    return integer_layer(b, op, x, weights, 0.15 / np.sqrt(np.prod(inner)), result, -100)


@each_of(*(t for t in cpu.TARGETS if t.name in ("portable", "aarch64") or "x86" in t.name),
         cpu.CORTEX_M0, cpu.CORTEX_M4, cpu.CORTEX_M55)  # fmt: skip
def test_four_bit_weights_give_the_interpreters_bits(target):
    cases = Cases()
    b = cases.b
    for rows, depth, channels in [(1, 1, 1), (1, 208, 17), (7, 53, 34)]:
        x = fresh(cases, INT8, rows, depth)
        cases.expect((rows, depth), four_bit_layer(b, Linear(), x, channels))
        if target.is_microcontroller:
            cases.expect((rows, depth, 16), four_bit_layer(b, Linear(), x, channels, INT16))
    for op, channels in ((Conv(PADDED), 3), (Conv(window(2, 1), 2), 8)):
        cases.expect(op, four_bit_layer(b, op, fresh(cases, INT8, 1, 3, 4, channels), 6))
    x = cases.input(INT8.with_shape((2, 64)), np.repeat([[-128], [127]], 64, 1))
    cases.expect("limits", integer_layer(b, Linear(), x, np.outer([-8, 7, -8], np.ones(64)), 1e-3))
    cases.check(target)


@each_arm_core
def test_products_of_two_activations(target):
    cases = Cases()
    b = cases.b

    def product(kind, left, right):
        sums = b.add(MatMul(), left, right)
        if kind.dtype.is_float:
            return sums
        scale = 1 / kind.dtype.limits[1] / np.sqrt(left.shape[-1])
        return b.add(Rescale.by([scale], kind, sums.dtype), sums)

    other = TensorType(DType.INT8, (), Quantization((0.1,), 100))
    for kind in (INT8, INT16, FLOAT32):
        # The last has its columns packed in several blocks.
        for rows, depth, columns in ((1, 5, 3), (4, 16, 9), (3, 300, 21)):
            left = fresh(cases, kind, 2, rows, depth)
            right = fresh(cases, other if kind is INT8 else kind, 1, depth, columns)
            cases.expect((left, right), product(kind, left, right))
        x = fresh(cases, kind, 2, 6, 10)
        cases.expect(("transposed", kind), product(kind, x, c.transpose(b, x, (0, 2, 1))))
    y = product(INT8, fresh(cases, INT8, 5, 400), fresh(cases, other, 400, 19))
    add = QuantizedAdd((9000, 7000), 14, DType.INT8, CODES)
    cases.expect("residual", b.add(Clamp(-20, 90), b.add(add, y, cases.input(y.type))))
    cases.expect("raw", b.add(MatMul(), fresh(cases, INT8, 3, 9), fresh(cases, other, 9, 5)))
    cases.check(target)


def small_network(make, kind):
    def build(b, x):
        x = make(b, Conv(PADDED), x, 48)
        return make(b, Linear(), c.reshape(b, x, (1, x.type.size)), 16)

    return traced(build, Value(kind.with_shape((1, 4, 4, 32))))


@each_of(*cpu.TARGETS)
def test_narrow_weights_are_stored_narrow(target):
    count = 48 * 9 * 32 + 16 * 16 * 48
    for make, kind, size in ((layer, FLOAT16, 2), (four_bit_layer, INT8, 0.5)):
        assert plan_graph(small_network(make, kind), target).weights.size < 1.1 * size * count
    x = Value(INT8.with_shape((2, 512)))
    to_words = traced(lambda b, x: four_bit_layer(b, Linear(), x, 32, INT16), x)
    assert plan_graph(to_words, target).weights.size < 1.1 * 0.5 * 512 * 32
    x = Value(FLOAT16.with_shape((1, 8, 8, 64)))
    depthwise = traced(lambda b, x: layer(b, Conv(window(7, 7), 64), x, 64), x)
    assert plan_graph(depthwise, target).weights.size < 1.1 * 2 * 49 * 64


@each_of(cpu.PORTABLE, cpu.X86_AVX2, cpu.CORTEX_M4, cpu.CORTEX_M55)
def test_float16_weights_stay_narrow_where_their_layer_is_lowered_through_float32(target):
    cases = Cases()
    b, x = cases.b, fresh(cases, FLOAT16, 1, 3, 3, 32)
    matrices = random_weights(2, 32, 32, dtype=DType.FLOAT16)
    rows, columns = fresh(cases, FLOAT16, 2, 4, 32), fresh(cases, FLOAT16, 2, 32, 3)
    cases.expect("grouped", layer(b, Conv(window(2, 2), 2), x, 32))
    cases.expect("transposed", layer(b, ConvTranspose(window(2, 2, stride=2)), x, 16))
    cases.expect("on the right", b.add(MatMul(), rows, matrices))
    cases.expect(
        "on the left", b.add(MatMul(), random_weights(1, 64, 32, dtype=DType.FLOAT16), columns)
    )
    assert plan_graph(cases.graph, target).weights.size < 1.1 * 2 * 4 * 2048
    cases.check(target)


@each_arm_core
@pytest.mark.parametrize("kind", [INT16, FLOAT32, FLOAT16], ids=lambda kind: kind.dtype.value)
def test_layers_reach_the_routines_and_share_weights_between_sizes(target, kind):
    inputs = (Value(kind.with_shape((rows, 64))) for rows in (1, 2, 9))
    graphs = [traced(lambda b, x: layer(b, Linear(), x, 48), x) for x in inputs]
    plans = linked([plan_graph(graph, target, shares_weights=True) for graph in graphs])
    assert all(b"multiply_" in sources(plan, "net")["net.c"] for plan in plans)
    assert plans[0].weights.size == plan_graph(graphs[-1], target).weights.size


@each_arm_core
@pytest.mark.parametrize("kind", [INT16, FLOAT32, FLOAT16], ids=lambda kind: kind.dtype.value)
def test_outputs_overlap_the_inputs_that_they_have_used_up(target, kind):
    cases = Cases()
    y = x = fresh(cases, kind, 1, 20, 13, 8)
    for op in (Conv(PADDED), Conv(PADDED, 8), Conv(window(1, 1))):
        y = layer(cases.b, op, y, 8)
    cases.expect("chain", y)
    assert plan_graph(cases.graph, target).arena_bytes < 1.5 * x.type.nbytes
    cases.check(target)
