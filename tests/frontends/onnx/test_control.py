import numpy as np
import pytest

import tinsmith
from tests.support.onnx_models import (
    assert_close,
    assert_matches_onnx_runtime,
    compiled,
    in_onnx_runtime,
    noise,
    parsed,
    saved,
    simplified,
)

X = noise(3, 4)


def kinds(path, inputs):
    return [node.op.name for node in simplified(path, inputs).nodes]


def test_shape_arithmetic_and_branches_on_shapes_fold_away(tmp_path):
    text = """g (float[N, 4] x) => (float[?, ?] y) <int64[1] zero = {0}, int64[1] three = {3}> {
        shape = Shape(x)  rows = Gather(shape, zero)  rest = Constant<value_ints = [-1]>()
        target = Concat<axis = 0>(rest, rows)  is_three = Equal(rows, three)
        y = If(is_three) <
            then_branch = a () => (float[?, ?] r) { r = Reshape(x, target) },
            else_branch = b () => (float[?, ?] s) { s = RandomNormalLike(x) }>
    }"""
    path = saved(parsed(text), tmp_path)
    assert kinds(path, [X]) == ["Reshape"]
    assert_matches_onnx_runtime(path, [X])
    with pytest.raises(tinsmith.UnsupportedError, match="RandomNormalLike draws random numbers"):
        simplified(path, [noise(2, 4)])


def test_branches_and_loops_on_the_data_are_decided_at_run_time(tmp_path):
    text = """g (float[3, 4] x, int64 most) => (float[3, 4] y) <float top = {50}, bool yes = {1}> {
        y = Loop(most, yes, x) <
        body = turn (int64 i, bool c, float[3, 4] v) => (bool go, float[3, 4] w) {
            mean = ReduceMean<keepdims = 0>(v)  zero = Constant<value_float = 0.0>()
            is_low = Less(mean, zero)
            w = If(is_low) <
                then_branch = a () => (float[3, 4] r) { r = Abs(x) },
                else_branch = b () => (float[3, 4] s) { s = Add(v, v) }>
            peak = ReduceMax<keepdims = 0>(w)  go = Less(peak, top)
        }>
    }"""
    path = saved(parsed(text), tmp_path)
    program = tinsmith.compile(path, (X, np.array(3)))
    for inputs in ((X, np.array(0)), (-X, np.array(2)), (X, np.array(100))):
        assert_close(program(*inputs), in_onnx_runtime(path, inputs)[0])


def test_a_counted_loop_with_rows_stays_a_loop(tmp_path):
    text = """g (float[3, 4] x) => (float[4] last, float[3, 4] rows)
        <int64 turns = {3}, bool yes = {1}, float[4] first = {0, 0, 0, 0}> {
        last, rows = Loop(turns, yes, first) <
            body = turn (int64 i, bool c, float[4] v) => (bool go, float[4] w, float[4] row) {
                go = Identity(c)  item = Gather(x, i)  w = Add(v, item)  row = Tanh(w)
            }>
    }"""
    path = saved(parsed(text), tmp_path)
    assert kinds(path, [X]) == ["ScanLoop"]
    assert_matches_onnx_runtime(path, [X])


def test_a_loop_that_grows_a_sequence_is_unrolled(tmp_path):
    text = """g (float[3, 4] x) => (float[?, 4] y) <int64 turns = {3}, int64[1] zero = {0}> {
        empty = SequenceEmpty()
        parts = Loop(turns, "", empty) <
            body = turn (int64 i, bool c, seq(float[?, 4]) old) => (bool go, seq(float[?, 4]) new) {
                go = Identity(c)  end = Unsqueeze(i, zero)  head = Slice(x, zero, end)
                new = SequenceInsert(old, head)
            }>
        y = ConcatFromSequence<axis = 0>(parts)
    }"""
    assert_matches_onnx_runtime(saved(parsed(text), tmp_path), [X])


def test_a_scan_along_any_axis_in_either_direction(tmp_path):
    text = """g (float[3, 4] x) => (float[3] last, float[3, 4] rows) <float[3] first = {1, 2, 3}> {
        last, rows = Scan(first, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = turn (float[3] v, float[3] item) => (float[3] w, float[3] row) {
                w = Sub(item, v)  row = Neg(w)
            }>
    }"""
    assert_matches_onnx_runtime(saved(parsed(text), tmp_path), [X], compiled)


def test_functions_nest_and_pass_their_attributes_on(tmp_path):
    text = """g (float[3, 4] x) => (float[3, 4] y) {
        [block] h = local.Twice<slope = 0.5>(x)  [head] y = local.Leak(h)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Twice <slope> (a) => (c) { b = local.Leak<slope: float = @slope>(a)  [add] c = Add(a, b) }
    <domain: "local", opset_import: ["": 18]>
    Leak <slope: float = 0.25> (a) => (b) { [leak] b = LeakyRelu<alpha: float = @slope>(a) }"""
    path = saved(parsed(text, domains=["local"]), tmp_path)
    assert_matches_onnx_runtime(path, [X])
    assert {node.origin.module for node in simplified(path, [X]).nodes} >= {
        "block/add",
        "head/leak",
    }


def test_a_small_input_that_steers_a_shape_is_fixed_and_checked(tmp_path):
    text = "g (float[3, 4] x, int64[1] k) => (float[3, ?] y, int64[3, ?] i) { y, i = TopK(x, k) }"
    path = saved(parsed(text), tmp_path)
    program = tinsmith.compile(path, (X, np.array([2])))
    assert "k steers a shape, and is fixed at [2]" in str(program.report)
    assert_close(program(-X, np.array([2]))[0], in_onnx_runtime(path, (-X, np.array([2])))[0])
    for run in (program, program.reference):
        with pytest.raises(tinsmith.InputError, match=r"must be \[2\]"):
            run(X, np.array([3]))
    with pytest.raises(tinsmith.UnsupportedError, match="give an example"):
        tinsmith.compile(path)


def test_a_selection_can_be_reduced_or_written_back(tmp_path):
    text = """g (float[3, 4] x) => (float mean, float[3, 4] y, int64[1] count) <float zero = {0}> {
        mask = Greater(x, zero)  columns = NonZero(mask)  places = Transpose(columns)
        picked = GatherND(x, places)  mean = ReduceMean<keepdims = 0>(picked)
        roots = Sqrt(picked)  y = ScatterND(x, places, roots)  count = Shape(picked)
    }"""
    path = saved(parsed(text), tmp_path)
    for x in (X, -X):
        assert_matches_onnx_runtime(path, [x])


@pytest.mark.parametrize("centered", [0, 1])
def test_non_max_suppression_keeps_onnx_runtimes_rows_in_its_order(centered, tmp_path):
    text = f"""g (float[2, 9, 4] boxes, float[2, 3, 9] scores) => (int64[3] total, int64[3] third)
        <int64[1] most = {{4}}, float[1] overlap = {{0.1}}, float[1] least = {{0.2}},
         int64[1] first = {{0}}, int64 two = {{2}}> {{
        rows = NonMaxSuppression<center_point_box = {centered}>(boxes, scores, most, overlap, least)
        total = ReduceSum<keepdims = 0>(rows, first)  third = Gather(rows, two)
    }}"""
    inputs = [np.abs(noise(2, 9, 4)), noise(2, 3, 9)]
    assert_matches_onnx_runtime(saved(parsed(text), tmp_path), inputs)
