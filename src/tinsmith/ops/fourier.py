"""Defines the discrete Fourier transform, and builds transforms of any length from it.

A complex tensor is a pair of real ones. All transforms run along the last axis, and none is scaled.
Front ends call the three functions here, which choose the cheapest form for a length.
"""

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from tinsmith.arithmetic.radices import radices
from tinsmith.ir import Array, Builder, Composite, Tensor, TensorType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import UnaryFunction, require_plain
from tinsmith.ops.movement import Pad

Pair = tuple[Value, Value]
"""The real and the imaginary part."""

_LONGEST_PRODUCT = 16
"""Up to this length, a product with the matrix of the basis is as fast as an FFT."""

_LONGEST_PRIME_PRODUCT = 64
"""Up to this length, it also beats the three FFTs that a large prime factor costs."""


class FftKind(Enum):
    """Says which sides of a transform are complex. A real signal has `length // 2 + 1` bins."""

    COMPLEX = "complex"
    FROM_REAL = "from_real"
    TO_REAL = "to_real"


@dataclass(frozen=True)
class Fft(Composite):
    """The forward transform of a complex or a real signal, or the inverse one to a real signal.

    The inverse ignores the imaginary parts of the bins that are their own mirror images. A target
    with no kernel for it expands it into products with the matrix of the basis.
    """

    kind: FftKind
    length: int

    @property
    def bins(self) -> int:
        return self.length if self.kind is FftKind.COMPLEX else self.length // 2 + 1

    def infer(self, *parts: TensorType) -> tuple[TensorType, ...]:
        is_from_real, is_to_real = self.kind is FftKind.FROM_REAL, self.kind is FftKind.TO_REAL
        require(len(parts) == 2 - is_from_real and len(set(parts)) == 1, "the parts differ")
        require_plain(x := parts[0])
        taken, given = (self.bins, self.length) if is_to_real else (self.length, self.bins)
        require(x.dtype.is_float and self.length >= 1, "a transform takes floats")
        require(x.shape[-1:] == (taken,), "the length does not fit")
        return (x.with_shape((*x.shape[:-1], given)),) * (2 - is_to_real)

    def evaluate(self, *parts: Tensor) -> tuple[Array, ...]:
        signal = parts[0].data.astype(np.complex128)
        if self.kind is FftKind.FROM_REAL:
            spectrum = np.fft.rfft(signal.real)
            return spectrum.real, spectrum.imag
        signal.imag = parts[1].data
        if self.kind is FftKind.TO_REAL:
            return (np.fft.irfft(signal, self.length, norm="forward"),)
        spectrum = np.fft.fft(signal)
        return spectrum.real, spectrum.imag

    def expand(self, b: Builder, *parts: Value) -> tuple[Value, ...]:
        def times(x: Value, matrix: Array) -> Value:
            weight, bias = constant(matrix, x.dtype), constant(np.zeros(len(matrix)), x.dtype)
            return b.add(Linear(), x, weight, bias)

        def real_part(matrix: Array) -> Value:
            product = times(parts[0], matrix.real)
            return c.sub(b, product, times(parts[1], matrix.imag)) if parts[1:] else product

        bins = np.arange(self.bins)
        turns = np.outer(bins, np.arange(self.length)) % self.length / self.length
        basis = np.exp(-2j * math.pi * turns)
        basis.imag[2 * turns % 1 == 0] = 0
        if self.kind is not FftKind.TO_REAL:
            return real_part(basis), real_part(basis * -1j)
        # A bin stands for its mirror image too, unless it is its own.
        return (real_part(basis.conj().T * np.where(2 * bins % self.length, 2, 1)),)


def transform(b: Builder, x: Pair, inverse: bool = False) -> Pair:
    """Transforms a complex signal. The inverse is the forward transform with the parts swapped."""
    if inverse:
        imaginary, real = transform(b, (x[1], x[0]))
    elif parts := _directly(b, Fft(FftKind.COMPLEX, x[0].shape[-1]), *x):
        real, imaginary = parts
    else:
        real, imaginary = _by_chirps(b, x)
    return real, imaginary


def real_transform(b: Builder, x: Value) -> Pair:
    """Transforms a real signal, and returns the bins up to half its length."""
    op = Fft(FftKind.FROM_REAL, x.shape[-1])
    parts = _directly(b, op, x) or transform(b, (x, c.broadcast(b, c.scalar(0, x), x.shape)))
    real, imaginary = (c.narrow(b, part, x.rank - 1, 0, op.bins) for part in parts)
    return real, imaginary


def inverse_real_transform(b: Builder, x: Pair, length: int) -> Value:
    """Returns the real signal of this length whose first bins these are. Missing bins are zero."""
    op, last = Fft(FftKind.TO_REAL, length), x[0].rank - 1
    real, imaginary = (_resized(b, part, op.bins) for part in x)
    if parts := _directly(b, op, real, imaginary):
        return parts[0]
    count = length - op.bins
    mirror_real, mirror_imaginary = (
        c.narrow(b, part, last, count, count, -1) for part in (real, imaginary)
    )
    conjugate = c.unary(b, UnaryFunction.NEG, mirror_imaginary)
    whole = c.concat(b, [real, mirror_real], last), c.concat(b, [imaginary, conjugate], last)
    return transform(b, whole, inverse=True)[0]


def has_fast_form(op: Fft) -> bool:
    """Tells whether the length suits a mixed-radix kernel, which halves that of a real signal."""
    if op.kind is FftKind.COMPLEX:
        return bool(radices(op.length))
    return op.length % 2 == 0 and bool(radices(op.length // 2))


def _directly(b: Builder, op: Fft, *parts: Value) -> tuple[Value, ...]:
    """Adds the transform as one operator or as products, or returns nothing if neither suits."""
    if op.length > _LONGEST_PRODUCT and has_fast_form(op):
        return b.add_multiple(op, *parts)
    return op.expand(b, *parts) if op.length <= _LONGEST_PRIME_PRODUCT else ()


def _by_chirps(b: Builder, x: Pair) -> Pair:
    """Transforms any length by Bluestein's method, as a convolution over a power of 2."""
    length, dtype = x[0].shape[-1], x[0].dtype
    size = 1 << (2 * length - 2).bit_length()
    chirp = np.exp(-1j * math.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    taps = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()

    def times(x: Pair, factors: Array) -> Pair:
        real, imaginary = constant(factors.real, dtype), constant(factors.imag, dtype)
        return (
            c.sub(b, c.mul(b, x[0], real), c.mul(b, x[1], imaginary)),
            c.add(b, c.mul(b, x[0], imaginary), c.mul(b, x[1], real)),
        )

    def resized(x: Pair, extent: int) -> Pair:
        return _resized(b, x[0], extent), _resized(b, x[1], extent)

    spectrum = times(transform(b, resized(times(x, chirp), size)), np.fft.fft(taps) / size)
    return times(resized(transform(b, spectrum, inverse=True), length), chirp)


def _resized(b: Builder, x: Value, extent: int) -> Value:
    """Cuts the last axis to this extent, or fills it up with zeros."""
    if extent <= x.shape[-1]:
        return c.narrow(b, x, x.rank - 1, 0, extent)
    return b.add(Pad(((0, 0),) * (x.rank - 1) + ((0, extent - x.shape[-1]),)), x)
