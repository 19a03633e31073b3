"""Large products get weights that AVX2's saturating dot takes, for little loss of accuracy."""

import numpy as np
import pytest

from tests.support.quantized import quantized, random_samples, worst_sqnr_db
from tinsmith.backends.c import plan_graph
from tinsmith.ir import Builder, DType, TensorType, Value, constant
from tinsmith.ops.contraction import Linear
from tinsmith.quantize import pairs
from tinsmith.targets import cpu


@pytest.mark.parametrize("precision", ["int8", "dynamic-int8"])
def test_coarser_scales_admit_the_saturating_dot(precision, monkeypatch):
    b, x = Builder(), Value(TensorType(DType.FLOAT32, (64, 256)))
    weight = constant(np.random.default_rng(0).normal(size=(64, 256)), DType.FLOAT32)
    graph = b.finish([x], [b.add(Linear(), x, weight, constant(np.zeros(64), DType.FLOAT32))])
    samples = random_samples(graph, 8)

    def outcome():
        result = quantized(graph, precision, samples)
        steps = plan_graph(result.graph, cpu.X86_AVX2).steps
        saturates = any("v_dot_saturating" in step.kernel.body for step in steps)
        return saturates, worst_sqnr_db(graph, result)

    saturates, coarser_db = outcome()
    monkeypatch.setattr(pairs, "gains_by_small_pairs", lambda node: False)
    saturated_before, finest_db = outcome()
    assert saturates and not saturated_before
    assert finest_db - 0.7 < coarser_db < finest_db
