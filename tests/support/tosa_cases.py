"""Every operator in the forms that TOSA treats differently, as small graphs that can be joined."""

import itertools
import math

import numpy as np

from tests.support.random_graphs import CODES, layer, random_array, tensor, traced, weights, window
from tinsmith import targets
from tinsmith.backends import offload
from tinsmith.backends.accelerator import AcceleratorOptions
from tinsmith.ir import Builder, DType, Interpreter, Quantization, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison
from tinsmith.ops.indexing import Gather, Put, Take
from tinsmith.ops.movement import Pad
from tinsmith.ops.normalization import Attention, GroupNorm, LayerNorm, Softmax
from tinsmith.ops.pooling import AveragePool, Interpolation, MaxPool, Resize
from tinsmith.ops.quantized.binary import QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.normalization import QuantizedLayerNorm, QuantizedSoftmax
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedResize, QuantizedSum
from tinsmith.ops.quantized.primitives import Rescale, Table
from tinsmith.ops.reduction import ArgReduce, Reduction, Scan

INT32 = DType.INT32


def compiled(graph, target="tosa", **options):
    return offload.compile_graph(graph, targets.find(target), AcceleratorOptions(**options))


def activation(dtype, *shape):
    quantization = {DType.INT8: CODES, DType.INT16: Quantization((0.001,))}.get(dtype)
    return tensor(*shape, dtype=dtype, quantization=quantization)


def random_inputs(graph, seed=0):
    generator = np.random.default_rng(seed)
    arrays = [random_array(generator, value.type) for value in graph.inputs]
    return [array >> 24 if array.dtype == np.int32 else array for array in arrays]


def joined(graphs):
    b, inputs, outputs = Builder(), [], []
    for graph in graphs:
        inputs += graph.inputs
        outputs += b.inline(graph, *graph.inputs)
    return b.finish(inputs, outputs)


def assert_runs_as_interpreted(executable, graph, inputs=None, names=(), tolerance=2e-5):
    """Integers must be equal. `names` are those of the outputs."""
    inputs = random_inputs(graph) if inputs is None else inputs
    results = zip(executable.run(inputs), Interpreter(graph).run(inputs), strict=True)
    for (actual, expected), name in itertools.zip_longest(results, names, fillvalue=""):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name)


def _weighted(op, outputs=6):
    return lambda b, x: layer(b, op, x, outputs)


def _applied(op, *constants):
    return lambda b, *inputs: b.add(op, *inputs, *constants)


def _rescale(scale, x, is_sum=False):
    is_wide = is_sum and x.dtype is DType.INT16
    return Rescale.by([scale], x.type, DType.INT64 if is_wide else INT32)


def _nearest(*factors):
    def resize(b, x):
        extents = tuple(n * factor for n, factor in zip(x.shape[1:], factors, strict=False))
        steps = tuple(1 / factor for factor in factors)
        return b.add(Resize(Interpolation.NEAREST, extents, steps, True), x)

    return resize


def _matmul(b, x, y):
    product = b.add(MatMul(), x, y)
    return product if x.dtype.is_float else b.add(_rescale(1 / x.dtype.limits[1], x, True), product)


def _table(b, x):
    if x.dtype is DType.INT8:
        return b.add(Table(), x, constant(weights(256, dtype=x.dtype).data, None, CODES))
    entries = constant(weights(513, dtype=x.dtype).data >> 2)
    return b.add(_rescale(1 / 300, x), b.add(Table(), x, entries))


def _layer_norm(b, x):
    parameters = [constant(weights(4, dtype=DType.INT8).data, INT32)] * 2
    return b.add(QuantizedLayerNorm(1e-5, _rescale(1e-4, x)), x, *parameters)


IMAGE, ROW, VOLUME, TOKENS = (2, 7, 8, 4), (2, 9, 4), (1, 4, 5, 6, 2), (2, 3, 5, 4)
INDICES = constant([[3, 0], [1, 1]], INT32)

# Each is a function of a builder and of its inputs, and then the shapes of those.
ANY_TYPE = {
    "conv": (_weighted(Conv(window(3, 3, padding=1))), IMAGE),
    "conv with rows that no window uses": (_weighted(Conv(window(2, 3, stride=3))), IMAGE),
    "conv with spare padding": (_weighted(Conv(window(3, 3, stride=2, padding=1))), IMAGE),
    "conv of only padding": (_weighted(Conv(window(1, stride=3, padding=1))), (1, 1, 4)),
    "conv of patches": (_weighted(Conv(window(4, 4, stride=4))), IMAGE),
    "conv with a long stride": (_weighted(Conv(window(6, 3, stride=5, padding=2))), IMAGE),
    "conv with dilation": (_weighted(Conv(window(2, 3, dilation=3, padding=2))), IMAGE),
    "conv over one axis": (_weighted(Conv(window(4, stride=2))), ROW),
    "conv over three axes": (_weighted(Conv(window(2, 3, 2, stride=2, padding=1))), VOLUME),
    "conv with groups": (_weighted(Conv(window(3, 3, stride=2), 2)), IMAGE),
    "depthwise": (_weighted(Conv(window(3, 2, padding=1), 4), 8), IMAGE),
    "depthwise with a long stride": (_weighted(Conv(window(3, 3, stride=4), 4), 4), IMAGE),
    "transposed": (_weighted(ConvTranspose(window(4, 3, stride=2, padding=1))), IMAGE),
    "transposed by 3": (_weighted(ConvTranspose(window(4, stride=3, padding=1))), ROW),
    "transposed with groups": (_weighted(ConvTranspose(window(2, 2, stride=2), 2)), IMAGE),
    "linear": (_weighted(Linear()), TOKENS),
    "linear of a vector": (_weighted(Linear()), (5,)),
    "matmul": (_matmul, (2, 1, 5, 4), (1, 3, 4, 2)),
    "matmul with one matrix": (_matmul, TOKENS, (1, 1, 4, 2)),
    "max pool": (_applied(MaxPool(window(3, 3, stride=2, padding=1))), IMAGE),
    "max pool with a long stride": (_applied(MaxPool(window(2, stride=4))), ROW),
    "max pool with dilation": (_applied(MaxPool(window(2, 2, dilation=2, padding=1))), IMAGE),
    "max pool over three axes": (_applied(MaxPool(window(2, 2, 2, stride=2))), VOLUME),
    "enlarge by 2 and 4": (_nearest(2, 4), IMAGE),
    "enlarge by 3": (_nearest(3), ROW),
    "shrink": (_applied(Resize(Interpolation.NEAREST, (3, 5), (2.3, 1.6), False)), IMAGE),
    "transpose": (lambda b, x: c.transpose(b, x, (4, 2, 0, 1, 3)), VOLUME),
    "transpose of rank 7": (lambda b, x: _through_rank_7(b, x), (2, 2, 2, 2, 2, 2)),
    "reshape to a scalar": (lambda b, x: c.reshape(b, x, ()), (1, 1)),
    "broadcast": (lambda b, x: c.broadcast(b, x, (3, 2, 4)), (1, 2, 1)),
    "slice": (lambda b, x: c.narrow(b, x, 2, 1, 3, 3), IMAGE),
    "slice backwards": (lambda b, x: c.narrow(b, x, 1, 5, 3, -2), IMAGE),
    "reverse the channels": (lambda b, x: c.narrow(b, x, 3, 3, 4, -1), IMAGE),
    "concat of many": (lambda b, x, y: c.concat(b, [x, y] * 40, 0), (1, 2), (2, 2)),
    "pad": (_applied(Pad(((0, 0), (1, 2), (3, 0)), 5)), ROW),
    "clamp": (_applied(Clamp(0)), ROW),
    "take": (_applied(Take(1), INDICES), ROW),
    "gather": (_applied(Gather(0), INDICES), (4, 2)),
    "put": (lambda b, x, y: b.add(Put(1), x, constant([4, 2], INT32), y), ROW, (2, 2, 4)),
    "largest": (lambda b, x: c.reduce(b, Reduction.MAX, x, (1, 3)), IMAGE),
    "argmax": (_applied(ArgReduce(2, True, INT32)), ROW),
    "argmin": (_applied(ArgReduce(1, False, INT32)), ROW),
}

FLOAT = {
    "average": (_applied(AveragePool(window(3, padding=1), ((1, 1),))), ROW),
    "average of only padding": (_applied(AveragePool(window(1, padding=1), ((1, 1),))), ROW),
    "average of a volume": (_applied(AveragePool(window(2, 2, 2), ((0, 0),) * 3, 3)), VOLUME),
    "blend": (_applied(Resize(Interpolation.LINEAR, (9, 5), (0.77, 1.6), True)), IMAGE),
    "mean": (lambda b, x: c.reduce(b, Reduction.MEAN, x, (0, 2)), ROW),
    "product": (lambda b, x: c.reduce(b, Reduction.PROD, x, (2,)), ROW),
    "running sum": (_applied(Scan(Reduction.SUM, 1)), ROW),
    "scalars": (c.div, (), ()),
    "log softmax": (_applied(Softmax(1, log=True)), ROW),
    "layer norm": (_applied(LayerNorm(1e-5)), ROW, (4,), (4,)),
    "group norm": (_applied(GroupNorm(2, 1e-5)), IMAGE, (4,), (4,)),
    "attention": (_applied(Attention(0.5)), TOKENS, TOKENS, TOKENS, (1, 1, 5, 5)),
    "weights that are inputs": (_applied(Conv(window(2), 4)), ROW, (8, 2, 1), (8,)),
}

QUANTIZED = {
    "subtract": (
        lambda b, x, y: b.add(QuantizedAdd((12345, -9999), 14, x.dtype, x.type.quantization), x, y),
        IMAGE,
        IMAGE,
    ),
    "multiply": (
        lambda b, x, y: b.add(QuantizedMultiply(_rescale(1 / x.dtype.limits[1], x)), x, y),
        IMAGE,
        (2, 1, 1, 4),
    ),
    "table": (_table, ROW),
    "mean of pixels": (lambda b, x: b.add(QuantizedSum((1, 2), _rescale(0.02, x)), x), IMAGE),
    "mean of channels": (lambda b, x: b.add(QuantizedSum((2,), _rescale(0.25, x)), x), ROW),
    "average": (
        lambda b, x: b.add(QuantizedAveragePool(window(3, stride=4), _rescale(0.3, x)), x),
        ROW,
    ),
    "blend": (_applied(QuantizedResize((9, 5), (0.77, 1.6), True)), IMAGE),
    "softmax": (lambda b, x: b.add(QuantizedSoftmax(1, x.dtype, x.type.quantization), x), ROW),
    "layer norm": (_layer_norm, ROW),
}


def _through_rank_7(b, x):
    moved = c.transpose(b, c.reshape(b, x, (1, *x.shape)), (0, 3, 4, 1, 2, 6, 5))
    return c.reshape(b, moved, (math.prod(x.shape),))


def _by_constant(function):
    return lambda b, x: c.concat(b, [c.binary(b, function, x, y) for y in (3, -5)], 0)


INTEGER = {
    **{
        name: (_by_constant(BinaryFunction(name)), (2, 9))
        for name in ("add", "mul", "max", "div", "floor_div", "fmod", "remainder", "and", "xor")
    },
    "shift left": (lambda b, x: c.binary(b, BinaryFunction.SHIFT_LEFT, x, 2), ROW),
    "shift right": (lambda b, x: c.binary(b, BinaryFunction.SHIFT_RIGHT, x, 2), ROW),
    "clamp": (_applied(Clamp(-5, 9)), ROW),
    "choose": (lambda b, x: c.select(b, c.compare(b, Comparison.LESS, x, 3), x, 7), ROW),
    "any": (
        lambda b, x: c.reduce(b, Reduction.MAX, c.compare(b, Comparison.LESS, x, -99), [1]),
        ROW,
    ),
    "sum": (lambda b, x: c.reduce(b, Reduction.SUM, x, [1]), ROW),
    "least": (lambda b, x: c.reduce(b, Reduction.MIN, x, [1]), ROW),
    "narrow": (lambda b, x: c.cast(b, c.mul(b, c.cast(b, x, INT32), 99), DType.INT8), ROW),
}


def graphs(dtype, is_plain=False):
    """By name, the cases that are defined on floats, on codes or on plain integers."""
    table = INTEGER if is_plain else ANY_TYPE | (FLOAT if dtype.is_float else QUANTIZED)
    make = (lambda *shape: tensor(*shape, dtype=dtype)) if is_plain else None
    return {
        name: traced(function, *(make(*s) if make else activation(dtype, *s) for s in shapes))
        for name, (function, *shapes) in table.items()
    }
