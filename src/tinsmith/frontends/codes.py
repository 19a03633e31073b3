"""Brings a file's own quantization into the imported graph.

A front end imports a quantized operator as `dequantized` operands, the float operator, and a
`quantized` result. Between two operators that leaves one `FakeQuantize`, which holds the file's
scale and zero point. Constants become the floats that their codes stand for. From these marks,
`quantize/prequantized.py` builds the integer graph.

An input, an output or a state whose type has a quantization stays codes, and the report and the
exported header give its scale and zero point. Inside the graph, uint8 codes are held as int8.
"""

from dataclasses import replace

import numpy as np

from tinsmith.ir import Array, Builder, DType, Node, Op, Quantization, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Binary, BinaryFunction, Cast, Clamp, UnaryFunction
from tinsmith.ops.movement import Broadcast, Pad, Reshape, Slice, Transpose
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.quantized.primitives import Dequantize, Quantize, Reinterpret
from tinsmith.ops.quantized.simulated import FakeQuantize

_UNSIGNED_OFFSET = 128
_KEEPS_CODES = (Reshape, Transpose, Slice, Broadcast, MaxPool)
"""Operators of one operand that give the same result on codes as on the numbers they stand for."""


def real_values(codes: Array, scales: Array, zero_points: Array) -> Value:
    """Returns the float32 constant that codes stand for. The other two arrays broadcast."""
    steps = codes.astype(np.int64) - np.asarray(zero_points, np.int64)
    with np.errstate(over="ignore"):
        return constant(steps * np.asarray(scales, np.float64), DType.FLOAT32)


def rounded(b: Builder, x: Value, dtype: DType, quantization: Quantization) -> Value:
    """Rounds float32 to the nearest number that a code stands for, and gives float32 again."""
    held = _held_type(dtype, quantization)
    if held is None:
        return dequantized(b, quantized(b, x, dtype, quantization), quantization)
    assert held.quantization is not None
    mark = FakeQuantize(held.dtype, held.quantization, *held.dtype.limits)
    return x if last_mark(x) == mark else b.add(mark, x)


def quantized(b: Builder, x: Value, dtype: DType, quantization: Quantization) -> Value:
    """Returns the codes of float32 `x`, with `quantization` in their type. See `plain`."""
    held = _held_type(dtype, quantization)
    if held is None:
        scales = constant(quantization.broadcast_scales(x.rank))
        steps = c.unary(b, UnaryFunction.ROUND, c.div(b, x, scales))
        codes = c.add(b, c.cast(b, steps, DType.FLOAT64), quantization.zero_point)
        limited = b.add(Clamp(*map(float, dtype.limits)), codes)
        return b.add(Reinterpret(quantization), c.cast(b, limited, dtype))
    assert held.quantization is not None
    codes = b.add(Quantize(held.dtype, held.quantization), rounded(b, x, dtype, quantization))
    return codes if dtype is held.dtype else _other_signedness(b, codes, dtype, quantization)


def dequantized(b: Builder, codes: Value, quantization: Quantization) -> Value:
    """Returns the float32 numbers that integers stand for, whatever their own type says.

    Codes that come from `quantized` with the same quantization are never computed, even if they
    were reshaped, sliced or max-pooled on the way.
    """
    scales = quantization.broadcast_scales(codes.rank)
    if codes.data is not None:
        return real_values(codes.data, scales, np.array(quantization.zero_point))
    held = _held_type(codes.dtype, quantization)
    if held is None:
        steps = c.sub(b, c.cast(b, plain(b, codes), DType.INT64), quantization.zero_point)
        return c.mul(b, c.cast(b, steps, DType.FLOAT32), constant(scales))
    assert held.quantization is not None
    source, moves = _before_moves(codes)
    if (quantize := source.made_by(Quantize)) and source.type.with_shape(()) == held:
        x = quantize.inputs[0]
        for move in reversed(moves):
            x = b.add(move.op, x)
        return x
    if codes.dtype is not held.dtype:
        codes = _other_signedness(b, codes, held.dtype, held.quantization)
    elif codes.type.quantization != held.quantization:
        codes = b.add(Reinterpret(held.quantization), codes)
    return rounded(b, b.add(Dequantize(), codes), held.dtype, held.quantization)


def plain(b: Builder, codes: Value) -> Value:
    """Returns the same integers without a quantization, for operators that compute on integers."""
    return codes if codes.type.quantization is None else b.add(Reinterpret(), codes)


def rounded_source(codes: Value) -> Value | None:
    """Returns the rounded float32 that `quantized` made these codes from, if it made them."""
    source, moves = _before_moves(codes)
    quantize = source.made_by(Quantize)
    return quantize.inputs[0] if quantize and not moves else None


def _held_type(dtype: DType, quantization: Quantization) -> TensorType | None:
    """Returns the element type in which integer kernels take such codes, if they take them."""
    if quantization.axis is not None:
        return None
    if dtype is DType.UINT8:
        zero_point = quantization.zero_point - _UNSIGNED_OFFSET
        return TensorType(DType.INT8, (), replace(quantization, zero_point=zero_point))
    is_taken = dtype is DType.INT8 or (dtype is DType.INT16 and quantization.zero_point == 0)
    return TensorType(dtype, (), quantization) if is_taken else None


def _other_signedness(b: Builder, codes: Value, dtype: DType, quantization: Quantization) -> Value:
    """Turns uint8 codes into int8 ones or back. Flipping the top bit adds or takes away 128."""
    top_bit = _UNSIGNED_OFFSET if codes.dtype is DType.UINT8 else -_UNSIGNED_OFFSET
    flipped = c.binary(b, BinaryFunction.XOR, plain(b, codes), top_bit)
    return b.add(Reinterpret(quantization), c.cast(b, flipped, dtype))


def _before_moves(codes: Value) -> tuple[Value, list[Node[Op]]]:
    """Follows codes back to where they were made, and lists the moves on the way, the last first.

    uint8 codes lead back to the int8 ones that `quantized` made them from, or else to nothing.
    """
    moves = []
    is_unsigned, value = codes.dtype is DType.UINT8, codes
    while node := value.producer:
        if isinstance(node.op, _KEEPS_CODES):
            moves.append(node)
        elif is_unsigned and (flip := _flip_before(node)):
            node, is_unsigned = flip, False
        elif not isinstance(node.op, Reinterpret):
            break
        value = node.inputs[0]
    return value, moves


def _flip_before(node: Node[Op]) -> Node[Binary] | None:
    """Returns the flip of the top bit that a cast reads, as `_other_signedness` builds them."""
    flip = node.inputs[0].made_by(Binary) if isinstance(node.op, Cast) else None
    if flip is None or flip.op.function is not BinaryFunction.XOR:
        return None
    mask = flip.inputs[1].data
    is_top_bit = mask is not None and mask.size == 1 and mask.item() == -_UNSIGNED_OFFSET
    return flip if is_top_bit and flip.output.dtype is DType.INT8 else None


def last_mark(x: Value) -> FakeQuantize | None:
    """Returns the mark that `x` was last rounded by, if it has only been moved about since."""
    while node := x.producer:
        if isinstance(node.op, FakeQuantize):
            return node.op
        if not (
            isinstance(node.op, _KEEPS_CODES) or (isinstance(node.op, Pad) and not node.op.value)
        ):
            break
        x = node.inputs[0]
    return None
