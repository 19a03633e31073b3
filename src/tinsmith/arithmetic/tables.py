"""Builds and reads TOSA's lookup tables.

An int8 table has an entry for each of the 256 codes. An int16 table has 513 entries, at evenly
spaced codes called knots, and interpolates between them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FRACTION_BITS = 7
BYTE_KNOTS = np.arange(-128, 128)
"""The input code that each entry of an 8-bit table stands for."""
WORD_KNOTS = np.arange(-32768, 32769, 1 << FRACTION_BITS)
"""The input code that each entry of a 16-bit table stands for."""

_LARGEST_ENTRY = 32767


def look_up(codes: NDArray[Any], table: NDArray[Any]) -> NDArray[Any]:
    """Returns the entries of an 8-bit table for int8 codes."""
    return np.asarray(table[codes.astype(np.intp) + 128])


def interpolate(codes: NDArray[Any], table: NDArray[Any]) -> NDArray[np.int32]:
    """Returns a 16-bit table's values for int16 codes, with 7 fraction bits."""
    index, fraction = np.divmod(codes.astype(np.int32) + 32768, 1 << FRACTION_BITS)
    entries = table.astype(np.int32)
    base = entries[index]
    return np.asarray((base << FRACTION_BITS) + (entries[index + 1] - base) * fraction, np.int32)


def centered(values: NDArray[Any]) -> NDArray[Any]:
    """Moves knots so that the chords between them err as much above a curve as below it.

    That takes 8 dB off the error. Knots near a kink or a step stay, and so does the range.
    """
    bends = np.pad(np.diff(values, 2), 2)
    around = np.stack([bends[:-2], bends[1:-1], bends[2:]])
    agreed = np.maximum(around.min(0), 0) + np.minimum(around.max(0), 0)
    return np.asarray(np.clip(values - agreed / 12, values.min(), values.max()))


def word_table(values: NDArray[Any], preferred_scale: float) -> tuple[NDArray[np.int16], float]:
    """Returns the entries and the scale of a 16-bit table, from finite values at `WORD_KNOTS`.

    The preferred scale is kept only if it fills 14 bits. Otherwise the table has one of its own,
    so a narrow output loses nothing. TOSA wants the step between neighbours to fit int16 too.
    """
    steepest = np.abs(np.diff(values)).max() / (_LARGEST_ENTRY - 1)
    scale = float(
        max(values.max() / _LARGEST_ENTRY, values.min() / -(_LARGEST_ENTRY + 1), steepest)
    )
    if scale == 0 or preferred_scale / 4 <= scale <= preferred_scale * (1 + 1e-9):
        scale = preferred_scale
    return np.rint(values / scale).astype(np.int16), scale
