"""The C of loops, selections, RoIAlign and solves gives what their NumPy meanings give."""

import numpy as np
import pytest

from tests.support.c_programs import Cases
from tinsmith import InputError
from tinsmith.backends.c import compile_graph, plan_graph
from tinsmith.backends.c.source import sources
from tinsmith.ir import Builder, DType, Interpreter, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops import control, linear_algebra
from tinsmith.ops.contraction import Linear
from tinsmith.ops.detection import RoiAlign, non_max_suppression
from tinsmith.ops.elementwise import Comparison, UnaryFunction
from tinsmith.ops.indexing import Put, Take
from tinsmith.ops.selection import TrueIndices
from tinsmith.targets import cpu, host


def floats(cases, *shape, dtype=DType.FLOAT32):
    return cases.input(TensorType(dtype, shape), cases.random.standard_normal(shape))


def add_loops(cases):
    b, x, first = cases.b, floats(cases, 7, 3, 20), floats(cases, 3, 20)
    weight = constant(cases.random.standard_normal((20, 20)) / 4, DType.FLOAT32)

    def layer(b, h):
        return c.unary(b, UnaryFunction.TANH, b.add(Linear(), h, weight, constant(weight.data[0])))

    def swap(b, carried, slices):
        new = layer(b, c.add(b, carried[0], slices[0]))
        return (carried[1], new, carried[2]), (new, carried[0], first, slices[0])

    def nested(b, carried, slices):
        def row(b, sums, rows):
            total = c.add(b, sums[0], rows[0])
            return [total], [total]

        sums, rows = control.scan(b, row, carried, slices)
        positive = c.compare(b, Comparison.LESS, 0, b.add(Take(0), sums[0], constant(np.int32(0))))
        return sums, control.conditional(
            b, positive, lambda b: [layer(b, rows[0])], lambda b: [first]
        )

    def fill(b, carried):
        i, rows = carried
        return c.add(b, i, 1), b.add(Put(0), rows, i, layer(b, b.add(Take(0), x, i)))

    for step, initial in (swap, [first] * 3), (nested, [floats(cases, 20)]):
        finals, stacks = control.scan(b, step, initial, [x])
        cases.expect(step.__name__, *finals, *stacks)
    for count in 0, 5:
        limit = cases.input(TensorType(DType.INT32, ()), count)

        def goes_on(b, carried, limit=limit):
            return c.compare(b, Comparison.LESS, carried[0], limit)

        cases.expect("while", *control.while_loop(b, goes_on, fill, [constant(np.int32(0)), x]))


def add_detection(cases):
    b, random = cases.b, cases.random
    low = random.integers(-4, 12, (40, 2))
    corners = np.concatenate([low, low + random.integers(-1, 8, (40, 2))], 1)
    corners = np.where(random.random((40, 4)) < 0.02, np.nan, corners)
    boxes = cases.input(TensorType(DType.FLOAT32, (40, 4)), corners)
    scores = cases.input(TensorType(DType.FLOAT32, (40,)), random.choice([0, 1, 2, np.nan], 40))
    mask = cases.input(TensorType(DType.BOOL, (40,)))
    groups = cases.input(TensorType(DType.INT32, (40,)), random.integers(0, 2, 40))
    cases.expect("indices", *b.add_multiple(TrueIndices(), mask))
    for options in {}, {"limit": 3}, {"candidates": mask, "groups": groups}:
        for threshold in 0.1, 0.25:
            cases.expect(options, *non_max_suppression(b, boxes, scores, threshold, **options))
    x, moved = floats(cases, 2, 7, 9, 5), c.add(b, boxes, 0.137)
    for settings in (0, True), (2, False), (0, False, True), (3, True, True):
        cases.expect(settings, b.add(RoiAlign((2, 3), 0.7, *settings), x, moved, groups))


def add_solves(cases):
    b = cases.b
    for size, dtype in (1, DType.FLOAT32), (3, DType.FLOAT32), (6, DType.FLOAT64):
        a, right = (floats(cases, 2, size, n, dtype=dtype) for n in (size, 2))
        root = cases.random.standard_normal((size, size))
        square = cases.input(TensorType(dtype, (size, size)), root @ root.T + np.eye(size))
        cases.expect(size, linear_algebra.solve(b, a, right), linear_algebra.determinant(b, a))
        cases.expect(size, linear_algebra.cholesky(b, square))


@pytest.mark.parametrize("target", [host.best_target(), cpu.CORTEX_M4], ids=lambda t: t.name)
def test_the_kernels_agree_with_the_interpreter(target):
    cases = Cases()
    for add in add_loops, add_detection, add_solves:
        add(cases)
    cases.check(target)


def running_sum(length):
    def step(b, sums, rows):
        total = c.add(b, sums[0], rows[0])
        return [total], [total]

    b, x = Builder(), Value(TensorType(DType.FLOAT32, (length, 8)))
    return b.finish([x], control.scan(b, step, [constant(np.zeros(8, np.float32))], [x])[1])


def test_only_the_sequences_grow_with_a_loops_count():
    short, long = (plan_graph(running_sum(length), cpu.PORTABLE) for length in (10, 10_000))
    lines = [sources(plan, "model")["model.c"].count(b"\n") for plan in (short, long)]
    assert lines[0] == lines[1]
    assert long.arena_bytes - short.arena_bytes <= 2 * 10_000 * 8 * 4


def counting_to(limit, table):
    def step(b, carried):
        return [c.add(b, carried[0], b.add(Take(0), table, carried[0]))]

    b, start = Builder(), Value(TensorType(DType.INT32, ()))
    ends = control.while_loop(
        b, lambda b, i: c.compare(b, Comparison.LESS, *i, limit), step, [start]
    )
    return b.finish([start], ends)


def test_a_failure_inside_a_loop_stops_the_run():
    executable = compile_graph(counting_to(9, constant(np.int32([1, 2, 0, 4]))), cpu.PORTABLE)
    with pytest.raises(InputError, match="out of range"):
        executable.run([np.int32(0)])


def test_the_interpreter_gives_up_on_a_loop_that_does_not_end(monkeypatch):
    monkeypatch.setattr(control.operators, "MOST_INTERPRETED_TURNS", 50)
    with pytest.raises(InputError, match="has not ended"):
        Interpreter(counting_to(9, constant(np.int32([0])))).run([np.array(0, np.int32)])
