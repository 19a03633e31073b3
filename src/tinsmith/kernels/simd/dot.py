"""The ways to multiply a broadcast activation by a vector of weights."""

from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Index, round_up, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.vector import VectorLanes
from tinsmith.kernels.view import Array


@dataclass(frozen=True)
class Dot:
    """One step of a sum. Each lane takes `depth` consecutive activations, and its own weights."""

    lanes: Lanes
    activations: Element
    weights: Element
    sums: Element
    depth: int = 1
    saturates: bool = False
    """Whether neighbouring products are added in 16 bits. See `saturation`."""

    @staticmethod
    def best(lanes: Lanes, x: Element, weights: Element, sums: Element) -> "Dot":
        """The fastest step for such operands. It may want the activations in another type."""
        if isinstance(lanes, VectorLanes) and sums is Element.INT32:
            quads = lanes.table.quad_activations
            if quads and x is weights is Element.INT8:
                return Dot(lanes, quads, weights, sums, 4)
            if "v_dot_pairs" in lanes.table.rows:
                return Dot(lanes, Element.INT16, weights, sums, 2)
        return Dot(lanes, x, weights, sums)

    @staticmethod
    def saturating(lanes: Lanes) -> "Dot | None":
        if isinstance(lanes, VectorLanes) and "v_dot_saturating" in lanes.table.rows:
            return Dot(lanes, Element.UINT8, Element.INT8, Element.INT32, 4, saturates=True)
        return None

    @property
    def offset(self) -> int:
        """What is added to a signed byte to make it an activation."""
        return 128 if self.activations is Element.UINT8 else 0

    def of_bytes(self, vector: str) -> str:
        """A vector of signed bytes, as activations."""
        return f"{vector} ^ ~0x7f7f7f7f" if self.offset else vector

    @property
    def _adds_apart(self) -> bool:
        """Whether the products and their addition are two instructions."""
        return self.depth == 2 and self.lanes.registers == 16

    @property
    def spare_registers(self) -> int:
        """For the activation, for any products, and for the ones that widen them."""
        return 3 if self.saturates else 1 + self._adds_apart

    @property
    def products_per_cycle(self) -> float:
        return self.lanes.count * self.depth * (1.5 if self._adds_apart else 2)

    def broadcast(self, pointer: str, index: Index) -> str:
        if self.depth == 1:
            return self.lanes.load_splat(self.activations, pointer, index)
        return f"v_splat_raw({total(pointer, index)})"

    def load(self, pointer: str, index: Index, width: int | None = None) -> str:
        if self.depth == 1:
            return self.lanes.load(self.weights, pointer, index, width)
        widens = self.weights.size * self.depth < 4
        return f"v_load_{'pairs' if widens else 'raw'}({total(pointer, index)})"

    def add(self, sum_: str, activation: str, weights: str) -> str:
        if self.depth == 1:
            return self.lanes.multiply_add(self.sums, activation, weights, sum_)
        kind = "saturating" if self.saturates else "pairs" if self.depth == 2 else "quads"
        return f"v_dot_{kind}({sum_}, {activation}, {weights})"

    def pack(self, weights: Array, panel: int) -> Array:
        """`[..., columns, depth]` as the panels that tiles read, each `[steps, columns, depth]`.

        The depth is whole steps. The last panel is only as wide as its vectors.
        """
        *lead, columns, depth = weights.shape
        padding = [(0, 0)] * len(lead) + [(0, -columns % self.lanes.count), (0, 0)]
        padded = np.pad(weights, padding) if padding[-2][1] else weights
        packed = np.empty((*lead, padded.shape[-2] * depth), self.weights.numpy)
        for start in range(0, round_up(columns, self.lanes.count), panel):
            part = padded[..., start : start + panel, :]
            steps = part.reshape(*lead, part.shape[-2], -1, self.depth).swapaxes(-3, -2)
            packed[..., start * depth : (start + panel) * depth] = steps.reshape(*lead, -1)
        return packed
