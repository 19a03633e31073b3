"""The FFT and the filter bank, as C, against NumPy's transforms and the dense product."""

import numpy as np
import pytest

from tests.support.boards import each_of
from tests.support.c_programs import Cases
from tests.support.random_graphs import assert_same, tensor, traced
from tinsmith import targets
from tinsmith.ir import DType, Interpreter, TensorType, constant
from tinsmith.ops import compose as c
from tinsmith.ops import fourier
from tinsmith.ops.contraction import Linear
from tinsmith.ops.fourier import Fft, FftKind
from tinsmith.targets import cpu

# One stage and several, every radix, and runs below, at and above a vector.
LENGTHS = (2, 3, 4, 8, 12, 18, 35, 64, 120, 143, 200)


@each_of(targets.find("host"), cpu.CORTEX_M4, cpu.CORTEX_M55)
def test_every_kind_and_radix(target):
    cases = Cases()
    for index, count in enumerate(LENGTHS):
        dtype = DType.FLOAT64 if count == 12 else DType.FLOAT32
        for kind in FftKind if index % 3 == 0 else [list(FftKind)[index % 2 + 1]]:
            op = Fft(kind, count if kind is FftKind.COMPLEX else 2 * count)
            taken = op.bins if kind is FftKind.TO_REAL else op.length
            parts = [
                cases.input(TensorType(dtype, (taken, 3))),
                cases.input(TensorType(dtype, (3, taken))),
            ]
            parts[0] = c.move_axis(cases.b, parts[0], 0, 1)
            results = cases.b.add_multiple(
                op, *parts[index % 2 :][:1] if kind is FftKind.FROM_REAL else parts
            )
            cases.expect(op, *results)
    cases.check(target)


@pytest.mark.parametrize("length", [1, 2, 7, 16, 17, 34, 45, 67, 134, 400])
def test_transforms_of_any_length_agree_with_numpy(length):
    def transforms(b, real, imaginary):
        spectrum = fourier.real_transform(b, real)
        bins = [c.narrow(b, part, 1, 0, length // 2 + 1) for part in (real, imaginary)]
        inverse = fourier.transform(b, (real, imaginary), inverse=True)
        return [*spectrum, *inverse, fourier.inverse_real_transform(b, bins, length)]

    x, y = np.random.default_rng(0).standard_normal((2, 2, length), np.float32)
    found = Interpreter(traced(transforms, tensor(2, length), tensor(2, length))).run([x, y])
    spectrum, inverse = np.fft.rfft(x), np.fft.ifft(x + 1j * y, norm="forward")
    signal = np.fft.irfft((x + 1j * y)[:, : length // 2 + 1], length, norm="forward")
    for actual, expected in zip(
        found, (spectrum.real, spectrum.imag, inverse.real, inverse.imag, signal), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * length**0.5)


@pytest.mark.parametrize("kind", FftKind)
@pytest.mark.parametrize("length", [9, 20])
def test_the_expansion_means_the_same(kind, length):
    op = Fft(kind, length)
    count = 1 if kind is FftKind.FROM_REAL else 2
    parts = [tensor(2, op.bins if kind is FftKind.TO_REAL else length) for _ in range(count)]
    whole = traced(lambda b, *x: b.add_multiple(op, *x), *parts)
    assert_same(whole, op.expansion([part.type for part in parts]))


def test_a_filter_bank_passes_on_what_zeros_make_of_infinity():
    cases = Cases()
    bank = (1 - np.abs(np.arange(64) - 4.0 * np.arange(-1, 15)[:, None]) / 3).clip(0)
    data = cases.random.standard_normal((3, 64))
    data[1, 9], data[2, 63] = np.inf, np.nan
    x = cases.input(TensorType(DType.FLOAT32, (3, 64)), data)
    parameters = constant(bank, DType.FLOAT32), constant(np.arange(16), DType.FLOAT32)
    cases.expect("bank", c.mul(cases.b, cases.b.add(Linear(), x, *parameters), 2))
    cases.check(targets.find("host"))
