"""Spells in ONNX the operators that only codes have.

QNN computes each in its own arithmetic, from the real numbers that the codes stand for. Where one
of its operators would lose too much, a spelling uses several, with scales of its own between them.
Those give other bits than the IR's, so they cannot be shared lowering rules.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from tinsmith.backends.qnn import patterns
from tinsmith.backends.qnn.spell_layers import weighted, whole_window_mean
from tinsmith.backends.qnn.spell_plain import apply_unary
from tinsmith.backends.qnn.translation import OnnxSpellings, OnnxTranslation, data_of
from tinsmith.backends.qnn.writer import OnnxTensor, QnnEncoding, widened
from tinsmith.ir import Array, DType, Node, Op
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.ops.quantized.binary import AnchoredAdd, QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.normalization import (
    QuantizedLayerNorm,
    QuantizedRmsNorm,
    QuantizedSoftmax,
    standard_scale,
)
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedSum
from tinsmith.ops.quantized.primitives import Reinterpret, Rescale, Table, scale_of
from tinsmith.passes.partition import is_sum

SPELLINGS = OnnxSpellings()

_MULTIPLIER_ERROR = 2.0**-13
_FRACTIONS = QnnEncoding.of(2.0**-16, 0, np.uint16)
_EXPONENTS = QnnEncoding.of(2.0**-12, 65535, np.uint16)
"""Holds -16 to 0, which are the logarithms of `_FRACTIONS`."""


def _result(node: Node[Op]) -> QnnEncoding:
    encoding = QnnEncoding.of_type(node.output.type)
    assert encoding is not None
    return encoding


def _parameter(t: OnnxTranslation, real: Array, dtype: DTypeLike) -> OnnxTensor:
    """Adds real numbers as a constant of unsigned codes that span them."""
    top = 256 ** np.dtype(dtype).itemsize - 1
    low, high = real.min(initial=0), real.max(initial=0)
    scale = (high - low) / top or 1.0
    zero_point = round(-low / scale)
    codes = np.clip(np.rint(real / scale) + zero_point, 0, top).astype(dtype)
    return t.constant(codes, QnnEncoding.of(scale, zero_point, dtype))


def _is_one(gains: Array) -> bool:
    return np.allclose(gains, 1, rtol=_MULTIPLIER_ERROR, atol=0)


def _times(t: OnnxTranslation, x: OnnxTensor, gains: Array, result: QnnEncoding) -> OnnxTensor:
    """Multiplies by constants. Even the same codes at another scale take a Mul in QNN."""
    assert x.encoding is not None
    if _is_one(gains):
        return t.convert(x, result)
    return t.apply("Mul", [x, _parameter(t, gains, x.encoding.dtype)], result)


def _then_times(
    t: OnnxTranslation,
    spell: Callable[[QnnEncoding], OnnxTensor],
    gains: Array,
    result: QnnEncoding,
) -> OnnxTensor:
    """Multiplies what `spell` gives by gains, which are nearly always 1."""
    if _is_one(gains):
        return spell(result)
    before = replace(result, scales=np.asarray(result.scales / np.abs(gains).min(), np.float32))
    return _times(t, spell(before), gains, result)


@SPELLINGS.of(Rescale)
def _rescale(t: OnnxTranslation, node: Node[Rescale]) -> OnnxTensor:
    (x,) = node.inputs
    steps, result = patterns.real_steps(node.op), _result(node)
    if layer := x.made_by(Weighted):
        return weighted(t, layer, result, steps / scale_of(layer.inputs[0].type))
    if product := x.made_by(MatMul):
        left, right = t.operands(product)
        spell = partial(_matmul, t, left, right)
        return _then_times(t, spell, steps / scale_of(x.type), result)
    if is_sum(x) and (table := x.made_by(Table)):
        return _look_up(t, patterns.TableContents.of(table.inputs, node.op))
    return _times(t, t.tensor(x), steps / scale_of(x.type), result)


def _matmul(t: OnnxTranslation, a: OnnxTensor, b: OnnxTensor, result: QnnEncoding) -> OnnxTensor:
    """QNN cuts a second operand of 16 bits to 8, so what that loses gets a product of its own."""
    assert b.encoding is not None
    if b.encoding.dtype == np.uint8:
        return t.apply("MatMul", [a, b], result)
    step = 257 * float(b.encoding.scales)
    high = t.convert(t.convert(b, QnnEncoding.of(step, 128, np.uint8)), b.encoding)
    low = t.apply("Sub", [b, high], _spanning(step))
    wide = widened(result)
    return t.apply("Add", [t.apply("MatMul", [a, part], wide) for part in (high, low)], result)


@SPELLINGS.of(Reinterpret)
def _reinterpret(t: OnnxTranslation, node: Node[Reinterpret]) -> OnnxTensor:
    (x,) = node.inputs
    before, after = x.type.quantization, node.output.type.quantization
    assert before is not None and after is not None
    gain = after.scales[0] / before.scales[0]
    return _times(t, t.tensor(x), np.array([gain]), _result(node))


@SPELLINGS.of(Table)
def _table(t: OnnxTranslation, node: Node[Table]) -> OnnxTensor:
    return _look_up(t, patterns.TableContents.of(node.inputs))


def _look_up(t: OnnxTranslation, lookup: patterns.TableContents) -> OnnxTensor:
    """QNN has no tables. It has operators for the common functions, and a gather for the rest."""
    x, result = lookup.x, lookup.result
    if function := lookup.function():
        return apply_unary(t, function, t.tensor(x), QnnEncoding.of_type(result))
    if x.dtype is DType.INT16:
        return _interpolate(t, lookup)
    index = _index(t, t.tensor(x), scale_of(x.type), x.type.zero_point)
    return t.move("Gather", t.like(result, lookup.entries), index)


def _index(t: OnnxTranslation, x: OnnxTensor, step: float, zero_point: int) -> OnnxTensor:
    """Returns the 8-bit codes of `x` in these steps, as plain numbers from 0 to 255."""
    # At a scale of 1, and only then, a Cast reads the unsigned codes themselves.
    codes = _times(t, x, np.array([1 / step]), QnnEncoding.of(1, zero_point + 128, np.uint8))
    return t.cast(OnnxTensor(codes.name), np.int32)


def _interpolate(t: OnnxTranslation, lookup: patterns.TableContents) -> OnnxTensor:
    """Follows a straight line for each high byte, since QNN makes no index of a 16-bit code."""
    x, result = lookup.x, lookup.result
    width = 256 * scale_of(x.type)
    slopes = np.diff(lookup.corners.astype(float)) * scale_of(result) / width
    lowered = t.move(
        "Sub", t.tensor(x), t.like(x.type, np.array([128]))
    )  # So that rounding floors.
    piece = _index(t, lowered, width, 0)
    start = t.move("Gather", t.like(x.type, np.arange(-32768, 32768, 256)), piece)
    slope = t.move("Gather", _parameter(t, slopes, np.uint16), piece)
    height = t.move("Gather", t.like(result, lookup.corners[:-1]), piece)
    run = t.apply("Sub", [t.tensor(x), start], _spanning(2 * width))
    rise = t.apply("Mul", [run, slope], _spanning(width * (np.abs(slopes).max() or 1)))
    return t.move("Add", height, rise)


def _spanning(magnitude: float) -> QnnEncoding:
    return QnnEncoding.of(magnitude / 32767, 32768, np.uint16)


@SPELLINGS.of(QuantizedAdd, AnchoredAdd)
def _add(t: OnnxTranslation, node: Node[QuantizedAdd | AnchoredAdd]) -> OnnxTensor:
    return t.apply("Sub" if node.op.multipliers[1] < 0 else "Add", t.operands(node), _result(node))


@SPELLINGS.of(QuantizedMultiply)
def _multiply(t: OnnxTranslation, node: Node[QuantizedMultiply]) -> OnnxTensor:
    gains = patterns.real_steps(node.op.rescale) / math.prod(scale_of(x.type) for x in node.inputs)
    return _then_times(t, partial(t.apply, "Mul", t.operands(node)), gains, _result(node))


@SPELLINGS.of(QuantizedSum)
def _sum(t: OnnxTranslation, node: Node[QuantizedSum]) -> OnnxTensor:
    (x,) = node.inputs
    count = math.prod(x.shape[axis] for axis in node.op.axes)
    gains = patterns.real_steps(node.op.rescale) * count / scale_of(x.type)
    # After a 16-bit convolution, QNN gets a mean wrong if its axes include a batch of one.
    axes = [axis for axis in node.op.axes if x.shape[axis] > 1] or node.op.axes
    mean = partial(t.apply, "ReduceMean", [t.tensor(x), t.integers(axes)])
    return _then_times(t, mean, gains, _result(node))


@SPELLINGS.of(QuantizedAveragePool)
def _average_pool(t: OnnxTranslation, node: Node[QuantizedAveragePool]) -> OnnxTensor:
    x, *factors = node.inputs
    op = node.op
    gains = patterns.real_steps(op.rescale) * math.prod(op.window.size) / scale_of(x.type)
    gains = gains * data_of(factors[0]) if factors else gains
    # QNN saturates partial means at the result's range, so that must be the operand's.
    mean = whole_window_mean(t, x, op.window, widened(t.tensor(x).encoding))
    return _times(t, mean, gains, _result(node))


@SPELLINGS.of(QuantizedSoftmax)
def _softmax(t: OnnxTranslation, node: Node[QuantizedSoftmax]) -> OnnxTensor:
    """QNN's own softmax spreads 0 to 1 over its codes, so small probabilities need more."""
    (x,), axis, result = node.inputs, node.op.axis, _result(node)
    largest = float(node.output.type.decode(np.array(node.output.dtype.limits[1])).max())
    if largest > 1 / 2:
        return t.apply("Softmax", [t.tensor(x)], result, axis=axis)
    if largest > 1 / 64:
        return t.convert(t.apply("Softmax", [t.tensor(x)], _FRACTIONS, axis=axis), result)
    axes, count = t.integers([axis]), x.shape[axis]
    peak = t.move("ReduceMax", t.tensor(x), axes)
    below = t.apply("Sub", [t.tensor(x), peak], _EXPONENTS)
    powers = t.apply("Exp", [below], _FRACTIONS)
    shares = t.apply(
        "Div", [powers, t.move("ReduceMean", powers, axes)], _spanning(count * largest)
    )
    return _times(t, shares, np.array([1 / count]), result)


@SPELLINGS.of(QuantizedLayerNorm, QuantizedRmsNorm)
def _norm(t: OnnxTranslation, node: Node[QuantizedLayerNorm | QuantizedRmsNorm]) -> OnnxTensor:
    x, weight, *biases = node.inputs
    steps, result = patterns.real_steps(node.op.rescale), _result(node)
    reals = [data_of(weight) * steps / standard_scale(x.shape[-1])]
    reals += [data_of(bias) * steps for bias in biases]
    operands = [t.tensor(x), *(_parameter(t, real.ravel(), result.dtype) for real in reals)]
    kind = "LayerNormalization" if biases else "RMSNormalization"
    return t.apply(kind, operands, result, epsilon=float(node.op.epsilon))
