"""Turns a function of one number into a table."""

import numpy as np

from tinsmith.arithmetic import tables
from tinsmith.ir import Builder, DType, Quantization, TensorType, Value, constant
from tinsmith.ops.quantized.primitives import Rescale, Table, scale_of, step_limits
from tinsmith.quantize.curves import trace
from tinsmith.quantize.forms import Curve


def tabulated(b: Builder, curve: Curve, x: Value, out: TensorType) -> Value:
    """The function of the codes `x`, as `out`."""
    if x.dtype is DType.INT8 and out.dtype is DType.INT16:
        # Each code lands on a knot of the 16-bit table.
        finer = TensorType(DType.INT16, (), Quantization((scale_of(x.type) / 128,)))
        x = b.add(Rescale.by([128.0], finer), x)
    knots = tables.BYTE_KNOTS if x.dtype is DType.INT8 else tables.WORD_KNOTS
    values = np.nan_to_num(trace(curve, (knots - x.type.zero_point) * scale_of(x.type)))
    low, high = (steps * scale_of(out) for steps in step_limits(out))
    values = np.clip(values, low, high)
    if x.dtype is DType.INT8:
        entries = out.with_shape(knots.shape).encode(values)
        return b.add(Table(), x, constant(entries, DType.INT8, out.quantization))
    # In the output's own scale, the rescale is a shift that an NPU's table does for nothing.
    entries, scale = tables.word_table(values, scale_of(out))
    fine = b.add(Table(), x, constant(entries, DType.INT16, Quantization((scale,))))
    return b.add(Rescale.by([scale_of(fine.type) / scale_of(out)], out), fine)
