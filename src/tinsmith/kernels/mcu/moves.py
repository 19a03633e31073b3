"""Writes calls of the instruction set's functions that copy, convert and fill runs of elements."""

from tinsmith.kernels.code import Index, times
from tinsmith.kernels.element import Element


def copy(to: Index, source: Index, count: Index, element: Element) -> str:
    """Returns a statement that copies `count` elements between two pointers."""
    if element is not Element.INT8:
        to, source = f"(int8_t *)({to})", f"(const int8_t *)({source})"
    return f"copy_bytes({to}, {source}, {times(count, element.size)});"


def fill(to: Index, byte: int, count: int, element: Element) -> str:
    """Returns a statement that sets every byte of `count` elements."""
    pointer = to if element is Element.INT8 else f"(int8_t *)({to})"
    return f"fill_bytes({pointer}, {byte}, {count * element.size});"
