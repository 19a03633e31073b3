"""Imports interpolation and grid sampling.

Where the user gave a scale factor, that places the samples, and not the ratio of the sizes.
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.layers.movement import to_channels_first, to_channels_last
from tinsmith.frontends.layers.resizing import blended
from tinsmith.frontends.torch.rule import Site, aten
from tinsmith.frontends.torch.rules.byte_resizing import (
    antialiased_taps,
    plain_taps,
    resampled_bytes,
)
from tinsmith.frontends.torch.tensors import is_channels_last
from tinsmith.ir import DType, Value
from tinsmith.ops.pooling import Interpolation, Resize
from tinsmith.ops.sampling import CUBIC_WEIGHTS, Blend, GridSample, Outside

Scales = float | Sequence[float] | None


def _steps(
    b: Site, x: Value, scales: Sequence[Scales], corners: bool = False, rounding: type = np.float32
) -> list[float]:
    """Returns how far apart the samples of each axis lie. Scales come in a list, or one by one."""
    listed = scales[0] if isinstance(scales[0], Sequence) else scales
    steps = []
    for axis, (inputs, outputs) in enumerate(zip(x.shape[2:], b.result.shape[2:], strict=True)):
        scale = listed[axis % len(listed)]
        if corners:
            step = (inputs - 1) / (outputs - 1) if outputs > 1 else 0
        else:
            step = 1 / scale if isinstance(scale, float | int) and scale > 0 else inputs / outputs
        steps.append(float(rounding(step)))
    return steps


def _resized(
    b: Site, x: Value, how: Interpolation, steps: Sequence[float], centered: bool
) -> Value:
    op = Resize(how, b.result.shape[2:], tuple(steps), centered)
    return to_channels_first(b, b.add(op, to_channels_last(b, x, x.rank - 2)))


@aten("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
@aten("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d")
def nearest(b: Site, x: Value, _size: object, *scales: Scales) -> Value:
    steps, exact = _steps(b, x, scales), "exact" in b.operator
    if not exact and _ignores_scale_factor(b, x):
        axes = zip(steps, x.shape[2:], b.result.shape[2:], strict=True)
        steps = [
            {inputs: 1.0, 2 * inputs: 0.5}.get(outputs, step) for step, inputs, outputs in axes
        ]
    return _resized(b, x, Interpolation.NEAREST, steps, exact)


def _ignores_scale_factor(b: Site, x: Value) -> bool:
    """Returns whether PyTorch's kernel ignores the scale factor of a kept or doubled extent."""
    small = x.rank == 4 and sum(b.result.shape[2:]) <= 128
    return small or (is_channels_last(b.first_example) and x.shape[1] > 3)


@aten("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")
def linear(b: Site, x: Value, _size: object, corners: bool, *scales: Scales) -> Value:
    if x.dtype is DType.UINT8:
        return _resized_bytes(b, x, scales, corners)
    # PyTorch copies an axis that keeps its extent, whatever the scale factor.
    axes = zip(_steps(b, x, scales, corners), x.shape[2:], b.result.shape[2:], strict=True)
    steps = [1.0 if inputs == outputs else step for step, inputs, outputs in axes]
    return _resized(b, _floats(b, x), Interpolation.LINEAR, steps, not corners)


def _floats(b: Site, x: Value) -> Value:
    if not x.dtype.is_float:
        raise UnsupportedError(
            f"aten.{b.operator} is not supported on {x.dtype.value}.\nConvert the image to float."
        )
    return b.wide(x)


@aten("upsample_bicubic2d")
def cubic(b: Site, x: Value, _size: object, corners: bool, *scales: Scales) -> Value:
    if x.dtype is DType.UINT8:
        return _resized_bytes(b, x, scales, corners)
    x, half = _floats(b, x), np.float32(0 if corners else 0.5)
    for axis, step in enumerate(_steps(b, x, scales, corners), 2):
        centres = (np.arange(b.result.shape[axis], dtype=np.float32) + half) * np.float32(
            step
        ) - half
        low = np.floor(centres)
        weights = np.array([np.polyval(row, centres - low) for row in CUBIC_WEIGHTS])
        x = blended(b, x, axis, low + np.arange(-1, 3)[:, None], weights)
    return x


@aten("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def antialiased(b: Site, x: Value, _size: object, corners: bool, *scales: Scales) -> Value:
    """Imports a resize whose filter widens with the step, and is renormalized at the edges."""
    if x.dtype is DType.UINT8:
        return _resized_bytes(b, x, scales, corners)
    x = _floats(b, x)
    for axis, step in enumerate(_steps(b, x, scales, corners), 2):
        inputs, outputs = x.shape[axis], b.result.shape[axis]
        if inputs != outputs:
            x = blended(b, x, axis, *antialiased_taps(inputs, outputs, step, "cubic" in b.operator))
    return x


def _resized_bytes(b: Site, x: Value, scales: Sequence[Scales], corners: bool) -> Value:
    steps, cubic = _steps(b, x, scales, corners, np.float64), "cubic" in b.operator
    for axis in reversed(range(2, x.rank)):
        settings = x.shape[axis], b.result.shape[axis], steps[axis - 2], cubic
        if x.shape[axis] != b.result.shape[axis]:
            is_antialiased = b.operator.endswith("_aa")
            taps = antialiased_taps(*settings) if is_antialiased else plain_taps(*settings, corners)
            x = resampled_bytes(b, x, axis, *taps)
    return x


@aten("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(b: Site, x: Value, grid: Value, blend: int, outside: int, corners: bool) -> Value:
    op = GridSample(
        (Blend.LINEAR, Blend.NEAREST, Blend.CUBIC)[blend],
        (Outside.ZEROS, Outside.BORDER, Outside.REFLECTION)[outside],
        corners,
    )
    return to_channels_first(b, b.add(op, to_channels_last(b, x, x.rank - 2), grid))
