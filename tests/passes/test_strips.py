import numpy as np
import pytest

from tests.support.random_graphs import (
    CODES,
    assert_same,
    kinds,
    layer,
    random_array,
    tensor,
    traced,
    weights,
    window,
)
from tinsmith import targets
from tinsmith.backends.c import compile_graph, plan_graph
from tinsmith.errors import BudgetError
from tinsmith.ir import DType, Interpreter, Origin
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.normalization import LayerNorm
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.binary import QuantizedAdd
from tinsmith.ops.reduction import Reduction
from tinsmith.ops.window import Window
from tinsmith.passes.strips import in_stages
from tinsmith.passes.strips.search import Search

HOST = targets.find("host")


def inverted_residuals(b, x):
    for index, stride in enumerate((1, 2, 1)):
        b.origin = Origin(f"blocks.{index}")
        wide = b.add(Clamp(-3), layer(b, Conv(window(1, 1)), x, 64))
        wide = layer(b, Conv(window(3, 3, stride=stride, padding=1), 64), wide, 64)
        y = layer(b, Conv(window(1, 1)), wide, 4)
        add = QuantizedAdd((9000, 7000), 14, DType.INT8, CODES)
        x = b.add(add, x, y) if stride == 1 else y
    return x


def odd_geometry(b, x):
    gate = c.reduce(b, Reduction.MEAN, x, [1])
    y = layer(b, Conv(Window((4, 1), (1, 1), (2, 1), ((5, 1), (0, 0)))), x, 24)
    pooled = b.add(MaxPool(window(3, 3, padding=1)), c.add(b, y, weights(1, 37, 1, 1)))
    y = c.concat(b, [y, pooled, c.mul(b, x, gate)], 3)
    y = b.add(AveragePool(Window((3, 1), (3, 1), (1, 1), ((1, 2), (0, 0))), ((1, 1), (0, 0))), y)
    y = b.add(LayerNorm(1e-5), layer(b, Linear(), y, 40), weights(40), weights(40))
    return layer(b, Conv(window(2, 2, stride=3)), y, 2)


def quantized_graph():
    return traced(inverted_residuals, tensor(1, 21, 32, 4, dtype=DType.INT8, quantization=CODES))


@pytest.mark.parametrize("graph", [quantized_graph(), traced(odd_geometry, tensor(2, 37, 5, 3))])
def test_every_plan_keeps_the_results(graph):
    search = Search(graph)
    plans = {search.stages(limit) for limit in search.limits()}
    assert len(plans) > 3
    for stages in plans:
        staged = in_stages(graph, stages)
        assert kinds(staged)["Slice"]
        assert_same(graph, staged, tolerance=1e-6)


def test_a_budget_is_met_with_the_same_bits_and_the_extra_work_is_told():
    graph = quantized_graph()
    budget = plan_graph(graph, HOST).arena_bytes // 2
    program = compile_graph(graph, HOST, max_ram_bytes=budget)
    assert program.footprint.arena_bytes <= budget
    assert "more multiply-adds" in program.footprint.notes[0]
    inputs = [random_array(np.random.default_rng(0), graph.inputs[0].type)]
    np.testing.assert_array_equal(program.run(inputs)[0], Interpreter(graph).run(inputs)[0])


def test_the_least_that_an_error_names_can_be_met():
    graph = quantized_graph()
    with pytest.raises(BudgetError, match=r"in blocks\.\d") as refusal:
        compile_graph(graph, HOST, max_ram_bytes=1000)
    least = int(str(refusal.value).split("least possible is ")[1].split()[0].replace(",", ""))
    assert plan_graph(graph, HOST, max_ram_bytes=least).arena_bytes <= least


def test_a_graph_with_nothing_to_split_is_refused():
    graph = traced(lambda b, x: layer(b, Linear(), x, 8), tensor(1, 500))
    with pytest.raises(BudgetError, match="the least possible is 2,"):
        compile_graph(graph, HOST, max_ram_bytes=1000)
