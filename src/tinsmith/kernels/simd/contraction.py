"""A layer with constant weights, as the loop nests are given it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tinsmith.kernels.code import round_up
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, apply, cast, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.view import Array, View

_LEAST_PART = 8
_MOST_PARTS = 16


class Window(Protocol):
    """A window over the axes between the first and the last."""

    @property
    def size(self) -> tuple[int, ...]: ...
    @property
    def stride(self) -> tuple[int, ...]: ...
    @property
    def dilation(self) -> tuple[int, ...]: ...
    @property
    def padding(self) -> tuple[tuple[int, int], ...]: ...


@dataclass(frozen=True)
class Contraction:
    """`output = epilogue(sum((x - zero_point) * weights) + bias)`, with channels last.

    The weights are `[outputs, *window, inputs / groups]`. The bias has the type of the sums.
    """

    x: View
    weights: Array
    bias: Array
    output: View
    epilogue: Expression
    zero_point: int = 0
    groups: int = 1

    @property
    def sums(self) -> Element:
        return Element.of(self.bias.dtype)

    @property
    def products(self) -> int:
        return self.output.size * math.prod(self.weights.shape[1:])

    def folded_bias(self, offset_: int = 0) -> Array:
        """The bias for activations that are stored codes plus an offset. It may wrap."""
        if self.sums.is_float:
            return self.bias
        totals = self.weights.reshape(len(self.weights), -1).sum(1, np.int64)
        return np.asarray(self.bias - (self.zero_point + offset_) * totals).astype(self.bias.dtype)

    def dot(self, machine: Machine) -> Dot:
        lanes = machine.lanes_for(self.epilogue)
        return Dot.best(lanes, self.x.element, stored_element(lanes, self.weights), self.sums)


def stored_element(lanes: Lanes, weights: Array) -> Element:
    is_halved = lanes.count > 1 and weights.dtype == np.float32 and _fits_half(weights)
    return Element.FLOAT16 if is_halved else Element.of(weights.dtype)


def _fits_half(weights: Array) -> bool:
    with np.errstate(over="ignore"):
        return all(np.array_equal(part.astype(np.float16), part) for part in (weights[0], weights))


def in_parts(
    machine: Machine, layer: Contraction, kernels: Callable[[Contraction], list[Kernel]]
) -> list[Kernel]:
    """Vectors sum in 32 bits. A sum that needs more is split by input channels until each part
    fits, and the parts are added in 64 bits."""
    x, weights = layer.x, layer.weights
    channels = size = x.shape[-1]
    if layer.sums is not Element.INT64 or layer.groups > 1 or machine.lanes.count == 1:
        return kernels(layer)
    magnitudes = np.abs(weights.astype(np.int64)).reshape(len(weights), -1, channels).sum(1)
    while np.add.reduceat(magnitudes, range(0, channels, size), 1).max() << 15 >= 2**31:
        if size <= max(_LEAST_PART, channels // _MOST_PARTS):
            return kernels(layer)
        size = round_up(size // 2, _LEAST_PART)
    found, sums = [], load(View.constant(layer.bias).broadcast(layer.output.shape))
    for start in range(0, channels, size):
        shape = (*x.shape[:-1], min(size, channels - start))
        part, result = View.fresh(x.element, shape), View.fresh(Element.INT32, layer.output.shape)
        found.append(
            elementwise(machine, part, load(x.sliced((*[0] * (x.rank - 1), start), shape)))
        )
        no_bias = np.zeros(len(weights), np.int32)
        found += kernels(
            Contraction(
                part,
                weights[..., start : start + size],
                no_bias,
                result,
                Accumulator(Element.INT32),
            )
        )
        sums = apply("add", sums, cast(load(result), Element.INT64))
    epilogue = layer.epilogue.transform(lambda e: sums if isinstance(e, Accumulator) else e)
    return [*found, elementwise(machine, layer.output, epilogue)]
