"""Random graphs, and a check that a pass keeps what a graph computes."""

import math
from collections import Counter

import numpy as np

from tinsmith.ir import (
    Builder,
    DType,
    Interpreter,
    Quantization,
    TensorType,
    Value,
    constant,
    to_text,
)
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, MatMul, sum_type
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Pad, replace_extent
from tinsmith.ops.normalization import Softmax
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.ops.reduction import Reduction, Scan, TopK
from tinsmith.ops.window import Window


def tensor(*shape, dtype=DType.FLOAT32, quantization=None):
    return Value(TensorType(dtype, shape, quantization))


def random_array(generator, type_):
    if type_.dtype.is_float:
        return np.asarray(generator.normal(size=type_.shape), type_.dtype.numpy)
    low, high = type_.dtype.limits
    return generator.integers(low, high, type_.shape, type_.dtype.numpy, endpoint=True)


def weights(*shape, dtype=DType.FLOAT32):
    return constant(random_array(np.random.default_rng(shape), TensorType(dtype, shape)))


def traced(function, *inputs):
    """The graph of `function(builder, *inputs)`."""
    b = Builder()
    outputs = function(b, *inputs)
    return b.finish(inputs, [outputs] if isinstance(outputs, Value) else outputs)


def kinds(graph):
    return Counter(node.op.name for node in graph.nodes)


def assert_same(before, after, inputs=None, tolerance=1e-4):
    """Integers, NaN and infinities must be equal, and other floats close."""
    if inputs is None:
        generator = np.random.default_rng(0)
        inputs = [random_array(generator, value.type) for value in before.inputs]
    assert [x.type for x in before.outputs] == [x.type for x in after.outputs]
    runs = (Interpreter(graph).run(inputs) for graph in (before, after))
    for expected, found in zip(*runs, strict=True):
        if expected.dtype.kind == "f":
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            same = np.allclose(found, expected, 0, tolerance * largest, equal_nan=True)
        else:
            same = np.array_equal(found, expected)
        assert same, f"{to_text(before)}\nbecame\n{to_text(after)}"


def window(*size, stride=1, dilation=1, padding=0):
    rank = len(size)
    return Window(size, (stride,) * rank, (dilation,) * rank, ((padding, padding),) * rank)


CODES = Quantization((0.05,), -3)


def layer(b, op, x, outputs):
    """A convolution or a linear layer with random weights. On codes, its Rescale follows."""
    inner = (*op.window.size, x.shape[-1] // op.groups) if hasattr(op, "window") else x.shape[-1:]
    if x.type.quantization is None:
        parameters = weights(outputs, *inner, dtype=x.dtype), weights(outputs, dtype=x.dtype)
        return b.add(op, x, *parameters)
    scales = np.linspace(1, 2, outputs) / 150 / math.sqrt(math.prod(inner))
    codes = np.maximum(weights(outputs, *inner, dtype=DType.INT8).data, -127)
    weight = constant(codes, None, Quantization(tuple(scales.tolist()), 0, 0))
    sums = sum_type(x.type, weight.type, (outputs,))
    bias = constant(weights(outputs, dtype=DType.INT8).data, sums.dtype, sums.quantization)
    return b.add(Rescale.by(scales.tolist(), x.type, sums.dtype), b.add(op, x, weight, bias))


class _Grower:
    """Each `grow_` method applies one random operator, or gives None if that does not fit."""

    def __init__(self, seed, dtype):
        self.random = np.random.default_rng(seed)
        self.b = Builder()
        shape = [self.pick(1, 2, 3, 4, 6) for _ in range(self.pick(2, 3, 4, 4))]
        self.inputs = [tensor(*shape, dtype=dtype) for _ in range(2)]
        self.values = list(self.inputs)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def axis(self, x):
        return self.pick(*range(x.rank))

    def partner(self, x):
        """Something that broadcasts against `x`."""
        alike = [value for value in self.values if sorted(value.shape) == sorted(x.shape)]
        if self.pick(True, False):
            y = self.pick(*alike)
            places = np.argsort(np.argsort(x.shape, kind="stable"))
            return c.transpose(self.b, y, np.argsort(y.shape, kind="stable")[places].tolist())
        if self.pick(True, False, False):
            return c.scalar(self.pick(0, 1, 2), x)
        shape = tuple(self.pick(1, extent) for extent in x.shape)
        return constant(random_array(self.random, x.type.with_shape(shape)))

    def grow_transpose(self, x):
        return c.transpose(self.b, x, self.random.permutation(x.rank).tolist())

    grow_another_transpose = grow_transpose

    def grow_reshape(self, x):
        shape, left = [], x.type.size
        for _ in range(self.pick(0, 1, 2, 3, 4)):
            shape.append(self.pick(*(n for n in range(1, 13) if left % n == 0)))
            left //= shape[-1]
        return c.reshape(self.b, x, (*shape, left))

    def grow_binary(self, x):
        names = self.pick("add", "sub", "mul", "max", "min")
        return c.binary(
            self.b, BinaryFunction(names), *self.pick(list, reversed)((x, self.partner(x)))
        )

    grow_another_binary = grow_binary

    def grow_unary(self, x):
        return c.unary(self.b, self.pick(UnaryFunction.NEG, UnaryFunction.ABS), x)

    def grow_clamp(self, x):
        return self.b.add(Clamp(*self.pick((0, None), (None, 1), (-1, 0), (1, 6))), x)

    def grow_select(self, x):
        above = c.compare(self.b, Comparison.LESS, c.scalar(1, x), self.partner(x))
        return None if x.dtype.is_float else c.select(self.b, above, x, self.partner(x))

    def grow_slice(self, x):
        axis, step = self.axis(x), self.pick(1, 1, 2, -1)
        start = self.pick(*range(x.shape[axis]))
        most = len(range(x.shape[axis])[start::step])
        return c.narrow(self.b, x, axis, start, self.pick(most, (most + 1) // 2), step)

    def grow_concat(self, x):
        return c.concat(self.b, [x, c.broadcast(self.b, self.partner(x), x.shape)], self.axis(x))

    def grow_pad(self, x):
        padding = tuple(self.pick((0, 0), (0, 0), (1, 0), (1, 2)) for _ in x.shape)
        return self.b.add(Pad(padding, self.pick(0, 0, 1)), x)

    def grow_broadcast(self, x):
        return c.broadcast(self.b, x, [self.pick(1, 3) if n == 1 else n for n in x.shape])

    def grow_reduce(self, x):
        reduction = self.pick(Reduction.SUM, Reduction.MAX)
        return c.reduce(self.b, reduction, x, {self.axis(x), self.axis(x)})

    def grow_along_axis(self, x):
        axis = self.axis(x)
        ops = [Scan(Reduction.SUM, axis), TopK(1, axis), *[Softmax(axis)] * x.dtype.is_float]
        return self.b.add_multiple(self.pick(*ops), x)[0]

    def grow_take(self, x):
        axis = self.axis(x)
        shape = self.pick((2,), (3,), (2, 2), ()) if 1 < x.rank < 5 else (2,)
        indices = self.random.integers(-x.shape[axis], x.shape[axis], shape)
        return self.b.add(Take(axis, wrap=True), x, constant(indices))

    def grow_linear(self, x):
        return layer(self.b, Linear(), x, self.pick(1, 4))

    def grow_matmul(self, x):
        shape = replace_extent((1,) * (x.rank - 1), -1 % max(x.rank - 1, 1), x.shape[-1], 3)
        return self.b.add(MatMul(), x, weights(*shape, dtype=x.dtype)) if x.rank > 1 else None

    def grow_conv(self, x):
        if x.rank not in (3, 4):
            return None
        op = Conv(window(*[3] * (x.rank - 2), padding=1))
        y = layer(self.b, op, c.move_axis(self.b, x, 1, -1), self.pick(x.shape[1], 2))
        return c.move_axis(self.b, y, -1, 1)


def random_graph(seed, dtype=DType.FLOAT32, steps=12):
    """Mostly movement, with enough arithmetic and sharing for rules to trip over each other."""
    grower = _Grower(seed, dtype)
    methods = [getattr(grower, name) for name in dir(grower) if name.startswith("grow_")]
    for _ in range(steps):
        x = grower.pick(*grower.values[-2:], grower.values[-1])
        if (y := grower.pick(*methods)(x)) is not None and y.type.size <= 2000:
            grower.values.append(y)
    return grower.b.finish(grower.inputs, grower.values[-2:])
