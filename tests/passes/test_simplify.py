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
from tinsmith.errors import InputError
from tinsmith.ir import DType, Interpreter, constant, rewrite
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul
from tinsmith.ops.elementwise import BinaryFunction, Clamp, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Pad
from tinsmith.ops.normalization import Attention, Softmax
from tinsmith.ops.pooling import AveragePool
from tinsmith.ops.reduction import Reduction
from tinsmith.ops.window import Window
from tinsmith.passes.layout import lay_out
from tinsmith.passes.simplify import CLEANUP, simplify
from tinsmith.passes.simplify.sharing import share

EDGES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, -4, -1.5, 0.3, 2, 7], np.float32)


def simplified(build, *inputs, **options):
    graph = traced(build, *inputs)
    result = simplify(graph)
    assert_same(graph, result, **options)
    return result


def unary(b, name, x):
    return c.unary(b, UnaryFunction(name), x)


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8])
@pytest.mark.parametrize(
    "step", [share, lambda g: rewrite(g, CLEANUP), lambda g: lay_out(g, CLEANUP), simplify]
)
def test_random_graphs_keep_their_results(step, dtype):
    for seed in range(120):
        graph = random_graph(seed, dtype, steps=8 + seed % 16)
        assert_same(graph, step(graph))


def test_a_large_broadcast_is_never_stored():
    def build(b, x):
        ones = c.broadcast(b, constant(1.0, DType.FLOAT32), (600, 600))
        ramp = constant(np.arange(600), DType.FLOAT32)
        table = c.mul(b, c.reshape(b, ramp, (600, 1)), ramp)
        return c.transpose(b, c.mul(b, ones, 3.0), (1, 0)), c.add(b, x, table)

    assert sum(x.type.size for x in simplified(build, tensor(1, 1)).constants) <= 1201


def test_broadcast_weights_are_stored():
    def build(b, x):
        blur = c.broadcast(b, weights(1, 3, 1), (4, 3, 1))
        return b.add(Conv(window(3), 4), x, blur, c.broadcast(b, weights(1), (4,)))

    assert kinds(simplified(build, tensor(1, 5, 4))) == {"Conv": 1}


@pytest.mark.parametrize(
    "failing",
    [lambda b: c.div(b, constant([1]), 0), lambda b: b.add(Take(0), constant([1]), constant([1]))],
)
def test_a_constant_that_fails_is_left_for_run_time(failing):
    with pytest.raises(InputError):
        Interpreter(simplify(traced(failing))).run([])


def test_identities_and_repeats_go():
    def build(b, x):
        same = c.cast(b, c.cast(b, c.sub(b, c.mul(b, 1.0, x), 0.0), DType.FLOAT64), x.dtype)
        return c.add(b, c.mul(b, same, weights(3)), c.mul(b, x, weights(3)))

    assert kinds(simplified(build, tensor(3))) == {"Binary": 2}


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: c.mul(b, x, 0.0),
        lambda b, x: c.sub(b, x, x),
        lambda b, x: c.div(b, 1.0, c.add(b, x, 0.0)),
        lambda b, x: c.cast(b, c.cast(b, x, DType.INT8), x.dtype),
        lambda b, x: c.binary(b, BinaryFunction.MAX, x, math.nan),
        lambda b, x: b.add(Clamp(3.0, 5.0), c.binary(b, BinaryFunction.MIN, 1.0, x)),
        lambda b, x: [c.div(b, 1.0, b.add(Pad(((1, 0),), zero), x)) for zero in (0.0, -0.0)],
    ],
)
def test_what_only_looks_like_an_identity_stays(build):
    simplified(build, tensor(len(EDGES)), inputs=[EDGES])


@pytest.mark.parametrize("op", [Conv(window(3), 2), ConvTranspose(window(2, stride=2)), Linear()])
def test_batch_norm_folds_into_the_layer(op):
    def build(b, x):
        y = c.sub(b, layer(b, op, x, 6), weights(6))
        return c.add(b, weights(1, 6), c.mul(b, c.div(b, y, 3.0), weights(1, 1, 6)))

    assert kinds(simplified(build, tensor(2, 5, 4))) == {op.name: 1}


def test_batch_norm_folds_into_each_layer_of_a_concatenation():
    def build(b, x):
        y = c.concat(b, [layer(b, Linear(), x, outputs) for outputs in (2, 4)], 1)
        return c.sub(b, c.mul(b, y, weights(1, 6)), weights(1, 6))

    assert kinds(simplified(build, tensor(3, 4))) == {"Linear": 2, "Concat": 1}


def test_a_pool_of_one_channel_takes_its_last_axis_as_channels():
    pool = AveragePool(
        Window((3, 1, 1), (1,) * 3, (1,) * 3, ((1, 1), (0, 0), (0, 0))), ((0, 0),) * 3
    )
    graph = simplified(lambda b, x: b.add(pool, x), tensor(2, 5, 3, 4, 1))
    assert [n.output.shape for n in graph.nodes if isinstance(n.op, AveragePool)] == [(2, 5, 3, 4)]


def test_a_layer_with_another_reader_is_not_computed_twice():
    def build(b, x):
        y = c.transpose(b, layer(b, Linear(), x, 6), (1, 0))
        return y, c.mul(b, y, weights(6, 1))

    assert kinds(simplified(build, tensor(2, 4)))["Linear"] == 1


def test_a_scale_that_is_not_finite_is_not_folded():
    simplified(lambda b, x: c.mul(b, layer(b, Linear(), x, 6), math.inf), tensor(2, 4))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("type_", [{}, {"dtype": DType.INT8, "quantization": CODES}])
@pytest.mark.parametrize("is_zero", [True, False])
def test_only_zero_padding_folds_into_a_convolution(channels, type_, is_zero):
    def build(b, x):
        fill = x.type.zero_point + (not is_zero)
        padded = b.add(Pad(((0, 0), (0, 0), (0, 1), (2, 1)), fill), x)
        return layer(b, Conv(window(3, 3, padding=1)), c.move_axis(b, padded, 1, -1), 2)

    assert kinds(simplified(build, tensor(1, channels, 4, 5, **type_)))["Pad"] == (not is_zero)


def test_a_product_with_a_constant_becomes_a_linear_layer():
    def build(b, x):
        return c.add(b, b.add(MatMul(), x, c.transpose(b, weights(3, 4), (1, 0))), weights(3))

    assert kinds(simplified(build, tensor(2, 4))) == {"Linear": 1}


def relu6_of_shifted(b, x, shift=3.0):
    return b.add(Clamp(0.0, 6.0), c.add(b, x, shift))


def gelu(b, x, root=2**0.5):
    return c.mul(b, c.mul(b, x, 0.5), c.add(b, 1.0, unary(b, "erf", c.div(b, x, root))))


def gelu_tanh(b, x):
    cubic = c.add(b, x, c.mul(b, 0.044715, c.binary(b, BinaryFunction.POW, x, 3.0)))
    gate = c.add(b, unary(b, "tanh", c.mul(b, math.sqrt(2 / math.pi), cubic)), 1.0)
    return c.mul(b, 0.5, c.mul(b, x, gate))


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("silu", lambda b, x: c.mul(b, unary(b, "sigmoid", x), x)),
        ("hardsigmoid", lambda b, x: c.div(b, relu6_of_shifted(b, x), 6.0)),
        ("hardswish", lambda b, x: c.div(b, c.mul(b, x, relu6_of_shifted(b, x)), 6.0)),
        ("hardswish", lambda b, x: c.mul(b, x, c.mul(b, relu6_of_shifted(b, x), 1 / 6))),
        ("gelu", gelu),
        ("gelu_tanh", gelu_tanh),
        (None, lambda b, x: gelu(b, x, root=1.41)),
        (None, lambda b, x: c.div(b, relu6_of_shifted(b, x, 2.0), 6.0)),
    ],
)
def test_spelled_out_activations(name, build):
    result = simplified(build, tensor(len(EDGES)), inputs=[EDGES])
    assert (result.nodes[0].op.function.value if len(result.nodes) == 1 else None) == name


@pytest.mark.parametrize(("centered", "name"), [(False, "RmsNorm"), (True, "LayerNorm")])
def test_spelled_out_norms(centered, name):
    def build(b, x):
        def deviation():
            return c.sub(b, x, c.reduce(b, Reduction.MEAN, x, [-1])) if centered else x

        squares = c.binary(b, BinaryFunction.POW, deviation(), 2.0)
        power = c.add(b, c.reduce(b, Reduction.MEAN, squares, [-1]), 1e-2)
        if not centered:
            return c.mul(b, weights(8), c.mul(b, x, unary(b, "rsqrt", power)))
        standard = c.div(b, deviation(), unary(b, "sqrt", power))
        return c.add(b, c.mul(b, weights(8), standard), weights(1, 8))

    assert kinds(simplified(build, tensor(3, 8))) == {name: 1}


@pytest.mark.parametrize("batch", [(), (2,), (2, 3)])
def test_spelled_out_attention_keeps_the_nan_of_a_blind_query(batch):
    def build(b, q, k, v, mask):
        scores = c.div(b, b.add(MatMul(), q, c.move_axis(b, k, -1, -2)), 2.0)
        return b.add(MatMul(), b.add(Softmax(q.rank - 1), c.add(b, scores, mask)), v)

    inputs = [*(tensor(*batch, *shape) for shape in ((3, 4), (5, 4), (5, 6))), tensor(3, 5)]
    arrays = [random_array(np.random.default_rng(0), x.type) for x in inputs]
    arrays[3][0] = arrays[3][1, 2:] = -np.inf
    found = kinds(simplified(build, *inputs, inputs=arrays))
    assert (found["Attention"], found["MatMul"], found["Transpose"]) == (1, 0, 0)


def test_attention_loses_a_zero_mask_and_repeated_heads():
    def build(b, q, k, v):
        def repeated(x):
            copies = c.broadcast(b, c.reshape(b, x, (1, 2, 1, 5, 4)), (1, 2, 3, 5, 4))
            return c.reshape(b, copies, (1, 6, 5, 4))

        mask = c.broadcast(b, c.scalar(0, q), (1, 6, 3, 5))
        return b.add(Attention(0.5), q, repeated(k), repeated(v), mask)

    result = simplified(build, tensor(1, 6, 3, 4), tensor(1, 2, 5, 4), tensor(1, 2, 5, 4))
    assert [node.inputs for node in result.nodes] == [result.inputs]
