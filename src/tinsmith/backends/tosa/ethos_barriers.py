"""Keeps apart the pairs of TOSA operators that Vela merges into something else than they mean.

A barrier is an operator that changes no value, and that Vela neither removes nor merges. It costs
one copy of its tensor. Each pair here was found by the check of the command stream, with Vela 5.2.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tinsmith.backends.tosa.ethos_limits import CONVOLUTIONS, LONGEST_STRIDE
from tinsmith.backends.tosa.model import (
    Keyword,
    Operand,
    TosaModel,
    TosaOperator,
    TosaTensor,
    TosaType,
    TosaWriter,
    constant,
)
from tinsmith.targets.arm import EthosFamily

_INTEGERS = (TosaType.INT8, TosaType.INT16, TosaType.INT32)
_WRITTEN_IN_PARTS = ("CONCAT", "PAD", "TILE")
_SCALE_THEIR_OPERANDS = ("ADD", "SUB", "MUL")
_SCALE_THEIR_RESULT = (*CONVOLUTIONS, "MATMUL", "REDUCE_SUM")


def with_barriers(model: TosaModel, family: EthosFamily, is_wary: bool = False) -> TosaModel:
    """Returns the model with a barrier between each pair that Vela would merge wrongly.

    All but one of those faults lose the offset of a part of a tensor. So a wary model also has
    barriers around every such part, in case there is a fault that is not listed here.
    """
    near = _Neighbours(model)
    merges_wrongly = _u85_merges_wrongly if family is EthosFamily.U85 else _u55_merges_wrongly
    operators: list[TosaOperator] = []

    def guarded(x: Operand, reader: TosaOperator) -> Operand:
        if not isinstance(x, TosaTensor) or x.element not in _INTEGERS:
            return x
        if (source := near.source(x)) is None or reader.name == "RESHAPE":
            return x
        has_parts = {source.name, reader.name} & {"SLICE", *_WRITTEN_IN_PARTS}
        if not (merges_wrongly(source, reader, near) or (is_wary and has_parts)):
            return x
        operators.append(_barrier(x, reader.module))
        return operators[-1].result

    for operator in model.operators:
        operands = tuple(guarded(x, operator) for x in operator.operands)
        operators.append(replace(operator, operands=operands))
    return replace(model, operators=tuple(operators))


class _Neighbours:
    def __init__(self, model: TosaModel) -> None:
        self._makers = {operator.result: operator for operator in model.operators}
        self.readers: defaultdict[TosaTensor, list[TosaOperator]] = defaultdict(list)
        for operator in model.operators:
            for tensor in operator.tensors:
                self.readers[tensor].append(operator)

    def source(self, tensor: TosaTensor) -> TosaOperator | None:
        """Returns the operator that makes a tensor, looking through reshapes as Vela does."""
        maker = self._makers.get(tensor)
        return self.source(maker.tensors[0]) if maker and maker.name == "RESHAPE" else maker


def _u85_merges_wrongly(source: TosaOperator, reader: TosaOperator, _: _Neighbours) -> bool:
    if source.name == reader.name == "RESCALE":
        # The second scale would join a 48-bit sum, whose multiplier keeps only 15 of its 31 bits.
        types = source.tensors[0].element, source.result.element
        return types == (TosaType.INT48, TosaType.INT32)
    # A window with a long stride is split into its taps, which lose their padding after a slice.
    is_split = "stride" in reader.attributes and max(reader.numbers("stride")) > LONGEST_STRIDE
    return source.name == "SLICE" and is_split


def _u55_merges_wrongly(source: TosaOperator, reader: TosaOperator, near: _Neighbours) -> bool:
    if source.name in ("SLICE", *_WRITTEN_IN_PARTS) and _becomes_a_product(reader, near):
        return True
    if reader.name in _WRITTEN_IN_PARTS and _becomes_a_product(source, near):
        return True
    return source.name == "SLICE" and reader.name in ("REDUCE_MAX", "REDUCE_MIN")


def _becomes_a_product(rescale: TosaOperator, near: _Neighbours) -> bool:
    """Tells whether this is a rescale from or to 32 bits that no neighbour takes in.

    Vela turns that into a product, which forgets where in a larger tensor its operand or its
    result lies.
    """
    if rescale.name != "RESCALE":
        return False
    if rescale.tensors[0].element is TosaType.INT32:
        maker = near.source(rescale.tensors[0])
        return not (maker and (maker.name in _SCALE_THEIR_RESULT or _is_fused(maker, near)))
    readers = near.readers[rescale.result]
    is_taken_in = len(readers) == 1 and _is_fused(readers[0], near)
    return rescale.result.element is TosaType.INT32 and not is_taken_in


def _is_fused(operator: TosaOperator, near: _Neighbours) -> bool:
    """Tells whether this is a sum or a product of two operands that are widened from one type."""
    if operator.name not in _SCALE_THEIR_OPERANDS:
        return False
    makers = map(near.source, operator.tensors[:2])
    types = {m.tensors[0].element if m and m.name == "RESCALE" else None for m in makers}
    return types in ({TosaType.INT8}, {TosaType.INT16})


def _barrier(x: TosaTensor, module: str) -> TosaOperator:
    w, dtype = TosaWriter(), x.element.dtype
    w.module = module
    if x.element is TosaType.INT32:
        least = constant(np.full((1,) * len(x.shape), dtype.limits[0]), x.element)
        same = w.add("MAXIMUM", x, least, nan_mode=Keyword.PROPAGATE)
    else:
        same = w.clamp(x, *dtype.limits)
    return w.finish([same])[0]
