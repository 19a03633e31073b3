"""Defines the types of tensors: dtype, shape and quantization.

A quantized tensor holds integer codes that stand for real numbers. The scale and the zero point
that say which numbers are part of its type, so no pass can lose them.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class DType(Enum):
    """An element type, under NumPy's name for it."""

    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @staticmethod
    def of(dtype: DTypeLike) -> "DType":
        return DType(np.dtype(dtype).name)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.numpy.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iu"

    @property
    def limits(self) -> tuple[int, int]:
        """Returns the least and the greatest value of an integer type, or of bool."""
        if self is DType.BOOL:
            return 0, 1
        info = np.iinfo(self.numpy)
        return int(info.min), int(info.max)


@dataclass(frozen=True)
class Quantization:
    """`real = (code - zero_point) * scale`, with one scale, or one for each index of `axis`.

    A graph's input may also have `offsets` along that axis, which are added to the real values.
    """

    scales: tuple[float, ...]
    zero_point: int = 0
    axis: int | None = None
    offsets: tuple[float, ...] = ()

    @property
    def scale(self) -> float:
        """Returns the scale of a tensor that has only one."""
        (scale,) = self.scales
        return scale

    def broadcast_scales(self, rank: int) -> Array:
        """Returns the scales as float32, shaped to broadcast against a tensor of this rank."""
        return self._broadcast(self.scales, rank)

    def broadcast_offsets(self, rank: int) -> Array:
        return self._broadcast(self.offsets or (0.0,), rank)

    def _broadcast(self, numbers: tuple[float, ...], rank: int) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.array(numbers, np.float32).reshape(shape)


@dataclass(frozen=True)
class TensorType:
    """The dtype and the shape of a tensor and, if it holds codes, their quantization."""

    dtype: DType
    shape: Shape
    quantization: Quantization | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def zero_point(self) -> int:
        """Returns the code that stands for 0.0."""
        return self.quantization.zero_point if self.quantization else 0

    def with_shape(self, shape: Shape | list[int]) -> "TensorType":
        return replace(self, shape=tuple(int(extent) for extent in shape))

    def encode(self, real: Array) -> Array:
        """Converts real numbers to stored values: `clamp(round_half_even(x / scale) + zero)`.

        NaN has no code, and becomes the lowest one.
        """
        if self.quantization is None:
            return np.asarray(real, self.dtype.numpy)
        with np.errstate(all="ignore"):
            real = np.asarray(real, np.float32)
            if self.quantization.offsets:
                real = real - self.quantization.broadcast_offsets(self.rank)
            steps = real / self.quantization.broadcast_scales(self.rank)
        codes = np.rint(steps).astype(np.float64) + self.zero_point
        low, high = self.dtype.limits
        return np.asarray(np.fmin(np.fmax(codes, low), high), self.dtype.numpy)

    def decode(self, stored: Array) -> Array:
        """Returns the real numbers that stored values stand for."""
        if self.quantization is None:
            return stored
        steps = (stored.astype(np.int64) - self.zero_point).astype(np.float32)
        real = np.asarray(steps * self.quantization.broadcast_scales(self.rank))
        offsets = self.quantization.offsets
        return real + self.quantization.broadcast_offsets(self.rank) if offsets else real

    def __str__(self) -> str:
        text = f"{self.dtype.value}[{', '.join(map(str, self.shape))}]"
        if self.quantization is None:
            return text
        if self.quantization.axis is None:
            return f"{text}{{scale {self.quantization.scale:.6g}, zero {self.zero_point}}}"
        return f"{text}{{scales along {self.quantization.axis}}}"


@dataclass(frozen=True, eq=False)
class Tensor:
    """Stored values together with their type, which is what an operator's `evaluate` takes."""

    data: Array
    type: TensorType

    @property
    def wide(self) -> Array:
        """Returns the values to compute with: float16 as float32, and codes less their zero point.

        Codes come as float64, which holds their sums of products exactly and has a fast matmul.
        """
        if self.type.quantization is not None:
            return self.data.astype(np.float64) - self.type.zero_point
        return self.data.astype(np.float32) if self.type.dtype is DType.FLOAT16 else self.data
