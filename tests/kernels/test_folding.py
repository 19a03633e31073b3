"""Products with few outputs, narrow groups or few inputs, against the interpreter."""

import re

import numpy as np
import pytest

from tests.kernels.test_simd import FLOAT32, INT8, INT16, Layers
from tests.support.random_graphs import layer, window
from tinsmith.backends.c import plan_graph
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.window import Window
from tinsmith.targets import cpu


@pytest.mark.parametrize(
    ("target", "words"),
    [(cpu.X86_AVX2, {"2", "4"}), (cpu.X86_AVX512, {"2", "4", "8"})],
    ids=["avx2", "avx512"],
)
def test_few_outputs_and_narrow_groups(target, words):
    cases = Layers()
    for kind, size, groups, inputs, outputs in (
        (FLOAT32, 3, 7, 4, 4),
        (FLOAT32, 3, 5, 1, 2),
        (FLOAT32, 1, 2, 24, 12),
        (FLOAT32, 3, 1, 8, 3),
        (INT8, 3, 7, 8, 8),
        (INT8, 3, 18, 2, cases.pick(1, 2)),
        (INT8, 3, 1, 35, cases.pick(1, 5, 8)),
        (INT16, 2, 3, 4, 4),
    ):
        op = Conv(window(size, size, padding=size // 2, stride=cases.pick(1, 2)), groups)
        x = cases.tensor(kind, cases.pick(1, 2), 3, cases.pick(3, 4, 5), groups * inputs)
        cases.finish((op, x), layer(cases.b, op, x, groups * outputs))
    for kind, depth, outputs in ((FLOAT32, 72, 20), (INT8, 126, 12)):
        x = cases.tensor(kind, cases.pick(1, 5, 7), depth)
        cases.finish(x, layer(cases.b, Linear(), x, outputs))
    data = cases.random.normal(size=(1, 3, 3, 12))
    data[0, 0, 0, 5], data[0, 2, 2, 11] = np.nan, np.inf
    x = cases.input(FLOAT32.with_shape(data.shape), data)
    cases.expect("groups stay apart", layer(cases.b, Conv(window(3, 3, padding=1), 3), x, 12))
    code = "".join(step.kernel.body for step in plan_graph(cases.graph, target).steps)
    assert set(re.findall(r"v_splat_raw_(\d)", code)) == words
    cases.check(target)


def test_stems_read_their_input_in_place():
    cases = Layers()
    for window_, shape, outputs in (
        (Window((3, 3), (2, 2), (1, 1), ((1, 1), (1, 1))), (2, 5, 101, 3), 13),
        (Window((2, 3), (1, 1), (2, 1), ((3, 0), (2, 2))), (1, 2, 1, 1), 19),
        (Window((1, 2), (1, 1), (1, 1), ((0, 0), (0, 0))), (1, 2, 4, 2), 1),
    ):
        cases.finish(window_, layer(cases.b, Conv(window_), cases.tensor(FLOAT32, *shape), outputs))
    kinds = [step.kernel.kind for step in plan_graph(cases.graph, cpu.X86_AVX512).steps]
    assert kinds.count("stem") == 3
    cases.check(cpu.X86_AVX512)
