"""Imports pooling and resizing, and works out the windows that convolutions use too."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinsmith.frontends.layers.resizing import picked
from tinsmith.frontends.layers.windows import same_window
from tinsmith.frontends.tflite.rule import OperatorCall, activated, imports
from tinsmith.ir import Builder, Shape, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.pooling import AveragePool, Interpolation, MaxPool, Resize
from tinsmith.ops.window import Window

_MOST_PADDING = 1 << 16
_LONGEST_STEP = 1 << 15


def window_over(
    shape: Shape, padding: int, size: Shape, stride: Shape, dilation: Shape = (1, 1)
) -> Window:
    """Returns the window over an image of this shape, for the schema's SAME or VALID padding."""
    require(len(shape) == 4, "the input is not [batch, height, width, channels]")
    require(padding in (schema.Padding.SAME, schema.Padding.VALID), "the padding is of no kind")
    steps = (*stride, *dilation)
    require(all(0 < step < _LONGEST_STEP for step in steps), "a stride or a dilation is no size")
    if padding == schema.Padding.VALID:
        return Window(size, stride, dilation, ((0, 0), (0, 0)))
    window = same_window(shape[1:3], size, stride, dilation)
    padded = math.prod(n + sum(pair) for n, pair in zip(shape[1:3], window.padding, strict=True))
    is_plausible = padded <= 16 * math.prod(shape[1:3]) + _MOST_PADDING
    require(is_plausible, "the window is far larger than the input")
    return window


@imports("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D", copies_codes=True)
def _pool(b: Builder, op: OperatorCall, x: Value) -> Value:
    options = op.options(schema.Pool2DOptionsT)
    size, stride = (options.filterHeight, options.filterWidth), (options.strideH, options.strideW)
    window = window_over(x.shape, options.padding, size, stride)
    average = AveragePool(window, counted=((0, 0), (0, 0)))
    if op.name == "L2_POOL_2D":
        pooled = c.unary(b, UnaryFunction.SQRT, b.add(average, c.mul(b, x, x)))
    else:
        pooled = b.add(MaxPool(window) if op.name == "MAX_POOL_2D" else average, x)
    return activated(b, pooled, options.fusedActivationFunction)


@imports("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", copies_codes=True)
def _resize(b: Builder, op: OperatorCall, x: Value, size: Value) -> Value:
    is_linear = op.name == "RESIZE_BILINEAR"
    kind = schema.ResizeBilinearOptionsT if is_linear else schema.ResizeNearestNeighborOptionsT
    options, extents = op.options(kind), tuple(op.integers(size, "size"))
    require(x.rank == 4 and 0 < min(extents) <= max(extents) < _LONGEST_STEP, "the size is bad")
    aligned, centered = bool(options.alignCorners), bool(options.halfPixelCenters)
    steps = [
        np.float32((old - 1) / (new - 1) if aligned and new > 1 else old / new)
        for old, new in zip(x.shape[1:3], extents, strict=True)
    ]
    if is_linear or not aligned:
        interpolation = Interpolation.LINEAR if is_linear else Interpolation.NEAREST
        return b.add(Resize(interpolation, extents, tuple(map(float, steps)), centered), x)
    # With aligned corners the kernel rounds each place, where `Resize` takes its floor.
    for axis, (extent, step) in enumerate(zip(extents, steps, strict=True), 1):
        places = (np.arange(extent, dtype=np.float32) + np.float32(centered / 2)) * step
        x = picked(b, x, axis, np.floor(places.astype(np.float64) + 0.5))
    return x
