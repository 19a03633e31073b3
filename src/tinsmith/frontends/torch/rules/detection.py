"""Imports torchvision's suppression, RoIAlign and deformable convolution."""

from tinsmith.frontends.layers.movement import to_channels_first, to_channels_last
from tinsmith.frontends.torch.rule import Site, imports
from tinsmith.ir import DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv
from tinsmith.ops.deformable import deformable_conv
from tinsmith.ops.detection import RoiAlign, SeparateGroups, non_max_suppression
from tinsmith.ops.elementwise import Comparison
from tinsmith.ops.window import Window

_MOST_BOXES_MOVED = 1000
"""Up to this many boxes, torchvision keeps classes apart by moving them, and not by comparing."""


@imports("tinsmith.nms")
def batched_nms(b: Site, boxes: Value, scores: Value, classes: Value | None, limit: float) -> Value:
    """Follows torchvision in moving the boxes, since that rounds them and can make classes meet."""
    groups = None
    if classes is not None:
        moved = b.add(SeparateGroups(), boxes, classes)
        if boxes.shape[0] > _MOST_BOXES_MOVED:
            is_many = c.compare(b, Comparison.LESS, _MOST_BOXES_MOVED, b.size(boxes, 0))
            moved = b.add(SeparateGroups(), boxes, c.select(b, is_many, 0, classes))
            groups = c.select(b, is_many, classes, 0)
        boxes = moved
    indices, count = non_max_suppression(b, boxes, scores, limit, groups=groups)
    return b.with_size(indices, 0, count)


@imports("torchvision.nms")
def nms(b: Site, boxes: Value, scores: Value, limit: float) -> Value:
    return batched_nms(b, boxes, scores, None, limit)


@imports("torchvision.roi_align")
def roi_align(
    b: Site,
    x: Value,
    rois: Value,
    scale: float,
    rows: int,
    columns: int,
    samples: int,
    aligned: bool,
) -> Value:
    """Each row of `rois` is the index of an image, and then a box."""
    op = RoiAlign((rows, columns), scale, max(samples, 0), aligned)
    images = c.cast(b, c.reshape(b, c.narrow(b, rois, 1, 0, 1), rois.shape[:1]), DType.INT32)
    boxes = b.typed(c.narrow(b, rois, 1, 1, 4))
    return to_channels_first(b, b.add(op, to_channels_last(b, x, 2), boxes, images))


@imports("torchvision.ps_roi_align")
def position_sensitive_roi_align(
    b: Site, x: Value, rois: Value, scale: float, rows: int, columns: int, samples: int
) -> list[Value]:
    """Each bin reads its own channel of each group. The second result is only for training."""
    crops, bins = roi_align(b, x, rois, scale, rows, columns, samples, True), rows * columns
    squares = c.reshape(b, crops, (rois.shape[0], x.shape[1] // bins, bins * bins))
    return [c.narrow(b, squares, 2, 0, bins, bins + 1), b.full(b.results[1].shape, 0)]


@imports("torchvision.deform_conv2d")
def deform_conv(
    b: Site, x: Value, weight: Value, offsets: Value, mask: Value, bias: Value, *settings: int
) -> Value:
    *geometry, groups, _offset_groups, has_mask = settings
    stride, padding, dilation = (tuple(geometry[start : start + 2]) for start in (0, 2, 4))
    window = Window(weight.shape[2:], stride, dilation, tuple((n, n) for n in padding))
    x, weight, offsets = (to_channels_last(b, value, 2) for value in (x, weight, offsets))
    factors = to_channels_last(b, mask, 2) if has_mask else None
    result = deformable_conv(b, Conv(window, groups), x, weight, bias, offsets, factors)
    return to_channels_first(b, result)
