"""Keeps the table from operators to their selectors, and the helpers that selectors share.

A selector takes a node, and yields the calls of library kernels that compute it.
"""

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
    """Says why the library cannot compute a node, in words that follow the target's name."""


@dataclass(frozen=True)
class KernelCall:
    """One call of a kernel. A node's first call reads its operands, and each later call reads the
    one before.

    A node with no call only renames its operand.
    """

    kernel: Kernel
    shape: Shape
    constants: tuple[Value, ...] = ()
    """Further operands, after those."""
    leading: tuple[Value, ...] = ()
    """Further operands, before those."""


_Selector: TypeAlias = Callable[[Node[Any]], Iterator[KernelCall]]
_SELECTORS: dict[type[Op], _Selector] = {}


def selects(*kinds: type[Op]) -> Callable[[_Selector], _Selector]:
    def register(selector: _Selector) -> _Selector:
        _SELECTORS.update(dict.fromkeys(kinds, selector))
        return selector

    return register


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise NoKernelError(otherwise)


def select(node: Node[Op]) -> list[KernelCall]:
    """Raises `NoKernelError` if there is none. It traces nothing, so it is cheap."""
    need(type(node.op) in _SELECTORS, f"has no tile kernel for {node.op.name}")
    for value in *node.inputs, *node.outputs:
        need(value.type.quantization is None, "takes no quantized tensor")
        need(value.dtype in _STORABLE, f"has no {value.dtype.value}")
        need(1 <= value.type.size <= LARGEST_TENSOR, f"takes no tensor of {value.shape}")
    return list(_SELECTORS[type(node.op)](node))


def stored(dtype: DType) -> DType:
    """Returns the dtype in global memory, where a bool is a byte."""
    return DType.INT8 if dtype is DType.BOOL else dtype


@functools.lru_cache(maxsize=1024)
def configured(kernel: Kernel, dtype: DType, **options: object) -> Kernel:
    """Configures a kernel. Equal layers share the result, so it is traced and emitted once."""
    return kernel.configure(dtype=stored(dtype).numpy, **options)
