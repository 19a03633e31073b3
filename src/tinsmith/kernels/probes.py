"""Generates kernels that only multiply, or only read, to measure how fast this machine can."""

from tinsmith.kernels.code import total
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.view import View
from tinsmith.targets.cpu import Architecture

_TURNS = 20_000
_STREAMS = 8


def multiplying(machine: Machine, dot: Dot) -> Kernel:
    """Returns a kernel with independent sums in nearly every register, and no loads."""
    k, lanes = KernelBuilder("multiply"), dot.lanes
    vector, count = lanes.type(dot.sums), lanes.registers - 4
    memory = k.scratch(dot.sums, [count * lanes.count])
    with k.items(machine.threads):
        a, b = (k.let(vector, hint, lanes.literal(dot.sums, 0)) for hint in "ab")
        sums = [k.let(vector, "sum", a) for _ in range(count)]
        register = "+w" if machine.target.architecture is Architecture.AARCH64 else "+v"
        with k.loop("turn", _TURNS):
            for sum_ in sums:
                # The compiler must not see that the products are equal.
                k.line(f'__asm__ volatile("" : "{register}"({a}), "{register}"({b}));')
                k.line(f"{sum_} = {dot.add(sum_, a, b)};")
        for i, sum_ in enumerate(sums):
            k.line(lanes.store(dot.sums, memory, i * lanes.count, sum_))
    products = machine.threads * _TURNS * count * lanes.count * dot.depth
    k.multiplies(dot.activations, products)
    return k.finish(products)


def reading(machine: Machine, memory: View, times: int) -> Kernel:
    """Returns a kernel in which each thread reads its part of the memory, this many times."""
    k, step = KernelBuilder("read"), 4 * machine.lanes.count
    length = memory.size // (machine.threads * _STREAMS * step) * step
    source, result = k.reads(memory), k.scratch(Element.INT8, [step])
    with k.items(machine.threads) as part:
        seen = [k.let("vi", "seen", "vi_splat(0)") for _ in range(_STREAMS)]
        with k.loop("turn", times), k.loop("at", length, step=step) as at:
            for i, name in enumerate(seen):
                start = f"({part} * {_STREAMS} + {i}) * {length}"
                k.line(f"{name} = (vi)((vu){name} + (vu)v_load_raw({total(source, start, at)}));")
        k.line(f"v_store_raw({result}, {' ^ '.join(seen)});")
    return k.finish(memory.size * times)
