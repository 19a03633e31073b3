"""Generates bilinear resizing of float images, a row of the result at a time.

Two rows of the input are blended into scratch, and each output pixel then blends two of its pixels.
"""

from typing import TypeAlias

import numpy as np

from tinsmith.kernels.code import Index, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import Array, View

Samples: TypeAlias = tuple[Array, Array, Array]
"""For each output along an axis: the two inputs that it lies between, and the second's share."""

_FLOAT = Element.FLOAT32


class _Blend:
    """Mixes two runs of floats, as one output of an axis asks."""

    def __init__(
        self, k: KernelBuilder, lanes: Lanes, samples: Samples, at: Index, start: Index, pitch: int
    ) -> None:
        first, second, share = samples
        places = k.constant((np.stack([first, second], 1) * pitch).astype(np.int32), "places")
        shares = k.constant(np.stack([1 - share, share], 1).astype(np.float32), "shares")
        entries = [total(times(at, 2), side) for side in range(2)]
        self._lanes = lanes
        self._runs = [k.let("const float *", "run", f"{start} + {places}[{i}]") for i in entries]
        self._shares = [
            k.let(f"const {lanes.type(_FLOAT)}", "share", lanes.load_splat(_FLOAT, shares, i))
            for i in entries
        ]

    def value(self, index: Index, width: int) -> str:
        lanes = self._lanes
        near, far = (lanes.load(_FLOAT, run, index, width) for run in self._runs)
        weighted = lanes.call("mul", _FLOAT, near, self._shares[0])
        return lanes.multiply_add(_FLOAT, far, self._shares[1], weighted)


def bilinear(
    machine: Machine, x: View, output: View, epilogue: Expression, down: Samples, across: Samples
) -> Kernel:
    """Resizes a dense `[images, rows, columns, channels]`. The epilogue is of the blended value."""
    k, lanes = KernelBuilder("resize"), machine.lanes_for(epilogue)
    images, rows, columns, channels = output.shape
    length = x.shape[2] * channels
    blended = k.scratch(_FLOAT, [length], "blended")
    with k.items(images * rows) as item:
        image, row = unflatten(item, [images, rows])
        blend = _Blend(k, lanes, down, row, total(k.reads(x), x.at(image)), length)
        for i, width in k.pieces("i", length, lanes.count):
            k.line(lanes.store(_FLOAT, blended, i, blend.value(i, width), width))
        with k.loop("column", columns) as column:
            blend = _Blend(k, lanes, across, column, blended, channels)
            for i, width in k.pieces("i", channels, lanes.count):
                places = {v: v.at(image, row, column, i) for v in (output, *epilogue.views)}
                lanes.assign(k, output, epilogue, places.__getitem__, width, blend.value(i, width))
    return k.finish(8 * output.size)
