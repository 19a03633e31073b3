"""Defines solving and factoring of small dense matrices, as trackers and filters need.

The operators take one batch axis. The functions below them take any leading axes. A singular
matrix gives infinities or NaN, and so does factoring one that is not positive definite.
"""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, Builder, Op, Tensor, TensorType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import require_plain
from tinsmith.ops.reduction import Reduction


def _require_matrices(a: TensorType) -> None:
    require_plain(a)
    require(a.dtype.is_float and a.rank == 3 and a.size, "not a batch of float matrices")
    require(a.shape[1] == a.shape[2], "the matrices are not square")


@dataclass(frozen=True)
class Solve(Op):
    """Solves `a @ x = b` by Gaussian elimination with partial pivoting.

    The results are `x` and the pivots. A pivot is negated where rows were swapped, so that the
    product of the pivots is the determinant.
    """

    def infer(self, a: TensorType, b: TensorType) -> tuple[TensorType, TensorType]:
        _require_matrices(a)
        require_plain(a, b)
        require(b.rank == 3 and b.shape[:2] == a.shape[:2] and b.size, "the operands do not fit")
        return b, a.with_shape(a.shape[:2])

    def evaluate(self, a: Tensor, b: Tensor) -> tuple[Array, Array]:
        batch, size, _ = a.type.shape
        rows, each = np.concatenate([a.wide, b.wide], 2), np.arange(batch)
        pivots = np.empty((batch, size), rows.dtype)
        for k in range(size):
            best = k + np.abs(rows[:, k:, k]).argmax(1)
            rows[each, k], rows[each, best] = rows[each, best], rows[each, k]
            pivot = rows[:, k, k]
            pivots[:, k] = np.where(best == k, pivot, -pivot)
            factors = rows[:, k + 1 :, k] / np.where(pivot == 0, 1, pivot)[:, None]
            rows[:, k + 1 :, k + 1 :] -= factors[..., None] * rows[:, None, k, k + 1 :]
        x = rows[..., size:]
        for k in reversed(range(size)):
            x[:, k] /= rows[:, k, k, None]
            x[:, :k] -= rows[:, :k, k, None] * x[:, None, k]
        return x, pivots


@dataclass(frozen=True)
class Cholesky(Op):
    """Gives the lower triangle `L` for which `L @ L.T` is `a`. It reads only `a`'s lower half."""

    def infer(self, a: TensorType) -> TensorType:
        _require_matrices(a)
        return a

    def evaluate(self, a: Tensor) -> Array:
        lower = np.tril(a.wide)
        for k in range(a.type.shape[1]):
            lower[:, k:, k] -= (lower[:, k:, :k] * lower[:, None, k, :k]).sum(2)
            lower[:, k, k] = np.sqrt(lower[:, k, k])
            lower[:, k + 1 :, k] /= lower[:, k, k, None]
        return lower


def _as_batch(b: Builder, x: Value, leading: tuple[int, ...]) -> Value:
    whole = c.broadcast(b, x, (*leading, *x.shape[-2:]))
    return c.reshape(b, whole, (math.prod(leading), *x.shape[-2:]))


def solve(b: Builder, a: Value, right: Value) -> Value:
    """Returns the `x` for which `a @ x` is the matrix `right`. Their leading axes broadcast."""
    leading = np.broadcast_shapes(a.shape[:-2], right.shape[:-2])
    x, _ = b.add_multiple(Solve(), _as_batch(b, a, leading), _as_batch(b, right, leading))
    return c.reshape(b, x, (*leading, *right.shape[-2:]))


def inverse(b: Builder, a: Value) -> Value:
    return solve(b, a, constant(np.eye(a.shape[-1]), a.dtype))


def pivots(b: Builder, a: Value) -> Value:
    """Returns `[..., size]` numbers whose product is each matrix's determinant."""
    leading, nothing = a.shape[:-2], constant(np.zeros((a.shape[-1], 1)), a.dtype)
    _, found = b.add_multiple(Solve(), _as_batch(b, a, leading), _as_batch(b, nothing, leading))
    return c.reshape(b, found, a.shape[:-1])


def determinant(b: Builder, a: Value) -> Value:
    return c.reshape(b, c.reduce(b, Reduction.PROD, pivots(b, a), [-1]), a.shape[:-2])


def cholesky(b: Builder, a: Value) -> Value:
    return c.reshape(b, b.add(Cholesky(), _as_batch(b, a, a.shape[:-2])), a.shape)
