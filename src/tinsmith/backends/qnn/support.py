"""Says which nodes QNN takes and computes correctly, as found by trial on its simulator.

Several of these refusals are of things that QNN accepts, and then gets wrong.
"""

import math

from tinsmith.arithmetic.intervals import Interval
from tinsmith.backends.qnn import patterns
from tinsmith.backends.qnn.functions import BINARY, COMPARISONS, REDUCTIONS, UNARY
from tinsmith.backends.qnn.ports import GREATEST_RANK
from tinsmith.ir import DType, Node, Op, Value
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul, Weighted
from tinsmith.ops.elementwise import (
    Binary,
    BinaryFunction,
    Cast,
    Clamp,
    Compare,
    Select,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.indexing import Combine, Gather, Scatter, Take
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from tinsmith.ops.normalization import GroupNorm, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, MaxPool, Resize
from tinsmith.ops.quantized.binary import AnchoredAdd, QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.normalization import (
    QuantizedLayerNorm,
    QuantizedRmsNorm,
    QuantizedSoftmax,
)
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedResize, QuantizedSum
from tinsmith.ops.quantized.primitives import CODES, Reinterpret, Rescale, Table
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, Scan, TopK
from tinsmith.passes.lower.bounded import is_bounded, is_within_a_turn
from tinsmith.passes.partition import is_sum
from tinsmith.passes.ranges import IntegerRanges

_NO_SUMS = "QNN keeps its 32-bit sums inside its operators"
_EXACT_IN_FLOAT32 = Interval(-(2**24), 2**24)
_FINITE_IN_FLOAT16 = Interval(-65504, 65504)

_MOVEMENT = (Reshape, Transpose, Broadcast, Slice, Concat, Take, Gather)
_SUMMING = (Weighted, MatMul, Table)
_WITH_PARAMETERS = (Weighted, LayerNorm, RmsNorm, GroupNorm, Table)
_WITH_QUANTIZED_PARAMETERS = (QuantizedLayerNorm, QuantizedRmsNorm, QuantizedAveragePool)


def refusal(node: Node[Op], ranges: IntegerRanges) -> str | None:
    """Says why QNN cannot run a node, or None if it can."""
    values = (*node.inputs, *node.outputs)
    if not all(value.type.size for value in values):
        return "QNN has no empty tensors"
    if max(value.rank for value in values) > GREATEST_RANK and not isinstance(node.op, Reshape):
        return f"QNN takes tensors of up to {GREATEST_RANK} axes"
    if isinstance(node.op, Cast):
        return _cast_refusal(node.inputs[0], node.op.dtype, ranges)
    if any(value.dtype is DType.FLOAT32 for value in values):
        return "it is float32, which QNN would compute at half precision"
    if isinstance(node.op, Take) and node.op.wrap:
        return "its indices may be negative"
    return _geometry_refusal(node) or _type_refusal(node, ranges)


def _lacks(node: Node[Op], elements: str) -> str:
    kind = getattr(node.op, "function", None) or getattr(node.op, "reduction", None)
    return f"QNN has no {kind.value if kind else node.op.name} of {elements}"


def _cast_refusal(x: Value, result: DType, ranges: IntegerRanges) -> str | None:
    match x.dtype, result:
        case DType.INT32, DType.FLOAT16 if not ranges[x].within(_FINITE_IN_FLOAT16):
            return "QNN gives NaN for an integer beyond float16"
        case (DType.BOOL | DType.INT32 | DType.FLOAT32, DType.FLOAT16):
            return None
        case (DType.BOOL | DType.FLOAT16, DType.INT32) | (DType.FLOAT16, DType.FLOAT32):
            return None
    return f"QNN has no exact cast from {x.dtype.value} to {result.value}"


def _geometry_refusal(node: Node[Op]) -> str | None:
    x, *parameters = node.inputs
    fixed = isinstance(node.op, _WITH_PARAMETERS + _WITH_QUANTIZED_PARAMETERS)
    if fixed and any(value.data is None for value in parameters):
        return "its weights are computed at run time"
    match node.op:
        case ConvTranspose(window) | MaxPool(window) if max(window.dilation) > 1:
            return f"QNN has no dilated {node.op.name}"
        case ConvTranspose(groups=groups) if groups > 1:
            return "QNN has no grouped ConvTranspose"
        case MaxPool(window) if window.rank > 2:
            return "QNN has no MaxPool in three dimensions"
        case AveragePool(window) | QuantizedAveragePool(window) if window.rank > 2:
            return "QNN's average pool is wrong for some windows in three dimensions"
        case Resize() | QuantizedResize() if not patterns.coordinates(node.op, x.shape):
            return "QNN's resize samples at other places"
        case AveragePool(window) if (node.op.divisors(x.type) != math.prod(window.size)).any():
            return "QNN's average pool divides by the whole window"
        case Take() if node.output.rank == GREATEST_RANK and parameters[0].rank > 1:
            return f"QNN compiles a gather that grows to {GREATEST_RANK} axes, and fails to run it"
        case Linear() if x.type.quantization and x.type.size == 1:
            return "QNN's compiler never finishes a quantized linear layer of one element"
        case Compare(comparison) if comparison not in COMPARISONS:
            return "QNN has no test of inequality"
        case Scatter(combine=combine) if combine is not Combine.REPLACE:
            return "QNN's scatter only replaces"
    return None


def _type_refusal(node: Node[Op], ranges: IntegerRanges) -> str | None:
    x = node.inputs[1 if isinstance(node.op, Select) else 0]
    if x.type.quantization is not None:
        return _code_refusal(node)
    match x.dtype:
        case DType.FLOAT16:
            return _float_refusal(node)
        case DType.INT32:
            return _integer_refusal(node, ranges)
        case DType.BOOL if isinstance(node.op, (*_MOVEMENT, Unary, Binary)):
            return None
    return _lacks(node, x.dtype.value)


def _float_refusal(node: Node[Op]) -> str | None:
    match node.op:
        case Binary(BinaryFunction.POW) if not _is_never_zero(node.inputs[1]):
            return "QNN gives 0 for 0 to the power of 0"
        case Unary(UnaryFunction.GELU):
            return "QNN's float16 GELU is biased on negative inputs"
        case Unary(UnaryFunction.EXP as f) if not is_bounded(node.inputs[0], f):
            return "QNN's exponential gives NaN, or even 0, where its result leaves float16"
        case Unary(UnaryFunction.TANH | UnaryFunction.SIGMOID as f) if not is_bounded(
            node.inputs[0], f
        ):
            return "QNN would fuse it into the layer before, as a coarse table"
        case Unary(UnaryFunction.SIN | UnaryFunction.COS) if not is_within_a_turn(node.inputs[0]):
            return "QNN takes whole turns off in one step, which leaves little of a large angle"
        case Softmax(log=True):
            return "QNN's log softmax is wrong on rows with a wide range"
        case Scan():
            return "QNN rounds every step of a running total to float16"
        case Unary(function) if function in UNARY:
            return None
        case Binary(function) if function in BINARY:
            return None
        case Reduce(reduction) if reduction in REDUCTIONS:
            return None
        case AveragePool() | Softmax() | LayerNorm() | RmsNorm() | GroupNorm() | Compare():
            return None
    return None if _suits_floats_and_codes(node.op) else _lacks(node, "float16")


def _is_never_zero(value: Value) -> bool:
    return value.data is not None and bool(value.data.all())


def _suits_floats_and_codes(op: Op) -> bool:
    layers = (Conv, ConvTranspose, Linear, MatMul, MaxPool, Resize)
    return isinstance(op, (*_MOVEMENT, *layers, Pad, Scatter, Select, Clamp, ArgReduce, TopK))


def _integer_refusal(node: Node[Op], ranges: IntegerRanges) -> str | None:
    match node.op:
        case Transpose() if node.output.rank == GREATEST_RANK:
            return "QNN transposes integers of up to 4 axes"
        case Binary(BinaryFunction.ADD | BinaryFunction.SUB | BinaryFunction.MUL):
            fits = ranges[node.output] != Interval.of_type(DType.INT32)
            return None if fits else "the result may leave int32, where QNN saturates"
        case TopK() | ArgReduce(largest=True) | Reduce(Reduction.SUM) | Scan(Reduction.SUM):
            exact = all(ranges[v].within(_EXACT_IN_FLOAT32) for v in (*node.inputs, *node.outputs))
            return None if exact else "values may pass 2**24, and QNN takes them through float32"
        case Binary(BinaryFunction.DIV | BinaryFunction.MAX | BinaryFunction.MIN):
            return None
        case Unary(UnaryFunction.ABS) | Reduce(Reduction.MAX | Reduction.MIN):
            return None
    takes = isinstance(node.op, (*_MOVEMENT, Compare, Select, Scatter, Clamp))
    return None if takes else _lacks(node, "int32")


def _code_refusal(node: Node[Op]) -> str | None:
    result = node.outputs[0]
    if is_sum(node.inputs[0]):
        return _sum_refusal(node)
    if result.type.quantization is None and not isinstance(node.op, ArgReduce):
        return "QNN keeps the stored integers of a quantized tensor to itself"
    if is_sum(result) and not isinstance(node.op, _SUMMING):
        return _NO_SUMS
    match node.op:
        case Weighted() if node.inputs[1].dtype is not DType.INT8:
            return "QNN takes 8-bit weights"
        case QuantizedAdd() | AnchoredAdd() if not patterns.adds_reals(node.op, node.inputs):
            return "QNN's add has no multipliers"
        case Reinterpret() if result.type.zero_point != node.inputs[0].type.zero_point:
            return "QNN cannot move a zero point"
        case Rescale() | Reinterpret() | Table():
            return None
        case QuantizedAdd() | AnchoredAdd() | QuantizedMultiply():
            return None
        case QuantizedSum() | QuantizedAveragePool() | QuantizedResize() | Reduce():
            return None
        case QuantizedSoftmax() | QuantizedLayerNorm() | QuantizedRmsNorm():
            return None
    return None if _suits_floats_and_codes(node.op) else _lacks(node, "codes")


def _sum_refusal(node: Node[Op]) -> str | None:
    """Only a rescale to codes reads a sum, as the last step of the operator that makes it."""
    op, source = node.op, node.inputs[0].producer
    if not (isinstance(op, Rescale) and op.dtype in CODES and op.quantization):
        return _NO_SUMS
    if not (source and isinstance(source.op, _SUMMING)):
        return _NO_SUMS
    if isinstance(source.op, Table):
        lookup = patterns.TableContents.of(source.inputs, op)
        if not (lookup.function() or lookup.is_smooth()):
            return "QNN has no 16-bit table, and this function is too abrupt to interpolate"
    return None
