"""Max pooling with Helium, a vector of channels at a time."""

from tinsmith.kernels.isa.helium.int8 import byte_vector
from tinsmith.kernels.isa.thumb import MOST_UNROLLED_TAPS, Assembly, over_windows
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.routine import WindowRoutine, WindowWalk


def maximum(layer: LayerSpec) -> WindowRoutine | None:
    walk = WindowWalk.of(layer)
    if walk.channels < 8 or walk.taps > MOST_UNROLLED_TAPS:
        return None
    width, load, store = byte_vector(walk.channels)
    a = Assembly()
    with over_windows(a, walk, width):
        for tap in range(walk.taps):
            a(f"ldr r4, [r1, #{4 * tap}]", "add r4, r2", f"{load} q{min(tap, 1)}, [r4]")
            if tap:
                a(f"vmax.s{128 // width} q0, q0, q1")
        a(f"{store} q0, [r0], #{width}")
    summary = f"Max pooling, {width} channels at a time."
    return WindowRoutine(a.routine(f"maximum_{walk}", walk.parameters(False), summary))
