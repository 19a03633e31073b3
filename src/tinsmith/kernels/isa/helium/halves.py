"""The routine for float16 products with Helium, which multiplies eight halves at once.

Helium can only add such products in float16, where a long sum would lose its precision. So a sum
takes `_RUN` products at the most, and is then added to a float32 total in the panel. Each filter
is scaled by a power of two, so that no run can overflow while activations are below 32,000.
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.finishing import FloatFinish
from tinsmith.kernels.isa.helium.floats import FLOAT, FloatTile, clamp
from tinsmith.kernels.isa.thumb import Assembly
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.routine import ProductRoutine
from tinsmith.kernels.view import Array

HALF = Element.FLOAT16
_LANES = 8
_RUN = 16
_UNROLLED = 4
_LARGEST_SCALE = 8
"""Dividing a filter by more than this would cost its small weights too many bits."""


def product(layer: LayerSpec) -> ProductRoutine | None:
    """Multiplies three rows by 16 filters, two by 24 or one by 48. The panel is at r11."""
    finish, scales = FloatFinish.of(layer), _scales(layer.filters)
    if finish.element is not HALF or not (scales <= _LARGEST_SCALE).all():
        return None
    tile = FloatTile.of(layer, _LANES)
    a, packing = tile.a, tile.packing
    last_run = (packing.depth - 1) % _RUN + 1
    for vectors in tile.groups(HALF, HALF):
        sums = [total for _, column in vectors for total in column]
        a("ldr r11, [sp, #108]")
        for _, column in vectors:
            for side in range(2):
                a("vldrw.32 q6, [r3], #16")
                a(*(f"vstrw.32 q6, {_total(total, side)}" for total in column))
        for _ in a.pieces(packing.depth - last_run, _RUN, "r9"):
            _sum_run(tile, vectors, _RUN)
            for total in sums:
                for side in range(2):
                    _add_total(a, total, side)
                    a(f"vstrw.32 q6, {_total(total, side)}")
        _sum_run(tile, vectors, last_run)
        for _, column in vectors:
            for total in column:
                # Each side of the result replaces the same side of the run's sum.
                for side in range(2):
                    _add_total(a, total, side)
                    a(f"vldrw.32 q7, [r3, #{16 * side}]", "vmul.f32 q6, q6, q7")
                    a.convert_halves(HALF, total, "q6", top=bool(side))
            a("adds r3, #32")
        a("ldrd r6, r7, [sp]")
        clamp(a, finish, sums, "q6", bits=16)
        tile.store(vectors, HALF)
    name = f"vector_multiply_float16_by_{packing}_{tile.rows}_rows_{finish}"
    weights = (layer.filters / scales[:, None]).astype(np.float16)
    bounds = finish.bounds.astype(np.float16).view("<u2").astype("<i4").view("<f4")
    terms = [bounds]
    for first in range(0, layer.channels, packing.width):
        group = slice(first, first + packing.width)
        terms += [_by_side((layer.bias / scales)[group]), _by_side(scales[group])]
    return ProductRoutine(
        a.routine(name, packing.parameters(HALF, HALF, FLOAT, True), "Runs of sums in float16."),
        (packing.pack(weights), np.concatenate(terms)),
        tile.rows,
        packing.depth,
        packing.channels,
        panel_words=6 * _LANES,
        reads=HALF,
        writes=HALF,
        stages=finish.stages,
    )


def _sum_run(tile: FloatTile, vectors: Sequence[tuple[int, list[str]]], length: int) -> None:
    """Leaves in each sum the products of the next `length` steps."""
    a = tile.a
    a(*(f"vmov.i32 {total}, #0" for _, column in vectors for total in column))
    for steps in a.pieces(length, _UNROLLED, "lr"):
        for _ in range(steps):
            a(*(f"ldrh r{6 + row}, [{pointer}], #2" for row, pointer in enumerate(tile.pointers)))
            for j, (used, column) in enumerate(vectors):
                weights = f"q{6 + j % 2}"
                a(f"vldrh.16 {weights}, [r2], #{2 * used}")
                a(*(f"vfma.f16 {total}, {weights}, r{6 + row}" for row, total in enumerate(column)))


def _add_total(a: Assembly, vector: str, side: int) -> None:
    """Leaves in q6 the even or odd lanes of a run's sum, added to their float32 totals."""
    a.convert_halves(FLOAT, "q6", vector, top=bool(side))
    a(f"vldrw.32 q7, {_total(vector, side)}", "vadd.f32 q6, q6, q7")


def _total(vector: str, side: int) -> str:
    """Returns the address of the float32 totals of a sum's even or odd lanes."""
    return f"[r11, #{32 * int(vector[1:]) + 16 * side}]"


def _scales(filters: Array) -> Array:
    """Returns the power of two that leaves each filter's runs a sum of magnitudes below 2."""
    starts = np.arange(0, filters.shape[1], _RUN)
    largest = np.add.reduceat(np.abs(filters.astype(np.float32)), starts, 1).max(1)
    powers = np.ldexp(np.float32(1), np.frexp(largest)[1] - 1)
    return np.where(np.isfinite(largest), powers, np.float32(np.inf))


def _by_side(terms: Array) -> Array:
    """Pads to whole vectors, and puts each vector's even lanes before its odd ones."""
    padded = np.pad(terms.astype("<f4"), (0, -len(terms) % _LANES))
    return padded.reshape(-1, 4, 2).swapaxes(1, 2).ravel()
