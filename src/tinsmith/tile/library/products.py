"""Defines the kernels that use the matrix unit: matrix products and flash attention."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tinsmith import tile
from tinsmith.ir import Array, Shape
from tinsmith.tile import Axis, Place
from tinsmith.tile.library.maps import grid, pinned
from tinsmith.tile.library.rows import LOWEST, softmax_reference

_TINY = float(np.finfo(np.float32).tiny)


def _matmul(a: Array, b: Array, bias: Array | int = 0, *, transposed: bool) -> Array:
    return np.asarray(a @ (b.mT if transposed else b) + bias)


@tile.kernel(capacity=[(128, 128, 128), (32, 256, 64)], reference=_matmul)
def matmul(
    m: Axis,
    n: Axis,
    k: Axis,
    *,
    dtype: DTypeLike = np.float16,
    transposed: bool = False,
    biased: bool = False,
    batch: Shape = (),
    broadcast: tuple[Sequence[int], Sequence[int]] = ((), ()),
) -> None:
    """Computes `a @ b`, in float32 or, for int8, exactly in int32. `b` may be transposed."""
    exact = np.dtype(dtype) == np.int8
    wide, result = (np.int32, np.int32) if exact else (np.float32, dtype)
    a = tile.input("a", dtype, *pinned(batch, broadcast[0], 1), m, k)
    b = tile.input("b", dtype, *pinned(batch, broadcast[1], 1), *((n, k) if transposed else (k, n)))
    bias = tile.input("bias", result, n) if biased else None
    y = tile.output("y", result, *batch, m, n)
    for leading in grid(batch):
        in_a, in_b = (pinned(leading, axes, 0) for axes in broadcast)
        for i in m:
            for j in n:
                total = tile.accumulator(wide, i, j)
                for p in k:
                    left = a.load(*in_a, i, p, place=Place.MATRIX)
                    at = (j, p) if transposed else (p, j)
                    right = b.load(*in_b, *at, place=Place.MATRIX, transposed=transposed)
                    total.add_product(left, right)
                if bias:
                    y[*leading, i, j] = (total.to(wide) + bias[j].to(wide)).to(result)
                else:
                    y[*leading, i, j] = total


def _attention(
    q: Array, k: Array, v: Array, bias: Array | float = 0, *, scale: float | None
) -> Array:
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale) + bias
    return np.asarray(softmax_reference(scores) @ v)


@tile.kernel(capacity=(64, 64, 128), reference=_attention, tolerance=2e-3)
def flash_attention(
    queries: Axis,
    keys: Axis,
    depth: Axis,
    *,
    dtype: DTypeLike = np.float16,
    scale: float | None = None,
    batch: Shape = (),
    shared: Sequence[int] = (),
    mask: Sequence[int] | None = None,
) -> None:
    """Computes `softmax(scale * q @ k.T + mask) @ v`. A running softmax stores no score.

    `shared` lists the batch axes on which `k` and `v` have extent 1, and `mask` those of an
    additive mask, if there is one. A query with every key at -inf gives zeros.
    """
    q = tile.input("q", dtype, *batch, queries, depth)
    k, v = (tile.input(name, dtype, *pinned(batch, shared, 1), keys, depth) for name in "kv")
    if mask is not None:
        shape: list[Axis | int] = [*batch, queries, keys]
        bias = tile.input("mask", dtype, *pinned(shape, mask, 1))
    y = tile.output("y", dtype, *batch, queries, depth)
    for leading in grid(batch):
        head = pinned(leading, shared, 0)
        for i in queries:
            factor = tile.full(depth.extent, np.float32, i, 1).rsqrt() if scale is None else scale
            for d in depth:
                best = tile.full(LOWEST, np.float32, i, 1)
                total = tile.full(0, np.float32, i, 1)
                mixed = tile.full(0, np.float32, i, d)
                for j in keys:
                    products = tile.accumulator(np.float32, i, j)
                    for p in depth:
                        left = q.load(*leading, i, p, place=Place.MATRIX)
                        right = k.load(*head, j, p, place=Place.MATRIX, transposed=True)
                        products.add_product(left, right)
                    scores = products.to(np.float32) * factor
                    if mask is not None:
                        scores += bias.load(*pinned((*leading, i, j), mask, 0)).to(np.float32)
                    latest = tile.maximum(best, scores.row_max())
                    weights, decay = (scores - latest).exp(), (best - latest).exp()
                    best.assign(latest)
                    total.assign(total * decay + weights.row_sum())
                    mixed *= decay
                    values = v.load(*head, j, d, place=Place.MATRIX)
                    mixed += (weights.to(dtype) @ values).to(np.float32)
                y[*leading, i, d] = (mixed / tile.maximum(total, _TINY)).to(dtype)
