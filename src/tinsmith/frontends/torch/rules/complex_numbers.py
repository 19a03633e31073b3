"""Imports operators on complex tensors inside a model, as in a spectrogram or a rotary embedding.

Each tensor is a pair of real ones. A Fourier transform is a product with the matrix of its basis.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.torch import rule
from tinsmith.frontends.torch.refusals import operator_name
from tinsmith.frontends.torch.rule import Complex, ImportRule, Operand, Site
from tinsmith.frontends.torch.rules import indexing, movement, padding
from tinsmith.frontends.torch.rules.contraction import linear
from tinsmith.ir import Array, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, UnaryFunction

Either = Complex | complex | Operand

_RULES: dict[str, ImportRule] = {}
_aten = functools.partial(rule.aten, table=_RULES)

# These are linear in their first operand, and so work on each part alone.
_PARTWISE = frozenset(
    {
        *(movement.same_elements, movement.expand, movement.permute, movement.transpose),
        *(movement.slice_, movement.narrow, movement.flip, movement.roll, movement.repeat),
        *(indexing.select, indexing.index, indexing.index_select),
    }
)


def find_rule(target: object) -> ImportRule:
    if found := rule.find_rule(target, _RULES):
        return found
    if (found := rule.find_rule(target)) and found in _PARTWISE:
        return functools.partial(_partwise, found)
    raise UnsupportedError(
        f"{operator_name(target)} is not supported on complex tensors.\n"
        "Take abs(), or work on the parts that torch.view_as_real gives."
    )


def _partwise(
    real_rule: Callable[..., Any], b: Site, x: Either, *args: Any, **kwargs: Any
) -> Complex:
    x = as_complex(b, x)
    return Complex(*(real_rule(b, part, *args, **kwargs) for part in (x.real, x.imaginary)))


def as_complex(b: Site, x: Either) -> Complex:
    if isinstance(x, Complex):
        return Complex(b.typed(x.real), b.typed(x.imaginary))
    if isinstance(x, Value):
        return Complex(b.typed(x), b.full(x.shape, 0))
    return Complex(b.typed(x.real), b.typed(x.imag))


@_aten("complex")
def from_parts(b: Site, real: Value, imaginary: Value) -> Complex:
    return Complex(*(c.broadcast(b, part, b.result.shape) for part in (real, imaginary)))


@_aten("polar")
def polar(b: Site, length: Value, angle: Value) -> Complex:
    turns = (c.unary(b, function, angle) for function in (UnaryFunction.COS, UnaryFunction.SIN))
    return Complex(*(c.mul(b, length, turn) for turn in turns))


@_aten("view_as_complex")
def view_as_complex(b: Site, x: Value) -> Complex:
    return Complex(*(c.narrow(b, x, x.rank - 1, part, 1) for part in (0, 1)))


@_aten("view_as_real")
def view_as_real(b: Site, x: Complex) -> Value:
    return movement.stack(b, [x.real, x.imaginary], -1)


@_aten("_conj _conj_physical conj_physical")
def conjugate(b: Site, x: Complex) -> Complex:
    return Complex(x.real, c.unary(b, UnaryFunction.NEG, x.imaginary))


@_aten("abs")
def magnitude(b: Site, x: Complex) -> Value:
    power = c.add(b, c.mul(b, x.real, x.real), c.mul(b, x.imaginary, x.imaginary))
    return c.unary(b, UnaryFunction.SQRT, power)


@_aten("angle")
def angle(b: Site, x: Complex) -> Value:
    return c.binary(b, BinaryFunction.ATAN2, x.imaginary, x.real)


@_aten("mul")
def multiply(b: Site, x: Either, y: Either) -> Complex:
    x = as_complex(b, x)
    if not isinstance(y, Complex | complex):
        return Complex(c.mul(b, x.real, b.typed(y)), c.mul(b, x.imaginary, b.typed(y)))
    y = as_complex(b, y)
    return Complex(
        c.sub(b, c.mul(b, x.real, y.real), c.mul(b, x.imaginary, y.imaginary)),
        c.add(b, c.mul(b, x.real, y.imaginary), c.mul(b, x.imaginary, y.real)),
    )


@_aten("add sub")
def add(b: Site, x: Either, y: Either, alpha: complex = 1) -> Complex:
    x, y = as_complex(b, x), multiply(b, y, -alpha if b.operator == "sub" else alpha)
    return Complex(c.add(b, x.real, y.real), c.add(b, x.imaginary, y.imaginary))


@_aten("constant_pad_nd")
def pad(b: Site, x: Complex, amounts: Sequence[int], fill: complex) -> Complex:
    parts = ((x.real, fill.real), (x.imaginary, fill.imag))
    return Complex(*(padding.constant_pad(b, part, amounts, number) for part, number in parts))


def _basis(outputs: int, inputs: int, period: int, normalization: int, forward: bool) -> Array:
    turns = np.outer(np.arange(outputs), np.arange(inputs)) % period / period
    return np.asarray(
        np.exp((-2j if forward else 2j) * math.pi * turns) / period ** (normalization / 2)
    )


def _times(b: Site, x: Value, axis: int, matrix: Array) -> Value:
    product = linear(b, c.move_axis(b, x, axis, -1), constant(matrix, x.dtype), None)
    return c.move_axis(b, product, -1, axis)


def _real_part(b: Site, x: Complex, axis: int, matrix: Array) -> Value:
    return c.sub(b, _times(b, x.real, axis, matrix.real), _times(b, x.imaginary, axis, matrix.imag))


@_aten("_fft_c2c")
def transform(
    b: Site, x: Complex, dims: Sequence[int], normalization: int, forward: bool
) -> Complex:
    for axis in dims:
        count = x.real.shape[axis]
        basis = _basis(count, count, count, normalization, forward)
        x = Complex(_real_part(b, x, axis, basis), _real_part(b, x, axis, basis * -1j))
    return x


@_aten("_fft_r2c")
def transform_real(
    b: Site, x: Value, dims: Sequence[int], normalization: int, _half: bool
) -> Complex:
    *others, axis = dims
    basis = _basis(b.result.shape[axis], x.shape[axis], x.shape[axis], normalization, True)
    spectrum = Complex(_times(b, x, axis, basis.real), _times(b, x, axis, basis.imag))
    return transform(b, spectrum, others, normalization, True)


@_aten("_fft_c2r")
def invert_to_real(
    b: Site, x: Complex, dims: Sequence[int], normalization: int, count: int
) -> Value:
    *others, axis = dims
    bins = np.arange(x.real.shape[axis])
    # A bin stands for its mirror image too, unless it is its own.
    mirrors = np.where((bins == 0) | (2 * bins == count), 1, 2) * (2 * bins <= count)
    basis = _basis(count, len(bins), count, normalization, False) * mirrors
    return _real_part(b, transform(b, x, others, normalization, False), axis, basis)
