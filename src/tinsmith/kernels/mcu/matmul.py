"""The loop nest of a product of two computed tensors.

It packs some columns of the right operand at run time, as a product routine expects its weights,
and then calls that routine for every few rows of the left operand. Codes are widened to 16 bits on
the way, with their zero points taken off.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tinsmith.kernels.code import Index, offset, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.epilogue import Requantize
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.mcu import moves
from tinsmith.kernels.mcu.results import Destination, Remainder
from tinsmith.kernels.packing import WeightPacking
from tinsmith.kernels.routine import ProductRoutine
from tinsmith.kernels.view import View

_LEAST_PACKED_BYTES = 4096
"""The packed columns may take this much scratch even if the arena has to grow for it."""
_COLUMN_MULTIPLE = 8


def matmul(
    layer: LayerSpec, generate: Callable[[LayerSpec], ProductRoutine | None]
) -> list[Kernel] | None:
    """Returns a kernel for the whole blocks of columns, and another for any that are left."""
    if any(isinstance(s, Requantize) and s.shifts.size > 1 for s in layer.epilogue.stages):
        return None  # Blocks share their routine's constants, so all columns need one scale.
    column_bytes = layer.x.shape[-1] * layer.formats.weights.size
    fitting = max(layer.headroom // 2, _LEAST_PACKED_BYTES) // column_bytes
    width = max(fitting - fitting % _COLUMN_MULTIPLE, _COLUMN_MULTIPLE)
    blocks, rest = divmod(layer.channels, width)
    parts = [part for part in ((0, blocks, width), (blocks * width, 1, rest)) if all(part[1:])]
    kernels = []
    for part in parts:
        block = _in_blocks(layer, *part)
        if not (routine := generate(_as_linear_layer(block))):
            return None
        kernels.append(_kernel(block, routine))
    return kernels


def _in_blocks(layer: LayerSpec, first: int, blocks: int, width: int) -> LayerSpec:
    """Returns the product of some blocks of columns, which become one more axis of the batch."""
    batch = layer.output.shape[:-2]

    def columns(view: View) -> View:
        *outer, down, (_, across) = view.broadcast((*batch, *view.shape[-2:])).axes
        moved = replace(view, offset=view.offset + first * across)
        return moved.with_axes([*outer, (blocks, width * across), down, (width, across)])

    assert layer.right is not None
    *outer, down, across = layer.x.broadcast((*batch, *layer.x.shape[-2:])).axes
    return replace(
        layer,
        x=layer.x.with_axes([*outer, (blocks, 0), down, across]),
        right=columns(layer.right),
        output=columns(layer.output),
        epilogue=layer.epilogue.with_views(columns),
    )


def _as_linear_layer(layer: LayerSpec) -> LayerSpec:
    """Returns one matrix of the batch, with zeros that stand in for the weights."""
    return replace(
        layer,
        weights=np.zeros((layer.channels, layer.x.shape[-1]), layer.formats.weights.numpy),
        bias=np.zeros(layer.channels, layer.bias.dtype),
        output=View.fresh(layer.output.element, layer.output.shape[-2:]),
    )


def _kernel(layer: LayerSpec, routine: ProductRoutine) -> Kernel:
    a, b, packing = layer.x, layer.right, routine.packing
    assert b is not None and packing is not None
    *batch, rows, depth = a.shape
    k = KernelBuilder("matmul")
    k.uses(routine.function)
    remainder = Remainder.after(layer, routine.stages, routine.writes)
    destination = Destination(k, remainder, routine.rows, routine.channels)
    weights, terms = routine.constants
    packed = k.scratch(packing.element, [weights.size], "packed")
    patches = k.scratch(routine.reads, [routine.rows, routine.depth], "patches")
    arguments = [patches, packed, k.constant(terms, "terms")]
    if routine.panel_words:
        arguments.append(k.scratch(Element.INT32, [routine.panel_words], "panel"))
    if routine.depth > depth:  # The patches' last codes are never set, so their weights are zero.
        k.line(moves.fill(packed, 0, weights.size, packing.element))
    with k.loop("matrix", math.prod(batch)) as matrix:
        right = total(k.reads(b, "b"), offset(matrix, b.axes[:-2]))
        _pack(k, packing, packed, b, right, layer.right_zero_point)
        left = k.let(
            f"const {a.element.stored} *",
            "left",
            total(k.reads(a, "a"), offset(matrix, a.axes[:-2])),
        )
        for first, count in k.pieces("first", rows, routine.rows):
            for row in range(count):
                to = total(patches, row * routine.depth)
                source = total(left, times(total(first, row), a.strides[-2]))
                k.line(moves.convert(to, source, depth, a.element, routine.reads, layer.zero_point))
            with destination.pixels(total(times(matrix, rows), first), count) as y:
                k.line(f"{routine.function.name}({', '.join(map(str, [y, *arguments]))});")
    remainder.conclude(k)
    return k.finish(cost=layer.output.size * depth)


def _pack(
    k: KernelBuilder, packing: WeightPacking, packed: str, b: View, start: Index, zero_point: int
) -> None:
    """Writes the matrix of `b` at the pointer `start` as `packing.pack` would."""
    (depth, down), (columns, across) = b.axes[-2:]
    stored = packing.element.stored
    for first, count in k.pieces("group", columns, packing.width):
        width = min(packing.width, packing.channels - first) if isinstance(first, int) else count
        for tap, taps in k.pieces("tap", depth, packing.step):
            to = total(packed, times(first, packing.depth), times(tap, width))
            source = total(start, times(first, across), times(tap, down))
            to = k.let(f"{stored} *", "to", to)
            source = k.let(f"const {b.element.stored} *", "from", source)
            # The longer of the two inner loops is written out.
            is_deep = packing.step > packing.width
            for column in _turns(k, count, is_loop=is_deep):
                for i in range(taps):
                    value = total(
                        f"{source}[{total(times(column, across), i * down)}]", -zero_point
                    )
                    k.line(f"{to}[{total(times(column, packing.step), i)}] = ({stored})({value});")


def _turns(k: KernelBuilder, count: int, is_loop: bool) -> Iterator[Index]:
    if is_loop:
        with k.loop("column", count) as column:
            yield column
    else:
        yield from range(count)
