"""Converts between a tensor as the file stores it and the value that import rules work on.

A quantized tensor is stored as codes. Its value is float32, rounded to what those codes can hold.
"""

import numpy as np

from tinsmith.frontends.codes import dequantized, plain, quantized, real_values, rounded
from tinsmith.frontends.tflite.records import FileTensor
from tinsmith.ir import Builder, DType, Value, constant, require


def constant_value(tensor: FileTensor) -> Value:
    """Returns the value of a tensor that no operator writes. An empty one needs no data."""
    if tensor.data is None:
        require(0 in tensor.shape, f"the tensor {tensor.name} is read before anything writes it")
        return constant(
            np.empty(tensor.shape), DType.FLOAT32 if tensor.holds_codes else tensor.dtype
        )
    if tensor.holds_codes:
        assert tensor.scales is not None and tensor.zero_points is not None
        return real_values(tensor.data, tensor.scales, tensor.zero_points)
    return constant(tensor.data)


def as_value(b: Builder, tensor: FileTensor, x: Value) -> Value:
    """Returns what the tensor holds once `x` is written to it. `x` is real numbers or codes."""
    if x.dtype is DType.FLOAT32 and tensor.holds_codes:
        return rounded(b, x, tensor.dtype, tensor.quantization)
    require(
        x.dtype is tensor.dtype,
        f"the tensor {tensor.name} is {tensor.dtype.value}, and is given {x.dtype.value}",
    )
    return dequantized(b, x, tensor.quantization) if tensor.holds_codes else plain(b, x)


def as_stored(b: Builder, tensor: FileTensor, value: Value) -> Value:
    """Returns the tensor's value as the file stores it, which undoes `as_value`."""
    return quantized(b, value, tensor.dtype, tensor.quantization) if tensor.holds_codes else value
