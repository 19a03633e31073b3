"""A new instruction set is a table: its microkernels get the layers that their keys name."""

from unittest import mock

import numpy as np

from tests.support.c_programs import Cases
from tests.support.random_graphs import CODES, layer, window
from tinsmith.backends.c import plan_graph
from tinsmith.ir import DType, TensorType
from tinsmith.kernels.epilogue import Clip, Requantize
from tinsmith.kernels.isa import TABLES
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.layer import INT8, Operation
from tinsmith.kernels.library import function
from tinsmith.kernels.microkernel import WholeLayer
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.quantized.primitives import Dequantize
from tinsmith.targets import cpu

LIBRARY_LINEAR = function(
    "void library_linear(int8_t *y, const int8_t *x, const int8_t *w, const int32_t *t)",
    """
    for (int i = 0; i < t[0] * t[1]; ++i) {
        const int32_t *own = t + 6 + 3 * (i % t[1]);
        int32_t sum = own[0];
        for (int d = 0; d < t[2]; ++d) sum += x[i / t[1] * t[2] + d] * w[i % t[1] * t[2] + d];
        y[i] = (int8_t)clamp_int32((int32_t)scale_by(sum, own[1], own[2]) + t[3], t[4], t[5]);
    }
    """,
)


def call_library(spec):
    """Takes the linear layers that end in a requantization and a clamp, as a vendor's might."""
    stages = spec.epilogue.stages
    is_known = spec.epilogue.is_all_stages and list(map(type, stages)) == [Requantize, Clip]
    if spec.window or not is_known or not spec.output.is_dense:
        return None
    scale, clip = stages
    sizes = [spec.rows, *spec.filters.shape, scale.zero_point, clip.low, clip.high]
    by_channel = np.stack([spec.folded_bias(), scale.multipliers, scale.shifts], 1)
    k = KernelBuilder("library")
    terms = k.constant(np.append(sizes, by_channel).astype(np.int32), "terms")
    pointers = (k.writes(spec.output), k.reads(spec.x), k.constant(spec.filters), terms)
    k.line(f"library_linear({', '.join(pointers)});")
    return [k.finish()]


def test_a_library_gets_the_layers_that_it_takes_and_the_others_fall_back():
    cases = Cases()
    b, x = cases.b, cases.input(TensorType(DType.INT8, (1, 7, 5), CODES))
    transposed = c.transpose(b, x, (0, 2, 1))
    cases.expect("taken", b.add(Clamp(-9, 70), layer(b, Linear(), transposed, 6)))
    cases.expect("another epilogue", b.add(Dequantize(), layer(b, Linear(), x, 6)))
    cases.expect("another geometry", b.add(Clamp(-9, 70), layer(b, Conv(window(3)), x, 4)))
    cases.expect(
        "other formats", layer(b, Linear(), cases.input(TensorType(DType.FLOAT32, (2, 3))), 4)
    )
    table = InstructionSetTable(
        {(Operation.DENSE, INT8): (WholeLayer(call_library),)},
        helpers=(LIBRARY_LINEAR,),
        base=TABLES[cpu.InstructionSet.PLAIN],
    )
    with mock.patch.dict(TABLES, {cpu.InstructionSet.PLAIN: table}):
        kinds = [step.kernel.kind for step in plan_graph(cases.graph, cpu.PORTABLE).steps]
        assert sorted(kinds) == ["conv", "copy", "library", "linear", "linear"]
        cases.check(cpu.PORTABLE)
