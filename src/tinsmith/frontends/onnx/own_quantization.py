"""Finds what a quantized file says about its codes: at its inputs and outputs, and in its layers.

ONNX types codes as plain integers, and gives their scale to each node that reads them. An input or
an output that has one scale gets it in its type, so that the report and the header can state it.
"""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto

from tinsmith.frontends.codes import rounded_source
from tinsmith.frontends.onnx.reader import nodes_of
from tinsmith.frontends.onnx.tensors import held_value, stored_tensor
from tinsmith.ir import Array, DType, Quantization, TensorType, Value
from tinsmith.ops.quantized.primitives import Reinterpret

_READ_CODES = ("DequantizeLinear", "QLinearConv", "QLinearMatMul", "QGemm")
_ROUND_ACTIVATIONS = ("Quantize", "DynamicQuantize", "QLinear", "QGemm", "MatMulNBits")


def rounds_activations(model: ModelProto) -> bool:
    """Returns whether running the file rounds to codes, where a near tie may go either way."""
    return any(node.op_type.startswith(_ROUND_ACTIVATIONS) for node in nodes_of(model))


def as_input_codes(type_: TensorType, name: str, graph: GraphProto, path: Path) -> TensorType:
    """Adds the quantization to an input's type, if every node reads it with the same stored one."""
    if type_.dtype not in (DType.INT8, DType.UINT8, DType.INT16):
        return type_
    readers = [node for node in graph.node if name in node.input]
    parameters = {tuple(node.input[:3]) for node in readers}
    if len(parameters) != 1:
        return type_
    stored = {tensor.name: tensor for tensor in graph.initializer}
    _, *names = parameters.pop()
    if not all(node.op_type in _READ_CODES for node in readers) or not set(names) <= stored.keys():
        return type_
    arrays = [np.asarray(held_value(stored_tensor(stored[key], path)).data) for key in names]
    scale, zero_point = [*arrays, np.zeros((), type_.dtype.numpy)][:2]
    if scale.size != 1 or zero_point.size != 1 or not 0 < scale.item() < math.inf:
        return type_
    quantization = Quantization((float(scale.item()),), int(zero_point.item()))
    return TensorType(type_.dtype, type_.shape, quantization)


def as_output_codes(x: Value) -> Value:
    """Returns the same codes with their quantization in their type, if they were just rounded."""
    node = x.made_by(Reinterpret)
    return node.inputs[0] if node and x.dtype.itemsize <= 2 else x


def comparable(layers: Iterable[tuple[Value, Array]]) -> Iterator[tuple[Value, Array]]:
    """Turns a runtime's codes into the numbers that they stand for, which is what the graph holds.

    Codes without a fixed scale, and their sums, are left to be judged by the floats that follow.
    """
    for value, array in layers:
        if value.dtype.is_float or value.dtype in (DType.BOOL, DType.INT64):
            yield value, array
        elif (source := rounded_source(value)) and (typed := as_output_codes(value)) is not value:
            yield source, typed.type.decode(array)
