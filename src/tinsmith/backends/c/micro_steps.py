"""Matches a layer's elementwise nodes with the steps that microcontroller kernels do on codes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinsmith.arithmetic.rescale import CHEAP_SHIFT
from tinsmith.backends.c.layer import Layer
from tinsmith.backends.c.tensors import dense_rows
from tinsmith.ir import Array, DType, Node, Op, Value
from tinsmith.kernels.mcu.results import UNCHANGED, Combine, LookUp, Results, Step
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.quantized.binary import QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.primitives import Reinterpret, Rescale, Table

COMBINING = (QuantizedAdd, QuantizedMultiply)

_LARGEST_ADD_SHIFT = 22
"""Up to this shift, the result's zero point can join the sum before it."""


def high_multipliers(rescale: Rescale) -> Array | None:
    """None unless the rescale gives int8, and is exactly a rounding high multiply."""
    multipliers = np.ldexp(rescale.multipliers, CHEAP_SHIFT - np.array(rescale.shifts))
    is_exact = (multipliers % 1 == 0).all() and multipliers.max() < 2**30
    return multipliers.astype(np.int64) if is_exact and rescale.dtype is DType.INT8 else None


def zero_of(rescale: Rescale) -> int:
    return rescale.quantization.zero_point if rescale.quantization else 0


def results_after(layer: Layer[Any], last: Node[Op]) -> Results:
    """The way from the codes that a tile makes, which are the result of `last`, to the output."""
    rest = [node for node in layer.followers if node is not last]
    if is_chain(last.output, rest):
        steps = steps_of(layer, last.output, rest)
        return Results.by_steps(layer.output(0, dense_rows), steps)
    translator = layer.translator()
    translator.seed(last.output, None, None)
    expression = translator.translate(rest)
    return Results(layer.output(0, dense_rows), expression=expression)


def is_chain(codes: Value, nodes: Sequence[Node[Op]]) -> bool:
    """Whether each node is a step: it takes the int8 codes before it, and no earlier ones."""
    made = {codes}
    for node in nodes:
        others = [value for value in node.inputs if value not in made]
        is_int8 = all(value.dtype is DType.INT8 for value in (*node.inputs, node.output))
        fits = is_int8 and codes in node.inputs and node.output.shape == codes.shape
        if not fits or not _is_step(node, others):
            return False
        made.add(codes := node.output)
    return True


def _is_step(node: Node[Op], others: Sequence[Value]) -> bool:
    has_rows = [value.shape[-1:] for value in others] == [node.output.shape[-1:]]
    match node.op:
        case QuantizedAdd(shift=shift):
            return has_rows and shift <= _LARGEST_ADD_SHIFT
        case QuantizedMultiply(rescale=rescale):
            is_uniform = len(rescale.multipliers) == 1
            return has_rows and is_uniform and high_multipliers(rescale) is not None
    return isinstance(node.op, Clamp | Table | Reinterpret)


def steps_of(layer: Layer[Any], codes: Value, nodes: Sequence[Node[Op]]) -> list[Step]:
    """For nodes that are a chain."""
    steps: list[Step] = []
    for node in nodes:
        match node.op:
            case QuantizedAdd() | QuantizedMultiply():
                steps.append(_combined(layer, node, node.inputs.index(codes)))
            case Clamp(low=low, high=high):
                last = steps.pop() if steps and isinstance(steps[-1], Combine) else UNCHANGED
                assert isinstance(last, Combine)
                limits = np.clip([last.low, last.high], low, high)
                steps.append(replace(last, low=int(limits[0]), high=int(limits[1])))
            case Table():
                assert node.inputs[1].data is not None
                steps.append(LookUp(node.inputs[1].data))
        codes = node.output
    return steps


def _combined(layer: Layer[Any], node: Node[Any], own: int) -> Combine:
    other = layer.view(node.inputs[1 - own]).broadcast(node.output.shape)
    zeros = node.inputs[own].type.zero_point, node.inputs[1 - own].type.zero_point
    if isinstance(op := node.op, QuantizedMultiply):
        multipliers = high_multipliers(op.rescale)
        assert multipliers is not None
        return Combine.multiply(other, zeros, multipliers.item(), zero_of(op.rescale))
    pair = op.multipliers[own], op.multipliers[1 - own]
    offset = (2 * op.quantization.zero_point + 1) << (op.shift - 1)
    return Combine.add(other, pair, offset - zeros[0] * pair[0] - zeros[1] * pair[1], op.shift)
