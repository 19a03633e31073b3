"""Products that outgrow the cache, and so come in blocks, chunks and stretches."""

import pytest

from tests.kernels.test_simd import FLOAT32, INT8, Layers
from tests.support.random_graphs import layer, window
from tests.support.small_cache import shrink_the_cache
from tinsmith.backends.c import plan_graph
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.targets import cpu


@pytest.mark.parametrize(
    "target", [cpu.X86_AVX2, cpu.X86_AVX512, cpu.AARCH64], ids=lambda t: t.name
)
def test_deep_and_tall_products(target, monkeypatch):
    shrink_the_cache(monkeypatch, 64 << 10)
    cases = Layers()
    for kind, op, shape, outputs in (
        (FLOAT32, Linear(), (31, 1540), 70),
        (FLOAT32, Linear(), (211, 24), 128),
        (FLOAT32, Conv(window(2, 2, stride=2)), (1, 10, 12, 384), 64),
        (FLOAT32, Linear(), (1, 131), 150),
        (INT8, Linear(), (1, 530), 150),
        (INT8, Linear(), (25, 3600), 64),
    ):
        cases.finish(shape, layer(cases.b, op, cases.input(kind.with_shape(shape)), outputs))
    bodies = [step.kernel.body for step in plan_graph(cases.graph, target).steps]
    assert sum("waiting" in body for body in bodies) >= 2
    assert any("soon" in body for body in bodies)
    cases.check(target)
