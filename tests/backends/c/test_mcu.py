"""The int8 kernels of microcontrollers give the interpreter's bits."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.support.boards import assert_same_bits, built, each_of, random_inputs
from tests.support.random_graphs import CODES, layer, tensor, traced, window
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.source import sources
from tinsmith.ir import Builder, DType, Quantization, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, sum_type
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.quantized.binary import QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedSum
from tinsmith.ops.quantized.primitives import Dequantize, Reinterpret, Rescale, Table
from tinsmith.ops.window import Window
from tinsmith.targets import cpu

each_core = each_of(cpu.CORTEX_M0, cpu.CORTEX_M4, cpu.CORTEX_M55)

PADDED = window(3, 3, padding=1)
HALVING = Window((3, 3), (2, 2), (1, 1), ((0, 1), (0, 1)))
WINDOWS = (
    PADDED,
    HALVING,
    window(1, 1, stride=2),
    window(2, 2),
    window(3, 3, dilation=2, padding=2),
    window(1, 1, padding=2),
    Window((7, 4), (2, 1), (1, 1), ((4, 5), (6, 0))),
    window(8, 7, padding=2),
)
TABLE = constant(np.random.default_rng(0).permutation(256) - 128, DType.INT8, CODES)


def codes(*shape):
    return tensor(*shape, dtype=DType.INT8, quantization=CODES)


def conv(b, x, outputs, sliding=PADDED):
    return layer(b, Conv(sliding), x, outputs)


def depthwise(b, x, sliding=PADDED):
    return layer(b, Conv(sliding, x.shape[-1]), x, x.shape[-1])


def add(b, x, y, sign=1, shift=15):
    return b.add(QuantizedAdd((20011, sign * 13001), shift, DType.INT8, CODES), x, y)


def mean_of(count):
    return Rescale.by([1 / count], codes().type)


def tile_edges():
    """Below, at and above each tile's rows, depth and channels, and past each unrolled run."""
    for rows, depth, channels in [
        *[(1, 1, 1), (1, 16, 8), (1, 35, 9), (1, 250, 7), (2, 3, 5), (3, 4, 2), (4, 17, 3)],
        *[
            (6, 32, 4),
            (7, 36, 12),
            (5, 128, 8),
            (2, 144, 4),
            (3, 208, 6),
            (2, 4100, 2),
            (4, 4, 4100),
        ],
    ]:
        yield (rows, depth), lambda b, x, n=channels: layer(b, Linear(), x, n)


def windows():
    for index, sliding in enumerate(WINDOWS):
        yield (1 + index % 2, 6, 5, (3, 16, 1)[index % 3]), lambda b, x, w=sliding: conv(b, x, 4, w)
        for channels in ((16, 3, 13), (24, 6), (4, 32, 47))[index % 3]:
            yield (2, 6, 7, channels), lambda b, x, w=sliding: depthwise(b, x, w)
    yield (1, 9, 8), lambda b, x: conv(b, x, 5, window(3, padding=1))
    yield (2, 9, 8), lambda b, x: depthwise(b, x, window(5, stride=2, padding=2))
    yield (1, 3, 3, 8), lambda b, x: conv(b, x, 5, window(3, 3))


def groups():
    for shape, count, outputs in [
        ((1, 5, 4, 16), 2, 10),
        ((2, 4, 4, 6), 6, 18),
        ((1, 4, 4, 4), 2, 4),
    ]:
        yield shape, lambda b, x, g=count, n=outputs: layer(b, Conv(PADDED, g), x, n)
    yield (1, 4, 4, 16), lambda b, x: add(b, layer(b, Conv(window(1, 1), 2), x, 16), x)
    yield (2, 9, 4), lambda b, x: layer(b, Conv(window(3, stride=2), 4), x, 8)


def pools():
    for channels in (3, 12, 8, 32, 7, 30):
        yield (2, 5, 6, channels), lambda b, x: b.add(MaxPool(PADDED), x)
        yield (2, 5, 6, channels), lambda b, x: b.add(QuantizedSum((1, 2), mean_of(30)), x)
    yield (1, 6, 6, 16), lambda b, x: b.add(QuantizedAveragePool(HALVING, mean_of(9)), x)
    yield (1, 6, 6, 4), lambda b, x: b.add(QuantizedSum((2,), mean_of(6)), x)


def epilogues():
    product = QuantizedMultiply(mean_of(100))
    for channels in (8, 5):
        shape = (1, 5, 5, channels)
        yield shape, lambda b, x: b.add(Clamp(-3, 40), conv(b, x, 6))
        yield shape, lambda b, x: b.add(Clamp(-3, None), add(b, x, conv(b, x, x.shape[-1]), -1))
        yield shape, lambda b, x: add(b, b.add(Table(), depthwise(b, x), TABLE), x)
    yield (1, 4, 4, 8), lambda b, x: b.add(product, conv(b, x, 8), x)
    yield (1, 4, 4, 8), lambda b, x: add(b, conv(b, x, 8), c.narrow(b, x, 1, 0, 1))
    yield (1, 4, 4, 8), lambda b, x: add(b, conv(b, x, 8), x, shift=24)
    yield (1, 4, 4, 8), lambda b, x: b.add(Dequantize(), b.add(MaxPool(PADDED), x))
    yield (2, 3, 3, 7), lambda b, x: b.add(product, c.narrow(b, x, 1, 1, 1), x)
    yield (2, 3, 3, 8), lambda b, x: b.add(product, conv(b, x, 8), c.narrow(b, x, 3, 1, 1))
    yield (1, 5, 3, 8), lambda b, x: b.add(Clamp(0, 9), b.add(Table(), depthwise(b, x), TABLE))
    yield (3, 7), lambda b, x: b.add(Table(), add(b, x, c.narrow(b, x, 0, 2, 3, -1)), TABLE)


def views():
    yield (1, 4, 5, 16), lambda b, x: conv(b, c.narrow(b, x, 3, 3, 8), 4)
    yield (1, 4, 5, 24), lambda b, x: depthwise(b, c.narrow(b, x, 3, 1, 16))
    yield (1, 4, 5, 8), lambda b, x: conv(b, c.transpose(b, x, (0, 2, 1, 3)), 4, window(1, 1))
    yield (1, 4, 5, 8), lambda b, x: depthwise(b, c.narrow(b, x, 2, 4, 5, -1))
    yield (1, 4, 5, 8), lambda b, x: c.concat(b, [conv(b, x, 3), depthwise(b, x), x], 3)


def weighted(b, op, x, weights, biases, scale):
    weight = constant(weights, DType.INT8, Quantization((1.0,)))
    sums = sum_type(x.type, weight.type, (len(weights),))
    total = b.add(op, x, weight, constant(biases, DType.INT32, sums.quantization))
    return b.add(Rescale.by([scale], x.type), total)


def extremes():
    """Weights of one sign, at depths on both sides of what folding holds, and far biases."""
    for rows, depth, weight in [(3, 516, 127), (3, 520, 127), (1, 520, -127), (4, 40, -128)]:
        weights = np.outer([1, -1, -1, 1], np.full(depth, weight)).clip(-128, 127)
        yield (rows, depth), lambda b, x, w=weights: weighted(b, Linear(), x, w, [0] * 4, 2**-16)
    far = [2**30 - 2**16, 2**16 - 2**30, 70_000, -70_000]
    for scale in (0.4999, 2**-16, 0.75, 2**-20):
        yield (
            (4, 3),
            lambda b, x, s=scale: weighted(
                b,
                Linear(),
                x,
                np.eye(4, 3) + np.eye(4, 3, -3) * 9,
                np.divide(far, 1 + (s > 0.5)),
                s,
            ),
        )
    for weight in (-127, -128):
        weights = np.full((16, 3, 3, 1), weight)
        op = Conv(PADDED, 16)
        yield (
            (1, 3, 3, 16),
            lambda b, x, w=weights, op=op: weighted(b, op, x, w, [0] * 16, 1 / 1200),
        )


@each_core
@pytest.mark.parametrize("family", [tile_edges, windows, groups, pools, epilogues, views, extremes])
def test_layers_give_the_interpreters_bits(target, family):
    b, cases = Builder(), list(family())
    inputs = [codes(*shape) for shape, _ in cases]
    graph = b.finish(inputs, [build(b, x) for x, (_, build) in zip(inputs, cases, strict=True)])
    executable = built(graph, target)
    assert_same_bits(executable, graph, random_inputs(graph))
    for code in (-128, 127):
        assert_same_bits(executable, graph, [np.full(x.shape, code, np.int8) for x in inputs])


def chain(b, x):
    """Every layer's input and output together are more than the arena may be."""
    x = conv(b, depthwise(b, conv(b, x, 16)), 16, window(1, 1))
    x = b.add(MaxPool(PADDED), conv(b, x, 15, window(1, 1)))
    return depthwise(b, b.add(Table(), conv(b, x, 16), TABLE), HALVING)


@each_core
def test_outputs_overlap_the_inputs_that_they_have_used_up(target):
    graph = traced(chain, codes(2, 15, 13, 12))
    executable = built(graph, target)
    assert executable.footprint.arena_bytes < 1.35 * math.prod((2, 15, 13, 16))
    assert_same_bits(executable, graph, random_inputs(graph))


@each_core
def test_a_residual_block_needs_two_tensors(target):
    x = codes(1, 24, 24, 8)
    graph = traced(lambda b, x: add(b, conv(b, conv(b, x, 8), 8), x), x)
    executable = built(graph, target)
    assert executable.footprint.arena_bytes < 2.2 * x.type.nbytes
    assert_same_bits(executable, graph, random_inputs(graph))


@each_core
def test_layers_of_one_shape_share_their_code(target):
    def blocks(count):
        def build(b, x):
            for index in range(count):
                x = b.add(Reinterpret(replace(CODES, zero_point=index)), x)
                x = conv(b, x, 16, window(1, 1))
            return x

        return built(traced(build, codes(1, 6, 6, 16)), target).footprint.code_bytes

    assert blocks(5) - blocks(1) < 4 * 64


@each_of(cpu.CORTEX_M4, cpu.CORTEX_M55)
@pytest.mark.parametrize(("inputs", "count", "outputs"), [(30, 30, 30), (8, 8, 32), (32, 2, 32)])
def test_odd_channel_counts_and_groups_reach_the_tiles(target, inputs, count, outputs):
    graph = traced(lambda b, x: layer(b, Conv(PADDED, count), x, outputs), codes(1, 6, 6, inputs))
    assert b"THUMB_ROUTINE void" in sources(plan_graph(graph, target), "net")["net.c"]
