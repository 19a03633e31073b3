"""Converts tensors to the form in which QNN stores them, as they enter a region, and back.

Codes are unsigned, as QNN's operators want them. float32 is float16, since QNN's own conversion
turns what does not fit into NaN. A tensor of too many axes is flat, and only a Reshape reads it.
"""

from typing import Any

import numpy as np

from tinsmith.ir import Array, DType, Shape, TensorType

GREATEST_RANK = 5


def inner_shape(type_: TensorType) -> Shape:
    return type_.shape if type_.rank <= GREATEST_RANK else (type_.size,)


def inner_dtype(type_: TensorType) -> np.dtype[Any]:
    if type_.quantization:
        return np.dtype(f"u{type_.dtype.itemsize}")
    return (DType.FLOAT16 if type_.dtype is DType.FLOAT32 else type_.dtype).numpy


def inward(stored: Array, type_: TensorType) -> Array:
    if type_.quantization:
        stored = stored.astype(np.int32) - type_.dtype.limits[0]
    with np.errstate(over="ignore"):
        inner = np.asarray(stored, inner_dtype(type_), order="C")
    return inner.ravel() if inner.ndim > GREATEST_RANK else inner


def outward(inner: Array, type_: TensorType) -> Array:
    if type_.quantization:
        inner = inner.astype(np.int32) + type_.dtype.limits[0]
    return np.asarray(inner, type_.dtype.numpy).reshape(type_.shape)
