"""Blocks of well-known networks, built as the importer builds them: channels first."""

import pytest

from tests.support.random_graphs import (
    CODES,
    assert_same,
    kinds,
    layer,
    tensor,
    traced,
    weights,
    window,
)
from tinsmith.ir import DType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Pad, Transpose
from tinsmith.ops.normalization import LayerNorm, Softmax
from tinsmith.ops.quantized.primitives import Rescale, Table
from tinsmith.ops.reduction import Reduction
from tinsmith.passes.simplify import simplify


def conv(b, x, outputs=8, size=3):
    op = Conv(window(*[size] * (x.rank - 2), padding=size // 2))
    return c.move_axis(b, layer(b, op, c.move_axis(b, x, 1, -1), outputs), -1, 1)


def relu(b, x):
    return b.add(Clamp(0), x)


def residual(b, x):
    return relu(b, c.add(b, x, c.mul(b, conv(b, relu(b, conv(b, x))), weights(8, 1, 1))))


def squeeze_and_excite(b, x):
    pooled = c.reshape(b, c.reduce(b, Reduction.MEAN, x, [2, 3]), x.shape[:2])
    gate = c.unary(b, UnaryFunction.SIGMOID, layer(b, Linear(), pooled, 8))
    return c.mul(b, x, c.reshape(b, gate, (*gate.shape, 1, 1)))


def spatial_gate(b, x):
    maps = [c.reduce(b, reduction, x, [1]) for reduction in (Reduction.MEAN, Reduction.MAX)]
    return c.mul(b, x, conv(b, c.concat(b, maps, 1), 1))


def convnext(b, x):
    y = b.add(LayerNorm(1e-5), c.move_axis(b, conv(b, x), 1, -1), weights(8), weights(8))
    return c.add(b, x, c.move_axis(b, layer(b, Linear(), y, 8), -1, 1))


def unet(b, x):
    smaller = conv(b, c.narrow(b, x, 2, 1, 2, 2))
    grown = b.add(Take(2), smaller, constant([0, 0, 1]))
    padded = b.add(Pad(((0, 0), (0, 0), (1, 0), (0, 0)), 1.0), grown)
    return b.add(Softmax(1), c.concat(b, [x, padded], 1))


def tokens(b, x):
    rows = c.move_axis(b, c.reshape(b, x, (2, 8, 24)), 1, 2)
    return c.reshape(b, c.move_axis(b, layer(b, Linear(), rows, 8), 2, 1), x.shape)


def channel_shuffle(b, x):
    mixed = c.reshape(b, c.move_axis(b, c.reshape(b, x, (2, 2, 4, 4, 6)), 1, 2), x.shape)
    kept, changed = (c.narrow(b, mixed, 1, start, 4) for start in (0, 4))
    return c.concat(b, [kept, conv(b, changed, 4)], 1)


def pixel_shuffle(b, x):
    moved = c.transpose(b, c.reshape(b, x, (2, 2, 2, 2, 4, 6)), (0, 1, 4, 2, 5, 3))
    return relu(b, c.reshape(b, moved, (2, 2, 8, 12)))


def simplified(build, x):
    graph = traced(build, x)
    result = simplify(graph)
    assert_same(graph, result)
    return result


@pytest.mark.parametrize(
    ("block", "shuffles"),
    [
        *(
            (block, 0)
            for block in (residual, squeeze_and_excite, spatial_gate, convnext, unet, tokens)
        ),
        (channel_shuffle, 1),
        (pixel_shuffle, 1),
    ],
)
def test_only_the_edges_and_true_shuffles_keep_a_transpose(block, shuffles):
    result = simplified(lambda b, x: conv(b, block(b, conv(b, x))), tensor(2, 3, 4, 6))
    assert kinds(result)["Transpose"] == 2 + shuffles


def test_a_residual_from_the_input_takes_the_convolutions_layout():
    result = simplified(lambda b, x: residual(b, residual(b, x)), tensor(2, 8, 4, 6))
    assert kinds(result)["Transpose"] == 2


@pytest.mark.parametrize("type_", [{}, {"dtype": DType.INT8, "quantization": CODES}])
def test_a_flatten_moves_into_the_weights(type_):
    def build(b, x):
        return layer(b, Linear(), c.reshape(b, relu(b, conv(b, x)), (2, 8 * 24)), 5)

    assert kinds(simplified(build, tensor(2, 3, 4, 6, **type_)))["Transpose"] == 1


def test_a_table_moves_and_a_rescale_per_channel_stays():
    def build(b, x):
        table = constant(weights(256, dtype=DType.INT8).data, None, CODES)
        y = b.add(Table(), c.transpose(b, x, (1, 0)), table)
        return b.add(Rescale.by([0.3, 0.5, 0.7], x.type), y)

    result = simplified(build, tensor(3, 3, dtype=DType.INT8, quantization=CODES))
    assert [node.op.name for node in result.nodes] == ["Table", "Transpose", "Rescale"]


def test_elementwise_operators_sit_on_their_producer():
    def build(b, x):
        heads = c.reshape(b, layer(b, Linear(), x, 8), (6, 2, 4))
        return relu(b, c.add(b, c.transpose(b, heads, (1, 0, 2)), c.reshape(b, x, (1, 6, 4))))

    def mixed(b, x):
        return relu(
            b, c.add(b, c.reshape(b, layer(b, Linear(), x, 4), (6, 4)), c.reshape(b, x, (6, 4)))
        )

    assert [node.op.name for node in simplified(build, tensor(6, 4)).nodes][-1] == "Transpose"
    names = [node.op.name for node in simplified(mixed, tensor(2, 3, 4)).nodes]
    assert names == ["Linear", "Binary", "Clamp", "Reshape"]


def test_a_transpose_that_moves_nothing_is_a_reshape():
    result = simplified(lambda b, x: b.add(Transpose((0, 2, 3, 1)), x), tensor(2, 1, 4, 6))
    assert kinds(result) == {"Reshape": 1}
