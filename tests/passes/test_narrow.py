import numpy as np
import pytest

from tinsmith.errors import InputError
from tinsmith.ir import Builder, DType, Interpreter, State, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Cast, Clamp, Comparison
from tinsmith.ops.indexing import Gather, Put, Take
from tinsmith.ops.reduction import ArgReduce, TopK
from tinsmith.passes.narrow import is_wide, narrow
from tinsmith.passes.ranges import IntegerRanges

RANDOM = np.random.default_rng(0)
TABLE = constant(RANDOM.standard_normal((10, 3)), DType.FLOAT32)


def placeholder(dtype, *shape):
    return Value(TensorType(dtype, shape))


def narrowed(graph, *inputs):
    """The narrowed graph, once it is seen to give what the original gives."""
    result = narrow(graph)
    before, after = Interpreter(graph).run(inputs), Interpreter(result).run(inputs)
    for expected, actual in zip(before, after, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    return result


def wide_nodes(graph):
    return [node for node in graph.nodes if any(map(is_wide, (*node.inputs, *node.outputs)))]


def test_indices_stay_narrow_from_topk_to_gather_and_are_widened_for_the_user():
    b, x = Builder(), placeholder(DType.FLOAT32, 2, 9)
    values, indices = b.add_multiple(TopK(3, 1), x)
    shifted = b.add(Clamp(-(2**40), 8), c.add(b, indices, 1))
    outputs = [values, indices, b.add(Gather(1), x, shifted), b.add(ArgReduce(1), x)]
    graph = narrowed(b.finish([x], outputs), RANDOM.standard_normal((2, 9), np.float32))
    assert [node.op for node in wide_nodes(graph)] == [Cast(DType.INT64)] * 2
    assert not any(map(IntegerRanges().may_fail, graph.nodes))


def test_what_may_not_fit_stays_wide():
    b, x, y = Builder(), placeholder(DType.INT64, 1), placeholder(DType.INT32, 1)
    wide = c.cast(b, y, DType.INT64)
    outputs = [c.add(b, x, x), c.add(b, wide, wide), c.mul(b, b.add(Clamp(0, 9), x), 2**31)]
    graph = narrowed(b.finish([x, y], outputs), np.array([2**33]), np.array([2**31 - 1], np.int32))
    assert len(wide_nodes(graph)) == len(graph.nodes)


def test_an_input_is_bounded_by_the_shortest_axis_it_indexes():
    b, ids = Builder(), placeholder(DType.INT64, 4)
    padding = c.compare(b, Comparison.EQUAL, ids, 0)
    rows = b.add(Take(0), TABLE, c.broadcast(b, ids, (2, 4)))
    outputs = [padding, rows, b.add(Take(1), TABLE, ids), c.mul(b, ids, 1000)]
    graph = narrowed(b.finish([ids], outputs), np.array([2, 0, 1, 2]))
    (check,) = filter(IntegerRanges().may_fail, graph.nodes)
    assert check.inputs[1] is ids
    assert [node.op.name for node in wide_nodes(graph)] == ["Take", "Cast"]
    for bad in (3, -1, 2**32):
        with pytest.raises(InputError, match=f"index {bad} is out of range"):
            Interpreter(graph).run([np.array([0, 0, bad, 0])])


def test_only_the_part_of_an_input_that_indexes_is_bounded():
    b, ids = Builder(), placeholder(DType.INT64, 2)
    outputs = [b.add(Take(0), TABLE, c.narrow(b, ids, 0, 0, 1)), c.add(b, ids, 1)]
    narrowed(b.finish([ids], outputs), np.array([9, 2**40]))


def test_negative_indices_are_unwrapped_for_that_use_alone():
    b, ids = Builder(), placeholder(DType.INT64, 2)
    take = Take(0, wrap=True)
    outputs = [b.add(take, TABLE, ids), b.add(take, TABLE, constant([-1, 2])), c.add(b, ids, 1)]
    graph = narrowed(b.finish([ids], outputs), np.array([-10, 9]))
    wrapping = [node for node in graph.nodes if isinstance(node.op, Take) and node.op.wrap]
    assert wrapping == list(filter(IntegerRanges().may_fail, graph.nodes))
    assert len(wrapping) == 1


def test_a_state_that_indexes_keeps_its_type_and_its_updates():
    b, position = Builder(), placeholder(DType.INT64, 1)
    written = b.add(Put(0), TABLE, position, constant(np.ones((1, 3), np.float32)))
    state = State("position", np.array([8]), position, c.add(b, position, 1))
    interpreter = Interpreter(narrow(b.finish([], [written], [state])))
    assert [interpreter.run([])[0][row].tolist() for row in (8, 9)] == [[1, 1, 1]] * 2
    with pytest.raises(InputError, match="index 10"):
        interpreter.run([])
