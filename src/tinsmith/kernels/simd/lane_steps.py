"""Writes the loop of a register tile for instructions that take an operand from one lane.

Each row loads a vector that holds the activations of four steps, and needs no broadcast. Weights
are packed as for broadcasts, so a kernel can hold both loops and choose by the CPU.

A *two-row* instruction multiplies two rows by two columns over two steps, so each register holds
two sums of two rows. It wants its weights in another order, into which a kernel zips each panel.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from tinsmith.kernels.code import Axes, Index, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.microkernel import LaneStep
from tinsmith.kernels.simd.dot import Dot

_LOADS = {4: "v_load_raw", 2: "v_load_two_words", 1: "v_load_word"}
_HALVES = ("v_low_halves", "v_high_halves")
_LEAST_ROWS_TO_ZIP = 8
"""For fewer rows, zipping a panel costs more than the two-row instruction saves."""
_SMALL_PANEL_BYTES = 4096
"""A zipped panel of up to this size may make the arena larger. Others must fit the headroom."""
_MOST_ROWS = _MOST_VECTORS = 8
_SUMS_IN_FLIGHT = 8
"""Two pipes with a latency of four cycles need this many independent sums."""

_Operands = tuple[str, str, int, str]
"""A sum, the activations of its row, their lane, and the weights."""


@functools.cache
def best_shape(
    steps: tuple[LaneStep, ...], rows: int, vectors: int, registers: int
) -> tuple[int, int]:
    """Returns the rows and vectors of a tile that fits every step, and suits the first best.

    Its edges included, it covers the matrix in the fewest instructions.
    """
    best, for_row = steps[0], max(step.row_registers for step in steps)

    def instructions(height: int, width: int) -> float:
        pairs = height // 2 if best.two_rows and height % 2 == 0 else 0
        products = (height - pairs) * width + pairs / 2
        loads = height / (1 if best.take_activations else 4) + width / (
            1 if best.take_weights else 2
        )
        return max(products, _SUMS_IN_FLIGHT) + loads + 1

    def whole(shape: tuple[int, int]) -> float:
        heights = [(shape[0], rows // shape[0]), (rows % shape[0], 1)]
        widths = [(shape[1], vectors // shape[1]), (vectors % shape[1], 1)]
        return sum(m * n * instructions(h, w) for h, m in heights for w, n in widths if h and w)

    shapes = [
        (height, width)
        for height in range(1, min(rows, _MOST_ROWS) + 1)
        for width in range(1, min(vectors, _MOST_VECTORS) + 1)
        if height * (width + for_row) + (width > 1 and not best.take_weights) <= registers
    ]
    return min(shapes, key=whole)


@dataclass(frozen=True)
class ZippedPanel:
    """Scratch for one panel of weights, with each two steps of each two columns side by side."""

    dot: Dot
    pointer: str
    steps: int
    extension: int

    @staticmethod
    def allocate(
        k: KernelBuilder, layer: LayerSpec, dot: Dot, depth: Axes, pitch: int, rows: int
    ) -> "ZippedPanel | None":
        """Returns None unless a two-row instruction pays for so many rows, and there is room."""
        step = next((step for step in dot.lane_steps if step.two_rows), None)
        run, stride = depth[-1]
        if step is None or rows < _LEAST_ROWS_TO_ZIP or run % (2 * dot.depth) or stride != 1:
            return None
        steps = math.prod(extent for extent, _ in depth) // dot.depth
        if steps * pitch > max(layer.headroom, _SMALL_PANEL_BYTES):
            return None
        return ZippedPanel(
            dot, k.scratch(dot.weights, [steps, pitch], "zipped"), steps, step.extension
        )

    def fill(self, k: KernelBuilder, panel: Index, vectors: int) -> None:
        """Zips a packed panel of this many vectors, on a CPU that has the instruction."""
        dot, size = self.dot, self.dot.lanes.count * self.dot.depth
        with k.block(f"if (extension >= {self.extension})"), k.loop("d", self.steps, step=2) as d:
            w = k.let("const int8_t *", "w", total(panel, times(d, dot.stored(vectors * size))))
            to = k.let("int8_t *", "to", total(self.pointer, times(d, vectors * size)))
            loads = (dot.load(w, dot.stored(i * size)) for i in range(2 * vectors))
            loaded = [k.let("const vi", "b", load) for load in loads]
            pairs = zip(loaded[:vectors], loaded[vectors:], strict=True)
            for i, ((a, b), half) in enumerate(itertools.product(pairs, ("low", "high"))):
                k.line(f"v_store_raw({total(to, i * size)}, v_zip_{half}({a}, {b}));")


@dataclass(frozen=True)
class TileLoop:
    """The operands of `RegisterTile.multiply`."""

    k: KernelBuilder
    dot: Dot
    sums: Sequence[Sequence[str]]
    rows: Sequence[Index]
    depth: Sequence[tuple[Index, int]]
    weights: Index
    pitch: int
    plain_widths: Sequence[int] | None
    """The lanes to load of each vector of weights, if those are a plain matrix."""
    prefetch: tuple[Index, Index] | None
    zipped: ZippedPanel | None

    def write_by_lanes(self) -> str | None:
        """Writes a loop for each `LaneStep` that suits, under a test of the CPU if it needs one.

        Returns what must head the block of the loop by broadcasts, or None if that is not needed.
        """
        header = ""
        for step in filter(self._suits, self.dot.lane_steps):
            test = f"if (extension >= {step.extension})" if step.extension else ""
            with self.k.block(f"{header} {test}".strip()):
                self._write_loop(step)
            if not test:
                return None
            header = "else"
        return header

    def _suits(self, step: LaneStep) -> bool:
        run, stride = self.depth[-1]
        if not isinstance(run, int) or stride != 1:
            return False
        if step.take_weights:
            is_narrow = self.dot.is_four_bit or self.dot.weights is Element.FLOAT16
            return not is_narrow and self.plain_widths is None
        return not step.two_rows or (self.zipped is not None and len(self.rows) % 2 == 0)

    def _write_loop(self, step: LaneStep) -> None:
        k, dot = self.k, self.dot
        *outer, (run, _) = self.depth
        assert isinstance(run, int)
        steps = run // dot.depth
        weights = self.zipped.pointer if self.zipped and step.two_rows else self.weights
        w = k.let(f"const {dot.weights.stored} *", "w", weights)
        ahead = self.prefetch and k.let(f"const {dot.weights.stored} *", "ahead", self.prefetch[0])
        pointer = f"const {dot.activations.stored} *"
        starts = [k.let(pointer, "a", row) for row in self.rows]
        if outer:
            # Windows overlap. A compiler that sees it shares their loads, and spills the sums.
            k.line("\n".join(f'__asm__("" : "+r"({start}));' for start in starts))
        self._regroup_sums(step)
        with ExitStack() as loops:
            turns = [times(loops.enter_context(k.loop("d", extent)), by) for extent, by in outer]
            rows = (
                [k.let(pointer, "a", total(start, *turns)) for start in starts] if outer else starts
            )
            for span in (span for span in _LOADS if span <= step.span):
                turn_count, steps = divmod(steps, span)
                if turn_count:
                    with k.loop("d", turn_count):
                        self._multiply(step, rows, w, span)
                        if self.prefetch:
                            k.line(
                                f"PREFETCH({ahead});\n{ahead} += {times(self.prefetch[1], span)};"
                            )
        self._regroup_sums(step)

    def _multiply(self, step: LaneStep, rows: Sequence[str], w: str, span: int) -> None:
        """Writes `span` steps, and moves the pointers past them."""
        k, dot = self.k, self.dot
        loads = () if step.take_activations else rows
        activations = [k.let("const vi", "t", f"{_LOADS[span]}({row})") for row in loads]
        if step.two_rows:
            self._multiply_row_pairs(step, activations, w, span)
        else:
            self._add(step, self._operands(step, activations or rows, w, span))
        k.line(" ".join(f"{row} += {span * dot.depth};" for row in loads))
        if not step.take_weights:
            k.line(
                f"{w} += {span * self.pitch if step.two_rows else dot.stored(span * self.pitch)};"
            )

    def _operands(
        self, step: LaneStep, rows: Sequence[str], w: str, span: int
    ) -> Iterator[_Operands]:
        """Yields each product's operands, and loads them as it goes, in pairs if it can."""
        k, width, activations = self.k, len(self.sums[0]), rows
        at_once = 1 if step.take_weights else 2
        for lane, first in itertools.product(range(span), range(0, width, at_once)):
            if step.take_activations and first == 0:
                activations = [
                    k.let("const vi", "t", f"{step.take_activations}({a})") for a in rows
                ]
            columns = range(first, min(first + at_once, width))
            for j, weights in [(j, self._weights(step, w, lane, j)) for j in columns]:
                for sums, row in zip(self.sums, activations, strict=True):
                    yield sums[j], row, lane, weights

    def _multiply_row_pairs(
        self, step: LaneStep, activations: Sequence[str], w: str, span: int
    ) -> None:
        k, size = self.k, self.dot.lanes.count * self.dot.depth
        for lane, halves in zip(range(0, span, 2), _HALVES, strict=False):
            pairs = zip(activations[::2], activations[1::2], strict=True)
            matrices = [k.let("const vi", "t", f"{halves}({a}, {b})") for a, b in pairs]
            for j, column in enumerate(zip(*self.sums, strict=True)):
                places = (total(w, lane * self.pitch + (2 * j + side) * size) for side in range(2))
                loaded = [k.let("const vi", "b", f"v_load_raw({place})") for place in places]
                for i, sum_ in enumerate(column):
                    k.line(
                        f"{sum_} = {step.two_rows}({sum_}, {matrices[i // 2]}, {loaded[i % 2]});"
                    )

    def _regroup_sums(self, step: LaneStep) -> None:
        """Exchanges halves between each two rows of sums. Doing so again undoes it."""
        if not step.two_rows:
            return
        for upper, lower in zip(self.sums[::2], self.sums[1::2], strict=True):
            for a, b in zip(upper, lower, strict=True):
                low = self.k.let("const vi", "t", f"{_HALVES[0]}({a}, {b})")
                self.k.line(f"{b} = {_HALVES[1]}({a}, {b}), {a} = {low};")

    def _weights(self, step: LaneStep, w: str, lane: int, vector: int) -> str:
        dot = self.dot
        if step.take_weights:
            return self.k.let("const vi", "b", f"{step.take_weights}({w})")
        at = dot.stored(lane * self.pitch + vector * dot.lanes.count * dot.depth)
        width = self.plain_widths[vector] if self.plain_widths else None
        return self.k.let(f"const {dot.lanes.type(dot.sums)}", "b", dot.load(w, at, width))

    def _add(self, step: LaneStep, operands: Iterable[_Operands]) -> None:
        k, waiting = self.k, ""
        for sum_, activations, lane, weights in operands:
            result = k.name("products") if step.finish else sum_
            declaration = f"vi {result}; " if step.finish else ""
            k.line(f"{declaration}{step.function}({result}, {activations}, {lane}, {weights});")
            k.line(waiting)
            waiting = f"{sum_} = {step.finish}({sum_}, {result});" if step.finish else ""
        k.line(waiting)
