"""The contract between the loop nests of microcontrollers and their microkernels.

Such a microkernel is a *routine*: a C or assembly function, written for one shape of layer, that
computes all channels of a few pixels. It reads everything else that differs between layers from
its constants, so layers of one shape share their code.
"""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import round_up
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.view import Array


@dataclass(frozen=True)
class WeightPacking:
    """The order in which a routine reads a matrix of weights.

    It takes groups of `width` filters, of which the last may be narrower. Each group has the shape
    `[depth / step, filters, step]`.
    """

    element: Element
    channels: int
    depth: int
    width: int
    step: int = 1
    slack: int = 0
    """How many elements the routine may read past the last weight."""

    @staticmethod
    def exact(layer: LayerSpec, width: int, slack: int = 0) -> "WeightPacking":
        """Returns a packing with no padding. Floats need that, since zero times NaN is not zero."""
        channels, depth = layer.filters.shape
        return WeightPacking(Element.of(layer.weights.dtype), channels, depth, width, 1, slack)

    @staticmethod
    def padded(layer: LayerSpec, width: int, step: int, depth_multiple: int = 0) -> "WeightPacking":
        """Returns a packing that zeros fill to whole groups, and to whole steps or a multiple."""
        channels, depth = layer.filters.shape
        sizes = round_up(channels, width), round_up(depth, depth_multiple or step)
        return WeightPacking(Element.of(layer.weights.dtype), *sizes, width, step)

    def pack(self, filters: Array) -> Array:
        """Returns `[channels, depth]` as a vector in this order."""
        channels, depth = filters.shape
        padded = np.pad(filters, ((0, self.channels - channels), (0, self.depth - depth)))
        steps = padded.reshape(self.channels, -1, self.step)
        groups = (steps[at : at + self.width] for at in range(0, self.channels, self.width))
        flat = [group.swapaxes(0, 1).ravel() for group in groups]
        return np.concatenate([*flat, np.zeros(self.slack, filters.dtype)])

    def parameters(self, y: Element, rows: Element, terms: Element, has_panel: bool) -> list[str]:
        """Returns the parameters of a routine whose constants are these weights, and its terms."""
        read = {"rows": rows, "weights": self.element, "terms": terms}
        constant = [f"const {element.stored} *{name}" for name, element in read.items()]
        return [f"{y.stored} *y", *constant, *["int32_t *panel"] * has_panel]

    def __str__(self) -> str:
        return f"{self.element.value}_{self.depth}x{self.channels}"


@dataclass(frozen=True, eq=False)
class ProductRoutine:
    """`function(y, rows, *constants[, panel])` multiplies a few rows by every filter.

    Rows of input have `depth` elements, and rows of output have `channels`. Both may be more than
    the layer has. Rows lie side by side.
    """

    function: Helper
    constants: tuple[Array, ...]
    rows: int
    depth: int
    channels: int
    panel_words: int = 0
    """The size of the scratch that it needs, if any."""
    reads: Element = Element.INT8
    """If the layer's input is narrower, the nest converts it and takes its zero point off."""
    writes: Element = Element.INT8
    stages: int = 1
    """How many of the epilogue's stages it does."""
    packing: WeightPacking | None = None
    """With this, its constants are the weights and the terms, so a nest can pack other weights."""
    alignment: int = 1
    """The number of bytes that the address of its rows must be a multiple of."""


@dataclass(frozen=True, eq=False)
class WindowRoutine:
    """`function(y, taps, count[, constants])` computes `count` neighbouring pixels.

    `taps` points to each pixel in the first window. The results lie side by side, and have the
    type of the input.
    """

    function: Helper
    constants: Array | None = None
    stages: int = 0
    """How many of the epilogue's stages it does."""


@dataclass(frozen=True)
class WindowWalk:
    """The shape that a window routine is written for."""

    element: Element
    taps: int
    channels: int
    step: int
    """The distance from one window to the next, in elements."""

    @staticmethod
    def of(layer: LayerSpec) -> "WindowWalk":
        axes = layer.axes
        taps = math.prod(axis.size for axis in axes)
        return WindowWalk(layer.x.element, taps, layer.channels, axes[-1].stride * axes[-1].pitch)

    def in_groups(self, width: int) -> Array:
        """Lists the channels in groups of `width`. A short last group starts early."""
        starts = np.minimum(np.arange(0, self.channels, width), self.channels - width)
        return np.asarray(starts[:, None] + np.arange(width)).ravel()

    def parameters(self, has_constants: bool) -> tuple[str, ...]:
        """Returns the routine's parameters, as C declares them."""
        stored = self.element.stored
        always = (f"{stored} *y", f"const {stored} *const *taps", "int count")
        return (*always, "const int32_t *stream") if has_constants else always

    def __str__(self) -> str:
        prefix = "" if self.element is Element.INT8 else f"{self.element.value}_"
        return f"{prefix}{self.taps}x{self.channels}_by_{self.step}"
