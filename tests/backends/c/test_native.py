import multiprocessing

import numpy as np
import pytest

from tests.support.random_graphs import CODES, layer, random_array, tensor, traced, window
from tinsmith import targets
from tinsmith.backends.c import compile_graph
from tinsmith.errors import InputError
from tinsmith.ir import Builder, DType, Origin, Quantization
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv
from tinsmith.ops.indexing import Take

HOST = targets.find("host")


@pytest.fixture(scope="module")
def network():
    def model(b, x):
        x = layer(b, Conv(window(3, 3, stride=2, padding=1)), x, 24)
        return layer(b, Conv(window(3, 3, padding=1), 24), x, 24)

    graph = traced(model, tensor(1, 48, 48, 8))
    return graph, [random_array(np.random.default_rng(0), graph.inputs[0].type)]


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_give_the_same_bits(network, threads):
    graph, inputs = network
    (expected,), shared = (
        compile_graph(graph, HOST).run(inputs),
        compile_graph(graph, HOST, threads),
    )
    assert any(shared.plan.is_parallel(step.kernel) for step in shared.plan.steps)
    assert all(np.array_equal(shared.run(inputs)[0], expected) for _ in range(200))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_threaded_model_still_runs_after_a_fork(network):
    graph, inputs = network
    executable, context = compile_graph(graph, HOST, 2), multiprocessing.get_context("fork")
    (expected,), queue = executable.run(inputs), context.Queue()
    child = context.Process(target=lambda: queue.put(executable.run(inputs)[0]))
    child.start()
    assert np.array_equal(queue.get(timeout=60), expected)
    child.join()


def test_the_measured_stack_is_within_its_bound(network):
    graph, inputs = network
    executable = compile_graph(graph, HOST)
    measurement = executable.measure(inputs)
    assert 0 < measurement.stack_bytes <= executable.footprint.stack_bytes
    assert [cost.ops for cost in measurement.layers] == [("Conv",), ("Conv",)]


def test_a_failure_names_its_layer_and_the_model_runs_on():
    b, table, ids = Builder(Origin("ratio")), tensor(4), tensor(2, dtype=DType.INT64)
    quotients = c.div(b, 7, ids)
    b.origin = Origin("embed")
    executable = compile_graph(b.finish([table, ids], [b.add(Take(0), table, quotients)]), HOST)
    data = np.arange(4, dtype=np.float32)
    with pytest.raises(InputError, match="division by zero\n  in ratio"):
        executable.run([data, np.array([3, 0])])
    with pytest.raises(InputError, match="out of range\n  in embed"):
        executable.run([data, np.array([3, 1])])
    assert executable.run([data, np.array([3, 7])])[0].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("dtype", "codes"), [(DType.INT8, CODES), (DType.INT16, Quantization((0.25,)))]
)
def test_floats_are_encoded_as_the_type_says(dtype, codes):
    halves = (np.arange(-40000, 40000) + 0.5) * codes.scale
    reals = np.concatenate([halves, [np.nan, np.inf, -np.inf, 1e30]]).astype(np.float32)
    x = tensor(len(reals), dtype=dtype, quantization=codes)
    (found,) = compile_graph(traced(lambda b, x: x, x), HOST).run([reals])
    assert np.array_equal(found, x.type.encode(reals))
