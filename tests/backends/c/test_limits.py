import numpy as np
import pytest

from tests.support.random_graphs import layer, random_array, tensor, traced, weights
from tinsmith import targets
from tinsmith.backends.c import compile_graph, plan_graph
from tinsmith.backends.c.limits import Speeds, limits
from tinsmith.ir import DType
from tinsmith.kernels.element import Element
from tinsmith.ops.contraction import Linear
from tinsmith.ops.indexing import Take
from tinsmith.report import text
from tinsmith.targets import cpu

SPEEDS = Speeds({Element.FLOAT32: 1e9}, {1 << 10: 1e9, 1 << 30: 1e9})


def _linear(rows):
    return traced(lambda b, x: layer(b, Linear(), x, 64), tensor(rows, 128))


def test_many_rows_wait_for_arithmetic_and_one_row_for_its_weights():
    (many,), (one,) = (limits(plan_graph(_linear(n), cpu.X86_AVX2), SPEEDS) for n in (100, 1))
    assert (many.cause, many.seconds) == ("arithmetic", pytest.approx(100 * 128 * 64 / 1e9))
    assert (one.cause, one.seconds) == ("memory", pytest.approx(4 * (128 + 1) * 64 / 1e9))


def test_a_look_up_is_not_charged_for_its_whole_table():
    ids = tensor(3, dtype=DType.INT32)
    graph = traced(lambda b, ids: b.add(Take(0), weights(10_000, 8), ids), ids)
    (limit,) = limits(plan_graph(graph, cpu.X86_AVX2), SPEEDS)
    assert limit.seconds == pytest.approx(4 * (3 + 3 * 8) / 1e9)


@pytest.mark.parametrize("target", ["host", "portable"])
def test_a_profile_has_limits_where_kernels_are_tuned(target):
    graph, found = _linear(100), targets.find(target)
    inputs = [random_array(np.random.default_rng(0), graph.inputs[0].type)]
    measurement = compile_graph(graph, found).measure(inputs)
    is_tuned = found is not cpu.PORTABLE
    assert [cost.limit is not None and cost.limit.seconds > 0 for cost in measurement.layers] == [
        is_tuned
    ]
    assert ("set by" in text.profile(measurement)) == is_tuned
