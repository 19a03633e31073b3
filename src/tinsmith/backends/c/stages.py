"""Recognises the elementwise nodes after a layer as the stages of its epilogue.

The epilogue's expression computes all of those nodes. The stages name the first few again, in the
forms that a microkernel can do in its own way.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinsmith.backends.c.epilogue import Translator
from tinsmith.backends.c.tensors import element_of
from tinsmith.ir import DType, Node, Op, Value
from tinsmith.kernels.epilogue import (
    AddCodes,
    Clip,
    Epilogue,
    EpilogueStage,
    LookUpCodes,
    MultiplyCodes,
    Requantize,
)
from tinsmith.kernels.view import View
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.quantized.binary import QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.primitives import Reinterpret, Rescale, Table


def requantize_stage(op: Rescale) -> Requantize:
    zero_point = op.quantization.zero_point if op.quantization else 0
    return Requantize(
        np.array(op.multipliers), np.array(op.shifts), element_of(op.dtype), zero_point
    )


def staged(
    translator: Translator,
    value: Value,
    nodes: Sequence[Node[Op]],
    first: EpilogueStage | None = None,
) -> Epilogue:
    """Returns the epilogue that applies `nodes` to `value`, which the translator knows already.

    `first` is the stage that makes `value` from the sums, if there is one. Further stages are
    found for as long as each result has one reader, so that nothing needs an earlier result.
    """
    expression = translator.translate(nodes) if nodes else translator.of(value)
    stages, results = ([first], [translator.of(value)]) if first else ([], [])
    made = {node.output for node in nodes}
    while len(readers := [n for n in nodes for operand in n.inputs if operand is value]) == 1:
        (node,) = readers
        if node.output.shape != value.shape or made.intersection(node.inputs) - {value}:
            break
        if not isinstance(node.op, Reinterpret):
            if not (stage := _stage(node, value, translator.fetch)):
                break
            stages.append(stage)
            results.append(translator.of(node.output))
        value = node.output
    return Epilogue(expression, tuple(stages), tuple(results))


def _stage(node: Node[Any], value: Value, fetch: Callable[[Value], View]) -> EpilogueStage | None:
    op, is_int8 = node.op, all(v.dtype is DType.INT8 for v in (*node.inputs, node.output))
    match op:
        case Rescale() if value.type.zero_point == 0:
            return requantize_stage(op)
        case Clamp():
            return Clip(op.low, op.high)
        case Table() if is_int8 and (table := node.inputs[1].data) is not None:
            return LookUpCodes(table)
        case QuantizedAdd() | QuantizedMultiply() if is_int8:
            own = node.inputs.index(value)
            other = node.inputs[1 - own]
            zero_points = value.type.zero_point, other.type.zero_point
            if isinstance(op, QuantizedMultiply):
                return MultiplyCodes(fetch(other), zero_points, requantize_stage(op.rescale))
            multipliers = op.multipliers[own], op.multipliers[1 - own]
            zero_point = op.quantization.zero_point
            return AddCodes(fetch(other), zero_points, multipliers, op.shift, zero_point)
    return None
