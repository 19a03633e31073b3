"""Max pooling with the DSP extension, which compares and selects the codes of a word at once."""

from tinsmith.kernels.isa.thumb import MOST_UNROLLED_TAPS, Assembly, over_windows
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.routine import WindowRoutine, WindowWalk


def maximum(layer: LayerSpec) -> WindowRoutine | None:
    walk = WindowWalk.of(layer)
    width = 4 // walk.element.size
    if walk.channels < width or walk.taps > MOST_UNROLLED_TAPS:
        return None
    a = Assembly()
    with over_windows(a, walk, width):
        for tap in range(walk.taps):
            a(f"ldr r5, [r1, #{4 * tap}]")
            a.load_word("r5" if tap else "r4", "r5", "r2")
            if tap:
                a(f"ssub{8 * walk.element.size} r6, r4, r5", "sel r4, r4, r5")
        a.store_word("r4", "r0")
    summary = f"Max pooling, {width} channels at a time."
    return WindowRoutine(a.routine(f"maximum_{walk}", walk.parameters(False), summary))
