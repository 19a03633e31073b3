"""Computes 64-bit sums with vectors that add in 32 bits.

The layer is split by input channels until its weights prove that each part's sums fit. The parts
are layers of their own, and one last kernel adds them in 64 bits and applies the epilogue.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tinsmith.kernels.code import round_up
from tinsmith.kernels.element import Element
from tinsmith.kernels.epilogue import Epilogue
from tinsmith.kernels.expression import Accumulator, apply, cast, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import LayerSpec, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.view import View

_LEAST_PART = 8
_MOST_PARTS = 16


def in_parts(
    machine: Machine, layer: LayerSpec, generate: Callable[[LayerSpec], list[Kernel]]
) -> list[Kernel] | None:
    """Returns the kernels of all parts, or None if a split is not needed or gains nothing."""
    x, weights = layer.x, layer.weights
    channels = size = x.shape[-1]
    is_long = layer.operation is Operation.DENSE and layer.sums is Element.INT64
    if not is_long or layer.groups > 1 or machine.lanes.count == 1:
        return None
    magnitudes = np.abs(weights.astype(np.int64)).reshape(len(weights), -1, channels).sum(1)
    while np.add.reduceat(magnitudes, range(0, channels, size), 1).max() << 15 >= 2**31:
        if size <= max(_LEAST_PART, channels // _MOST_PARTS):
            return None
        size = round_up(size // 2, _LEAST_PART)
    kernels, sums = [], load(View.constant(layer.bias).broadcast(layer.output.shape))
    for start in range(0, channels, size):
        shape = (*x.shape[:-1], min(size, channels - start))
        part = replace(
            layer,
            x=View.fresh(x.element, shape),
            weights=weights[..., start : start + size],
            bias=np.zeros(len(weights), np.int32),
            output=View.fresh(Element.INT32, layer.output.shape),
            epilogue=Epilogue(Accumulator(Element.INT32)),
        )
        source = load(x.sliced((*[0] * (x.rank - 1), start), shape))
        kernels += [elementwise(machine, part.x, source), *generate(part)]
        sums = apply("add", sums, cast(load(part.output), Element.INT64))
    result = layer.epilogue.expression.transform(
        lambda part: sums if isinstance(part, Accumulator) else part
    )
    return [*kernels, elementwise(machine, layer.output, result)]
