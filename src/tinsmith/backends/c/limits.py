"""Estimates the least time that each layer could take on this machine.

It times small probe kernels for the rate of multiplies and of reads, and divides each layer's work
by those rates. A profile shows that limit beside the measured time.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.backends.c.plan import Plan, place
from tinsmith.backends.c.schedule import LayerName, Schedule, Step
from tinsmith.backends.interface import Limit
from tinsmith.ir import Graph, Origin
from tinsmith.kernels import probes
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Literal
from tinsmith.kernels.layer import A16W8, BFLOAT16, FLOAT32, INT8, INT16, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.microkernel import DotInstruction
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.view import View

_SIZES = tuple(16 << (10 + 2 * power) for power in range(7))
"""The sizes that each thread reads, from well inside the first cache to beyond most last ones."""
_LEAST_BYTES_READ = 16 << 20


@dataclass(frozen=True)
class Speeds:
    products_per_second: Mapping[Element, float]
    bytes_per_second: Mapping[int, float]
    """The rate for each size of memory that is read over and over."""

    @staticmethod
    def measure(machine: Machine, time_layers: Callable[[Plan], Sequence[float]]) -> "Speeds":
        dots = [
            Dot.of(machine.lanes, formats, choice)
            for formats in (A16W8, INT8, BFLOAT16)
            for choice in machine.microkernels(Operation.DENSE, formats)
            if isinstance(choice, DotInstruction)
        ]
        plain = [Dot.of(machine.lanes, formats, None) for formats in (FLOAT32, INT16)]
        by_operands = {dot.activations: dot for dot in (*plain, *dots)}
        products = {x: probes.multiplying(machine, dot) for x, dot in by_operands.items()}
        sizes = [size * machine.threads for size in _SIZES]
        memory = View.fresh(Element.INT8, [sizes[-1]])
        reads = {
            size: probes.reading(
                machine, memory.sliced([0], [size]), math.ceil(_LEAST_BYTES_READ / size)
            )
            for size in sizes
        }
        # Pages that were never written are all one page of zeros.
        fill = elementwise(machine, memory, Literal(Element.INT8, 1))
        kernels = [fill, *products.values(), *reads.values()]
        steps = tuple(Step(kernel, LayerName(Origin(), ())) for kernel in kernels)
        plan = place(Graph((), (), ()), Schedule(steps, (), (), (), ()), machine)
        rates = {id(k): k.cost / float(s) for k, s in zip(kernels, time_layers(plan), strict=True)}
        return Speeds(
            {element: rates[id(kernel)] for element, kernel in products.items()},
            {size: rates[id(kernel)] for size, kernel in reads.items()},
        )

    def seconds_to_move(self, count: int, among: int) -> float:
        """Returns the time to read `count` bytes, out of `among` that cycle through the caches."""
        sizes, rates = zip(*self.bytes_per_second.items(), strict=True)
        return count / float(np.interp(math.log(among or 1), np.log(sizes), rates))


def limits(plan: Plan, speeds: Speeds) -> list[Limit]:
    """Returns each layer's limit. Its kernels run in turn, each bound by arithmetic or memory."""
    parts: dict[LayerName, list[Limit]] = {layer: [] for layer in plan.layers}
    everything = sum(step.kernel.bytes_touched(constant=True) for step in plan.steps)
    for step in plan.steps:
        kernel = step.kernel
        weights, activations = map(kernel.bytes_touched, (True, False))
        memory = max(
            speeds.seconds_to_move(weights, everything),
            speeds.seconds_to_move(activations, activations),
        )
        rate = speeds.products_per_second.get(kernel.operands, math.inf)
        choices = Limit(memory, "memory"), Limit(kernel.products / rate, "arithmetic")
        parts[step.layer].append(max(choices, key=_seconds))
    return [Limit(sum(map(_seconds, own)), max(own, key=_seconds).cause) for own in parts.values()]


def _seconds(limit: Limit) -> float:
    return limit.seconds
