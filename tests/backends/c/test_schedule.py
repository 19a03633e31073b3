"""Views, copies and state: what the C back end does between kernels."""

import numpy as np
import pytest

from tests.support.c_programs import Cases, agree
from tests.support.random_graphs import layer, random_array, random_graph, tensor, traced, window
from tinsmith import targets
from tinsmith.backends.c import compile_graph, plan_graph
from tinsmith.ir import Builder, DType, Interpreter, State, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.indexing import Put
from tinsmith.ops.movement import Pad
from tinsmith.ops.normalization import Attention

HOST = targets.find("host")


def kernels(graph):
    return [step.kernel.kind for step in plan_graph(graph, HOST).steps]


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT16])
def test_random_graphs(dtype):
    cases = Cases()
    for seed in range(25):
        graph = random_graph(seed, dtype)
        inputs = [cases.input(value.type) for value in graph.inputs]
        cases.expect(seed, *cases.b.inline(graph, *inputs))
    cases.check(HOST)


@pytest.mark.parametrize("axis", [1, 3])
def test_producers_write_straight_into_a_concatenation(axis):
    def model(b, x):
        parts = [layer(b, Conv(window(1, 1)), x, 4), c.unary(b, UnaryFunction.TANH, x)]
        return c.concat(b, parts, axis)

    assert kernels(traced(model, tensor(2, 3, 5, 4))) == ["linear", "map"]


def test_a_producer_writes_inside_its_padding():
    def model(b, x):
        return b.add(Pad(((0, 0), (1, 0)), 2.0), c.unary(b, UnaryFunction.TANH, x))

    assert "copy" not in kernels(traced(model, tensor(3, 5)))


def test_the_transposes_around_attention_cost_nothing():
    def model(b, x):
        heads = c.transpose(b, c.reshape(b, x, (1, 6, 2, 8)), (0, 2, 1, 3))
        mixed = c.transpose(b, b.add(Attention(0.3), heads, heads, heads), (0, 2, 1, 3))
        return layer(b, Linear(), c.reshape(b, mixed, (1, 6, 16)), 4)

    assert kernels(traced(model, tensor(1, 6, 16))) == ["attention", "linear"]


def test_a_residual_is_added_in_place_unless_the_layer_still_reads_it():
    def arena(residual_is_input):
        def model(b, x, skip):
            return c.add(b, layer(b, Linear(), x, 64), x if residual_is_input else skip)

        graph = traced(model, tensor(64, 64), tensor(1 if residual_is_input else 64, 64))
        return plan_graph(graph, HOST).arena_bytes

    assert arena(False) == arena(True) == 2 * 64 * 64 * 4


def _stateful():
    b, row, place = Builder(), tensor(1, 8), tensor(1, dtype=DType.INT64)
    cache, left, right, kept, fixed = tensor(64, 8), *(tensor(1, 8) for _ in range(4))
    filled = b.add(Put(0), cache, place, c.add(b, row, left))
    updates = {
        cache: filled,
        left: right,
        right: left,
        kept: kept,
        fixed: constant(np.ones((1, 8), "f")),
    }
    generator = np.random.default_rng(0)
    states = [State("", random_array(generator, v.type), v, new) for v, new in updates.items()]
    return b.finish([row, place], [c.mul(b, filled, kept), left, fixed], states)


def test_states_swap_and_last_until_reset():
    graph, generator = _stateful(), np.random.default_rng(1)
    executable, interpreter = compile_graph(graph, HOST), Interpreter(graph)
    for step in range(6):
        inputs = [random_array(generator, graph.inputs[0].type), np.array([step])]
        if step == 2:
            executable.measure(inputs)
        if step == 4:
            executable.reset()
            interpreter.reset()
        assert all(map(agree, interpreter.run(inputs), executable.run(inputs)))


def test_a_cache_is_updated_where_it_lies():
    cache_bytes = 64 * 8 * 4
    assert plan_graph(_stateful(), HOST).arena_bytes < 2.5 * cache_bytes
