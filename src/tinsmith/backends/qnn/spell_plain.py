"""How ONNX spells the operators that mean the same on floats, plain integers and codes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tinsmith.backends.qnn.functions import BINARY, COMPARISONS, REDUCTIONS, UNARY
from tinsmith.backends.qnn.ports import inner_shape
from tinsmith.backends.qnn.translation import Spellings, Translation
from tinsmith.backends.qnn.writer import Encoding, Term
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

SPELLINGS = Spellings()

_BEFORE_THE_FIRST = np.iinfo(np.int32).min


def apply_unary(t: Translation, function: UnaryFunction, x: Term, result: Encoding | None) -> Term:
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
    t: Translation, kind: str, x: Term, result: Encoding | None, low: int = 0, **attributes: float
) -> Term:
    """An operator whose results run from `low` to 1.

    In 16 bits QNN spreads that interval over all the codes, whatever encoding it is asked for.
    """
    if x.encoding and result and np.uint16 in (x.encoding.dtype, result.dtype):
        spread = t.apply(kind, [x], _up_to_one(low, np.uint16), **attributes)
        # ONNX Runtime would move a neighbouring Transpose into a bare conversion, and refuse it.
        one = t.constant(np.uint16(1 << 15), Encoding.of(2.0**-15, 0, np.uint16))
        return t.apply("Mul", [spread, one], result)
    return t.apply(kind, [x], result, **attributes)


def _up_to_one(low: int, dtype: DTypeLike) -> Encoding:
    scale = (1 - low) / 256 ** np.dtype(dtype).itemsize
    return Encoding.of(scale, round(-low / scale), dtype)


@SPELLINGS.of(Unary)
def _unary(t: Translation, node: Node[Unary]) -> Term:
    return apply_unary(t, node.op.function, t.term(node.inputs[0]), None)


@SPELLINGS.of(Binary)
def _binary(t: Translation, node: Node[Binary]) -> Term:
    return t.move(BINARY[node.op.function], *t.terms(node))


@SPELLINGS.of(Compare)
def _compare(t: Translation, node: Node[Compare]) -> Term:
    return t.apply(COMPARISONS[node.op.comparison], t.terms(node), None)


@SPELLINGS.of(Select)
def _select(t: Translation, node: Node[Select]) -> Term:
    return t.apply("Where", t.terms(node), Encoding.of_type(node.output.type))


@SPELLINGS.of(Clamp)
def _clamp(t: Translation, node: Node[Clamp]) -> Term:
    """A clamp of codes is no Clip, since QNN drops that after a quantized convolution."""
    (x,), bounds = node.inputs, (node.op.low, node.op.high)
    if x.dtype.is_float and None not in bounds:
        return t.move("Clip", t.term(x), *(t.like(x.type, np.array(bound)) for bound in bounds))
    clamped, unbounded = t.term(x), x.dtype.limits if x.dtype.is_integer else (-np.inf, np.inf)
    for kind, bound, limit in zip(("Max", "Min"), bounds, unbounded, strict=True):
        if kind == "Max" and bound == 0 and x.dtype.is_float:
            clamped = t.move("Relu", clamped)
        elif bound not in (None, limit):
            clamped = t.move(kind, clamped, t.like(x.type, np.full((1,) * x.rank, bound)))
    return clamped


@SPELLINGS.of(Cast)
def _cast(t: Translation, node: Node[Cast]) -> Term:
    (x,) = node.inputs
    # The port converts float32.
    is_port = x.dtype.is_float and node.op.dtype.is_float
    return t.term(x) if is_port else t.cast(t.term(x), node.op.dtype.numpy)


@SPELLINGS.of(Reshape)
def _reshape(t: Translation, node: Node[Reshape]) -> Term:
    return t.reshape(t.term(node.inputs[0]), inner_shape(node.output.type))


@SPELLINGS.of(Transpose)
def _transpose(t: Translation, node: Node[Transpose]) -> Term:
    return t.transpose(t.term(node.inputs[0]), node.op.permutation)


@SPELLINGS.of(Broadcast)
def _broadcast(t: Translation, node: Node[Broadcast]) -> Term:
    return t.move("Expand", t.term(node.inputs[0]), t.integers(node.op.shape))


@SPELLINGS.of(Slice)
def _slice(t: Translation, node: Node[Slice]) -> Term:
    op = node.op
    stops = np.add(op.start, np.multiply(op.shape, op.step))
    ends = [int(stop) if stop >= 0 else _BEFORE_THE_FIRST for stop in stops]
    operands = map(t.integers, (op.start, ends, range(len(ends)), op.step))
    return t.move("Slice", t.term(node.inputs[0]), *operands)


@SPELLINGS.of(Concat)
def _concat(t: Translation, node: Node[Concat]) -> Term:
    return t.move("Concat", *t.terms(node), axis=node.op.axis)


@SPELLINGS.of(Pad)
def _pad(t: Translation, node: Node[Pad]) -> Term:
    (x,) = node.inputs
    filling = t.constant(x.type.decode(np.array(node.op.value, x.dtype.numpy)).reshape(()))
    return t.move("Pad", t.term(x), t.integers(pads(node.op.padding)), filling)


def pads(padding: Sequence[tuple[int, int]]) -> list[int]:
    """All that goes before, then all that goes after."""
    return [pair[side] for side in (0, 1) for pair in padding]


@SPELLINGS.of(Take)
def _take(t: Translation, node: Node[Take]) -> Term:
    return t.move("Gather", *t.terms(node), axis=node.op.axis)


@SPELLINGS.of(Gather, Scatter)
def _index(t: Translation, node: Node[Gather | Scatter]) -> Term:
    kind = "GatherElements" if isinstance(node.op, Gather) else "ScatterElements"
    return t.move(kind, *t.terms(node), axis=node.op.axis)


@SPELLINGS.of(Reduce)
def _reduce(t: Translation, node: Node[Reduce]) -> Term:
    return t.move(REDUCTIONS[node.op.reduction], t.term(node.inputs[0]), t.integers(node.op.axes))


@SPELLINGS.of(Scan)
def _scan(t: Translation, node: Node[Scan]) -> Term:
    return t.move("CumSum", t.term(node.inputs[0]), t.constant(np.int32(node.op.axis)))


@SPELLINGS.of(ArgReduce)
def _arg_reduce(t: Translation, node: Node[ArgReduce]) -> Term:
    kind = "ArgMax" if node.op.largest else "ArgMin"
    # ONNX declares int64 here and QNN writes int32, which the Cast makes the declared type.
    return t.cast(t.apply(kind, t.terms(node), None, axis=node.op.axis), np.int32)


@SPELLINGS.of(TopK)
def _top_k(t: Translation, node: Node[TopK]) -> list[Term]:
    op, x = node.op, t.term(node.inputs[0])
    values, indices = t.apply_multiple(
        "TopK", [x, t.integers([op.k])], [x.encoding, None], axis=op.axis, largest=op.largest
    )
    return [values, t.cast(indices, np.int32)]


@SPELLINGS.of(Softmax)
def _softmax(t: Translation, node: Node[Softmax]) -> Term:
    return t.move("Softmax", *t.terms(node), axis=node.op.axis)


@SPELLINGS.of(LayerNorm, RmsNorm)
def _norm(t: Translation, node: Node[LayerNorm | RmsNorm]) -> Term:
    kind = "LayerNormalization" if isinstance(node.op, LayerNorm) else "RMSNormalization"
    return t.move(kind, *t.terms(node), epsilon=float(node.op.epsilon))
