"""The table of selectors, and what a selector has to work with."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from tinsmith.ir import DType, Node, Op, Shape, Value
from tinsmith.tile import Kernel
from tinsmith.tile.launch import LARGEST_TENSOR

FLOATS = (DType.FLOAT16, DType.FLOAT32)
_STORABLE = (*FLOATS, DType.INT8, DType.INT32, DType.BOOL)


class NoKernelError(Exception):
    """Why the library cannot compute a node."""


@dataclass(frozen=True)
class Call:
    """A node's first call reads its operands, and each later one the result of the call before.

    A node with no call only renames its operand.
    """

    kernel: Kernel
    shape: Shape
    constants: tuple[Value, ...] = ()
    """Further operands, after those."""
    leading: tuple[Value, ...] = ()
    """Further operands, before those."""


_Selector: TypeAlias = Callable[[Node[Any]], Iterator[Call]]
_SELECTORS: dict[type[Op], _Selector] = {}


def selects(*kinds: type[Op]) -> Callable[[_Selector], _Selector]:
    def register(selector: _Selector) -> _Selector:
        _SELECTORS.update(dict.fromkeys(kinds, selector))
        return selector

    return register


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise NoKernelError(otherwise)


def select(node: Node[Op]) -> list[Call]:
    """Raises `NoKernelError` if there is none. It traces nothing, so it is cheap."""
    need(type(node.op) in _SELECTORS, f"pto has no tile kernel for {node.op.name}")
    for value in *node.inputs, *node.outputs:
        need(value.type.quantization is None, "pto takes no quantized tensor")
        need(value.dtype in _STORABLE, f"pto has no {value.dtype.value}")
        need(1 <= value.type.size <= LARGEST_TENSOR, f"pto takes no tensor of {value.shape}")
    return list(_SELECTORS[type(node.op)](node))


def stored(dtype: DType) -> DType:
    """A bool in global memory is a byte."""
    return DType.INT8 if dtype is DType.BOOL else dtype


@functools.lru_cache(maxsize=1024)
def configured(kernel: Kernel, dtype: DType, **options: object) -> Kernel:
    """Equal layers share one kernel, which is traced and emitted once."""
    return kernel.configure(dtype=stored(dtype).numpy, **options)
