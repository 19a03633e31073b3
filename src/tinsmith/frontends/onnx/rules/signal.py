"""Imports `DFT` and `STFT`.

The last axis of a signal holds its parts: two if it is complex, and one if it is real.
"""

import numpy as np

from tinsmith.frontends.layers.movement import split, stack
from tinsmith.frontends.layers.padding import padded
from tinsmith.frontends.onnx.rule import NodeSite, axis_of, in_float32, onnx
from tinsmith.frontends.onnx.tensors import require_size
from tinsmith.ir import DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops import fourier
from tinsmith.ops.indexing import Take


@onnx("DFT")
@in_float32
def fourier_transform(
    b: NodeSite,
    x: Value,
    length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    default = 1 if b.opset < 20 else -2
    along = axis_of(default if axis is None else b.integer(axis), x.rank)
    require(along < x.rank - 1 and x.shape[-1] in (1, 2), "the last axis is not that of the parts")
    x = c.move_axis(b, x, along, -2)
    (*batch, given, parts), to_real = x.shape, inverse and onesided
    count = b.integer(length) if length else 2 * (given - 1) if to_real else given
    require(count >= 1, "the length is not positive")
    require_size([*batch, count, 2], x.dtype.itemsize)
    kept = count // 2 + 1 if to_real else count
    x = padded(b, x, [*[(0, 0)] * len(batch), (0, kept - given), (0, 2 - parts)])
    real, imaginary = (c.reshape(b, part, x.shape[:-1]) for part in split(b, x, x.rank - 1, [1, 1]))
    if to_real:
        results = [fourier.inverse_real_transform(b, (real, imaginary), count)]
    elif onesided:
        require(parts == 1, "a complex signal has no one-sided spectrum")
        results = list(fourier.real_transform(b, real))
    else:
        results = list(fourier.transform(b, (real, imaginary), bool(inverse)))
    result = stack(b, results, real.rank)
    return c.move_axis(b, c.div(b, result, count) if inverse else result, -2, along)


@onnx("STFT")
@in_float32
def short_time_transform(
    b: NodeSite,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x = c.reshape(b, x, (*x.shape, 1)) if x.rank == 2 else x  # PyTorch's exporters leave it out.
    width = b.integer(length) if length else window.shape[0] if window else x.shape[1]
    starts = np.arange(0, x.shape[1] - width + 1, b.integer(step))
    require_size([len(starts), width])
    frames = b.add(Take(1), x, constant(starts[:, None] + np.arange(width), DType.INT32))
    if window:
        frames = c.mul(b, frames, c.reshape(b, window, (width, 1)))
    return fourier_transform(b, frames, axis=2, onesided=onesided)
