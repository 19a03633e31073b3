"""Sorts float operators by what they become on codes.

A layer computes, and has a precision of its own. Other nodes only carry codes along, as a reshape
does. This also defines the markers that the steps of quantization leave for each other.
"""

from dataclasses import dataclass, replace

import numpy as np

from tinsmith.ir import Array, Builder, Composite, DType, Graph, Node, Op, TensorType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.ops.elementwise import Binary, BinaryFunction, Cast, Clamp, Select
from tinsmith.ops.indexing import Combine, Gather, Put, Scatter, Take
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from tinsmith.ops.nested import Nested
from tinsmith.ops.normalization import Attention, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, Interpolation, MaxPool, Resize
from tinsmith.ops.quantized.normalization import LONGEST_NORM, LONGEST_SOFTMAX
from tinsmith.ops.quantized.primitives import Dequantize, Quantize
from tinsmith.ops.quantized.simulated import FakeQuantize
from tinsmith.ops.recurrent import Cell, Recurrent
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, TopK

MOVEMENT = (Reshape, Transpose, Broadcast, Slice, Concat, Pad)


@dataclass(frozen=True)
class Curve(Nested):
    """Holds elementwise operators that together are a function of one number, and so one table."""


class Marker(Composite):
    """Wraps plain operators under a name that tells later steps what they are for."""


@dataclass(frozen=True)
class Gains(Marker):
    """Multiplies a layer's input by what its weight was divided by. It is part of that layer."""

    def expand(self, b: Builder, x: Value, gains: Value) -> Value:
        return c.mul(b, x, gains)


@dataclass(frozen=True)
class Pixels(Marker):
    """Casts uint8 to float32 for a layer with weights. On codes, the bytes only change sign."""

    def expand(self, b: Builder, x: Value) -> Value:
        return c.cast(b, x, DType.FLOAT32)


@dataclass(frozen=True)
class InputScales(Marker):
    """Computes `(x - offsets) * gains` of an input. On codes the caller does that, by encoding."""

    def expand(self, b: Builder, x: Value, gains: Value, offsets: Value) -> Value:
        return c.mul(b, c.sub(b, x, offsets), gains)

    def port_type(self, inner: TensorType, gains: Value, offsets: Value) -> TensorType:
        """Returns the type in which the input has the same codes as the result has in `inner`."""
        return _along_an_axis(inner, 1 / np.asarray(gains.data), np.asarray(offsets.data))


@dataclass(frozen=True)
class OutputScales(Marker):
    """Multiplies the parts of an output by their sizes. On codes the caller does, by decoding."""

    def expand(self, b: Builder, x: Value, sizes: Value) -> Value:
        return c.mul(b, x, sizes)

    def port_type(self, inner: TensorType, sizes: Value) -> TensorType:
        """Returns the type in which the output has the same codes as the operand has in `inner`."""
        return _along_an_axis(inner, np.asarray(sizes.data), np.zeros(()))


def _along_an_axis(inner: TensorType, factors: Array, offsets: Array) -> TensorType:
    """An offset always comes with an axis, so that no reader of one scale can overlook it."""
    assert inner.quantization is not None
    factors, offsets = np.broadcast_arrays(factors, offsets)
    axis = int(np.argmax(factors.shape)) if factors.size > 1 else None
    if axis is None and offsets.any():
        axis = int(np.argmin(inner.shape))
        factors, offsets = (np.full(inner.shape[axis], a.item()) for a in (factors, offsets))
    quantization = replace(
        inner.quantization,
        scales=tuple((factors.ravel() * inner.quantization.scale).astype(np.float32).tolist()),
        axis=axis,
        offsets=tuple(offsets.ravel().tolist()) if offsets.any() else (),
    )
    return replace(inner, quantization=quantization)


@dataclass(frozen=True)
class Floor(Marker):
    """Raises masked scores to a finite level that still has no weight in a softmax.

    Their range reaches down to that level even if no calibration sample has a masked score.
    """

    low: float

    def expand(self, b: Builder, x: Value) -> Value:
        return b.add(Clamp(self.low), x)


@dataclass(frozen=True)
class MaskFloor(Floor):
    """Bounds an additive mask. Up to here the mask is float, as no range could hold it."""


_NO_LAYERS = (Gains, InputScales, OutputScales, Quantize, Dequantize)


def is_binary(node: Node[Op], *functions: BinaryFunction) -> bool:
    return isinstance(node.op, Binary) and node.op.function in functions


def is_mask(graph: Graph, value: Value) -> bool:
    """Tells whether a value is added to the scores of a softmax, where -inf is a valid number."""
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        for node in graph.users[current]:
            if isinstance(node.op, Softmax) or (
                isinstance(node.op, Attention) and current in node.inputs[3:]
            ):
                return True
            passes = isinstance(node.op, (*MOVEMENT, Cast)) or is_binary(node, BinaryFunction.ADD)
            if passes and node.output not in seen:
                seen.add(node.output)
                pending.append(node.output)
    return False


def carried(node: Node[Op]) -> tuple[Value, ...]:
    """Returns the float operands that the node only moves, clamps or picks from, if any.

    Its first result can share their quantization.
    """
    operands: tuple[Value, ...] = ()
    match node.op:
        case MaskFloor():
            pass
        case Concat() | Binary(BinaryFunction.MAX | BinaryFunction.MIN):
            operands = node.inputs
        case Select():
            operands = node.inputs[1:]
        case Put(combine=Combine.REPLACE) | Scatter(combine=Combine.REPLACE):
            operands = node.inputs[::2]
        case Clamp() | Floor() | FakeQuantize():
            operands = node.inputs
        case MaxPool() | Resize(Interpolation.NEAREST) | Take() | Gather():
            operands = node.inputs[:1]
        case Reduce(Reduction.MAX | Reduction.MIN):
            operands = node.inputs
        case op if isinstance(op, MOVEMENT):
            operands = node.inputs
    # They have one dtype, and a concatenation may have thousands.
    return operands if operands and operands[0].dtype.is_float else ()


def is_lookup(node: Node[Op]) -> bool:
    """Tells whether the node picks from a float constant, as an embedding does."""
    return isinstance(node.op, Take) and bool(carried(node)) and node.inputs[0].data is not None


def is_layer(node: Node[Op]) -> bool:
    """Tells whether the node computes on floats, and so has a precision of its own."""
    touches_floats = any(value.dtype.is_float for value in (*node.inputs, *node.outputs))
    computes = touches_floats and not carried(node) and not isinstance(node.op, _NO_LAYERS)
    return computes or is_lookup(node)


def is_gated(node: Node[Op]) -> bool:
    """Tells whether the node is an LSTM or a GRU with constant weights, and so can be integer."""
    is_cell = isinstance(node.op, Recurrent) and node.op.cell in (Cell.LSTM, Cell.GRU)
    return is_cell and all(value.data is not None for value in node.inputs[1:3])


def has_parameters(node: Node[Op]) -> bool:
    """Tells whether the node is worth quantizing for its constants, whatever its input is."""
    return isinstance(node.op, Weighted) or is_lookup(node)


def refusal(node: Node[Op]) -> str | None:
    """Returns why a float node has no integer form, or None if it has one."""
    if any(value.type.size == 0 for value in (*node.inputs, *node.outputs)):
        return "it is empty"
    x = node.inputs[0]
    match node.op:
        case Weighted() | LayerNorm() | RmsNorm() if any(v.data is None for v in node.inputs[1:]):
            return "its weights are computed at run time"
        case LayerNorm() | RmsNorm() if x.shape[-1] > LONGEST_NORM:
            return f"its rows are longer than {LONGEST_NORM}"
        case Softmax(axis) if x.shape[axis] > LONGEST_SOFTMAX:
            return f"its rows are longer than {LONGEST_SOFTMAX}"
        case Weighted() | LayerNorm() | RmsNorm() | Softmax(log=False) | MatMul():
            return None
        case Curve() | Resize() | Gains() | Pixels() | InputScales() | OutputScales():
            return None
        case AveragePool() | Reduce(Reduction.SUM | Reduction.MEAN) | TopK() | ArgReduce():
            return None
        case Binary(BinaryFunction.ADD | BinaryFunction.SUB | BinaryFunction.MUL):
            return None
        case Recurrent() if is_gated(node):
            return None
        case MaskFloor():
            return "it makes an attention mask"
    return None if carried(node) else f"{' and '.join(op_names(node))} has no integer form"


def op_names(node: Node[Op]) -> tuple[str, ...]:
    """Returns the names that a report gives the node's operators."""
    match node.op:
        case Curve(body):
            return tuple(name for inner in body.nodes for name in op_names(inner))
        case Floor():
            return ("Clamp",)
        case Pixels():
            return ("Cast",)
        case Softmax(log=True):
            return ("LogSoftmax",)
    kind = getattr(node.op, "function", None) or getattr(node.op, "reduction", None)
    return (f"{node.op.name}({kind.value})" if kind else node.op.name,)
