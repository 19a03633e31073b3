"""The general kernels, run under AddressSanitizer and UBSan, against the interpreter."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from tests.support.c_programs import run_sanitized
from tests.support.random_graphs import random_array, tensor, traced, weights
from tinsmith import targets
from tinsmith.backends.c import compile_graph, plan_graph
from tinsmith.errors import InputError
from tinsmith.ir import Builder, DType, Interpreter, State, constant
from tinsmith.kernels.kernel import Failure
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.indexing import Combine, Gather, Put, Scatter, Take
from tinsmith.ops.recurrent import Cell, Recurrent
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, Scan, TopK

HOST = targets.find("host")
DTYPES = [DType.BOOL, DType.INT8, DType.INT64, DType.FLOAT16, DType.FLOAT32]


def assert_runs_alike(graph, inputs, target=HOST):
    expected = Interpreter(graph).run(inputs)
    found = run_sanitized(graph, target, inputs)
    for value, want, got in zip(graph.outputs, expected, found, strict=True):
        tolerance = {DType.FLOAT16: 4e-3, DType.FLOAT32: 2e-5, DType.FLOAT64: 1e-12}.get(
            value.dtype
        )
        label = f"{value.producer.op} of {value.producer.inputs}"
        if tolerance:
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(got, want, err_msg=label)


def sample(value):
    """Few distinct values, so that there are ties, and for floats some that are not finite."""
    generator = np.random.default_rng(1)
    data = random_array(generator, value.type)
    if value.dtype.is_float:
        data = np.round(data * 2) / 2
        data.flat[generator.integers(data.size, size=4)] = [np.nan, np.nan, np.inf, -np.inf]
    return data


def views_of(b, x):
    """The tensor, and the same shape with other strides."""
    return x, c.narrow(
        b, c.narrow(b, x, 0, x.shape[0] - 1, x.shape[0], -1), 2, x.shape[2] - 1, x.shape[2], -1
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_reducing_and_ordering(dtype):
    def build(b, x):
        kinds = [Reduction.MAX, Reduction.MIN]
        kinds += [Reduction.SUM, Reduction.PROD] * (dtype is not DType.BOOL)
        kinds += [Reduction.MEAN] * dtype.is_float
        ops = [Reduce(*case) for case in itertools.product(kinds, [(1,), (2,), (0, 2)])]
        ops += [Scan(kind, axis) for kind, axis in zip(kinds[2:4], (2, 1), strict=False)]
        ops += [ArgReduce(0), ArgReduce(2, False, DType.INT32)]
        ops += [TopK(5, 2), TopK(37, 2, False), TopK(1, 1, index_dtype=DType.INT32)]
        dense, strided = views_of(b, x)
        pairs = [(op, dense) for op in ops] + [(op, strided) for op in ops[::3]]
        return [y for op, view in pairs for y in b.add_multiple(op, view)]

    x = tensor(3, 4, 37, dtype=dtype)
    assert_runs_alike(traced(build, x), [sample(x)])


@pytest.mark.parametrize("target", ["host", "portable"])
def test_long_float_sums_stay_accurate(target):
    x = tensor(1 << 20, 2)
    graph = traced(lambda b, x: [c.reduce(b, Reduction.SUM, x, axes) for axes in ([0], [0, 1])], x)
    assert_runs_alike(graph, [np.full(x.shape, 0.1, np.float32)], targets.find(target))


@pytest.mark.parametrize("dtype", DTYPES)
def test_indexing(dtype):
    def build(b, x, picks, places):
        outputs = []
        for view in views_of(b, x):
            outputs += [b.add(Take(axis, wrap=True), view, picks) for axis in range(3)]
            outputs.append(b.add(Gather(1), view, places))
        for combine in Combine:
            outputs.append(b.add(Put(1, True, combine), x, picks, outputs[5]))
            outputs.append(b.add(Scatter(1, combine), x, places, outputs[7]))
        return outputs

    inputs = (
        tensor(3, 4, 5, dtype=dtype),
        tensor(2, 2, dtype=DType.INT64),
        tensor(3, 6, 5, dtype=DType.INT32),
    )
    places = np.random.default_rng(0).integers(4, size=(3, 6, 5), dtype=np.int32)
    assert_runs_alike(
        traced(build, *inputs), [sample(inputs[0]), np.array([[2, -3], [0, 2]]), places]
    )


def test_updates_may_be_the_tensor_that_they_overwrite():
    graph = traced(lambda b, x: b.add(Put(0), x, constant([1, 2, 0]), x), tensor(3, 2))
    assert_runs_alike(graph, [np.arange(6, dtype=np.float32).reshape(3, 2)])


@pytest.mark.parametrize("op", [Take(0, wrap=True), Gather(0), Put(0), Scatter(0)])
def test_an_index_out_of_range_is_an_error(op):
    inputs = [tensor(4), tensor(2, dtype=DType.INT64), tensor(2)][
        : 2 + isinstance(op, Put | Scatter)
    ]
    graph = traced(lambda b, *values: b.add(op, *values), *inputs)
    program = compile_graph(graph, HOST)
    for index in (4, -5, 1 << 32):
        arrays = [np.zeros(4, np.float32), np.array([0, index]), np.zeros(2, np.float32)]
        with pytest.raises(InputError, match="out of range"):
            program.run(arrays[: len(inputs)])
    with pytest.raises(AssertionError, match=rf"run gave {Failure.INDEX_OUT_OF_RANGE.value}: $"):
        run_sanitized(graph, targets.find("portable"), arrays[: len(inputs)])


def test_a_cache_is_updated_in_place_and_survives_a_bad_index():
    b, cache, where, rows = Builder(), tensor(256, 64), tensor(2, dtype=DType.INT64), tensor(2, 64)
    updated = b.add(Put(0), cache, where, rows)
    state = State("cache", np.zeros(cache.shape, np.float32), cache, updated)
    graph = b.finish([where, rows], [c.reduce(b, Reduction.SUM, updated, [0, 1])], [state])
    program, ones = compile_graph(graph, HOST), np.ones(rows.shape, np.float32)
    assert program.footprint.arena_bytes < 1.1 * cache.type.nbytes
    assert program.run([np.array([0, 1]), ones])[0].item() == 128
    with pytest.raises(InputError):
        program.run([np.array([7, 256]), ones])
    assert program.run([np.array([1, 2]), ones])[0].item() == 192


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT64, DType.FLOAT64])
def test_matmul_broadcasts_and_wraps(dtype):
    inputs = tensor(2, 1, 3, 5, dtype=dtype), tensor(1, 3, 4, 5, dtype=dtype)
    graph = traced(lambda b, x, y: b.add(MatMul(), x, c.move_axis(b, y, 2, 3)), *inputs)
    assert_runs_alike(graph, [random_array(np.random.default_rng(0), x.type) for x in inputs])


def recurrent_graph(steps, width):
    def build(b, x, hidden, memory):
        outputs = []
        for cell in Cell:
            rows = cell.gates * width
            weight = replace(weights(rows, width), data=weights(rows, width).data / width)
            states = (hidden, memory)[: 1 + (cell is Cell.LSTM)]
            given = c.narrow(b, x, 2, 0, rows)
            outputs += b.add_multiple(Recurrent(cell), given, weight, weights(rows), *states)
        return outputs

    return traced(build, tensor(steps, 2, 4 * width), tensor(2, width), tensor(2, width))


@pytest.mark.parametrize("target", ["host", "portable"])
def test_recurrent_cells(target):
    graph, generator = recurrent_graph(5, 37), np.random.default_rng(0)
    inputs = [random_array(generator, x.type) for x in graph.inputs]
    assert_runs_alike(graph, inputs, targets.find(target))


def test_code_does_not_grow_with_the_sequence():
    short, long = (plan_graph(recurrent_graph(steps, 4), HOST) for steps in (3, 300))
    assert len(short.steps) == len(long.steps)
