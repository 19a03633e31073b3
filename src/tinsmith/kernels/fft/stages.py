"""Writes the passes of an FFT: a stage of butterflies, and the pass that a real signal adds."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.fft.arithmetic import ComplexArithmetic, Number, Signal


def stage(
    a: ComplexArithmetic, source: Signal, target: Signal, count: int, radix: int, run: int
) -> None:
    """Writes one stage, whose butterflies come in groups of `run` that share their twiddles.

    Butterfly `q` of group `p` reads at `q + run * (p + groups * j)` for each `j` below the radix,
    and writes at `q + run * (p * radix + j)`. Lanes run along `q` or, while that is short, along
    `p`. A last vector that would be short is moved back, and writes some results again.
    """
    k, groups = a.k, count // run // radix
    lanes_span_groups = run < a.lanes <= groups
    a, scalar = a if lanes_span_groups else a.for_runs_of(run), replace(a, lanes=1)
    turns = np.outer(np.arange(1, radix), np.arange(groups)) / (groups * radix)
    table = a.table(np.exp(-2j * math.pi * turns)) if groups > 1 else None
    k.line(f"/* A stage of radix {radix}. */")

    def butterfly(p: Index, q: Index, twiddle: Callable[[int], Number]) -> None:
        step = run if lanes_span_groups else 1
        first, place = (total(q, times(p, run * factor)) for factor in (1, radix))
        outputs = _transform(
            a, radix, lambda j: a.load(source, total(first, run * groups * j), step)
        )
        for j, x in outputs:
            turned = a.multiply(x, twiddle(j), not lanes_span_groups) if j and table else x
            a.store(target, total(place, run * j), turned, run * radix if lanes_span_groups else 1)

    def load_twiddle(arithmetic: ComplexArithmetic, p: Index, j: int) -> Number:
        assert table is not None
        return arithmetic.load(table, total(p, groups * (j - 1)))

    with k.block(), k.overlapping("p", groups, a.lanes if lanes_span_groups else 1) as p:
        if lanes_span_groups or run == a.lanes:
            with k.loop("q", run if lanes_span_groups else 1) as q:
                butterfly(
                    p, q, functools.partial(load_twiddle, a if lanes_span_groups else scalar, p)
                )
        else:
            shared = {j: load_twiddle(scalar, p, j) for j in range(1, radix) if table}
            with k.overlapping("q", run, a.lanes) as q:
                butterfly(p, q, shared.__getitem__)


def _transform(
    a: ComplexArithmetic, radix: int, load: Callable[[int], Number]
) -> Iterator[tuple[int, Number]]:
    """Yields each output of a butterfly as soon as it is known, so that few values are live."""

    def sum_and_difference(first: int, second: int) -> tuple[Number, Number]:
        x, y = load(first), load(second)
        return a.add(x, y), a.subtract(x, y)

    if radix == 2:
        yield from enumerate(sum_and_difference(0, 1))
    elif radix == 4:
        (even, even_difference), (odd, odd_difference) = map(sum_and_difference, (0, 1), (2, 3))
        yield 0, a.add(even, odd)
        yield 2, a.subtract(even, odd)
        yield 1, a.add_turned(even_difference, odd_difference, -1)
        yield 3, a.add_turned(even_difference, odd_difference, 1)
    else:
        # Inputs j and radix - j share a cosine, and have opposite sines. So do such outputs.
        halves = range(1, radix // 2 + 1)
        first, pairs = load(0), [sum_and_difference(j, radix - j) for j in halves]
        yield 0, functools.reduce(a.add, (pair[0] for pair in pairs), first)
        for output in halves:
            cosines, sines = first, None
            for j, (sum_, difference) in zip(halves, pairs, strict=True):
                angle = 2 * math.pi * j * output / radix
                cosines = a.scaled(sum_, math.cos(angle), cosines)
                sines = a.scaled(difference, math.sin(angle), sines)
            assert sines is not None
            yield output, a.add_turned(cosines, sines, -1)
            yield radix - output, a.add_turned(cosines, sines, 1)


def mirror_pass(
    a: ComplexArithmetic, source: Signal, target: Signal, count: int, inverse: bool
) -> None:
    """Turns the spectrum of `count` pairs of samples into that of the real signal, or back.

    With `x` at bin `i` and `y` the conjugate of bin `count - i`, the two bins become `s + t` and
    the conjugate of `s - t`, where `s` is `x + y`, halved going forward, and `t` is `x - y` turned.
    """
    k, half, scalar = a.k, count // 2, replace(a, lanes=1)
    turns = np.exp(-1j * math.pi * np.arange(1, half + 1) / count)
    table, a = a.table(1j * turns.conj() if inverse else -0.5j * turns), a.for_runs_of(half)
    k.line("/* Each bin meets its mirror image. */")
    if inverse:
        first, last = (f"*({source.real.address(index)})" for index in (0, count))
        scalar.store(target, 0, Number(f"{first} + {last}", f"{first} - {last}"))
    else:
        x = scalar.load(source, 0)
        scalar.store(target, 0, Number(f"{x.real} + {x.imaginary}", "0"))
        scalar.store(target, count, Number(f"{x.real} - {x.imaginary}", "0"))
    with k.overlapping("i", half, a.lanes) as i:
        low, high = total(i, 1), total(count - 1, times(i, -1))
        x, y = a.load(source, low), a.load(source, high, -1)
        s = a.named(f"{x.real} + {y.real}", f"{x.imaginary} - {y.imaginary}")
        d = a.named(f"{x.real} - {y.real}", f"{x.imaginary} + {y.imaginary}")
        s, t = s if inverse else a.scaled(s, 0.5), a.multiply(d, a.load(table, i), is_scalar=False)
        a.store(target, low, a.add(s, t))
        a.store(target, high, a.named(f"{s.real} - {t.real}", f"{t.imaginary} - {s.imaginary}"), -1)
