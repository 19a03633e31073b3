"""Max pooling with Helium, a vector of channels at a time."""

from tinsmith.kernels.isa.helium.int8 import byte_vector
from tinsmith.kernels.isa.thumb import MOST_UNROLLED_TAPS, Assembly, each_tap, over_windows
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.routine import WindowRoutine, WindowWalk


def maximum(layer: LayerSpec) -> WindowRoutine | None:
    walk = WindowWalk.of(layer)
    if walk.channels < 8 or walk.taps > MOST_UNROLLED_TAPS:
        return None
    is_int8 = walk.element.size == 1
    width, load, store = byte_vector(walk.channels) if is_int8 else (8, "vldrh.16", "vstrh.16")
    a = Assembly()
    with over_windows(a, walk, width):
        for tap, pointer in enumerate(each_tap(a, walk)):
            a(f"{load} q{min(tap, 1)}, [{pointer}]")
            if tap:
                a(f"vmax.s{128 // width} q0, q0, q1")
        a(f"{store} q0, [r0], #{width * walk.element.size}")
    summary = f"Max pooling, {width} channels at a time."
    return WindowRoutine(a.routine(f"maximum_{walk}", walk.parameters(False), summary))
