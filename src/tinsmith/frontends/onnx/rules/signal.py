"""Imports `DFT` and `STFT` as products with the matrix of their basis.

The last axis of a signal holds its parts: two if it is complex, and one if it is real.
"""

import numpy as np

from tinsmith.frontends.layers.products import linear
from tinsmith.frontends.onnx.rule import NodeSite, axis_of, in_float32, onnx
from tinsmith.frontends.onnx.tensors import require_size
from tinsmith.ir import DType, Value, constant, require
from tinsmith.ops import compose as c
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
    (given, parts), to_real = x.shape[-2:], inverse and onesided
    count = b.integer(length) if length else 2 * (given - 1) if to_real else given
    half = count // 2 + 1
    inputs = min(given, half if to_real else count)
    outputs = half if onesided and not inverse else count
    require_size([outputs, 2, inputs, parts])
    turns = np.outer(np.arange(outputs), np.arange(inputs)) % count / count
    basis = np.exp(2j * np.pi * turns) / count if inverse else np.exp(-2j * np.pi * turns)
    if to_real:  # A bin stands for its mirror image too, unless it is its own.
        basis = basis * np.where(2 * np.arange(inputs) % count, 2, 1)
    by_part = np.stack([basis, 1j * basis][:parts], -1)
    matrix = np.stack([by_part.real, by_part.imag][: 1 if to_real else 2], 1)
    rows = c.reshape(b, c.narrow(b, x, x.rank - 2, 0, inputs), (*x.shape[:-2], inputs * parts))
    result = linear(b, rows, constant(matrix.reshape(-1, inputs * parts), x.dtype))
    return c.move_axis(b, c.reshape(b, result, (*x.shape[:-2], *matrix.shape[:2])), -2, along)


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
