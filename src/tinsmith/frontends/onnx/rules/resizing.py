"""Imports `Resize`.

ONNX has many ways to place a resize's samples. Each axis is worked out as a table of places. If the
IR's `Resize`, which has fast kernels, reads the same places, that is used. Otherwise the tables
become look-ups.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.frontends.layers import resizing
from tinsmith.frontends.layers.windows import over_channels_first
from tinsmith.frontends.onnx.definitions import require_corrections
from tinsmith.frontends.onnx.rule import NodeSite, axis_of, onnx
from tinsmith.frontends.onnx.tensors import require_size
from tinsmith.ir import Array, DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.pooling import Interpolation, Resize

_TIE = 1e-6
"""A place this near to a half counts as that half, which float32 may have just missed."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
}


@dataclass(frozen=True)
class _ResizedAxis:
    """An axis of `inputs` elements that becomes `outputs`. `crop` is the share that is read."""

    inputs: int
    outputs: int
    scale: float
    crop: tuple[float, float]

    def places(self, transformation: str) -> Array:
        """Returns where each output lies on the input, in float32 as ONNX Runtime has it."""
        index, scale = np.arange(self.outputs, dtype=np.float32), np.float32(self.scale)
        last, gaps = self.inputs - 1, max(self.outputs - 1, 1)
        centred = (index + 0.5) / scale - 0.5
        start, end = self.crop
        cropped = (
            index * (end - start) * last / gaps if self.outputs > 1 else (end - start) * last / 2
        )
        by_name = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (self.inputs - self.outputs / self.scale) / 2,
            "pytorch_half_pixel": centred * (self.outputs > 1),
            "align_corners": index * last / gaps,
            "asymmetric": index / scale,
            "tf_half_pixel_for_nn": (index + 0.5) / scale,
            "tf_crop_and_resize": index * 0 + cropped + start * last,
        }
        return np.asarray(by_name[transformation])


@onnx("Resize Upsample")
def resize(
    b: NodeSite,
    x: Value,
    roi: Value | None = None,
    scales: Value | Sequence[float] | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    transformation = coordinate_transformation_mode
    if b.opset < 11:  # The scales come second, and samples are placed in one way.
        scales, transformation, nearest_mode = roi or scales, "asymmetric", ""
    along = [axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    crops = transformation == "tf_crop_and_resize"
    resized = _resized_axes(
        b, x, along, roi if crops else None, scales, sizes, keep_aspect_ratio_policy
    )
    shape = [resized[axis].outputs if axis in resized else n for axis, n in enumerate(x.shape)]
    require_size(shape, x.dtype.itemsize)
    if not math.prod(shape):
        return constant(np.zeros(shape), x.dtype)
    lengths = ((plan.inputs * plan.scale, plan.outputs) for plan in resized.values())
    if transformation == "align_corners" and any(abs(real - n) > 1e-3 for real, n in lengths):
        require_corrections(b.operator, "with align_corners and a scale that gives no whole size")
    places = {axis: plan.places(transformation) for axis, plan in resized.items()}
    outside = {axis: (p < 0) | (p > x.shape[axis] - 1) for axis, p in places.items() if crops}
    if mode == "nearest":
        for axis, plan in resized.items():
            rounding = _ROUNDINGS[nearest_mode or ("ceil" if plan.scale < 1 else "floor")]
            places[axis] = rounding(places[axis])
        result = _as_operator(b, x, Interpolation.NEAREST, resized, places)
        if result is None:
            result = x
            for axis, table in places.items():
                result = resizing.picked(b, result, axis, table)
    else:
        require(mode in ("linear", "bilinear", "cubic"), f"there is no mode {mode}")
        real = c.cast(b, x, DType.FLOAT64 if x.dtype is DType.FLOAT64 else DType.FLOAT32)
        widths = {axis: max(1 / p.scale, 1) if antialias else 1 for axis, p in resized.items()}
        is_plain = mode != "cubic" and set(widths.values()) <= {1}
        result = _as_operator(b, real, Interpolation.LINEAR, resized, places) if is_plain else None
        if result is None:
            result, a = real, cubic_coeff_a if mode == "cubic" else None
            for axis, table in places.items():
                result = _filtered(b, result, axis, table, widths[axis], a, bool(exclude_outside))
        if not x.dtype.is_float:
            rounded = c.unary(b, UnaryFunction.ROUND, result)
            result = b.add(Clamp(*map(float, x.dtype.limits)), rounded)
        result = c.cast(b, result, x.dtype)
    for axis, mask in outside.items():
        upright = constant(mask.reshape(-1, *(1,) * (x.rank - 1 - axis)))
        result = c.select(b, upright, extrapolation_value, result)
    return result


def _resized_axes(
    b: NodeSite,
    x: Value,
    axes: Sequence[int],
    roi: Value | None,
    scales: Value | Sequence[float] | None,
    sizes: Value | None,
    policy: str,
) -> dict[int, _ResizedAxis]:
    """Returns the axes that change, from either the scales or the sizes."""
    inputs = [x.shape[axis] for axis in axes]
    if sizes is not None and sizes.type.size:
        outputs = b.ints(sizes)
        factors = [new / old for new, old in zip(outputs, inputs, strict=True)]
        if policy != "stretch":
            factors = [{"not_larger": min, "not_smaller": max}[policy](factors)] * len(axes)
            outputs = [math.floor(factors[0] * old + 0.5) for old in inputs]
    else:
        given = b.steering(scales) if isinstance(scales, Value) else np.array(scales, np.float32)
        factors = given.tolist()
        outputs = [int(np.float32(f) * old) for f, old in zip(factors, inputs, strict=True)]
    ends = b.steering(roi).tolist() if roi else [0] * len(axes) + [1] * len(axes)
    crops = zip(ends[: len(axes)], ends[len(axes) :], strict=True)
    plans = map(_ResizedAxis, inputs, outputs, factors, crops)
    return {
        axis: p for axis, p in zip(axes, plans, strict=True) if (p.scale, p.crop) != (1, (0, 1))
    }


def _as_operator(
    b: NodeSite,
    x: Value,
    how: Interpolation,
    plans: dict[int, _ResizedAxis],
    places: dict[int, Array],
) -> Value | None:
    """Returns the IR's `Resize` of `x` if one reads these places, with channels first or last."""
    if not plans or 0 in plans or not 3 <= x.rank <= 5 or {1, x.rank - 1} <= plans.keys():
        return None
    spatial = range(1, x.rank - 1) if 1 in plans else range(2, x.rank)
    own = [
        plans.get(axis, _ResizedAxis(x.shape[axis], x.shape[axis], 1, (0, 1))) for axis in spatial
    ]
    by_scale = [1 / plan.scale for plan in own]
    by_corners = [(plan.inputs - 1) / max(plan.outputs - 1, 1) for plan in own]
    for steps, centered in ((by_scale, False), (by_scale, True), (by_corners, False)):
        step = tuple(np.array(steps, np.float32).tolist())
        op = Resize(how, tuple(plan.outputs for plan in own), step, centered)
        for index, (axis, plan) in enumerate(zip(spatial, own, strict=True)):
            first, second, share = op.samples(index, plan.inputs)
            wanted = places.get(axis, np.arange(plan.inputs)).clip(0, plan.inputs - 1)
            # Rounding moves a place in float32 by a few units in its last digit.
            if not np.allclose(first + (second - first) * share, wanted, rtol=5e-7, atol=1e-6):
                break
        else:
            return b.add(op, x) if 1 in plans else over_channels_first(b, op, x, len(own))
    return None


def _filtered(
    b: NodeSite, x: Value, axis: int, places: Array, width: float, a: float | None, exclude: bool
) -> Value:
    """Resamples an axis with a cubic, or without `a` a triangle, that is `width` times as wide."""
    reach = math.ceil(width * (1 if a is None else 2))
    require_size([2 * reach, len(places)])
    taps = np.floor(places) + np.arange(1 - reach, 1 + reach)[:, None]
    distance = np.abs(taps - places) / width
    weights = (
        resizing.triangle_filter(distance) if a is None else resizing.cubic_filter(distance, a)
    )
    if exclude:
        weights = weights * ((taps >= 0) & (taps < x.shape[axis]))
    with np.errstate(all="ignore"):
        return resizing.blended(b, x, axis, taps, weights / weights.sum(0))
