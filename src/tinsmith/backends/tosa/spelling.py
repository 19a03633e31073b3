"""How each operator of the IR is written in TOSA. The families register their own."""

from collections.abc import Callable
from typing import TypeAlias

from tinsmith.backends.tosa.model import Element, Tensor, expect
from tinsmith.ir import DType, Op

Spelling: TypeAlias = Callable[..., Tensor]
"""Takes a `Writer`, the node, and a `Tensor` for each operand. Raises `NotTakenError`.

The result holds the node's elements in order, in any shape.
"""

SPELLINGS: dict[type[Op], Spelling] = {}


def spells(*kinds: type[Op]) -> Callable[[Spelling], Spelling]:
    def register(spelling: Spelling) -> Spelling:
        SPELLINGS.update(dict.fromkeys(kinds, spelling))
        return spelling

    return register


def element_of(dtype: DType) -> Element:
    expect(dtype not in (DType.UINT8, DType.FLOAT64), f"TOSA has no {dtype.value}")
    return Element(dtype)
