"""Lays out weights and other constants in the order in which a microkernel reads them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import round_up
from tinsmith.kernels.element import Element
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


def nibbles(low: Array, high: Array) -> Array:
    """Packs two arrays of four-bit weights into one of bytes."""
    return np.asarray(low.astype(np.uint8) & 15 | high.astype(np.uint8) << 4)


def interleaved(header: Sequence[int], groups: int, parts: Sequence[Array]) -> Array:
    """Returns the header's words, and then for each group its equal share of every part's bytes."""
    rows = [np.ascontiguousarray(part).reshape(groups, -1).view(np.uint8) for part in parts]
    words = np.concatenate(rows, 1).reshape(-1).view("<i4")
    return np.concatenate([np.array(header, "<i4"), words])


def fits_half(weights: Array) -> bool:
    """Says whether these are float32 weights that float16 holds exactly."""
    if weights.dtype != np.float32:
        return False
    with np.errstate(over="ignore"):
        return all(np.array_equal(part.astype(np.float16), part) for part in (weights[0], weights))
