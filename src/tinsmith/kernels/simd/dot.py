"""One step of a sum of products: a broadcast activation times a vector of weights.

A `Dot` spells that step in C, with a table's dot product instruction or with a plain multiply-add,
and packs weights in the order in which the steps read them.
"""

from dataclasses import dataclass, replace

import numpy as np

from tinsmith.kernels.code import Index, round_up, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.layer import Formats, LayerSpec, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.microkernel import DotInstruction, LaneStep
from tinsmith.kernels.packing import fits_half, nibbles
from tinsmith.kernels.vector import VectorLanes
from tinsmith.kernels.view import Array

_SCALAR_NIBBLES = DotInstruction("dot_nibbles", Element.INT8, 2)


@dataclass(frozen=True)
class Dot:
    """In one step, each lane takes `depth` consecutive activations and its own weights."""

    lanes: Lanes
    activations: Element
    weights: Element
    sums: Element
    instruction: DotInstruction | None = None
    is_four_bit: bool = False
    """Whether each byte holds two weights, plus 8: the first half of a step's in the low bits."""

    @staticmethod
    def of(lanes: Lanes, formats: Formats, instruction: DotInstruction | None) -> "Dot":
        if formats.is_four_bit and lanes.count == 1:
            instruction = _SCALAR_NIBBLES
        activations = instruction.activations if instruction else formats.activations
        is_four_bit = formats.is_four_bit and instruction is not None
        return Dot(lanes, activations, formats.weights, formats.sums, instruction, is_four_bit)

    @staticmethod
    def exact(machine: Machine, lanes: Lanes, operation: Operation, formats: Formats) -> "Dot":
        """Returns the fastest step that is exact whatever the weights are."""
        choices = machine.microkernels(operation, formats) if lanes.count > 1 else []
        safe = (c for c in choices if isinstance(c, DotInstruction) and not c.saturates)
        safe = (c for c in safe if not c.needs_symmetric_weights)
        return Dot.of(lanes, formats, next(safe, None))

    @staticmethod
    def for_layer(machine: Machine, layer: LayerSpec, instruction: DotInstruction | None) -> "Dot":
        lanes = machine.lanes_for(layer.epilogue.expression)
        return Dot.of(lanes, stored_formats(lanes, layer), instruction)

    @property
    def depth(self) -> int:
        return self.instruction.depth if self.instruction else 1

    @property
    def lane_steps(self) -> tuple[LaneStep, ...]:
        if self.instruction:
            return self.instruction.lane_steps
        is_float32 = self.activations is Element.FLOAT32
        return (
            self.lanes.unit.float_steps
            if is_float32 and isinstance(self.lanes, VectorLanes)
            else ()
        )

    @property
    def offset(self) -> int:
        """What is added to a signed byte to make it an activation."""
        return 128 if self.activations is Element.UINT8 else 0

    def of_bytes(self, vector: str) -> str:
        """Converts a vector of signed bytes to activations."""
        return f"{vector} ^ ~0x7f7f7f7f" if self.offset else vector

    @property
    def spare_registers(self) -> int:
        """The registers that a tile leaves free, for the activation and for any temporaries."""
        return 1 + (self.instruction.temporaries if self.instruction else 0)

    @property
    def products_per_cycle(self) -> float:
        per_cycle = self.instruction.per_cycle if self.instruction else 2
        return self.lanes.count * self.depth * per_cycle

    def stored(self, count: int) -> int:
        """Returns how many elements hold this many weights, which are whole steps."""
        return count // 2 if self.is_four_bit else count

    def broadcast(self, pointer: str, index: Index) -> str:
        """Loads one step's activations into every lane."""
        if self.depth == 1:
            return self.lanes.load_splat(self.activations, pointer, index)
        load = "v_splat_raw" if self.lanes.count > 1 else "load_two_codes"
        return self._raw(load, pointer, index)

    def load(self, pointer: str, index: Index, width: int | None = None) -> str:
        """Loads one step's weights for a vector of output channels."""
        if self.depth == 1:
            return self.lanes.load(self.weights, pointer, index, width)
        if self.is_four_bit:
            kind = "pairs" if self.depth == 2 else "quads"
            vector = f"v_load_nibble_{kind}({total(pointer, index)})"
            return vector if self.lanes.count > 1 else f"{pointer}[{index}]"
        widens = self.weights.size * self.depth < 4
        return self._raw("v_load_pairs" if widens else "v_load_raw", pointer, index)

    def _raw(self, load: str, pointer: str, index: Index) -> str:
        """Returns a load of words, in the vector type of the sums."""
        return f"{'(vf)' if self.sums.is_float else ''}{load}({total(pointer, index)})"

    def add(self, sum_: str, activation: str, weights: str) -> str:
        """Adds one step's products to a sum."""
        if self.instruction is None:
            return self.lanes.multiply_add(self.sums, activation, weights, sum_)
        return f"{self.instruction.function}({sum_}, {activation}, {weights})"

    def pack(self, weights: Array, panel: int) -> Array:
        """Packs `[..., columns, depth]` as the panels that tiles read: `[steps, columns, depth]`.

        The depth must be whole steps. The last panel is only as wide as its vectors.
        """
        *lead, columns, depth = weights.shape
        padding = [(0, 0)] * len(lead) + [(0, -columns % self.lanes.count), (0, 0)]
        padded = np.pad(weights, padding) if padding[-2][1] else weights
        packed = np.empty((*lead, padded.shape[-2] * depth), self.weights.numpy)
        for start in range(0, round_up(columns, self.lanes.count), panel):
            part = padded[..., start : start + panel, :]
            steps = part.reshape(*lead, part.shape[-2], -1, self.depth).swapaxes(-3, -2)
            packed[..., start * depth : (start + panel) * depth] = steps.reshape(*lead, -1)
        if not self.is_four_bit:
            return packed
        halves = (packed + 8).reshape(*lead, -1, 2, self.depth // 2)
        return nibbles(halves[..., 0, :], halves[..., 1, :]).reshape(*lead, -1).view(np.int8)


def stored_formats(lanes: Lanes, layer: LayerSpec) -> Formats:
    """Returns the layer's formats, with its weights in the type in which they are stored."""
    formats = layer.formats
    if layer.operation is Operation.MATMUL:
        return formats
    return replace(formats, weights=stored_element(lanes, layer.weights))


def stored_element(lanes: Lanes, weights: Array) -> Element:
    """Returns float16 for float32 weights that lose nothing by it, if vectors will load them."""
    is_halved = lanes.count > 1 and fits_half(weights)
    return Element.FLOAT16 if is_halved else Element.of(weights.dtype)
