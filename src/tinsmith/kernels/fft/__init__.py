"""Writes a mixed-radix FFT of one length, for any C target.

It is Stockham's form: each stage reads one buffer and writes another in natural order, so there is
no bit reversal. Real and imaginary parts lie apart, so a vector holds neighbouring butterflies and
needs no shuffle. A real signal of length `2 * n` is read as `n` complex numbers, and one more pass
separates their spectrum. Each row of the tensor is a work item.
"""

import math
from collections.abc import Sequence

from tinsmith.arithmetic.radices import radices
from tinsmith.kernels.code import total
from tinsmith.kernels.fft.arithmetic import ComplexArithmetic, Component, Signal
from tinsmith.kernels.fft.stages import mirror_pass, stage
from tinsmith.kernels.general.lines import line_count, place_in_line
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import View


def fft(machine: Machine, operands: Sequence[View], results: Sequence[View]) -> Kernel:
    """Transforms along the last axis. A side with one view is real, and one with two is complex."""
    k, element, last = KernelBuilder("fft"), operands[0].element, operands[0].rank - 1
    is_from_real, is_to_real = len(operands) == 1, len(results) == 1
    length = results[0].shape[-1] if is_to_real else operands[0].shape[-1]
    count = length // 2 if is_from_real or is_to_real else length
    arithmetic = ComplexArithmetic.widest(k, machine, element)
    steps, rows = radices(count), line_count(operands[0], last)
    scratch = k.scratch(element, [2, 2, count])
    buffers = [Signal(*(Component(total(scratch, count * i)) for i in (j, j + 1))) for j in (0, 2)]

    with k.items(rows, "row") as row:

        def signal(views: Sequence[View], pointers: Sequence[str], kind: str) -> Signal:
            starts = [
                k.let(f"{kind} *const", "part", total(pointer, place_in_line(view, last, row, 0)))
                for view, pointer in zip(views, pointers, strict=True)
            ]
            parts = [
                Component(start, view.strides[-1])
                for start, view in zip(starts, views, strict=True)
            ]
            if len(parts) == 1:
                parts = [
                    Component(parts[0].address(index), 2 * parts[0].stride) for index in (0, 1)
                ]
            return Signal(*parts)

        source = signal(operands, list(map(k.reads, operands)), f"const {element.stored}")
        result = signal(results, list(map(k.writes, results)), element.stored)
        if is_to_real:
            mirror_pass(arithmetic, source, buffers[1], count, inverse=True)
            # An inverse transform is a forward one with the parts swapped.
            source, result = buffers[1].swapped, result.swapped
        for index, radix in enumerate(steps):
            is_final = index == len(steps) - 1 and not is_from_real
            target = result if is_final else buffers[index % 2]
            stage(arithmetic, source, target, count, radix, math.prod(steps[:index]))
            source = target
        if is_from_real:
            mirror_pass(arithmetic, source, result, count, inverse=False)
    return k.finish(cost=round(5 * rows * count * math.log2(count)))
