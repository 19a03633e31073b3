"""Chains of layers that run a few rows at a time, against the interpreter and the layers alone."""

import math

import numpy as np
import pytest

from tests.support.c_programs import Cases
from tests.support.random_graphs import CODES, layer, tensor, traced, weights, window
from tinsmith.backends.c import compile_graph, depth_first, plan_graph
from tinsmith.backends.c.layer_log import logged_tensors
from tinsmith.ir import DType, Origin, TensorType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.normalization import LayerNorm
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.binary import QuantizedAdd
from tinsmith.ops.quantized.primitives import Table
from tinsmith.ops.window import Window
from tinsmith.targets import cpu, host

FLOAT32 = TensorType(DType.FLOAT32, ())
INT8 = TensorType(DType.INT8, (), CODES)


def _depthwise(b, x, window_):
    return layer(b, Conv(window_, x.shape[-1]), x, x.shape[-1])


def _inverted_residual(b, x, expanded, window_):
    b.origin = Origin("block.expand")
    y = b.add(Clamp(-3, 6), layer(b, Conv(window(1, 1)), x, expanded))
    b.origin = Origin("block.depthwise")
    y = _depthwise(b, y, window_)
    b.origin = Origin("block.project")
    y = layer(b, Conv(window(1, 1)), y, x.shape[-1])
    if y.shape != x.shape:
        return y
    if x.dtype.is_float:
        return c.add(b, y, x)
    return b.add(QuantizedAdd((9000, 7000), 14, y.dtype, y.type.quantization), y, x)


def _cases():
    """Seven chains, with ragged bands, several images, and padding that differs at each end."""
    cases = Cases()
    b, column = cases.b, Window((3, 1), (1, 1), (1, 1), ((1, 1), (0, 0)))
    for kind, shape, window_ in (
        (INT8, (2, 13, 2, 8), window(3, 3, padding=1)),
        (FLOAT32, (2, 23, 3, 5), Window((5, 2), (2, 1), (2, 1), ((3, 1), (0, 0)))),
    ):
        x = cases.input(kind.with_shape(shape))
        cases.expect(window_, _inverted_residual(b, x, 20, window_))
    image = c.move_axis(b, cases.input(INT8.with_shape((1, 3, 61, 4))), 1, -1)
    y = layer(b, Conv(window(3, 3, stride=2, padding=1)), image, 16)
    y = b.add(Table(), y, constant(weights(256, dtype=DType.INT8).data, None, CODES))
    y = b.add(MaxPool(window(3, 2, stride=2, padding=1)), y)
    cases.expect("a stem, and rows that nothing reads", _depthwise(b, y, window(2, 1, stride=3)))
    x, gate = (cases.input(FLOAT32.with_shape((2, *sides, 6))) for sides in ((11, 2), (1, 1)))
    y = layer(b, Conv(window(1, 1)), c.mul(b, x, gate), 9)
    cases.expect("gated", b.add(AveragePool(window(3, 1), ((0, 0),) * 2), y))
    x = cases.input(FLOAT32.with_shape((1, 17, 12)))
    y = b.add(LayerNorm(1e-5), x, weights(12), weights(12))
    cases.expect("tokens", layer(b, Linear(), y, 7))
    x = cases.input(FLOAT32.with_shape((1, 19, 2, 8)))
    y = c.concat(b, [layer(b, Conv(window(1, 1)), x, n) for n in (5, 6)], 3)
    halves = [_depthwise(b, c.narrow(b, y, 3, first, 4), column) for first in (0, 7)]
    cases.expect("two writers, two readers and two ends", c.concat(b, halves, 3))
    y = layer(b, Conv(window(1, 1)), cases.input(FLOAT32.with_shape((1, 19, 2, 3))), 8)
    deeper = layer(b, Conv(window(1, 1)), _depthwise(b, y, column), 8)
    cases.expect("an inner residual", c.add(b, deeper, y))
    return cases


@pytest.fixture
def chains_everywhere(monkeypatch):
    monkeypatch.setattr(depth_first, "_LEAST_TENSOR", 0)
    monkeypatch.setattr(depth_first, "_MOST_REPEATED", math.inf)
    monkeypatch.setattr(depth_first, "_MOST_IDLE", math.inf)
    monkeypatch.setattr(depth_first.stages, "_LEAST_PIXELS", 3)
    monkeypatch.setattr("tinsmith.backends.c.order", lambda graph: graph)
    monkeypatch.setattr(depth_first, "_fits", lambda chained, plain: True)


def _chains(plan):
    return [step.layer for step in plan.steps if step.kernel.kind == "chain"]


@pytest.mark.usefixtures("chains_everywhere")
def test_chains_match_the_interpreter_when_threads_share_them():
    cases, target = _cases(), host.best_target()
    plan = plan_graph(cases.graph, target, threads=3)
    assert [len(chain.members) for chain in _chains(plan)] == [3, 3, 4, 3, 2, 4, 3]
    cases.check(target)


def _large_block():
    block = window(3, 3, padding=1)
    return traced(lambda b, x: _inverted_residual(b, x, 96, block), tensor(1, 56, 56, 16))


def test_a_chain_keeps_the_bits_of_its_layers_in_a_smaller_arena(monkeypatch):
    graph, target = _large_block(), host.best_target()
    x = [np.random.default_rng(0).normal(size=(1, 56, 56, 16)).astype(np.float32)]
    chained = compile_graph(graph, target)
    monkeypatch.setattr(depth_first, "_LEAST_TENSOR", math.inf)
    plain = compile_graph(graph, target)
    assert (len(_chains(chained.plan)), len(_chains(plain.plan))) == (1, 0)
    assert np.array_equal(chained.run(x)[0], plain.run(x)[0])
    assert chained.plan.arena_bytes < plain.plan.arena_bytes / 4


@pytest.mark.usefixtures("chains_everywhere")
def test_winograd_down_the_rows_reads_and_writes_rolling_rows():
    cases, target = Cases(), cpu.X86_AVX512
    y = layer(cases.b, Conv(window(1, 1)), cases.input(FLOAT32.with_shape((2, 53, 12, 4))), 16)
    y = layer(cases.b, Conv(window(7, 3, padding=1)), y, 32)
    cases.expect("ragged patches", cases.b.add(MaxPool(window(3, 1, stride=2)), y))
    # No other method lets a dense window follow in a chain.
    (chain,) = _chains(plan_graph(cases.graph, target, threads=3))
    assert len(chain.members) == 3
    cases.check(target)


def test_a_chain_is_one_layer_of_the_log_under_the_module_that_holds_it():
    plan = plan_graph(_large_block(), cpu.X86_AVX2)
    (logged,) = logged_tensors([plan])
    assert logged.layer.origin.module == "block"
    assert logged.layer.ops == ("Conv", "Clamp", "Conv", "Conv", "Add")
    assert logged.offset == plan.outputs[0].offset


def test_a_chain_that_would_make_the_arena_larger_is_left_out():
    """Its wide input and its wide output would both be whole at once."""

    def bottleneck(b, x):
        return layer(b, Conv(window(1, 1)), layer(b, Conv(window(1, 1)), x, 32), 64)

    assert not _chains(plan_graph(traced(bottleneck, tensor(1, 64, 64, 64)), cpu.X86_AVX2))


def test_a_tensor_that_is_also_an_output_stays_whole():
    def both(b, x):
        wide = layer(b, Conv(window(1, 1)), x, 96)
        return wide, _depthwise(b, wide, window(3, 3, stride=2))

    assert not _chains(plan_graph(traced(both, tensor(1, 56, 56, 16)), cpu.X86_AVX2))
