"""A small language for tile kernels, with a simulator and a precision check. See docs/tile.md."""

from tinsmith.tile.attachment import attach
from tinsmith.tile.definition import TileKernel as Kernel
from tinsmith.tile.definition import kernel
from tinsmith.tile.harness import check
from tinsmith.tile.index import Index, Span
from tinsmith.tile.program import Place
from tinsmith.tile.source import KernelError
from tinsmith.tile.tensors import GlobalTensor as Tensor
from tinsmith.tile.tensors import input, output
from tinsmith.tile.tiles import Tile, accumulator, empty, full, maximum, minimum, positions, where
from tinsmith.tile.trace import Axis, steps, when

__all__ = [
    "Axis",
    "Index",
    "Kernel",
    "KernelError",
    "Place",
    "Span",
    "Tensor",
    "Tile",
    "accumulator",
    "attach",
    "check",
    "empty",
    "full",
    "input",
    "kernel",
    "maximum",
    "minimum",
    "output",
    "positions",
    "steps",
    "when",
    "where",
]
