import numpy as np
import pytest

from tinsmith import InputError, targets
from tinsmith.backends import c
from tinsmith.ir import Builder, DType, Interpreter, TensorType, Value, constant
from tinsmith.ops.contraction import Linear
from tinsmith.ops.indexing import Take
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.precision import Precision


@pytest.mark.parametrize(
    ("target", "precision"),
    [
        ("host", "float32"),
        ("host", "float16"),
        ("host", "dynamic-int8"),
        ("portable", "dynamic-int8"),
    ],
)
def test_an_embedding_that_is_also_the_head_is_stored_once(target, precision):
    table = np.random.default_rng(0).uniform(-1, 1, (301, 131)).astype(np.float32)
    b, tokens, weights = Builder(), Value(TensorType(DType.INT64, (5,))), constant(table)
    rows = b.add(Take(0), weights, tokens)
    logits = b.add(Linear(), rows, weights, constant(np.zeros(301, np.float32)))
    inputs = [np.array([0, 17, 150, 289, 300])]
    graph = b.finish([tokens], [rows, logits])
    graph = quantize(graph, Precision(precision), None, example=inputs).graph
    executable = c.compile_graph(graph, targets.find(target))
    one_copy = table.size * {"float32": 4, "float16": 2}.get(precision, 1)
    assert executable.footprint.weight_bytes < 1.3 * one_copy
    ours, theirs = executable.run(inputs), Interpreter(graph).run(inputs)
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1], theirs[1], rtol=2e-3, atol=1e-3)
    with pytest.raises(InputError, match="index"):
        executable.run([inputs[0] + 1])
