"""Interpolation to another size. A scale factor that the user gave counts, not the sizes' ratio."""

from collections.abc import Sequence

import numpy as np

from tinsmith.frontend.rule import Site, aten, to_channels_first, to_channels_last
from tinsmith.ir import Value
from tinsmith.ops.pooling import Interpolation, Resize

Scales = float | Sequence[float] | None


def _steps(b: Site, x: Value, scales: Sequence[Scales], corners: bool = False) -> list[float]:
    """How far apart the samples of each axis lie. Scales come in one list, or one by one."""
    listed = scales[0] if isinstance(scales[0], Sequence) else scales
    steps = []
    for axis, (inputs, outputs) in enumerate(zip(x.shape[2:], b.result.shape[2:], strict=True)):
        scale = listed[axis % len(listed)]
        if corners:
            step = (inputs - 1) / max(outputs - 1, 1) if outputs > 1 else 0
        else:
            step = 1 / scale if isinstance(scale, float | int) and scale > 0 else inputs / outputs
        steps.append(float(np.float32(step)))
    return steps


def _resized(
    b: Site, x: Value, how: Interpolation, steps: Sequence[float], centered: bool
) -> Value:
    op = Resize(how, b.result.shape[2:], tuple(steps), centered)
    return to_channels_first(b, b.add(op, to_channels_last(b, x, x.rank - 2)))


@aten("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
@aten("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d")
def nearest(b: Site, x: Value, _size: object, *scales: Scales) -> Value:
    return _resized(b, x, Interpolation.NEAREST, _steps(b, x, scales), "exact" in b.operator)


@aten("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")
def linear(b: Site, x: Value, _size: object, corners: bool, *scales: Scales) -> Value:
    # PyTorch copies an axis that keeps its extent, whatever the scale factor.
    axes = zip(_steps(b, x, scales, corners), x.shape[2:], b.result.shape[2:], strict=True)
    steps = [1.0 if inputs == outputs else step for step, inputs, outputs in axes]
    return _resized(b, x, Interpolation.LINEAR, steps, not corners)
