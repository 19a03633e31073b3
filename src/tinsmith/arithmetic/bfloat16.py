"""Defines rounding to bfloat16, which is the upper half of a float32."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def round_to_bfloat16(x: NDArray[Any]) -> NDArray[np.float32]:
    """Returns the nearest bfloat16 of each float32, as a float32, with ties to even.

    A subnormal number becomes zero, since the instructions that multiply bfloat16 read it so.
    """
    bits = np.asarray(x, np.float32).view(np.uint32)
    with np.errstate(over="ignore"):
        nearest = np.where(np.isnan(x), bits | 0x400000, bits + (0x7FFF + (bits >> 16 & 1)))
    kept = np.where(bits & 0x7F800000, np.uint32(0xFFFF0000), np.uint32(0x80000000))
    return np.asarray(nearest & kept, np.uint32).view(np.float32)


def bfloat16_bits(x: NDArray[Any]) -> NDArray[np.uint16]:
    """Returns the bits of float32 numbers that bfloat16 holds."""
    return (np.asarray(x, np.float32).view(np.uint32) >> 16).astype(np.uint16)
