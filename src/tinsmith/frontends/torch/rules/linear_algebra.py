"""Imports inverses, solves, determinants and Cholesky factors of small matrices.

Where PyTorch raises an error for a singular matrix, the result here holds infinities or NaN.
"""

import numpy as np

from tinsmith.frontends.layers.functions import is_nan
from tinsmith.frontends.torch.rule import Site, aten
from tinsmith.ir import DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops import linear_algebra as algebra
from tinsmith.ops.elementwise import Comparison, UnaryFunction
from tinsmith.ops.reduction import ArgReduce, Reduction


def _transposed(b: Site, x: Value, wanted: bool = True) -> Value:
    return c.move_axis(b, x, -1, -2) if wanted else x


def _first_fault(b: Site, faults: Value) -> Value:
    """Returns LAPACK's `info`: one more than the first faulty place along the last axis, or 0."""
    flags = c.cast(b, faults, DType.INT32)
    first = b.add(ArgReduce(flags.rank - 1, index_dtype=DType.INT32), flags)
    return c.mul(b, c.add(b, first, 1), c.reduce(b, Reduction.MAX, flags, [-1]))


def _with_info(b: Site, result: Value, a: Value) -> list[Value]:
    if len(b.results) == 1:
        return [result]
    return [result, _first_fault(b, c.compare(b, Comparison.EQUAL, algebra.pivots(b, a), 0))]


@aten("linalg_inv inverse linalg_inv_ex")
def inverse(b: Site, a: Value, *, check_errors: bool = False) -> list[Value]:
    return _with_info(b, algebra.inverse(b, a), a)


def _solved(b: Site, a: Value, right: Value, left: bool) -> Value:
    """Returns the `x` of `a @ x = right` if `left`, and otherwise that of `x @ a = right`."""
    x = algebra.solve(b, _transposed(b, a, not left), _transposed(b, right, not left))
    return _transposed(b, x, not left)


@aten("linalg_solve linalg_solve_ex")
def solve(
    b: Site, a: Value, right: Value, *, left: bool = True, check_errors: bool = False
) -> list[Value]:
    is_vector = right.rank == 1 or right.shape == a.shape[:-1]
    right = c.reshape(b, right, (*right.shape, 1)) if is_vector else right
    return _with_info(b, _solved(b, a, right, left), a)


def _triangle(b: Site, a: Value, upper: bool, unit: bool = False) -> Value:
    kept = np.tri(a.shape[-1], k=-unit, dtype=bool)
    rest = constant(np.eye(a.shape[-1]) * unit, a.dtype)
    return c.select(b, constant(kept.T if upper else kept), a, rest)


@aten("linalg_solve_triangular")
def solve_triangular(
    b: Site, a: Value, right: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    return _solved(b, _triangle(b, a, upper, unitriangular), right, left)


@aten("linalg_det det")
def determinant(b: Site, a: Value) -> Value:
    return algebra.determinant(b, a)


@aten("linalg_slogdet slogdet")
def sign_and_log_determinant(b: Site, a: Value) -> list[Value]:
    pivots = algebra.pivots(b, a)
    logs = c.unary(b, UnaryFunction.LOG, c.unary(b, UnaryFunction.ABS, pivots))
    sign = c.reduce(b, Reduction.PROD, c.unary(b, UnaryFunction.SIGN, pivots), [-1])
    return [sign, c.reduce(b, Reduction.SUM, logs, [-1])]


@aten("logdet")
def log_determinant(b: Site, a: Value) -> Value:
    sign, log = sign_and_log_determinant(b, a)
    return c.select(b, c.compare(b, Comparison.LESS, sign, 0), np.nan, log)


@aten("linalg_cholesky linalg_cholesky_ex cholesky")
def cholesky(b: Site, a: Value, upper: bool = False, *, check_errors: bool = False) -> list[Value]:
    lower = algebra.cholesky(b, _transposed(b, a, upper))
    if len(b.results) == 1:
        return [_transposed(b, lower, upper)]
    diagonal = c.select(b, constant(np.eye(a.shape[-1], dtype=bool)), lower, 0)
    diagonal = c.reshape(b, c.reduce(b, Reduction.SUM, diagonal, [-1]), a.shape[:-1])
    faults = c.compare(b, Comparison.EQUAL, c.select(b, is_nan(b, diagonal), 0, diagonal), 0)
    return [_transposed(b, lower, upper), _first_fault(b, faults)]


@aten("cholesky_solve")
def cholesky_solve(b: Site, right: Value, factor: Value, upper: bool) -> Value:
    lower = _transposed(b, _triangle(b, factor, upper), upper)
    return algebra.solve(b, _transposed(b, lower), algebra.solve(b, lower, right))


@aten("cholesky_inverse")
def cholesky_inverse(b: Site, factor: Value, upper: bool) -> Value:
    return cholesky_solve(b, constant(np.eye(factor.shape[-1]), factor.dtype), factor, upper)
