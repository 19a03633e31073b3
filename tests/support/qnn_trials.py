"""One small graph for each thing that QNN may be asked to compute, with inputs to try it on."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from tinsmith.ir import Builder, DType, Quantization, TensorType, Value, constant
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul
from tinsmith.ops.elementwise import (
    Binary,
    BinaryFunction,
    Cast,
    Clamp,
    Compare,
    Comparison,
    Select,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.indexing import Gather, Scatter, Take
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from tinsmith.ops.normalization import GroupNorm, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, Interpolation, MaxPool, Resize
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, Scan, TopK
from tinsmith.ops.window import Window
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.precision import Precision


@dataclass(frozen=True)
class Operand:
    """An input, or a constant, of the trial's element unless `data` is of integers or bool."""

    data: np.ndarray
    is_constant: bool = False


def uniform(*shape, low=-3.0, high=3.0):
    return Operand(np.random.default_rng([*shape, int(abs(high) * 100)]).uniform(low, high, shape))


def weights(*shape):
    return Operand(np.random.default_rng(shape).normal(0, 0.3, shape), is_constant=True)


def indices(extent, *shape):
    return Operand(np.random.default_rng(shape).integers(0, extent, shape, np.int32))


def distinct(*shape):
    steps = np.random.default_rng(shape).permutation(np.prod(shape)).reshape(shape)
    return Operand(6 * steps / steps.size - 3)


def window(size, stride=1, dilation=1, padding=(0, 0)):
    rank = len(size)
    return Window(size, (stride,) * rank, (dilation,) * rank, (padding,) * rank)


IMAGE, ROWS, OTHER = uniform(2, 7, 9, 8), uniform(3, 5, 16), uniform(3, 1, 16, high=2.0)
POSITIVE, FRACTIONS = uniform(3, 5, 16, low=0.3), uniform(3, 5, 16, low=-0.9, high=0.9)
MASK = Operand(ROWS.data > 0.5)
TIES = Operand(np.round(uniform(8, 40).data))
HALVES = Operand(np.arange(-20, 20) / 2)
_DOMAINS = {
    **dict.fromkeys(["sqrt", "rsqrt", "reciprocal", "log", "log1p", "log2", "log10"], POSITIVE),
    **dict.fromkeys(["asin", "acos", "atanh", "tan"], FRACTIONS),
    **dict.fromkeys(["round", "floor", "ceil", "trunc", "sign"], HALVES),
    "acosh": uniform(3, 16, low=1.1),
}
_PADDED = (1, 1)


def _convolution(kind, size, groups=1, outputs=16, x=IMAGE, **geometry):
    weight = weights(outputs, *size, x.data.shape[-1] // groups)
    return kind(window(size, **geometry), groups), x, weight, weights(outputs)


def _average(size, counted, divisor=None, **geometry):
    return AveragePool(window(size, **geometry), (counted,) * len(size), divisor), IMAGE


def _resize(interpolation, extents, step, centered):
    return Resize(Interpolation(interpolation), extents, step, centered), IMAGE


TRIALS = {
    **{
        f.value: (Unary(f), _DOMAINS.get(f.value, ROWS))
        for f in UnaryFunction
        if f is not UnaryFunction.ROUND_TO_BFLOAT16
    },
    **{
        f.value: (Binary(f), POSITIVE if f is BinaryFunction.POW else ROWS, OTHER)
        for f in BinaryFunction
    },
    **{how.value: (Compare(how), TIES, Operand(TIES.data[:1])) for how in Comparison},
    **{f"reduce {how.value}": (Reduce(how, (1,)), ROWS) for how in Reduction},
    **{f"cast to {dtype.value}": (Cast(dtype), HALVES) for dtype in DType},
    "exp far from 0": (Unary(UnaryFunction.EXP), uniform(3, 16, low=-1000.0, high=5.0)),
    "sigmoid near 0": (Unary(UnaryFunction.SIGMOID), uniform(3, 16, low=-9.0, high=-6.0)),
    "sin of many turns": (Unary(UnaryFunction.SIN), uniform(3, 16, low=-9.0, high=12.0)),
    "square": (Binary(BinaryFunction.POW), ROWS, Operand(np.full((1, 1, 1), 2.0), True)),
    "cube": (Binary(BinaryFunction.POW), ROWS, Operand(np.full((1, 1, 1), 3.0), True)),
    "add a constant": (Binary(BinaryFunction.ADD), ROWS, weights(1, 1, 16)),
    "mul a constant": (Binary(BinaryFunction.MUL), ROWS, weights(1, 1, 16)),
    "add of rank 0": (Binary(BinaryFunction.ADD), uniform(), uniform(high=2.0)),
    "add of rank 5": (Binary(BinaryFunction.ADD), uniform(2, 3, 2, 3, 4), uniform(2, 1, 2, 1, 4)),
    "select": (Select(), MASK, ROWS, OTHER),
    "clamp": (Clamp(-1, 2), ROWS),
    "relu": (Clamp(0), ROWS),
    "clamp from above": (Clamp(None, 1), ROWS),
    "reshape": (Reshape((15, 16)), ROWS),
    "reshape to rank 6": (Reshape((3, 5, 2, 2, 2, 2)), ROWS),
    "reshape from rank 6": (Reshape((12, 24)), uniform(2, 3, 4, 2, 3, 2)),
    "transpose": (Transpose((2, 0, 1)), ROWS),
    "transpose of rank 5": (Transpose((2, 4, 0, 3, 1)), uniform(2, 3, 4, 2, 3)),
    "transpose of rank 6": (Transpose((2, 4, 0, 5, 3, 1)), uniform(2, 3, 4, 2, 3, 2)),
    "broadcast": (Broadcast((3, 4, 16)), OTHER),
    "slice": (Slice((1, 0, 2), (2, 3, 5), (1, 2, 3)), ROWS),
    "flip": (Slice((0, 4, 15), (3, 5, 4), (1, -1, -2)), ROWS),
    "concat": (Concat(1), ROWS, OTHER, ROWS),
    "pad": (Pad(((1, 0), (0, 2), (1, 1)), 1), ROWS),
    "take": (Take(1), ROWS, indices(5, 2, 3)),
    "embedding": (Take(0), weights(40, 16), indices(40, 1, 9)),
    "gather": (Gather(2), ROWS, indices(16, 3, 5, 4)),
    "gather rows": (Gather(1), ROWS, indices(5, 3, 2, 16)),
    "scatter": (Scatter(1), ROWS, indices(5, 3, 1, 16), OTHER),
    "mean of an image": (Reduce(Reduction.MEAN, (1, 2)), uniform(2, 7, 9, 8, low=0)),
    "sum of all": (Reduce(Reduction.SUM, (0, 1, 2)), POSITIVE),
    "running sum": (Scan(Reduction.SUM, 1), ROWS),
    "argmax": (ArgReduce(1, True, DType.INT32), distinct(3, 5, 4)),
    "argmax of ties": (ArgReduce(1, True, DType.INT32), TIES),
    "argmin of ties": (ArgReduce(0, False, DType.INT32), TIES),
    "topk": (TopK(3, 2, True, DType.INT32), distinct(2, 3, 10)),
    "topk of the least": (TopK(2, 0, False, DType.INT32), distinct(5, 3, 4)),
    "softmax": (Softmax(2), ROWS),
    "softmax across": (Softmax(1), ROWS),
    "softmax of small shares": (Softmax(1), uniform(3, 20, low=-1.0, high=1.0)),
    "softmax of tiny shares": (Softmax(1), uniform(3, 150, low=-0.5, high=0.5)),
    "log softmax": (Softmax(2, log=True), ROWS),
    "layer norm": (LayerNorm(1e-5), ROWS, weights(16), Operand(np.linspace(-1, 1, 16), True)),
    "rms norm": (RmsNorm(1e-5), ROWS, weights(16)),
    "group norm": (GroupNorm(2, 1e-5), IMAGE, weights(8), weights(8)),
    "linear": (Linear(), ROWS, weights(12, 16), weights(12)),
    "matmul": (MatMul(), ROWS, uniform(3, 16, 6)),
    "matmul broadcast": (MatMul(), uniform(2, 3, 5, 16), uniform(2, 1, 16, 6)),
    "conv": _convolution(Conv, (3, 3), padding=_PADDED),
    "conv strided": _convolution(Conv, (3, 2), stride=2, padding=(0, 1)),
    "conv dilated": _convolution(Conv, (3, 3), dilation=2, padding=(2, 2)),
    "conv grouped": _convolution(Conv, (3, 3), groups=2),
    "conv depthwise": _convolution(Conv, (3, 3), groups=8, outputs=8, padding=_PADDED),
    "conv depth multiplier": _convolution(Conv, (3, 3), groups=8),
    "conv 1-d": _convolution(Conv, (4,), x=uniform(2, 9, 8), padding=(1, 2)),
    "conv 3-d": _convolution(Conv, (2, 3, 3), x=uniform(1, 4, 5, 6, 8), padding=_PADDED),
    "deconv": _convolution(ConvTranspose, (2, 2), stride=2),
    "deconv cropped": _convolution(ConvTranspose, (3, 3), stride=2, padding=(1, 0)),
    "deconv extended": _convolution(ConvTranspose, (3, 3), stride=2, padding=(0, -1)),
    "deconv dilated": _convolution(ConvTranspose, (2, 2), dilation=2),
    "deconv grouped": _convolution(ConvTranspose, (2, 2), groups=2, stride=2),
    "deconv 3-d": _convolution(ConvTranspose, (2, 2, 2), x=uniform(1, 2, 3, 4, 8), stride=2),
    "deconv 1-d": _convolution(ConvTranspose, (5,), x=uniform(2, 9, 8), stride=3, padding=(2, 1)),
    "max pool": (MaxPool(window((3, 3), 2, padding=_PADDED)), uniform(2, 7, 9, 8, high=-1.0)),
    "max pool overhanging": (MaxPool(window((2, 2), 2, padding=(0, 1))), IMAGE),
    "max pool dilated": (MaxPool(window((2, 2), dilation=2)), IMAGE),
    "max pool 1-d": (MaxPool(window((3,), 2)), ROWS),
    "max pool 3-d": (MaxPool(window((2, 2, 2), 2)), uniform(1, 4, 5, 6, 8)),
    "average": _average((2, 2), (0, 0), stride=2),
    "average of blocks": (AveragePool(window((8, 8), 8), ((0, 0),) * 2), uniform(1, 16, 16, 8)),
    "average with padding": _average((3, 3), _PADDED, padding=_PADDED),
    "average without padding": _average((3, 3), (0, 0), padding=_PADDED),
    "average by a divisor": _average((2, 3), (0, 0), 4, padding=(0, 1)),
    "average 1-d": (AveragePool(window((3,), 2), ((0, 0),)), ROWS),
    "average 3-d": (AveragePool(window((2, 2, 2), 2), ((0, 0),) * 3), uniform(1, 4, 5, 6, 8)),
    "nearest": _resize("nearest", (14, 27), (1 / 2, 1 / 3), False),
    "bilinear": _resize("linear", (10, 4), (7 / 10, 9 / 4), True),
    "bilinear to corners": _resize("linear", (13, 17), (1 / 2, 1 / 2), False),
    "linear 1-d": (Resize(Interpolation.LINEAR, (10,), (0.5,), True), ROWS),
}


class Element(Enum):
    """What a trial's floats become. Only small integers have a range that can be proved."""

    FLOAT16 = "float16"
    LARGE_INT32 = "large int32"
    SMALL_INT32 = "small int32"
    BOOL = "bool"
    INT8 = "int8"
    A16W8 = "a16w8"

    def convert(self, real):
        match self:
            case Element.FLOAT16:
                return real.astype(np.float16)
            case Element.LARGE_INT32:
                return (real.clip(-10, 10) * 2e8).astype(np.int32) | 1
            case Element.SMALL_INT32:
                return (real * 300).astype(np.int32) | 1
            case Element.BOOL:
                return real > 0
        return real.astype(np.float32)


def build(name, element):
    """A trial's graph and its inputs. Raises `InvalidGraphError` if it has no such element."""
    op, *operands = TRIALS[name]
    b, ports, values, inputs = Builder(), [], [], []
    for operand in operands:
        is_real = operand.data.dtype.kind == "f"
        value = constant(element.convert(operand.data) if is_real else operand.data)
        if not operand.is_constant:
            inputs.append(value.data)
            ports.append(value := Value(value.type))
            if is_real and element is Element.SMALL_INT32:
                value = b.add(Clamp(-3001, 3001), value)
        values.append(value)
    graph = b.finish(ports, b.add_multiple(op, *values))
    is_static = element in (Element.INT8, Element.A16W8)
    return quantized(graph, inputs, element) if is_static else (graph, inputs)


def quantized(graph, inputs, element):
    graph = quantize(graph, Precision(element.value), [inputs]).graph
    return graph, [port.type.encode(x) for port, x in zip(graph.inputs, inputs, strict=True)]


def joined(cases):
    """Graphs with their inputs, side by side as one, since each compile takes a process."""
    b, ports, outputs = Builder(), [], []
    for graph, _ in cases:
        ports += (fresh := [Value(value.type) for value in graph.inputs])
        outputs += b.inline(graph, *fresh)
    return b.finish(ports, outputs), [x for _, inputs in cases for x in inputs]


def codes(dtype, scale):
    return TensorType(dtype, (), Quantization((scale,)))
