import numpy as np
import pytest

from tests.support.random_graphs import CODES, assert_same, layer, tensor, traced, window
from tinsmith.ir import DType
from tinsmith.ops.contraction import Conv
from tinsmith.passes.prune import prune


def separable(padding_between, last_padding, shared=False, **type_):
    """Three layers. Of the 12 channels between them, 0 to 3 have zero filters, 0 and 1 no bias
    either, and the last layer ignores 4 and 5."""

    def build(b, x):
        first = layer(b, Conv(window(1, 1)), x, 12)
        middle = layer(b, Conv(window(3, 3, padding=padding_between), 12), first, 12)
        last = layer(b, Conv(window(3, 3, padding=last_padding)), middle, 5)
        return [last, first][: 1 + shared]

    graph = traced(build, tensor(1, 7, 7, 3, **type_))
    first, middle, last = (node.inputs for node in graph.nodes if isinstance(node.op, Conv))
    first[1].data[:4] = last[1].data[..., 4:6] = 0
    first[2].data[:4] = [0, 0, 9000, -7000]
    middle[2].data[:2] = 0
    return graph


def widths(graph):
    return [node.output.shape[-1] for node in graph.nodes if isinstance(node.op, Conv)]


QUANTIZED = {"dtype": DType.INT8, "quantization": CODES}


@pytest.mark.parametrize(
    ("paddings", "multiple", "kept"),
    [((0, 0), 1, 6), ((1, 0), 1, 8), ((0, 1), 1, 8), ((0, 0), 4, 8)],
)
def test_constant_and_ignored_channels_go_unless_padding_tells_them_apart(paddings, multiple, kept):
    graph = separable(*paddings, **QUANTIZED)
    pruned = prune(graph, multiple)
    assert widths(pruned) == [kept, kept, 5]
    assert_same(graph, pruned)


def test_channels_that_something_else_reads_stay():
    assert widths(prune(separable(0, 0, shared=True, **QUANTIZED))) == [12, 12, 5]


def test_floats_keep_their_channels_and_so_their_nan():
    graph = separable(0, 0)
    assert widths(prune(graph)) == [12, 12, 5]
    assert_same(graph, prune(graph), [np.full((1, 7, 7, 3), np.inf, np.float32)])
