"""Works out where tiles and windows lie in C's memory, and their extents for a given tiling."""

from collections.abc import Mapping
from dataclasses import dataclass

from tinsmith.kernels import code
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.view import View
from tinsmith.tile.index import Environment, Integer, spell, substitute
from tinsmith.tile.program import Global, Local, Opcode, TensorWindow

Region = tuple[code.Index, code.Index]
"""Valid rows and columns."""


@dataclass(frozen=True)
class Matrix:
    """A matrix in C's memory. `pitch` is the number of elements from one row to the next."""

    element: Element
    pointer: str
    pitch: int
    offset: code.Index = 0

    def index(self, row: code.Index, column: code.Index) -> code.Index:
        return code.total(self.offset, code.times(row, self.pitch), column)

    def at(self, row: code.Index, column: code.Index) -> str:
        return f"{self.pointer}[{self.index(row, column)}]"


def element_of(holder: Local | Global) -> Element:
    return Element.of(holder.dtype.numpy)


class Memory:
    """Knows the C address of each tile and window of one kernel."""

    def __init__(
        self,
        k: KernelBuilder,
        tiling: Environment,
        views: Mapping[Global, View],
        largest: Mapping[Local, tuple[int, int]],
    ) -> None:
        self.known = dict(tiling)
        """The variables that have one value throughout."""
        self._k, self._views, self._largest = k, views, largest
        self._tiles: dict[Local, Matrix] = {}

    def number(self, index: Integer) -> code.Index:
        folded = substitute(index, self.known)
        return folded if isinstance(folded, int) else spell(folded)

    def region(self, tile: Local) -> Region:
        return self.number(tile.rows.count), self.number(tile.columns.count)

    def tile(self, tile: Local) -> Matrix:
        """Returns a tile's place. One with none yet gets scratch for its largest valid region."""
        if tile not in self._tiles:
            shape, element = self._largest.get(tile, (1, 1)), element_of(tile)
            self._tiles[tile] = Matrix(
                element, self._k.scratch(element, shape, tile.name), shape[1]
            )
        return self._tiles[tile]

    def bind(self, tile: Local, matrix: Matrix) -> None:
        self._tiles[tile] = matrix

    def window(self, window: TensorWindow, opcode: Opcode) -> Matrix:
        tensor, pitch = window.tensor, self.number(window.pitch)
        assert isinstance(pitch, int)
        pointer = self._k.writes if opcode is Opcode.STORE else self._k.reads
        name = pointer(self._views[tensor], f"{tensor.name}_data")
        return Matrix(element_of(tensor), name, pitch, self.number(window.offset))
