import itertools
import math

import numpy as np
import pytest

from tests.support.random_graphs import (
    CODES,
    assert_same,
    kinds,
    layer,
    random_array,
    random_graph,
    tensor,
    traced,
    weights,
    window,
)
from tinsmith.ir import DType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul, Weighted
from tinsmith.ops.elementwise import Cast, Clamp, Unary, UnaryFunction
from tinsmith.ops.indexing import Combine, Put
from tinsmith.ops.movement import Concat, Pad, Reshape
from tinsmith.ops.normalization import Attention, GroupNorm, LayerNorm, Softmax
from tinsmith.ops.pooling import AveragePool, Interpolation, MaxPool, Resize
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.ops.window import Window
from tinsmith.passes.lower import lower


def all_but(*refused):
    return lambda node: not isinstance(node.op, refused)


def lowered(graph, takes, **options):
    result = lower(graph, takes)
    assert all(map(takes, result.nodes))
    assert_same(graph, result, **options)
    return result


def applied(op, *inputs):
    return traced(lambda b, *values: b.add(op, *values), *inputs)


def test_what_is_taken_stays_as_it_is():
    graph = applied(Softmax(0), tensor(2, 3))
    assert lower(graph, all_but()).nodes == graph.nodes


def test_a_lowering_that_does_not_help_is_not_kept():
    assert kinds(lower(applied(Softmax(0), tensor(2, 3)), all_but(Softmax, Reduce))) == {
        "Softmax": 1
    }


def test_a_lowering_is_kept_if_its_products_are_taken():
    graph = applied(Attention(1.0), *(tensor(1, 2, 3, 4) for _ in range(3)))
    result = lower(graph, all_but(Attention, Softmax, Reduce))
    assert (kinds(result)["MatMul"], kinds(result)["Softmax"]) == (2, 1)
    assert_same(graph, result)


def test_transposed_convolution_of_every_geometry():
    paddings = [(0, 0), (1, 1), (3, 0), (1, -1)]
    for size, stride, dilation, padding in itertools.product(
        (1, 2, 3, 5), (1, 2, 3, 4), (1, 2), paddings
    ):
        op = ConvTranspose(Window((size,), (stride,), (dilation,), (padding,)), groups=2)
        lowered(
            traced(lambda b, x, op=op: layer(b, op, x, 6), tensor(2, 4, 4)), all_but(ConvTranspose)
        )


@pytest.mark.parametrize("type_", [{}, {"dtype": DType.INT8, "quantization": CODES}])
@pytest.mark.parametrize(
    "geometry",
    [
        Window((3, 4), (2, 2), (1, 1), ((1, 0), (1, 1))),
        Window((1, 3), (2, 3), (1, 2), ((0, -1), (2, 0))),
        window(2, 3, 2, stride=2),
    ],
)
def test_transposed_convolution_on_several_axes(geometry, type_):
    x = tensor(1, *(3, 4, 2)[: geometry.rank], 4, **type_)
    lowered(
        traced(lambda b, x: layer(b, ConvTranspose(geometry, 2), x, 6), x), all_but(ConvTranspose)
    )


def test_transposed_convolution_multiplies_no_inserted_zero():
    graph = traced(
        lambda b, x: layer(b, ConvTranspose(window(3, 3, stride=2)), x, 2), tensor(1, 4, 4, 3)
    )
    data = np.ones((1, 4, 4, 3), np.float32)
    data[0, 1, 2, 0] = np.inf
    result = lowered(graph, all_but(ConvTranspose), inputs=[data])
    assert sum(n.inputs[1].type.size for n in result.nodes if isinstance(n.op, Conv)) == 2 * 9 * 3


def test_an_activation_joins_the_convolution_that_a_transposed_one_becomes():
    def build(b, x):
        return b.add(Clamp(0.0), layer(b, ConvTranspose(window(2, 2, stride=2)), x, 2))

    result = lowered(traced(build, tensor(1, 4, 4, 3)), all_but(ConvTranspose))
    assert [node.op.name for node in result.nodes[:2]] == ["Conv", "Clamp"]


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT32])
@pytest.mark.parametrize(
    ("op", "x", "weight"),
    [
        (Linear(), (2, 3, 4), (6, 4)),
        (Linear(), (4,), (6, 4)),
        (Conv(window(3, 2, stride=2, dilation=2, padding=1), 2), (2, 6, 5, 4), (6, 3, 2, 2)),
        (ConvTranspose(window(3, stride=2, padding=1), 2), (2, 5, 4), (6, 3, 2)),
        (ConvTranspose(window(1, stride=2)), (2, 5, 4), (6, 1, 4)),
    ],
)
def test_weights_that_are_no_constants(op, x, weight, dtype):
    inputs = [tensor(*shape, dtype=dtype) for shape in (x, weight, weight[:1])]
    lowered(applied(op, *inputs), all_but(Weighted))


@pytest.mark.parametrize(
    ("op", "parameters"), [(Linear(), [weights(4, 4)]), (LayerNorm(1e-5), [weights(4)])]
)
def test_a_bias_that_is_no_constant_leaves_the_layer_whole(op, parameters):
    def takes(node):
        return node.op != op or node.inputs[2].data is not None

    graph = traced(lambda b, x, bias: b.add(op, x, *parameters, bias), tensor(3, 4), tensor(4))
    assert kinds(lowered(graph, takes))[op.name] == 1


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (MaxPool(window(3, 2, stride=2, padding=1)), DType.INT64),
        (AveragePool(window(3, 2, stride=2, padding=1), ((0, 0), (1, 1))), DType.FLOAT64),
        (Resize(Interpolation.NEAREST, (10, 18), (0.5, 1 / 3), False), DType.UINT8),
        (Resize(Interpolation.NEAREST, (7, 4), (5 / 7, 1.5), True), DType.INT8),
        (Resize(Interpolation.LINEAR, (7, 4), (5 / 7, 1.5), True), DType.FLOAT32),
        (Resize(Interpolation.LINEAR, (9, 6), (0.5, 1.0), False), DType.FLOAT16),
        (Cast(DType.BOOL), DType.INT8),
    ],
)
def test_operators_of_one_input(op, dtype):
    lowered(applied(op, tensor(2, 5, 6, 3, dtype=dtype)), lambda node: node.op != op)


def test_float16_goes_through_float32_with_its_weights_folded():
    graph = traced(lambda b, x: layer(b, Linear(), x, 3), tensor(2, 4, dtype=DType.FLOAT16))
    result = lowered(graph, lambda n: isinstance(n.op, Cast) or n.output.dtype is DType.FLOAT32)
    assert kinds(result) == {"Cast": 2, "Linear": 1}


def test_softmax_moves_to_the_last_axis():
    result = lowered(applied(Softmax(0), tensor(2, 3, 4)), lambda node: node.op != Softmax(0))
    assert kinds(result) == {"Transpose": 2, "Softmax": 1}


def test_group_norm_without_reductions():
    graph = applied(GroupNorm(2, 1e-5), tensor(2, 3, 2, 6), tensor(6), tensor(6))
    lowered(graph, all_but(GroupNorm, Reduce))


def test_put_as_scatter():
    op, indices = Put(1, combine=Combine.ADD), constant([[2, 0], [2, 1]])
    graph = traced(lambda b, x, y: b.add(op, x, indices, y), tensor(2, 3, 4), tensor(2, 2, 2, 4))
    lowered(graph, all_but(Put))


def test_attention_on_a_target_without_float32():
    shapes = [(1, 4, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), (1, 1, 3, 5)]
    graph = applied(Attention(0.3), *(tensor(*shape, dtype=DType.FLOAT16) for shape in shapes))
    inputs = [random_array(np.random.default_rng(0), x.type) for x in graph.inputs]
    inputs[3][0, 0, 1] = inputs[3][0, 0, 2, :2] = -math.inf

    def takes(node):
        return all_but(Attention)(node) and node.output.dtype is not DType.FLOAT32

    lowered(graph, takes, inputs=inputs, tolerance=3e-3)


@pytest.mark.parametrize("name", ["gelu", "erf", "trunc", "expm1", "log1p", "log2", "log10"])
def test_functions_on_a_target_without_float32(name):
    op = Unary(UnaryFunction(name))

    def takes(node):
        return node.op != op and node.output.dtype is not DType.FLOAT32

    data = np.array([*np.linspace(-7, 7, 57), 1e-3, np.inf, np.nan], np.float16)
    graph = applied(op, tensor(len(data), dtype=DType.FLOAT16))
    lowered(graph, takes, inputs=[data], tolerance=1e-3)


def test_empty_tensors_reach_no_kernel():
    def build(b, x, empty):
        return [
            b.add(Concat(1), x, empty, x),
            b.add(Pad(((0, 0), (1, 1)), 2.0), empty),
            c.reduce(b, Reduction.PROD, empty, [1]),
            b.add(MatMul(), empty, c.transpose(b, empty, (1, 0))),
            c.add(b, empty, 1.0),
        ]

    def takes(node):
        return all(value.type.size for value in node.inputs)

    lowered(traced(build, tensor(2, 3), tensor(2, 0)), takes)


def test_fewer_axes_keep_the_results_of_random_graphs():
    def takes(node):
        return isinstance(node.op, Reshape) or node.outputs[0].rank <= 3

    before = after = 0
    for seed in range(150):
        graph = random_graph(seed, DType.INT32)
        result = lower(graph, takes)
        assert_same(graph, result)
        before += sum(not takes(node) for node in graph.nodes)
        after += sum(not takes(node) for node in result.nodes)
    assert after < before / 2


@pytest.mark.parametrize("order", [(0, 1, 4, 2, 5, 3), (5, 4, 3, 2, 1, 0), (1, 3, 5, 0, 2, 4)])
def test_any_transpose_runs_on_four_axes(order):
    def takes(node):
        return isinstance(node.op, Reshape) or node.output.rank <= 4

    lowered(traced(lambda b, x: c.transpose(b, x, order), tensor(2, 3, 4, 2, 3, 2)), takes)
