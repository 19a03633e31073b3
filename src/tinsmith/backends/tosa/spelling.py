"""Holds the table of spellings: for each operator of the IR, the function that writes its TOSA."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from tinsmith.backends.tosa.model import TosaTensor, TosaType, expect
from tinsmith.ir import DType, Op

Spelling: TypeAlias = Callable[..., TosaTensor]
"""Takes a `TosaWriter`, the node, and a `TosaTensor` for each operand. Raises `NotTakenError`.

The result holds the node's elements in order, in any shape.
"""
Spellings: TypeAlias = Mapping[type[Op], Spelling]

SPELLINGS: dict[type[Op], Spelling] = {}


def spells(*kinds: type[Op]) -> Callable[[Spelling], Spelling]:
    def register(spelling: Spelling) -> Spelling:
        SPELLINGS.update(dict.fromkeys(kinds, spelling))
        return spelling

    return register


def element_of(dtype: DType) -> TosaType:
    expect(dtype not in (DType.UINT8, DType.FLOAT64), f"TOSA has no {dtype.value}")
    return TosaType(dtype)
