"""The kinds of microkernel that an instruction set's table can list.

A microkernel is the innermost, instruction-specific part of a layer. Its kind decides which loop
nests go around it: those of `simd/`, those of `mcu/`, or none.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine


@dataclass(frozen=True)
class LaneStep:
    """A step of a register tile that needs no broadcast. See `simd/lane_steps.py`."""

    function: str
    """The name of the statement `function(sum, activations, lane, weights)`."""
    extension: int = 0
    """How many of the vector unit's `extensions` the CPU must have."""
    two_rows: str | None = None
    """The name of `vi function(vi sums, vi two_rows, vi two_columns)`, a 2 x 2 matrix product."""
    finish: str | None = None
    """With this, `function` only sets its first argument to products, and `finish(sum, products)`
    gives the new sum. The loop does that a little later, so that an in-order CPU need not wait."""
    span: int = 4
    """The most steps whose activations one load takes."""
    row_registers: int = 1
    """How many vector registers each row of a tile needs, beside its sums."""
    take_weights: str | None = None
    """A macro that loads a vector of weights as `function` wants it, and moves its pointer."""
    take_activations: str | None = None
    """The same for one step of one row's activations, which then need no lanes."""


@dataclass(frozen=True)
class DotInstruction:
    """A vector function that adds `depth` neighbouring products to each 32-bit lane of a sum.

    The loop nests of `simd/` build their register tiles from it.
    """

    function: str
    """The name of `vi function(vi sum, vi activations, vi weights)` in the vector unit."""
    activations: Element
    """The type in which it takes activations. The loop nest converts them."""
    depth: int
    temporaries: int = 0
    """How many vector registers it needs beside its operands."""
    per_cycle: float = 2
    saturates: bool = False
    """Whether it adds neighbouring products in 16 bits. See `simd/saturation.py`."""
    needs_symmetric_weights: bool = False
    """Whether it is exact only if no weight is -128."""
    lane_steps: tuple[LaneStep, ...] = ()
    """Faster ways for a register tile to do the same, with the fastest first."""


@dataclass(frozen=True)
class ProductGenerator:
    """Writes a routine that multiplies a few rows by all filters, for the loop nests of `mcu/`."""

    generate: Callable[[LayerSpec], ProductRoutine | None]


@dataclass(frozen=True)
class WindowGenerator:
    """Writes a routine for a run of depthwise or pooling windows, for the loop nests of `mcu/`."""

    generate: Callable[[LayerSpec], WindowRoutine | None]


@dataclass(frozen=True)
class WholeLayer:
    """Writes all of a layer's kernels with no shared loop nest, as for a call of a library.

    The layer's input is dense.
    """

    generate: Callable[[LayerSpec], list[Kernel] | None]
    stages: Callable[[LayerSpec], int] | None = None
    """Says how many of the epilogue's first stages it can do. It is then given a layer that ends
    there, with a dense output, and a map does the rest."""


Microkernel: TypeAlias = DotInstruction | ProductGenerator | WindowGenerator | WholeLayer
"""A generator gives None to leave a layer to the next microkernel in the table."""
