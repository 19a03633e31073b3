"""Imports the operators that sample an image at places which are only known at run time."""

from typing import Any

from tinsmith.frontends.layers.movement import to_channels_first, to_channels_last
from tinsmith.frontends.layers.products import zero_bias
from tinsmith.frontends.onnx.rule import NodeSite, onnx
from tinsmith.frontends.onnx.rules.products import conv_op
from tinsmith.ir import DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.deformable import deformable_conv
from tinsmith.ops.detection import RoiAlign
from tinsmith.ops.sampling import Blend, GridSample, Outside


@onnx("GridSample")
def grid_sample(
    b: NodeSite,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    op = GridSample(Blend(mode.removeprefix("bi")), Outside(padding_mode), bool(align_corners))
    x = to_channels_last(b, x, x.rank - 2)
    return to_channels_first(b, b.add(op, x, c.cast(b, grid, x.dtype)))


@onnx("RoiAlign")
def roi_align(
    b: NodeSite,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    aligned = b.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    maximum = {"avg": False, "max": True}[mode]
    op = RoiAlign((output_height, output_width), spatial_scale, sampling_ratio, aligned, maximum)
    pooled = b.add(op, to_channels_last(b, x, 2), boxes, c.cast(b, images, DType.INT32))
    return to_channels_first(b, pooled)


@onnx("DeformConv", attributes_of=conv_op)
def deformable(
    b: NodeSite,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    offset_group: int = 1,
    **settings: Any,
) -> Value:
    op = conv_op(x, weight, **settings)
    x, weight, offsets = (to_channels_last(b, v, op.window.rank) for v in (x, weight, offsets))
    mask = mask and to_channels_last(b, mask, op.window.rank)
    result = deformable_conv(b, op, x, weight, bias or zero_bias(weight), offsets, mask)
    return to_channels_first(b, result)
