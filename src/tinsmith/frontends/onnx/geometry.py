"""Turns the attributes that ONNX's convolutions and pools share into a window."""

from collections.abc import Sequence
from dataclasses import replace

from tinsmith.frontends.layers.windows import same_window
from tinsmith.frontends.onnx.rule import begin_end_pairs
from tinsmith.frontends.onnx.tensors import require_size
from tinsmith.ir import Value, require
from tinsmith.ops.window import Window


def window_of(
    x: Value,
    size: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    """Returns the window over `[batch, channels, *spatial]`. An empty setting is the default."""
    ones = (1,) * len(size)
    stated = begin_end_pairs(pads if pads and auto_pad in ("", "NOTSET") else (0, 0) * len(size))
    window = Window(tuple(size), tuple(strides) or ones, tuple(dilations) or ones, stated)
    window.check(x.type)
    require(max(*window.stride, *window.span) < 2**31, "a window setting is too large")
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        window = same_window(x.shape[2:], window.size, window.stride, window.dilation)
    else:
        require(auto_pad in ("", "NOTSET", "VALID"), f"there is no auto_pad {auto_pad}")
    if auto_pad == "SAME_LOWER":
        window = replace(window, padding=tuple((after, before) for before, after in window.padding))
    padded = (n + sum(pair) for n, pair in zip(x.shape[2:], window.padding, strict=True))
    require_size([*x.shape[:2], *padded], x.dtype.itemsize)
    return window
