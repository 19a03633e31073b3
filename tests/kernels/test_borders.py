"""Convolutions that skip their padding, against the interpreter."""

from tests.support.c_programs import Cases
from tests.support.random_graphs import CODES, layer
from tinsmith.backends.c import plan_graph
from tinsmith.ir import DType, TensorType
from tinsmith.ops.contraction import Conv
from tinsmith.ops.quantized.binary import QuantizedAdd
from tinsmith.ops.window import Window
from tinsmith.targets import cpu


def test_tiles_along_borders_skip_padding_that_has_any_zero_point():
    cases = Cases()
    for shape, size, stride, padding, outputs in (
        ((1, 7, 7, 64), (3, 3), (1, 1), ((1, 1), (1, 1)), 128),
        ((2, 4, 9, 68), (5, 3), (1, 2), ((2, 4), (3, 0)), 70),
    ):
        x = cases.input(TensorType(DType.INT8, shape, CODES))
        y = layer(cases.b, Conv(Window(size, stride, (1, 1), padding)), x, outputs)
        other = cases.b.add(
            QuantizedAdd((9000, 7000), 14, y.dtype, CODES), *[cases.input(y.type)] * 2
        )
        cases.expect(shape, cases.b.add(QuantizedAdd((9000, 7000), 14, y.dtype, CODES), y, other))
    kernels = [step.kernel for step in plan_graph(cases.graph, cpu.X86_AVX512).steps]
    skipping = [kernel for kernel in kernels if 0 < kernel.products < kernel.cost]
    assert [kernel.kind for kernel in skipping] == ["conv", "conv"]
    cases.check(cpu.X86_AVX512)
