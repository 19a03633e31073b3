"""The loop nests against the interpreter, below, at and above the edges of their tiles."""

import math
import os
from functools import partial

import numpy as np
import pytest

from tests.support.c_programs import SIMD_AND_PLAIN, Cases
from tests.support.random_graphs import CODES, layer, tensor, traced, weights, window
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.plan import linked
from tinsmith.backends.c.source import sources
from tinsmith.ir import DType, Quantization, TensorType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, MatMul, sum_type
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.normalization import Attention, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.binary import QuantizedAdd
from tinsmith.ops.quantized.dynamic import DynamicLinear
from tinsmith.ops.quantized.normalization import (
    QuantizedLayerNorm,
    QuantizedRmsNorm,
    QuantizedSoftmax,
)
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedSum
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.ops.reduction import Reduction
from tinsmith.ops.window import Window
from tinsmith.targets import cpu

SEED = int(os.environ.get("TINSMITH_TEST_SEED", "0"))
FLOAT32 = TensorType(DType.FLOAT32, ())
FLOAT16 = TensorType(DType.FLOAT16, ())
INT8 = TensorType(DType.INT8, (), CODES)
INT16 = TensorType(DType.INT16, (), Quantization((1e-3,)))
EDGES = (1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 31, 33, 48, 65, 70)


class Layers(Cases):
    def __init__(self):
        super().__init__(SEED)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def tensor(self, kind, *shape):
        """An input, which may reach its layer as a transposed or a sliced view."""
        match self.pick("dense", "dense", "transposed", "sliced"):
            case "transposed" if len(shape) > 2:
                first = self.input(kind.with_shape((shape[0], shape[-1], *shape[1:-1])))
                return c.move_axis(self.b, first, 1, -1)
            case "sliced":
                wider = self.input(kind.with_shape((*shape[:-1], shape[-1] + 3)))
                return c.narrow(self.b, wider, len(shape) - 1, 1, shape[-1])
        return self.input(kind.with_shape(shape))

    def window(self, rank, dilations=(1, 1, 2)):
        """A random window, and extents that it fits."""
        size = tuple(self.pick(1, 2, 3, 3, 5, 9 if rank == 1 else 3) for _ in range(rank))
        stride, dilation = (tuple(self.pick(*of) for _ in size) for of in ((1, 1, 2, 3), dilations))
        padding = tuple((self.pick(0, n // 2), self.pick(0, n // 2)) for n in size)
        window_ = Window(size, stride, dilation, padding)
        return window_, [span + self.pick(0, 1, 4, 30 // rank**2) for span in window_.span]

    def finish(self, label, y):
        """Ends with one of the usual epilogues."""
        match self.pick("none", "residual", "activation"):
            case "residual" if y.dtype.is_float:
                y = c.add(self.b, y, self.input(y.type))
            case "residual":
                add = QuantizedAdd((9000, 7000), 14, y.dtype, y.type.quantization)
                y = self.b.add(add, y, self.input(y.type))
            case "activation" if y.dtype.is_float:
                y = c.unary(self.b, self.pick(UnaryFunction.GELU, UnaryFunction.HARDSWISH), y)
            case "activation":
                y = self.b.add(Clamp(-20, 90), y)
        self.expect((label, str(y.type)), y)


@SIMD_AND_PLAIN
def test_linear_layers_and_convolutions(target):
    cases = Layers()
    for kind in (FLOAT32, INT8) * 3 + (FLOAT16, INT16):
        x = cases.tensor(kind, cases.pick(1, 2), cases.pick(*EDGES), cases.pick(*EDGES))
        cases.finish(x, layer(cases.b, Linear(), x, cases.pick(*EDGES)))
        window_, extents = cases.window(cases.pick(1, 2, 2, 3))
        op = Conv(window_, groups := cases.pick(1, 1, 2))
        x = cases.tensor(kind, cases.pick(1, 2), *extents, groups * cases.pick(*EDGES[:7]))
        cases.finish((op, x), layer(cases.b, op, x, groups * cases.pick(*EDGES[1:12])))
    x = cases.tensor(INT16, 1, 3, 3, 210)
    cases.finish("48 bits", layer(cases.b, Conv(window(3, 3, padding=1)), x, 5))
    for kind in (FLOAT32, INT8):
        x = cases.tensor(kind, 1, 41, 53, 20)
        cases.finish("blocks", layer(cases.b, Conv(window(1, 1, stride=2)), x, 24))
        cases.finish("prefetch", layer(cases.b, Linear(), cases.tensor(kind, 20, 300), 260))
    cases.check(target)


def _winograd_cases():
    cases = Layers()
    for kind in (FLOAT32, INT8):
        for shape, outputs in (((2, 13, 10, 162), 70), ((1, 6, 22, 256), 64)):
            op = Conv(Window((3, 3), (1, 1), (1, 1), ((1, 1), (cases.pick(0, 1), 2))))
            cases.finish(shape, layer(cases.b, op, cases.input(kind.with_shape(shape)), outputs))
    for kind, shape, stride in (
        (FLOAT32, (1, 47, 56, 64), (2, 2)),
        (FLOAT32, (2, 11, 23, 96), (2, 1)),
        (INT8, (1, 23, 30, 128), (1, 2)),
    ):
        op = Conv(Window((3, 3), stride, (1, 1), ((1, 1), (0, 1))))
        cases.finish(stride, layer(cases.b, op, cases.input(kind.with_shape(shape)), 128))
    return cases


@SIMD_AND_PLAIN
def test_winograd(target):
    _winograd_cases().check(target)


@pytest.mark.parametrize("target", [cpu.X86_AVX2, cpu.X86_AVX512], ids=lambda t: t.name)
def test_the_winograd_cases_use_winograd(target):
    kinds = [step.kernel.kind for step in plan_graph(_winograd_cases().graph, target).steps]
    assert kinds.count("winograd") >= (7 if target is cpu.X86_AVX2 else 4)


@pytest.mark.parametrize("target", [cpu.X86_AVX2, cpu.X86_AVX512], ids=lambda t: t.name)
def test_sizes_that_share_weights_pack_them_alike(target):
    convolution = partial(layer, op=Conv(window(3, 3, padding=1)), outputs=96)
    graphs = [traced(lambda b, x: convolution(b, x=x), tensor(1, n, n, 64)) for n in (2, 14, 60)]
    first, *_ = linked([plan_graph(graph, target, shares_weights=True) for graph in graphs])
    assert first.steps[0].kernel.kind == "winograd"
    assert first.weights.size < 1.05 * 4 * 9 * 64 * 96


@SIMD_AND_PLAIN
def test_integer_sums_are_exact_at_the_extremes(target):
    """Raw sums, from weights and codes all at their limits: nothing may saturate or lose a bit."""
    cases, extreme = Cases(), Quantization((1.0,), 127)
    for op, channels, depth in (
        (Conv(window(3, 3, padding=1)), 64, (3, 3, 64)),
        (Conv(window(3, 3, padding=1)), 256, (3, 3, 256)),
        (Conv(window(7, 7, padding=3), 18), 18, (7, 7, 1)),
        (Linear(), 1030, (1030,)),
    ):
        signs = np.where(np.arange(18) % 2, 127, -127).reshape(-1, *(1,) * len(depth))
        weight = constant(np.broadcast_to(signs, (18, *depth)), DType.INT8, Quantization((1.0,)))
        codes = np.broadcast_to(np.array([-128, 127]).reshape(2, 1, 1, 1), (2, 8, 8, channels))
        x = cases.input(TensorType(DType.INT8, codes.shape, extreme), codes)
        bias = constant(
            np.arange(18) * 1000, DType.INT32, sum_type(x.type, weight.type, ()).quantization
        )
        cases.expect(op, cases.b.add(op, x, weight, bias))
    cases.check(target)


def test_a_saturating_dot_is_exact_where_a_few_pairs_of_weights_are_large():
    cases, codes = Layers(), TensorType(DType.INT8, (), Quantization((1.0,), 5))
    for op, shape, outputs, large in (
        (Linear(), (1, 64), 70, 0.01),
        (Linear(), (23, 300), 33, 0.01),
        (Linear(), (7, 32), 16, 0),
        (Conv(window(1, 1, stride=2)), (1, 9, 7, 48), 24, 0.01),
        (Conv(window(2, 3, padding=1, dilation=2)), (2, 6, 7, 12), 19, 0.01),
        (Conv(window(5), 2), (1, 20, 32), 18, 0.01),
    ) * 2:
        inner = (*op.window.size, shape[-1] // op.groups) if isinstance(op, Conv) else shape[-1:]
        pairs = [(64, 64), (-128, 0), (127, -128), (3, -9), (65, 64), (-128, -128), (127, 127)]
        odds = [(1 - large) / 4] * 4 + [large / 3] * 3
        drawn = cases.random.choice(pairs, outputs * math.prod(inner) // 2, p=odds)
        weight = constant(drawn.reshape(outputs, *inner), DType.INT8, Quantization((1.0,)))
        bias = constant(np.arange(outputs), DType.INT32, Quantization((1.0,)))
        brightest = cases.input(codes.with_shape(shape), np.full(shape, 127))
        for x in (brightest, cases.tensor(codes, *shape)):
            cases.expect((op, shape), cases.b.add(op, x, weight, bias))
    code = sources(plan_graph(cases.graph, cpu.X86_AVX2), "net")["net.c"]
    assert b"vpmaddubsw" in code
    assert code.count(b"restrict halves") >= 5
    cases.check(cpu.X86_AVX2)


@SIMD_AND_PLAIN
def test_depthwise_convolutions_and_pools(target):
    cases = Layers()
    for kind in (FLOAT32, INT8) * 3 + (INT16,):
        b, channels = cases.b, cases.pick(*EDGES[1:12])
        window_, extents = cases.window(cases.pick(1, 2, 2, 2, 3))
        x = cases.tensor(kind, cases.pick(1, 2), *extents, channels)
        cases.finish((window_, x), layer(b, Conv(window_, channels), x, channels))
        cases.finish(("max", window_, x), b.add(MaxPool(window_), x))
        window_, extents = cases.window(2, dilations=(1,))
        x = cases.tensor(kind, 1, *extents, channels)
        average = AveragePool(window_, ((0, 0),) * 2)
        if kind.quantization:
            average = QuantizedAveragePool(
                window_, Rescale.by([0.11], kind, sum_type(kind, kind, ()).dtype)
            )
        cases.finish((average, x), b.add(average, x))
    x = cases.input(INT8.with_shape((1, 4, 5, 70)))
    cases.expect("a lane for each byte", cases.b.add(MaxPool(window(3, 3, padding=1)), x))
    holes = np.where(cases.random.random((1, 6, 6, 9)) < 0.1, np.nan, -1.0)
    x = cases.input(FLOAT32.with_shape(holes.shape), holes)
    cases.expect("NaN wins, and padding does not", cases.b.add(MaxPool(window(3, 3, padding=1)), x))
    cases.check(target)


@pytest.mark.parametrize("target", [cpu.X86_AVX512, cpu.AARCH64], ids=lambda t: t.name)
def test_depthwise_convolutions_by_dot_products(target):
    cases = Layers()
    for size, stride, dilation, height, channels in (
        (3, 1, 1, 7, 16),
        (3, 2, 1, 8, 24),
        (5, 1, 1, 1, 33),
        (5, 2, 1, 9, 17),
        (3, 1, 2, 6, 48),
        (2, 3, 1, 5, 16),
    ):
        padding = tuple((size // 2, cases.pick(size // 2, size - 1)) for _ in range(2))
        op = Conv(Window((size, size), (stride,) * 2, (dilation,) * 2, padding), channels)
        x = cases.tensor(INT8, cases.pick(1, 2), height, cases.pick(5, 19), channels)
        cases.finish((op, x), layer(cases.b, op, x, channels))
    cases.check(target)


@SIMD_AND_PLAIN
def test_statistics_along_rows(target):
    cases = Layers()
    for length in (1, cases.pick(*EDGES), cases.pick(*EDGES), 203):
        b, x = cases.b, cases.tensor(FLOAT32, 2, cases.pick(5, 9, 16), length)
        cases.expect(("softmax", x), b.add(Softmax(2, log=cases.pick(True, False)), x))
        cases.finish(x, b.add(LayerNorm(1e-5), x, weights(length), weights(length)))
        cases.finish(x, b.add(RmsNorm(1e-5), x, weights(length)))
        cases.expect(("mean", x), c.reduce(b, Reduction.MEAN, x, cases.pick([1], [2], [0, 1])))
        codes = cases.tensor(INT8, 2, 7, length)
        mean = QuantizedSum((cases.pick(1, 2),), Rescale.by([0.1], INT8))
        cases.expect((mean, codes), b.add(mean, codes))
    odd = np.array([[0, -np.inf, 1], [-np.inf] * 3, [np.nan, 0, 1], [np.inf, 0, 1], [-1e30, 0, 90]])
    cases.expect("odd", cases.b.add(Softmax(1), cases.input(FLOAT32.with_shape(odd.shape), odd)))
    cases.check(target)


@SIMD_AND_PLAIN
def test_softmax_and_norms_of_codes(target):
    cases = Layers()
    for kind, rows, length in ((INT8, 9, 40), (INT16, 16, 67), (INT8, 2, cases.pick(2, 3, 5000))):
        b, x = cases.b, cases.tensor(kind, 2, rows, length)
        shares = Quantization((1 / 255,), -128) if kind is INT8 else Quantization((1 / 32767,))
        cases.expect(("softmax", x), b.add(QuantizedSoftmax(2, kind.dtype, shares), x))
        gains, biases = (
            constant(cases.random.integers(-n, n, length), DType.INT32) for n in (2**13, 2**24)
        )
        rescale = Rescale.by([2.0**-21 * (1 if kind is INT8 else 200)], kind, bound=2**30)
        norm = (QuantizedLayerNorm(1e-5, rescale), x, gains, biases)
        cases.finish(x, b.add(*norm if length > 3 else (QuantizedRmsNorm(1e-5, rescale), x, gains)))
    cases.check(target)


@pytest.mark.parametrize("target", [cpu.X86_AVX512, cpu.AARCH64], ids=lambda t: t.name)
def test_products_of_codes_with_any_zero_points(target):
    cases = Layers()
    sizes = ((13, 20, 70), (9, 67, 16), (8, 3, 5), (17, 16, 33))
    for (rows, depth, columns), zeros in zip(
        sizes, ((-128, 7), (5, -128), (127, 127), (3, 0)), strict=True
    ):
        left, right = (TensorType(DType.INT8, (), Quantization((0.1,), zero)) for zero in zeros)
        x = cases.input(left.with_shape((2, rows, depth)))
        keys = c.move_axis(cases.b, cases.input(right.with_shape((2, columns, depth))), 1, 2)
        values = cases.input(right.with_shape((1, depth, columns)))
        cases.expect((x, keys), cases.b.add(MatMul(), x, keys))
        sums = cases.b.add(MatMul(), x, values)
        cases.expect((x, values), cases.b.add(Rescale.by([1e-3], INT8), sums))
    cases.check(target)


@SIMD_AND_PLAIN
def test_dynamic_linear_layers(target):
    cases = Layers()
    for rows, depth, outputs in (
        (1, 1, 1),
        (3, 67, 33),
        (13, cases.pick(*EDGES), 70),
        (40, 96, 48),
    ):
        data = cases.random.normal(size=(rows, depth)) * np.geomspace(1e-3, 1e3, rows)[:, None]
        data[1:2], data[2:3] = 0, np.abs(data[2:3])
        scales = Quantization(tuple(np.linspace(0.01, 0.02, outputs).tolist()), 0, 0)
        codes = np.maximum(weights(outputs, depth, dtype=DType.INT8).data, -127)
        x = cases.input(FLOAT32.with_shape(data.shape), data)
        if rows == 40:  # It has gains, and so few large pairs that AVX2's saturating dot takes it.
            codes[1:], gains = codes[1:] // 2, 2.0 ** cases.random.integers(-2, 3, depth)
            cases.expect("another reader", c.add(cases.b, x, 1.0))
            x = c.mul(cases.b, x, constant(gains, DType.FLOAT32))
        weight = constant(codes, None, scales)
        cases.finish(x, cases.b.add(DynamicLinear(), x, weight, weights(outputs)))
    cases.check(target)


@SIMD_AND_PLAIN
def test_matrix_products_and_attention(target):
    cases = Layers()
    for kind in (FLOAT32, FLOAT32, FLOAT32, INT8, INT8, INT16):
        rows, depth, columns = (cases.pick(*EDGES) for _ in range(3))
        left = cases.tensor(kind, cases.pick(1, 3), rows, depth)
        right = cases.tensor(kind, cases.pick(1, 3), depth, columns)
        cases.expect((left, right), cases.b.add(MatMul(), left, right))
    for shared, mask_shape in ((4, None), (2, "full"), (1, "keys")):
        queries, keys, depth, width = (cases.pick(*EDGES[:13]) for _ in range(4))
        operands = [
            cases.tensor(FLOAT32, 2, *shape)
            for shape in ((4, queries, depth), (shared, keys, depth), (shared, keys, width))
        ]
        if mask_shape:
            shape = (2, 1, queries if mask_shape == "full" else 1, keys)
            mask = np.where(cases.random.random(shape) < 0.3, -math.inf, 0.5)
            mask[0, 0, 0] = -math.inf
            operands.append(cases.input(FLOAT32.with_shape(shape), mask))
        cases.expect(operands, cases.b.add(Attention(depth**-0.5), *operands))
    cases.check(target)


@SIMD_AND_PLAIN
def test_transposed_copies(target):
    cases = Layers()
    for dtype in (DType.FLOAT32, DType.INT32, DType.INT8):
        for shape in ((16, 16), (2, cases.pick(*EDGES), cases.pick(*EDGES)), (33, 3, 17)):
            x = cases.input(TensorType(dtype, shape))
            moved = c.move_axis(cases.b, x, len(shape) - 1, cases.pick(0, len(shape) - 2))
            cases.expect(x, moved, same=np.array_equal)
    x = cases.input(FLOAT32.with_shape((1, 2, 37, 20)))
    cases.expect("ragged keys", cases.b.add(Attention(0.2), x, x, x))
    cases.check(target)
