"""Walks views along one axis, at each place of the others."""

from dataclasses import dataclass

from tinsmith.kernels.code import Index, offset, times, total
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.view import View


@dataclass(frozen=True)
class Line:
    """The elements along one axis of a view, from `pointer[start]`."""

    view: View
    pointer: str
    start: Index
    stride: int

    def place(self, position: Index) -> Index:
        return total(self.start, times(position, self.stride))

    def stored(self, position: Index) -> str:
        """Returns the element as it lies in memory, in a form that can be assigned to."""
        return f"{self.pointer}[{self.place(position)}]"

    def load(self, position: Index) -> str:
        return SCALAR.load(self.view.element, self.pointer, self.place(position))

    def store(self, position: Index, value: str) -> str:
        return SCALAR.store(self.view.element, self.pointer, self.place(position), value)


def line_count(view: View, axis: int) -> int:
    return view.size // view.shape[axis]


def place_in_line(view: View, axis: int, number: Index, position: Index) -> Index:
    """Returns the offset of an element. Lines are numbered in row-major order."""
    others = (*view.axes[:axis], *view.axes[axis + 1 :])
    return total(offset(number, others), times(position, view.strides[axis]))


def line(k: KernelBuilder, view: View, pointer: str, axis: int, number: Index) -> Line:
    start = k.index(f"{pointer}_at", place_in_line(view, axis, number, 0))
    return Line(view, pointer, start, view.strides[axis])
