"""Imports comparisons, logical operators and elementwise choices."""

import numpy as np
import torch

from tinsmith.frontends.layers.functions import is_infinite, is_nan
from tinsmith.frontends.torch.rule import Operand, Site, aten
from tinsmith.frontends.torch.tensors import TORCH_DTYPES, dtype_of
from tinsmith.ir import DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Comparison, UnaryFunction

_COMPARISONS = {
    "eq": Comparison.EQUAL,
    "ne": Comparison.NOT_EQUAL,
    "lt": Comparison.LESS,
    "gt": Comparison.LESS,
    "le": Comparison.LESS_EQUAL,
    "ge": Comparison.LESS_EQUAL,
}


def promoted(x: Operand, y: Operand) -> DType:
    """Returns the dtype in which PyTorch compares two operands."""

    def example(operand: Operand) -> torch.Tensor | float:
        if not isinstance(operand, Value):
            return operand
        return torch.empty((0,) * min(operand.rank, 1), dtype=TORCH_DTYPES[operand.dtype])

    return dtype_of(torch.result_type(example(x), example(y)))


@aten("eq ne lt le gt ge")
def compare(b: Site, x: Operand, y: Operand) -> Value:
    dtype = promoted(x, y)
    x, y = (y, x) if b.operator in ("gt", "ge") else (x, y)
    return c.compare(b, _COMPARISONS[b.operator], b.typed(x, dtype), b.typed(y, dtype))


@aten("logical_and logical_or logical_xor")
def logical(b: Site, x: Value, y: Value) -> Value:
    function = BinaryFunction(b.operator.removeprefix("logical_"))
    return c.binary(b, function, c.cast(b, x, DType.BOOL), c.cast(b, y, DType.BOOL))


@aten("logical_not")
def logical_not(b: Site, x: Value) -> Value:
    return c.unary(b, UnaryFunction.NOT, c.cast(b, x, DType.BOOL))


@aten("bitwise_not")
def bitwise_not(b: Site, x: Value) -> Value:
    return c.unary(b, UnaryFunction.NOT, x)


@aten("isnan")
def isnan(b: Site, x: Value) -> Value:
    return is_nan(b, x)


@aten("isinf")
def isinf(b: Site, x: Value) -> Value:
    return is_infinite(b, x) if x.dtype.is_float else b.full(x.shape, False)


@aten("where.self where.Scalar where.ScalarSelf where.ScalarOther")
def where(b: Site, condition: Value, x: Operand, y: Operand) -> Value:
    return c.select(b, c.cast(b, condition, DType.BOOL), b.typed(x), b.typed(y))


@aten("masked_fill")
def masked_fill(b: Site, x: Value, mask: Value, fill: Operand) -> Value:
    return where(b, mask, fill, x)


@aten("tril")
def tril(b: Site, x: Value, diagonal: int) -> Value:
    return where(b, constant(np.tri(x.shape[-2], x.shape[-1], diagonal, bool)), x, 0)


@aten("triu")
def triu(b: Site, x: Value, diagonal: int) -> Value:
    return where(b, constant(np.tri(x.shape[-2], x.shape[-1], diagonal - 1, bool)), 0, x)
