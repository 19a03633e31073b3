"""torchvision's detection operators, or plain references under their names where it is missing.

The references follow the published definitions a sample at a time, and share no code with Tinsmith.
"""

import importlib.util
import math
import sys

import torch

IS_INSTALLED = importlib.util.find_spec("torchvision") is not None


def nms(boxes, scores, iou_threshold):
    return torch.ops.torchvision.nms(boxes, scores, iou_threshold)


def batched_nms(boxes, scores, idxs, iou_threshold):
    if boxes.numel() == 0:
        return torch.empty(0, dtype=torch.int64)
    return nms(boxes + idxs[:, None] * (boxes.max() + 1), scores, iou_threshold)


def stand_in_for_torchvision(monkeypatch):
    if not IS_INSTALLED:
        for name in "torchvision.ops", "torchvision.ops.boxes":
            monkeypatch.setitem(sys.modules, name, sys.modules[__name__])


def _suppress(boxes, scores, threshold):
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), []
    for i in scores.argsort(descending=True, stable=True).tolist():
        sides = boxes[kept, 2:].minimum(boxes[i, 2:]) - boxes[kept, :2].maximum(boxes[i, :2])
        shared = sides.clamp(min=0).prod(1)
        if not (shared / (areas[kept] + areas[i] - shared) > threshold).any():
            kept.append(i)
    return torch.tensor(kept, dtype=torch.int64)


def _tent(place, extent):
    """The weight that linear interpolation at `place` gives to each pixel of an axis."""
    return (1 - (torch.arange(extent) - place).abs()).clamp(min=0)


def _bin_weights(start, stop, bins, samples, aligned, extent):
    width = (stop - start if aligned else max(stop - start, 1)) / bins
    count, weights = samples if samples > 0 else math.ceil(width), torch.zeros(bins, extent)
    for index in range(bins):
        for step in range(count):
            place = start + (index + (step + 0.5) / count) * width
            if -1 <= place <= extent:
                weights[index] += _tent(min(max(place, 0), extent - 1), extent) / count
    return weights


def _align(x, rois, scale, rows, columns, samples, aligned):
    crops = x.new_zeros(len(rois), x.shape[1], rows, columns)
    for crop, (image, *box) in zip(crops, rois.tolist(), strict=True):
        left, top, right, bottom = (n * scale - 0.5 * aligned for n in box)
        down = _bin_weights(top, bottom, rows, samples, aligned, x.shape[2])
        across = _bin_weights(left, right, columns, samples, aligned, x.shape[3])
        crop += down @ x[int(image)] @ across.T
    return crops


def _deform(x, weight, offset, mask, bias, *settings):
    *geometry, groups, offset_groups, has_mask = settings
    (batch, channels, *extents), size = x.shape, weight.shape[2:]
    offset = offset.unflatten(1, (offset_groups, *size, 2))
    tents = []
    for axis in 0, 1:
        stride, padding, dilation = geometry[axis::2]
        taps = torch.arange(size[axis]).view(-1, *[1] * (3 - axis)) * dilation
        starts = torch.arange(offset.shape[5 + axis]).view(-1, *[1] * (1 - axis)) * stride
        places = offset[:, :, :, :, axis] + taps + starts - padding
        tents.append(_tent(places[..., None], extents[axis]))
    shares = x.unflatten(1, (offset_groups, -1))
    seen = torch.einsum("ngchw,ngijyxh,ngijyxw->ngcijyx", shares, *tents)
    seen = seen * mask.unflatten(1, (offset_groups, 1, *size)) if has_mask else seen
    seen = seen.reshape(batch, groups, channels // groups, *seen.shape[3:])
    y = torch.einsum("ngcijyx,gocij->ngoyx", seen, weight.unflatten(0, (groups, -1)))
    return y.flatten(1, 2) + bias[:, None, None]


def _define(name, parameters, reference, shape):
    schema = f"({parameters}) -> Tensor"
    operator = torch.library.custom_op(
        f"torchvision::{name}", reference, mutates_args=(), schema=schema
    )
    operator.register_fake(shape)


if IS_INSTALLED:
    from torchvision.ops import batched_nms, nms  # noqa: F401
else:
    _define(
        "nms",
        "Tensor dets, Tensor scores, float iou_threshold",
        _suppress,
        lambda x, *_: x.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64),
    )
    _define(
        "roi_align",
        "Tensor x, Tensor rois, float scale, int rows, int columns, int samples, bool aligned",
        _align,
        lambda x, rois, _, rows, columns, *__: x.new_empty(
            rois.shape[0], x.shape[1], rows, columns
        ),
    )
    _define(
        "deform_conv2d",
        "Tensor x, Tensor weight, Tensor offset, Tensor mask, Tensor bias, int a, int b, int c,"
        " int d, int e, int f, int groups, int offset_groups, bool has_mask",
        _deform,
        lambda x, weight, offset, *_: x.new_empty(len(x), len(weight), *offset.shape[2:]),
    )

roi_align, deform_conv2d = torch.ops.torchvision.roi_align, torch.ops.torchvision.deform_conv2d
