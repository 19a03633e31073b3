"""How ONNX spells the operators that mean the same on floats, plain integers and codes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tinsmith.backends.qnn.functions import BINARY, COMPARISONS, REDUCTIONS, UNARY
from tinsmith.backends.qnn.ports import GREATEST_RANK, inner_shape
from tinsmith.backends.qnn.translation import Spellings, Translation
from tinsmith.backends.qnn.writer import Encoding, Term
from tinsmith.ir import Node
from tinsmith.ops.elementwise import (
    Binary,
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
from tinsmith.ops.normalization import LayerNorm, RmsNorm, Softmax
from tinsmith.ops.reduction import ArgReduce, Reduce, Scan, TopK

SPELLINGS = Spellings()

_BEFORE_THE_FIRST = np.iinfo(np.int32).min
_EXPONENTS = (-18, 11.08)
"""QNN's Exp gives NaN, or even 0, where the result leaves float16."""
_UNSATURATED = (-18, 18)
"""Beyond this, tanh and the sigmoid are constant in float16."""
_TURN_IN_PARTS = (4, 2, 1 / 4, 1 / 32, math.tau - 6 - 9 / 32)
"""All but the last are powers of two, whose multiples are exact."""


def apply_unary(t: Translation, function: UnaryFunction, x: Term, result: Encoding | None) -> Term:
    match function:
        case UnaryFunction.SILU if x.encoding:
            gate = t.apply("Sigmoid", [x], _up_to_one(0, x.encoding.dtype))
            return t.apply("Mul", [x, gate], result)
        case UnaryFunction.SILU:
            return t.move("Mul", x, _unfused(t, "Sigmoid", x))
        case UnaryFunction.TANH if x.encoding is None:
            return _unfused(t, "Tanh", x)
        case UnaryFunction.EXP if x.encoding is None:
            return t.move("Exp", _clipped(t, x, _EXPONENTS))
        case UnaryFunction.SIGMOID if x.encoding is None:
            # QNN's own gives 0 for results below a thousandth.
            odds = apply_unary(t, UnaryFunction.EXP, t.move("Neg", x), None)
            return t.move("Reciprocal", t.move("Add", odds, t.constant(np.float16(1))))
        case UnaryFunction.SIN | UnaryFunction.COS:
            return t.move(UNARY[function], _within_a_turn(t, x))
        case UnaryFunction.RSQRT:
            return t.move("Reciprocal", t.move("Sqrt", x))
        case UnaryFunction.HARDSIGMOID:
            return _apply_bounded(t, "HardSigmoid", x, result, alpha=1 / 6, beta=0.5)
        case UnaryFunction.SIGMOID:
            return _apply_bounded(t, "Sigmoid", x, result)
        case UnaryFunction.TANH:
            return _apply_bounded(t, "Tanh", x, result, low=-1)
    return t.apply(UNARY[function], [x], result)


def _clipped(t: Translation, x: Term, bounds: tuple[float, float]) -> Term:
    return t.move("Clip", x, *(t.constant(np.float16(bound)) for bound in bounds))


def _unfused(t: Translation, kind: str, x: Term) -> Term:
    """QNN would fuse these into the layer before as a coarse table, which the Clip prevents."""
    return t.move(kind, _clipped(t, x, _UNSATURATED))


def _within_a_turn(t: Translation, angle: Term) -> Term:
    """QNN takes whole turns off in one step, which leaves little of a large angle in float16."""
    turns = t.move("Round", t.move("Mul", angle, t.constant(np.float16(1 / math.tau))))
    for part in _TURN_IN_PARTS:
        angle = t.move("Sub", angle, t.move("Mul", turns, t.constant(np.float16(part))))
    return angle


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
    holds = t.apply(COMPARISONS[node.op.comparison], t.terms(node), None)
    return t.move("Not", holds) if node.op.comparison is Comparison.NOT_EQUAL else holds


@SPELLINGS.of(Select)
def _select(t: Translation, node: Node[Select]) -> Term:
    return t.apply("Where", t.terms(node), Encoding.of_type(node.output.type))


@SPELLINGS.of(Clamp)
def _clamp(t: Translation, node: Node[Clamp]) -> Term:
    """Not as Clip, which QNN drops after a quantized convolution."""
    (x,) = node.inputs
    clamped, unbounded = t.term(x), x.dtype.limits if x.dtype.is_integer else (-np.inf, np.inf)
    for kind, bound, limit in zip(
        ("Max", "Min"), (node.op.low, node.op.high), unbounded, strict=True
    ):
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
    """QNN compiles a Gather that grows to five axes, and then fails to run it."""
    x, indices = t.terms(node)
    if node.output.rank < GREATEST_RANK or node.inputs[1].rank < 2:
        return t.move("Gather", x, indices, axis=node.op.axis)
    taken = t.move("Gather", x, t.reshape(indices, (-1,)), axis=node.op.axis)
    return t.reshape(taken, node.output.shape)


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
