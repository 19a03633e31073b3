"""Turns an elementwise function into a lookup table on codes."""

import numpy as np

from tinsmith.arithmetic import tables
from tinsmith.ir import Array, Builder, DType, Quantization, TensorType, Value, constant
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.quantized.binary import add_from_scales
from tinsmith.ops.quantized.primitives import Rescale, Table, scale_of, step_limits
from tinsmith.quantize.curves import trace
from tinsmith.quantize.forms import Curve

# A table that strays by more than this many output steps is worth the operators that a zoom adds.
_WORST_STRAY = 2.0
_ZOOMS = (128, 64, 32, 16, 8, 4)


def tabulated(b: Builder, curve: Curve, x: Value, out: TensorType) -> Value:
    """Applies the function to the codes `x`, and returns codes of the type `out`."""
    if x.dtype is DType.INT16:
        return _interpolated(b, curve, x, out)
    if out.dtype is DType.INT16:
        # Each code lands on a knot of the 16-bit table.
        x = _magnified(b, x, 128)
        return _word_table(b, x, _values(curve, tables.WORD_KNOTS, x.type, out), out)
    values = _values(curve, tables.BYTE_KNOTS, x.type, out)
    entries = out.with_shape(values.shape).encode(values)
    return b.add(Table(), x, constant(entries, DType.INT8, out.quantization))


def _values(curve: Curve, codes: Array, x: TensorType, out: TensorType | None = None) -> Array:
    """Evaluates the function at these codes, saturated as `out`. Gaps take the nearest value."""
    values = trace(curve, (codes - x.zero_point) * scale_of(x))
    if out is not None:
        low, high = step_limits(out)
        values = np.clip(values, low * scale_of(out), high * scale_of(out))
    defined = np.isfinite(values)
    return np.interp(codes, codes[defined], values[defined]) if defined.any() else 0.0 * codes


def _interpolated(b: Builder, curve: Curve, x: Value, out: TensorType) -> Value:
    """Builds a 16-bit table.

    An outlier can spread the knots so far apart that they miss the bend of a GELU or a SiLU. Then
    the table zooms in on the bend, and holds only what differs from a ReLU.
    """
    knots = tables.WORD_KNOTS
    values = _values(curve, knots, x.type, out)
    is_coarse = np.abs(np.diff(values, 2)).max() / 8 > _WORST_STRAY * scale_of(out)
    if not is_coarse or not (found := _bend(curve, x.type, out)):
        return _word_table(b, x, tables.centered(values), out)
    zoom, slope = found
    near = _magnified(b, x, zoom)
    if slope == 0:
        return _word_table(b, near, tables.centered(_values(curve, knots, near.type, out)), out)
    rest = _values(curve, knots, near.type) - slope * np.maximum(knots, 0) / zoom
    scale = float(np.float32(max(np.abs(rest).max() / 32767, scale_of(out) / 16)))
    bend = _word_table(b, near, tables.centered(rest), _words(scale))
    ratios = scale / scale_of(out), slope / scale_of(out)
    return b.add(add_from_scales(*ratios, bend.type, x.type, out), bend, b.add(Clamp(0), x))


def _bend(curve: Curve, x: TensorType, out: TensorType) -> tuple[int, float] | None:
    """Finds the greatest zoom beyond which the function is flat on the left and straight on the
    right. Returns it with the slope there, for each input step.
    """
    knots = tables.WORD_KNOTS
    values = _values(curve, knots, x)
    slope = float(values[-1] - values[-129]) / int(knots[-1] - knots[-129])
    slope = slope if abs(slope) * knots[-1] > scale_of(out) / 2 else 0.0
    rest = values - slope * np.maximum(knots, 0)
    for zoom in _ZOOMS if abs(slope) <= 256 * scale_of(out) else ():
        edge = knots[-1] // zoom
        if max(np.ptp(rest[knots <= -edge]), np.ptp(rest[knots >= edge])) <= scale_of(out):
            return zoom, slope
    return None


def _words(scale: float) -> TensorType:
    return TensorType(DType.INT16, (), Quantization((scale,)))


def _magnified(b: Builder, x: Value, factor: int) -> Value:
    return b.add(Rescale.by([factor], _words(scale_of(x.type) / factor)), x)


def _word_table(b: Builder, x: Value, values: Array, out: TensorType) -> Value:
    # In the output's own scale, the rescale is a shift that an NPU's table does for nothing.
    entries, scale = tables.word_table(values, scale_of(out))
    fine = b.add(Table(), x, constant(entries, DType.INT16, Quantization((scale,))))
    return b.add(Rescale.by([scale_of(fine.type) / scale_of(out)], out), fine)
