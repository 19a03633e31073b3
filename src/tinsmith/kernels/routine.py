"""The contract between the loop nests of microcontrollers and their microkernels.

Such a microkernel is a *routine*: a C or assembly function, written for one shape of layer, that
computes all channels of a few pixels. It reads everything else that differs between layers from
its constants, so layers of one shape share their code.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.packing import WeightPacking
from tinsmith.kernels.view import Array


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


class CellTerms(NamedTuple):
    """The constants of an integer LSTM's or GRU's step, in the order in which a routine finds them.

    They are the operator's `CellScales`. Each shift is to the left, and so negative.
    """

    width: int
    for_given: int
    for_fed: int
    sigmoid_shift: int
    tanh_shift: int
    hidden_one: int
    memory_one: int
    for_memory: int
    memory_shift: int
