"""Spells in ONNX the operators that mean the same on floats, plain integers and codes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tinsmith.backends.qnn.functions import BINARY, COMPARISONS, REDUCTIONS, UNARY
from tinsmith.backends.qnn.ports import inner_shape
from tinsmith.backends.qnn.translation import OnnxSpellings, OnnxTranslation
from tinsmith.backends.qnn.writer import OnnxTensor, QnnEncoding
from tinsmith.ir import Node
from tinsmith.ops.elementwise import (
    Binary,
    Cast,
    Clamp,
    Compare,
    Select,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.indexing import Gather, Scatter, Take
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from tinsmith.ops.normalization import LayerNorm, RmsNorm, Softmax
from tinsmith.ops.reduction import ArgReduce, Reduce, Scan, TopK

SPELLINGS = OnnxSpellings()

_BEFORE_THE_FIRST = np.iinfo(np.int32).min


def apply_unary(
    t: OnnxTranslation, function: UnaryFunction, x: OnnxTensor, result: QnnEncoding | None
) -> OnnxTensor:
    match function:
        case UnaryFunction.SILU if x.encoding:
            gate = t.apply("Sigmoid", [x], _up_to_one(0, x.encoding.dtype))
            return t.apply("Mul", [x, gate], result)
        case UnaryFunction.HARDSIGMOID:
            return _apply_bounded(t, "HardSigmoid", x, result, alpha=1 / 6, beta=0.5)
        case UnaryFunction.SIGMOID:
            return _apply_bounded(t, "Sigmoid", x, result)
        case UnaryFunction.TANH:
            return _apply_bounded(t, "Tanh", x, result, low=-1)
    return t.apply(UNARY[function], [x], result)


def _apply_bounded(
    t: OnnxTranslation,
    kind: str,
    x: OnnxTensor,
    result: QnnEncoding | None,
    low: int = 0,
    **attributes: float,
) -> OnnxTensor:
    """Applies an operator whose results run from `low` to 1.

    In 16 bits QNN spreads that interval over all the codes, whatever encoding it is asked for.
    """
    if x.encoding and result and np.uint16 in (x.encoding.dtype, result.dtype):
        spread = t.apply(kind, [x], _up_to_one(low, np.uint16), **attributes)
        # ONNX Runtime would move a neighbouring Transpose into a bare conversion, and refuse it.
        one = t.constant(np.uint16(1 << 15), QnnEncoding.of(2.0**-15, 0, np.uint16))
        return t.apply("Mul", [spread, one], result)
    return t.apply(kind, [x], result, **attributes)


def _up_to_one(low: int, dtype: DTypeLike) -> QnnEncoding:
    scale = (1 - low) / 256 ** np.dtype(dtype).itemsize
    return QnnEncoding.of(scale, round(-low / scale), dtype)


@SPELLINGS.of(Unary)
def _unary(t: OnnxTranslation, node: Node[Unary]) -> OnnxTensor:
    return apply_unary(t, node.op.function, t.tensor(node.inputs[0]), None)


@SPELLINGS.of(Binary)
def _binary(t: OnnxTranslation, node: Node[Binary]) -> OnnxTensor:
    return t.move(BINARY[node.op.function], *t.operands(node))


@SPELLINGS.of(Compare)
def _compare(t: OnnxTranslation, node: Node[Compare]) -> OnnxTensor:
    return t.apply(COMPARISONS[node.op.comparison], t.operands(node), None)


@SPELLINGS.of(Select)
def _select(t: OnnxTranslation, node: Node[Select]) -> OnnxTensor:
    return t.apply("Where", t.operands(node), QnnEncoding.of_type(node.output.type))


@SPELLINGS.of(Clamp)
def _clamp(t: OnnxTranslation, node: Node[Clamp]) -> OnnxTensor:
    """A clamp of codes is no Clip, since QNN drops that after a quantized convolution."""
    (x,), bounds = node.inputs, (node.op.low, node.op.high)
    if x.dtype.is_float and None not in bounds:
        return t.move("Clip", t.tensor(x), *(t.like(x.type, np.array(bound)) for bound in bounds))
    clamped, unbounded = t.tensor(x), x.dtype.limits if x.dtype.is_integer else (-np.inf, np.inf)
    for kind, bound, limit in zip(("Max", "Min"), bounds, unbounded, strict=True):
        if kind == "Max" and bound == 0 and x.dtype.is_float:
            clamped = t.move("Relu", clamped)
        elif bound not in (None, limit):
            clamped = t.move(kind, clamped, t.like(x.type, np.full((1,) * x.rank, bound)))
    return clamped


@SPELLINGS.of(Cast)
def _cast(t: OnnxTranslation, node: Node[Cast]) -> OnnxTensor:
    (x,) = node.inputs
    # The port converts float32.
    is_port = x.dtype.is_float and node.op.dtype.is_float
    return t.tensor(x) if is_port else t.cast(t.tensor(x), node.op.dtype.numpy)


@SPELLINGS.of(Reshape)
def _reshape(t: OnnxTranslation, node: Node[Reshape]) -> OnnxTensor:
    return t.reshape(t.tensor(node.inputs[0]), inner_shape(node.output.type))


@SPELLINGS.of(Transpose)
def _transpose(t: OnnxTranslation, node: Node[Transpose]) -> OnnxTensor:
    return t.transpose(t.tensor(node.inputs[0]), node.op.permutation)


@SPELLINGS.of(Broadcast)
def _broadcast(t: OnnxTranslation, node: Node[Broadcast]) -> OnnxTensor:
    return t.move("Expand", t.tensor(node.inputs[0]), t.integers(node.op.shape))


@SPELLINGS.of(Slice)
def _slice(t: OnnxTranslation, node: Node[Slice]) -> OnnxTensor:
    op = node.op
    stops = np.add(op.start, np.multiply(op.shape, op.step))
    ends = [int(stop) if stop >= 0 else _BEFORE_THE_FIRST for stop in stops]
    operands = map(t.integers, (op.start, ends, range(len(ends)), op.step))
    return t.move("Slice", t.tensor(node.inputs[0]), *operands)


@SPELLINGS.of(Concat)
def _concat(t: OnnxTranslation, node: Node[Concat]) -> OnnxTensor:
    return t.move("Concat", *t.operands(node), axis=node.op.axis)


@SPELLINGS.of(Pad)
def _pad(t: OnnxTranslation, node: Node[Pad]) -> OnnxTensor:
    (x,) = node.inputs
    filling = t.constant(x.type.decode(np.array(node.op.value, x.dtype.numpy)).reshape(()))
    return t.move("Pad", t.tensor(x), t.integers(pads(node.op.padding)), filling)


def pads(padding: Sequence[tuple[int, int]]) -> list[int]:
    """Returns padding in ONNX's order: all that goes before, and then all that goes after."""
    return [pair[side] for side in (0, 1) for pair in padding]


@SPELLINGS.of(Take)
def _take(t: OnnxTranslation, node: Node[Take]) -> OnnxTensor:
    return t.move("Gather", *t.operands(node), axis=node.op.axis)


@SPELLINGS.of(Gather, Scatter)
def _index(t: OnnxTranslation, node: Node[Gather | Scatter]) -> OnnxTensor:
    kind = "GatherElements" if isinstance(node.op, Gather) else "ScatterElements"
    return t.move(kind, *t.operands(node), axis=node.op.axis)


@SPELLINGS.of(Reduce)
def _reduce(t: OnnxTranslation, node: Node[Reduce]) -> OnnxTensor:
    return t.move(REDUCTIONS[node.op.reduction], t.tensor(node.inputs[0]), t.integers(node.op.axes))


@SPELLINGS.of(Scan)
def _scan(t: OnnxTranslation, node: Node[Scan]) -> OnnxTensor:
    return t.move("CumSum", t.tensor(node.inputs[0]), t.constant(np.int32(node.op.axis)))


@SPELLINGS.of(ArgReduce)
def _arg_reduce(t: OnnxTranslation, node: Node[ArgReduce]) -> OnnxTensor:
    kind = "ArgMax" if node.op.largest else "ArgMin"
    # ONNX declares int64 here and QNN writes int32, which the Cast makes the declared type.
    return t.cast(t.apply(kind, t.operands(node), None, axis=node.op.axis), np.int32)


@SPELLINGS.of(TopK)
def _top_k(t: OnnxTranslation, node: Node[TopK]) -> list[OnnxTensor]:
    op, x = node.op, t.tensor(node.inputs[0])
    values, indices = t.apply_multiple(
        "TopK", [x, t.integers([op.k])], [x.encoding, None], axis=op.axis, largest=op.largest
    )
    return [values, t.cast(indices, np.int32)]


@SPELLINGS.of(Softmax)
def _softmax(t: OnnxTranslation, node: Node[Softmax]) -> OnnxTensor:
    return t.move("Softmax", *t.operands(node), axis=node.op.axis)


@SPELLINGS.of(LayerNorm, RmsNorm)
def _norm(t: OnnxTranslation, node: Node[LayerNorm | RmsNorm]) -> OnnxTensor:
    kind = "LayerNormalization" if isinstance(node.op, LayerNorm) else "RMSNormalization"
    return t.move(kind, *t.operands(node), epsilon=float(node.op.epsilon))
