"""Writes calls of the instruction set's functions that copy, convert and fill runs of elements."""

from tinsmith.kernels.code import Index, times
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.view import View


def copy(to: Index, source: Index, count: Index, element: Element) -> str:
    """Returns a statement that copies `count` elements between two pointers."""
    if element is not Element.INT8:
        to, source = f"(int8_t *)({to})", f"(const int8_t *)({source})"
    return f"copy_bytes({to}, {source}, {times(count, element.size)});"


def convert(
    to: Index, source: Index, count: Index, element: Element, wanted: Element, zero_point: int
) -> str:
    """Returns a statement that copies elements as `wanted`. Widened codes lose their zero point."""
    if element is wanted:
        return copy(to, source, count, element)
    if element is Element.FLOAT16:
        return f"widen_halves({to}, {source}, {count});"
    if wanted is Element.FLOAT16:
        return f"narrow_to_halves({to}, {source}, {count});"
    return f"widen_codes({to}, {source}, {zero_point}, {count});"


def conversion(y: View, x: View) -> Kernel:
    """Returns a kernel that converts a dense tensor from float16 to float32, or back."""
    k = KernelBuilder("convert")
    k.line(convert(k.writes(y), k.reads(x), y.size, x.element, y.element, 0))
    return k.finish(cost=y.size)


def fill(to: Index, byte: int, count: int, element: Element) -> str:
    """Returns a statement that sets every byte of `count` elements."""
    pointer = to if element is Element.INT8 else f"(int8_t *)({to})"
    return f"fill_bytes({pointer}, {byte}, {count * element.size});"
