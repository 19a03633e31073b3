"""Every design of Winograd's method against the interpreter, whether or not it would be chosen."""

import numpy as np
import pytest

from tests.kernels.test_simd import FLOAT16, FLOAT32, INT8, Layers
from tests.support.random_graphs import layer
from tests.support.small_cache import shrink_the_cache
from tinsmith.backends.c import plan_graph
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.winograd.band_design import BandDesign
from tinsmith.kernels.simd.winograd.filtering import transforms
from tinsmith.kernels.simd.winograd.square_design import SquareDesign
from tinsmith.ops.contraction import Conv
from tinsmith.ops.window import Window
from tinsmith.targets import cpu

VECTORS = pytest.mark.parametrize(
    "target", [cpu.X86_AVX2, cpu.X86_AVX512, cpu.AARCH64], ids=lambda t: t.name
)


@pytest.mark.parametrize("is_float", [True, False])
def test_each_transform_gives_the_correlation(is_float):
    random, count = np.random.default_rng(0), 0
    for taps, stride in ((2, 1), (3, 1), (3, 2), (4, 3), (5, 1), (5, 2), (7, 1), (7, 2), (11, 4)):
        for transform in transforms(taps, stride, is_float):
            d, g = (random.integers(-99, 99, n).astype(object) for n in (transform.span, taps))
            points = (np.array(transform.inputs) @ d) * (np.array(transform.weights) @ g)
            expected = transform.scale * np.correlate(d, g)[::stride]
            assert list(np.array(transform.outputs) @ points) == list(expected)
            count += 1
    assert count > 20


def _force(monkeypatch, cases, kind):
    """Takes a random design of this kind. A small cache gives small layers several blocks."""

    def choose(_, topic, candidates):
        designs = [design for design in candidates if isinstance(design, kind)]
        return cases.pick(*designs) if designs else candidates[0]

    monkeypatch.setattr(Machine, "choose", choose)
    shrink_the_cache(monkeypatch, 96 << 10)


def _convolution(cases, x, outputs, size, stride=(1, 1), dilation=(1, 1), groups=1):
    padding = tuple((cases.pick(0, n // 2, n // 2), cases.pick(0, n // 2, n)) for n in size)
    op = Conv(Window(size, stride, dilation, padding), groups)
    cases.finish((op, x), layer(cases.b, op, x, outputs))


def _count(cases, target):
    return [step.kernel.kind for step in plan_graph(cases.graph, target).steps].count("winograd")


@VECTORS
def test_down_the_rows(target, monkeypatch):
    cases = Layers()
    _force(monkeypatch, cases, BandDesign)
    _convolution(cases, cases.tensor(FLOAT32, 2, 33, 41, 3), 20, (7, 7), (2, 2))
    _convolution(cases, cases.tensor(FLOAT32, 1, 7, 7, 96), 70, (3, 3))
    _convolution(cases, cases.tensor(FLOAT32, 2, 19, 29, 50), 37, (3, 3), (2, cases.pick(1, 2, 3)))
    _convolution(cases, cases.tensor(FLOAT32, 1, 12, 23, 18), 51, (5, 2), (1, 1), (1, 2), 3)
    _convolution(cases, cases.tensor(FLOAT16, 1, cases.pick(1, 5), 9, 17), 9, (1, 4))
    assert _count(cases, target) == 5
    cases.check(target)


@VECTORS
def test_along_both_axes(target, monkeypatch):
    cases = Layers()
    _force(monkeypatch, cases, SquareDesign)
    _convolution(cases, cases.input(FLOAT32.with_shape((2, 23, 17, 18))), 21, (3, 3))
    _convolution(cases, cases.input(FLOAT32.with_shape((1, 25, 30, 64))), 70, (5, 3), (1, 2))
    _convolution(cases, cases.input(INT8.with_shape((2, 11, 14, 34))), 19, (3, 2))
    assert _count(cases, target) == (2 if target is cpu.AARCH64 else 3)
    cases.check(target)
