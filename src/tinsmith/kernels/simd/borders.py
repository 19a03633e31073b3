"""Convolves small padded images of codes, without multiplying their padding.

On 7 x 7 pixels, nearly a fifth of a 3 x 3 window's taps lie in the padding. So a register tile
takes pixels from a list, in which those along one border come together, and covers only the box of
taps that any of them needs. What the other taps would add is part of that box's bias.
"""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, offset, times, total
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec, WindowAxis
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import allow_in_place
from tinsmith.kernels.simd.cycles import product_cycles
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.view import Array, View

_MOST_PIXELS = 256
_LEAST_STEPS = 16
"""The steps in one tap, below which the shorter loops cost what they save."""
_MARGIN = 0.955


class _Box(NamedTuple):
    """The taps of a window from `top` up to `bottom`, and from `left` up to `right`."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def taps(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    def holds(self, other: "_Box") -> bool:
        rows = self.top <= other.top and other.bottom <= self.bottom
        return rows and self.left <= other.left and other.right <= self.right


def _taps_inside(axis: WindowAxis) -> list[tuple[int, int]]:
    """Returns, for each window, the first of its taps in the image and the one after its last."""
    first = np.clip(-axis.starts, 0, axis.size - 1)
    stop = np.clip(axis.extent - axis.starts, first + 1, axis.size)
    return list(zip(first.tolist(), stop.tolist(), strict=True))


def _grouped(layer: LayerSpec, rows: int) -> list[tuple[_Box, list[int]]]:
    """Deals the output pixels into tiles of so many rows, filling the smallest boxes first."""
    down, across = layer.axes
    own = [_Box(*a, *b) for a, b in itertools.product(_taps_inside(down), _taps_inside(across))]
    own *= layer.output.shape[0]
    whole, tiles = _Box(0, down.size, 0, across.size), []
    # A corner suits two borders, so a border takes its corners last.
    left = sorted(range(len(own)), key=lambda pixel: -own[pixel].taps)
    for box in sorted({*own, whole}, key=lambda box: (box.taps, box)):
        taken = [pixel for pixel in left if box.holds(own[pixel])]
        taken = sorted(taken if box == whole else taken[: len(taken) // rows * rows])
        tiles += [(box, taken[i : i + rows]) for i in range(0, len(taken), rows)]
        left = [pixel for pixel in left if pixel not in taken]
    return tiles


@dataclass(frozen=True)
class BorderTiles:
    """A layer's register tile, and the box and the pixels of each use of it."""

    layer: LayerSpec
    tile: RegisterTile
    groups: list[tuple[_Box, list[int]]]

    @staticmethod
    def best(machine: Machine, layer: LayerSpec, dot: Dot) -> "BorderTiles | None":
        """Returns None unless this is faster than a product over every tap."""
        x, lanes, instruction = layer.x, dot.lanes, dot.instruction
        is_plain = instruction and not instruction.saturates and not dot.lane_steps
        is_simple = len(layer.axes) == 2 and layer.groups == 1 and x.is_dense
        is_fixed = not machine.shares_weights and not layer.region.is_partial
        steps, rest = divmod(x.shape[-1], dot.depth)
        if not (is_plain and is_simple and is_fixed and lanes.count > 1) or layer.sums.is_float:
            return None
        if rest or steps < _LEAST_STEPS or layer.rows > _MOST_PIXELS:
            return None
        if any(axis.dilation > 1 for axis in layer.axes):
            return None
        usual = RegisterTile.best(dot, layer.rows, layer.channels)
        budget = lanes.registers - dot.spare_registers
        designs = []
        for rows in range(4, 9):
            columns = min(budget // (rows + 1) * lanes.count, layer.channels)
            designs.append(
                BorderTiles(layer, RegisterTile(dot, rows, columns), _grouped(layer, rows))
            )
        best = min(designs, key=lambda design: design.cycles)
        every_tap = layer.weights[0, ..., 0].size * product_cycles(
            usual, layer.rows, layer.channels
        )
        return best if best.cycles < _MARGIN * every_tap else None

    @property
    def taps(self) -> int:
        return sum(box.taps for box, _ in self.groups)

    @property
    def cycles(self) -> float:
        """The cycles for each step of a tap."""
        return self.taps * product_cycles(self.tile, self.tile.rows, self.layer.channels)

    def kernel(self, x: View) -> Kernel:
        """Reads the padded copy `x`. A work item is one panel of weights, for all pixels."""
        layer, tile, dot = self.layer, self.tile, self.tile.dot
        across, inputs = layer.axes[1], x.shape[-1]
        boxes = list(dict.fromkeys(box for box, _ in self.groups))
        panel_columns = tile.pitch // dot.depth
        panel_size = dot.stored(panel_columns * layer.weights[0].size)
        per_step = ceil_div(panel_size, self.taps * inputs // dot.depth)
        corners = [(x.shape[0], x.strides[0])]
        corners += [
            (a.outputs, a.stride * by) for a, by in zip(layer.axes, x.strides[1:], strict=False)
        ]
        pixels = np.array([(own * tile.rows)[: tile.rows] for _, own in self.groups], np.int32)
        places = np.array([[offset(int(pixel), corners) for pixel in own] for own in pixels])
        facts = np.array([(*box, boxes.index(box), len(own)) for box, own in self.groups])
        table = np.concatenate([facts, places, pixels], 1).astype(np.int32)
        biases = np.stack([self._bias(box) for box in boxes])

        k = KernelBuilder("conv")
        source, w = k.reads(x), k.constant(dot.pack(layer.filters, panel_columns))
        bias, listed = k.constant(biases, "bias"), k.constant(table, "tiles")
        allow_in_place(k, layer.output, layer.epilogue.expression)
        with k.items(ceil_div(layer.channels, tile.columns), "panel") as panel:
            column = k.index("column", times(panel, tile.columns))
            base = total(w, times(panel, panel_size))
            # Each step fetches its share of the next panel.
            ahead = k.let(f"const {dot.weights.stored} *", "next", total(base, panel_size))
            for part in tile.across(k, panel, layer.channels):
                with k.loop("number", len(table)) as number:
                    own = k.let(
                        "const int32_t *", "own", total(listed, times(number, table.shape[1]))
                    )
                    top, bottom, left, right, box, count, *rest = (
                        f"{own}[{i}]" for i in range(table.shape[1])
                    )
                    run = k.index("run", f"({right} - {left}) * {inputs}")
                    sums = part.start(k, bias, total(times(box, biases.shape[1]), column))
                    with k.loop("tap", bottom, top) as tap:
                        first = total(source, times(tap, x.strides[1]), times(left, inputs))
                        skipped = total(times(tap, across.size), left)
                        weights = total(
                            base, times(skipped, dot.stored(part.pitch * inputs // dot.depth))
                        )
                        starts = [total(first, place) for place in rest[: tile.rows]]
                        part.multiply(
                            k, sums, starts, [(run, 1)], weights, prefetch=(ahead, per_step)
                        )
                        k.line(f"{ahead} += {run} / {dot.depth} * {per_step};")
                    self._finish(
                        k, part, sums, f"{own} + {table.shape[1] - tile.rows}", count, column
                    )
        k.multiplies(dot.activations, self.taps * tile.rows * inputs * layer.channels)
        return k.finish(layer.products)

    def _bias(self, box: _Box) -> Array:
        """Returns the bias for sums over only these taps, padded to whole vectors."""
        layer, dot = self.layer, self.tile.dot
        inside = layer.weights[:, box.top : box.bottom, box.left : box.right]
        bias = replace(layer, weights=inside).folded_bias(dot.offset)
        return np.pad(bias, (0, -len(bias) % dot.lanes.count))

    def _finish(
        self,
        k: KernelBuilder,
        part: RegisterTile,
        sums: list[list[str]],
        pixels: str,
        count: Index,
        column: Index,
    ) -> None:
        """Stores the first `count` rows of a tile, at the listed pixels."""
        held, width = k.name("tile"), len(part.widths)
        entries = ", ".join(f"{{{', '.join(row)}}}" for row in sums)
        k.line(f"const vi {held}[][{width}] = {{{entries}}};")
        with k.loop("r", count) as r:
            pixel, line = k.index("pixel", f"({pixels})[{r}]"), replace(part, rows=1)
            row = [f"{held}[{r}][{j}]" for j in range(width)]
            line.finish(k, [row], self.layer.output, self.layer.epilogue.expression, pixel, column)
