"""The content of a `.tflite` file, as plain records in which every index has been resolved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.ir import Array, DType, Origin, Quantization, Shape, TensorType

_CODES = (DType.INT8, DType.UINT8, DType.INT16)


@dataclass(frozen=True, eq=False)
class FileTensor:
    """A tensor as the file declares it. `index` is its place in its subgraph.

    `refusal` says why it cannot be imported, if it cannot. Its `dtype` then means nothing.
    A quantized tensor has one scale and zero point, or one for each index of an axis. Both arrays
    broadcast against the tensor.
    """

    index: int
    name: str
    dtype: DType
    shape: Shape
    open_axes: tuple[int, ...] = ()
    """The axes whose extents the file lets a caller change."""
    data: Array | None = None
    scales: Array | None = None
    zero_points: Array | None = None
    is_variable: bool = False
    refusal: str = ""

    @property
    def holds_codes(self) -> bool:
        """Whether it stands for real numbers. A bias does not, since kernels ignore its scale."""
        is_wide_activation = self.dtype is DType.INT32 and self.data is None
        return self.scales is not None and (self.dtype in _CODES or is_wide_activation)

    @property
    def quantization(self) -> Quantization:
        """The one scale and zero point of a quantized tensor."""
        if self.scales is None or self.zero_points is None:
            raise ValueError(f"the tensor {self.name} has no scale")
        if self.scales.size != 1:
            raise UnsupportedError("An activation has a scale for each channel.")
        return Quantization((float(self.scales.item()),), int(self.zero_points.item()))

    @property
    def stored_type(self) -> TensorType:
        """The type in which it is an input, an output or a state: codes, if it is quantized."""
        return TensorType(self.dtype, self.shape, self.quantization if self.holds_codes else None)

    @property
    def channel_scales(self) -> Array:
        """The scales of a weight: one in all, or one for each output channel."""
        if self.scales is None:
            raise ValueError(f"the weight {self.name} has no scale")
        return self.scales.ravel().astype(np.float64)


@dataclass(frozen=True, eq=False)
class FileOperator:
    """An operator, under the schema's name for it or under its custom name.

    An optional input that is left out is None. `options` is an object of the schema's object
    interface or, for a custom operator, bytes.
    """

    index: int
    name: str
    version: int
    inputs: tuple[FileTensor | None, ...]
    outputs: tuple[FileTensor, ...]
    options: Any
    is_custom: bool = False

    @property
    def origin(self) -> Origin:
        """Names the layer after its result. Of the names of fused layers, it keeps the first."""
        name = self.outputs[0].name.partition(";")[0] if self.outputs else ""
        module = name or f"{self.name.lower()}_{self.index}"
        return Origin(module, code=f"{self.name}, operator {self.index}")


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: tuple[FileTensor, ...]
    inputs: tuple[FileTensor, ...]
    outputs: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]


@dataclass(frozen=True, eq=False)
class TfliteFile:
    """The first subgraph is the model. `signatures` gives the place of each that has a name."""

    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, int]
    has_old_bias_axes: bool = False
    """Whether a vector has scales along another axis than its only one. See `repairs.py`."""
