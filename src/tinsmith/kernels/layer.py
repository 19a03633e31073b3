"""The one description of a layer, which every loop nest and microkernel is given.

It says what is computed (the operation and its geometry), in which number formats, and what
happens to each sum afterwards. The operation and the formats are the key by which an instruction
set's table is asked for microkernels.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Protocol

import numpy as np

from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.epilogue import Epilogue
from tinsmith.kernels.region import EVERYTHING, NeededRegion
from tinsmith.kernels.view import Array, View


class Operation(Enum):
    DENSE = "dense"
    """A linear layer, or a convolution whose filters read several input channels."""
    DEPTHWISE = "depthwise"
    MATMUL = "matmul"
    """A product of two tensors that are both computed at run time."""
    MAX_POOL = "max_pool"
    SUM_POOL = "sum_pool"


@dataclass(frozen=True)
class Formats:
    """The number formats of a layer's operands and of its sums."""

    activations: Element
    weights: Element
    sums: Element
    is_four_bit: bool = False
    """Whether the int8 weights all lie in -8..7, so that two can share a byte."""


FLOAT32 = Formats(Element.FLOAT32, Element.FLOAT32, Element.FLOAT32)
FLOAT16 = Formats(Element.FLOAT16, Element.FLOAT16, Element.FLOAT32)
HALF_WEIGHTS = Formats(Element.FLOAT32, Element.FLOAT16, Element.FLOAT32)
"""For a float16 layer that has been lowered through float32."""
BFLOAT16 = Formats(Element.FLOAT32, Element.BFLOAT16, Element.FLOAT32)
"""For a layer that rounds its input to bfloat16, and whose channels come in pairs."""
INT8 = Formats(Element.INT8, Element.INT8, Element.INT32)
A8W4 = Formats(Element.INT8, Element.INT8, Element.INT32, is_four_bit=True)
A16W8 = Formats(Element.INT16, Element.INT8, Element.INT32)
A16W8_LONG = Formats(Element.INT16, Element.INT8, Element.INT64)
"""For a layer whose weights do not prove that its sums fit 32 bits."""
INT16 = Formats(Element.INT16, Element.INT16, Element.INT32)
"""For a product of two int8 tensors, whose codes need 16 bits once their zero points are off."""
INT16_LONG = Formats(Element.INT16, Element.INT16, Element.INT64)


def compared(element: Element) -> Formats:
    """Returns the formats of max pooling, which keeps the type of its input throughout."""
    return Formats(element, element, element)


class WindowShape(Protocol):
    """A window that slides over the axes between the first and the last."""

    @property
    def size(self) -> tuple[int, ...]: ...
    @property
    def stride(self) -> tuple[int, ...]: ...
    @property
    def dilation(self) -> tuple[int, ...]: ...
    @property
    def padding(self) -> tuple[tuple[int, int], ...]: ...


@dataclass(frozen=True)
class WindowAxis:
    """How a window moves along one axis of the input. The default is an axis of one element."""

    extent: int = 1
    pitch: int = 0
    """The input's stride along this axis, in elements."""
    outputs: int = 1
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    """The padding before the input."""
    after: int = 0

    @property
    def starts(self) -> Array:
        """The first tap of each window. It is negative in the padding."""
        return np.arange(self.outputs) * self.stride - self.before

    @property
    def inside(self) -> range:
        """The outputs whose windows touch no padding."""
        span = (self.size - 1) * self.dilation + 1
        (found,) = np.nonzero((self.starts >= 0) & (self.starts + span <= self.extent))
        return range(found[0], found[-1] + 1) if len(found) else range(0)

    @property
    def has_padding(self) -> bool:
        return bool(self.before or self.after)

    def start(self, output: Index) -> Index:
        """Returns the input position of the first tap of an output's window."""
        return total(times(output, self.stride), -self.before)


@dataclass(frozen=True, eq=False)
class LayerSpec:
    """`output = epilogue(sum((x - zero_point) * weights) + bias)`, with channels last.

    Sum pooling has weights of one. Max pooling takes the maximum in place of the sum, and its
    weights and bias are empty. So are those of a matrix product, which multiplies by `right`.
    """

    operation: Operation
    x: View
    weights: Array
    """The shape is `[outputs, *window, inputs / groups]`."""
    bias: Array
    """It has the type of the sums, even if it is empty."""
    output: View
    """Its last axis is dense."""
    epilogue: Epilogue
    zero_point: int = 0
    window: WindowShape | None = None
    groups: int = 1
    right: View | None = None
    right_zero_point: int = 0
    headroom: int = 0
    """About how many bytes of scratch the layer can use without making the arena larger."""
    shares_weights: bool = False
    """Whether its weights must be packed alike for any number of rows, to be shared."""
    region: NeededRegion = EVERYTHING
    """The part of the output that is needed. Inputs that it does not depend on may hold NaN."""

    @property
    def sums(self) -> Element:
        return Element.of(self.bias.dtype)

    @cached_property
    def formats(self) -> Formats:
        if self.right is not None:
            floats = Formats(self.x.element, self.right.element, self.sums)
            return floats if self.sums.is_float else replace(INT16, sums=self.sums)
        formats = Formats(self.x.element, Element.of(self.weights.dtype), self.sums)
        is_dense_int8 = self.operation is Operation.DENSE and formats == INT8
        return (
            A8W4
            if is_dense_int8 and -8 <= self.weights.min() <= self.weights.max() < 8
            else formats
        )

    @property
    def channels(self) -> int:
        """The number of output channels."""
        return self.output.shape[-1]

    @property
    def rows(self) -> int:
        """The number of output pixels, or of rows in a linear layer, over the whole batch."""
        return math.prod(self.output.shape[:-1])

    @property
    def filters(self) -> Array:
        """The weights as a matrix, with one row for each output channel."""
        return self.weights.reshape(len(self.weights), -1)

    @property
    def products(self) -> int:
        """The number of multiply-adds."""
        return self.output.size * math.prod(self.weights.shape[1:])

    @property
    def axes(self) -> list[WindowAxis]:
        """The window's movement along each spatial axis of `x`."""
        window = self.window
        assert window is not None
        settings = (self.output.shape[1:-1], window.size, window.stride, window.dilation)
        return [
            WindowAxis(extent, pitch, outputs, size, stride, dilation, *padding)
            for (extent, pitch), outputs, size, stride, dilation, padding in zip(
                self.x.axes[1:-1], *settings, window.padding, strict=True
            )
        ]

    def folded_bias(self, offset: int = 0) -> Array:
        """Returns the bias for a kernel that multiplies `x + offset`, with no zero point taken off.

        It may wrap, as the kernel's sums then do too.
        """
        if self.sums.is_float:
            return self.bias
        totals = self.filters.sum(1, np.int64)
        return np.asarray(self.bias - (self.zero_point + offset) * totals).astype(self.bias.dtype)
