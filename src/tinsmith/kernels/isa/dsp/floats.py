"""Routines for float32 and float16 layers on a core with 32 scalar float registers.

They are plain C, so they also build for a core without an FPU. Sums are always float32.
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.code import Code, Index, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.finishing import FloatFinish
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.library import function
from tinsmith.kernels.packing import WeightPacking
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk
from tinsmith.kernels.scalar import SCALAR

FLOAT = Element.FLOAT32


def product(layer: LayerSpec, most_rows: int = 4) -> ProductRoutine:
    """Multiplies a few rows by four filters, or one row by eight. Rows are float32."""
    finish, rows = FloatFinish.of(layer), min(layer.rows, most_rows)
    packing = WeightPacking.exact(layer, width=8 if rows == 1 and not layer.shares_weights else 4)
    depth, channels = packing.depth, packing.channels
    code = Code()
    for first, width in code.pieces("first", channels, packing.width):
        biases = [f"terms[{total(first, 2 + j)}]" for j in range(width)]
        sums = [[code.let("float", "sum", bias) for bias in biases] for _ in range(rows)]
        # Unrolling a large tile makes the compiler copy its sums between registers.
        for start, steps in code.pieces("d", depth, 1 if rows > 2 else 4):
            for step in range(steps):
                weights = _weights(code, packing.element, step * width, width)
                for i, row in enumerate(sums):
                    x = code.let("const float", "x", f"rows[{total(start, i * depth + step)}]")
                    for sum_, weight in zip(row, weights, strict=True):
                        code.line(f"{sum_} += {x} * {weight};")
            code.line(f"weights += {steps * width};")
        for i, row in enumerate(sums):
            _store(code, finish, total(first, i * channels), row)
    parameters = ", ".join(packing.parameters(finish.element, FLOAT, FLOAT, False))
    name = f"multiply_float32_by_{packing}_{rows}_rows_{finish}"
    return ProductRoutine(
        function(f"void {name}({parameters})", code.text, inline=False),
        (packing.pack(layer.filters), np.concatenate([finish.bounds, layer.bias])),
        rows,
        depth,
        channels,
        reads=FLOAT,
        writes=finish.element,
        stages=finish.stages,
    )


def depthwise(layer: LayerSpec) -> WindowRoutine:
    """Takes eight channels at a time."""
    finish, walk = FloatFinish.of(layer), WindowWalk.of(layer)
    packing = WeightPacking.exact(layer, width=8)
    stored = walk.element.stored
    code = Code()
    code.line("const float *const terms = (const void *)stream;")
    with code.block(f"for (int at = 0; count--; at += {walk.step}, y += {walk.channels})"):
        code.line(f"const {stored} *weights = (const void *)(stream + {2 + walk.channels});")
        for first, width in code.pieces("first", walk.channels, packing.width):
            sums = [code.let("float", "sum", f"terms[{total(first, 2 + j)}]") for j in range(width)]
            with code.loop("tap", walk.taps) as tap:
                x = code.let(f"const {stored} *", "x", total(f"taps[{tap}] + at", first))
                for j, weight in enumerate(_weights(code, walk.element, 0, width)):
                    code.line(f"{sums[j]} += {SCALAR.load(walk.element, x, j)} * {weight};")
                code.line(f"weights += {width};")
            _store(code, finish, first, sums)
    signature = f"void depthwise_{walk}_{finish}({', '.join(walk.parameters(True))})"
    weights = packing.pack(layer.filters)
    parts = (finish.bounds, layer.bias, np.pad(weights, (0, weights.size % 2)))
    stream = np.concatenate([part.view("<i4") for part in parts])
    return WindowRoutine(function(signature, code.text, inline=False), stream, finish.stages)


def _weights(code: Code, element: Element, first: int, count: int) -> list[str]:
    """Loads weights as floats. An even number of halves starts on a word, and loads in pairs."""
    if element is Element.FLOAT16 and count % 2 == 0:
        loads = [
            f"{('first', 'second')[j % 2]}_of_halves(weights + {first + j - j % 2})"
            for j in range(count)
        ]
    else:
        loads = [SCALAR.load(element, "weights", first + j) for j in range(count)]
    return [code.let("const float", "w", load) for load in loads]


def _store(code: Code, finish: FloatFinish, first: Index, sums: Sequence[str]) -> None:
    for sum_ in sums:
        if finish.low is not None:
            code.line(f"{sum_} = {SCALAR.call('at_least', FLOAT, sum_, 'terms[0]')};")
        if finish.high is not None:
            code.line(f"{sum_} = {SCALAR.call('at_most', FLOAT, sum_, 'terms[1]')};")
    for j, sum_ in enumerate(sums):
        code.line(SCALAR.store(finish.element, "y", total(first, j), sum_))
