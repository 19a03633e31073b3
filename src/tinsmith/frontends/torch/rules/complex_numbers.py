"""Imports operators on complex tensors inside a model, as in a spectrogram or a rotary embedding.

Each tensor is a pair of real ones.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.torch import rule
from tinsmith.frontends.torch.refusals import operator_name
from tinsmith.frontends.torch.rule import Complex, ImportRule, Operand, Site
from tinsmith.frontends.torch.rules import indexing, movement, padding
from tinsmith.ir import Value
from tinsmith.ops import compose as c
from tinsmith.ops import fourier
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


def _along(
    b: Site, parts: Sequence[Value], axis: int, function: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Applies a transform of the last axis to another axis."""
    results = function(*(c.move_axis(b, part, axis, -1) for part in parts))
    return [c.move_axis(b, result, -1, axis) for result in results]


def _normalized(b: Site, x: Value, lengths: Sequence[int], normalization: int) -> Value:
    """Divides by nothing, by the root of the transform's size, or by the size, for 0, 1 and 2."""
    return c.mul(b, x, math.prod(lengths) ** (-normalization / 2)) if normalization else x


@_aten("_fft_c2c")
def transform(
    b: Site, x: Complex, dims: Sequence[int], normalization: int, forward: bool
) -> Complex:
    parts = [x.real, x.imaginary]
    for axis in dims:
        parts = _along(b, parts, axis, lambda *pair: fourier.transform(b, pair, not forward))
    lengths = [x.real.shape[axis] for axis in dims]
    return Complex(*(_normalized(b, part, lengths, normalization) for part in parts))


@_aten("_fft_r2c")
def transform_real(
    b: Site, x: Value, dims: Sequence[int], normalization: int, is_half: bool
) -> Complex:
    *others, axis = dims
    if not is_half:
        return transform(b, as_complex(b, x), dims, normalization, True)
    parts = _along(b, [x], axis, functools.partial(fourier.real_transform, b))
    spectrum = Complex(*(_normalized(b, part, [x.shape[axis]], normalization) for part in parts))
    return transform(b, spectrum, others, normalization, True)


@_aten("_fft_c2r")
def invert_to_real(
    b: Site, x: Complex, dims: Sequence[int], normalization: int, count: int
) -> Value:
    *others, axis = dims
    x = transform(b, x, others, normalization, False) if others else x
    (signal,) = _along(
        b,
        [x.real, x.imaginary],
        axis,
        lambda *pair: [fourier.inverse_real_transform(b, pair, count)],
    )
    return _normalized(b, signal, [count], normalization)
