"""Writes the innermost loop of every matrix product: a tile of sums that stay in registers.

Each step broadcasts one activation of each row, and multiplies it by vectors of weights.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace

from tinsmith.kernels.code import Axes, Index, ceil_div, coalesce, offset, times, total
from tinsmith.kernels.expression import Apply, Expression, Literal, Load
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Run
from tinsmith.kernels.region import RegionTest
from tinsmith.kernels.simd import lane_steps
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.lane_steps import TileLoop, ZippedPanel
from tinsmith.kernels.view import View

_MOST_ROWS = 8
"""Each row may need a pointer, in a general register."""
_LATENCY = 4
_LONGEST_UNROLLED_RUN = 7
_LONGEST_UNROLLED_EPILOGUE = 6
_SHORT_FUNCTIONS = {"add", "sub", "mul", "at_least", "at_most", "cast", "saturate", "shift_right"}


@dataclass(frozen=True)
class RegisterTile:
    dot: Dot
    rows: int
    columns: int
    is_stranded: bool = False
    """Whether each vector's weights are packed on their own, and so are read as a stream each."""

    @staticmethod
    def best(dot: Dot, rows: int, columns: int) -> "RegisterTile":
        """Returns the tile that covers such a matrix in the fewest cycles, its edges included."""
        lanes = dot.lanes
        if lanes.count == 1:
            return RegisterTile(dot, min(rows, 2), min(columns, 4))
        budget = lanes.registers - dot.spare_registers
        vectors = ceil_div(columns, lanes.count)
        if dot.lane_steps:
            height, vectors = lane_steps.best_shape(dot.lane_steps, rows, vectors, budget)
        else:
            height, vectors = _best_shape(rows, vectors, budget)
        return RegisterTile(dot, height, min(vectors * lanes.count, columns))

    @property
    def widths(self) -> list[int]:
        """The lanes that each vector of a row uses."""
        count = self.dot.lanes.count
        return [min(count, self.columns - start) for start in range(0, self.columns, count)]

    @property
    def pitch(self) -> int:
        """The packed weights of one step."""
        return len(self.widths) * self.dot.lanes.count * self.dot.depth

    @property
    def packed_columns(self) -> int:
        """The width of the panels that `Dot.pack` must make for it."""
        return self.dot.lanes.count if self.is_stranded else self.pitch // self.dot.depth

    def start(
        self, k: KernelBuilder, bias: str | None = None, column: Index = 0
    ) -> list[list[str]]:
        """Declares the sums. A bias is padded to whole vectors."""
        lanes, element = self.dot.lanes, self.dot.sums
        if bias and lanes.count > 1 and self.rows > 1:
            # GCC would keep the bias in registers from tile to tile, and spill the weights for it.
            bias, column = k.let(f"const {element.stored} *", "own", total(bias, column)), 0
            k.line(f'__asm__ volatile("" : "+r"({bias}));')
        first = [
            lanes.load(element, bias, total(column, j * lanes.count))
            if bias
            else lanes.literal(element, 0)
            for j in range(len(self.widths))
        ]
        top = [k.let(lanes.type(element), "sum", value) for value in first]
        below = (
            [k.let(lanes.type(element), "sum", name) for name in top] for _ in range(1, self.rows)
        )
        return [top, *below]

    def resume(self, k: KernelBuilder, pointer: str, pitch: int) -> list[list[str]]:
        """Declares the sums, from where they were set aside, with their rows `pitch` apart."""
        lanes, element = self.dot.lanes, self.dot.sums
        return [
            [k.let(lanes.type(element), "sum", lanes.load(element, pointer, at)) for at in row]
            for row in self._places(pitch)
        ]

    def set_aside(
        self, k: KernelBuilder, sums: Sequence[Sequence[str]], pointer: str, pitch: int
    ) -> None:
        for row, values in zip(self._places(pitch), sums, strict=True):
            for at, value in zip(row, values, strict=True):
                k.line(self.dot.lanes.store(self.dot.sums, pointer, at, value))

    def _places(self, pitch: int) -> list[range]:
        count = self.dot.lanes.count
        return [range(i * pitch, i * pitch + self.columns, count) for i in range(self.rows)]

    def multiply(
        self,
        k: KernelBuilder,
        sums: Sequence[Sequence[str]],
        rows: Sequence[Index],
        depth: Sequence[tuple[Index, int]],
        weights: Index,
        *,
        pitch: int | None = None,
        prefetch: tuple[Index, Index] | None = None,
        zipped: ZippedPanel | None = None,
    ) -> None:
        """Adds the products along `depth`, whose last axis is whole steps, from each row's pointer.

        With a `pitch`, the weights are a plain matrix, and are not read past the tile's edge.
        `prefetch` is a pointer to later weights, and how far it moves in a step. `zipped` holds the
        same weights for a two-row instruction.
        """
        widths = None if pitch is None else self.widths
        loop = TileLoop(
            k,
            self.dot,
            sums,
            rows,
            depth,
            weights,
            self.pitch if pitch is None else pitch,
            widths,
            prefetch,
            zipped,
        )
        otherwise = loop.write_by_lanes()
        if otherwise is not None:
            with k.block(otherwise) if otherwise else nullcontext():
                self._multiply_by_broadcasts(loop)

    def _multiply_by_broadcasts(self, loop: TileLoop) -> None:
        k, sums, rows, prefetch, pitch = loop.k, loop.sums, loop.rows, loop.prefetch, loop.pitch
        dot, lanes = self.dot, self.dot.lanes
        vector, pointer = f"const {lanes.type(dot.sums)}", f"const {dot.weights.stored} *"
        starts = [k.let(f"const {dot.activations.stored} *", "a", row) for row in rows]
        w = k.let(pointer, "w", loop.weights)
        ahead = k.let(pointer, "ahead", prefetch[0]) if prefetch else ""
        *outer, (run, stride) = loop.depth
        longest = _LONGEST_UNROLLED_RUN * dot.depth if lanes.count > 1 else 0
        unrolled = run if isinstance(run, int) and run <= longest else dot.depth
        spacing = lanes.count * dot.depth
        if self.is_stranded:
            pitch, spacing = spacing, lanes.count * math.prod(int(n) for n, _ in loop.depth)
        if outer and lanes.count > 1:
            # Windows overlap. A compiler that sees it shares their loads, and spills the sums.
            k.line("\n".join(f'__asm__("" : "+r"({start}));' for start in starts))
        with ExitStack() as loops:
            turns = [times(loops.enter_context(k.loop("d", extent)), by) for extent, by in outer]
            turns.append(times(loops.enter_context(k.loop("d", run, step=unrolled)), stride))
            steps = range(unrolled // dot.depth)
            for step in steps:
                loaded = [
                    dot.load(
                        w,
                        dot.stored(step * pitch + j * spacing),
                        width if loop.plain_widths else None,
                    )
                    for j, width in enumerate(self.widths)
                ]
                if self.rows > 1:
                    loaded = [k.let(vector, "b", value) for value in loaded]
                for start, row in zip(starts, sums, strict=True):
                    at = total(*turns, step * dot.depth * stride)
                    activation = k.let(vector, "t", dot.broadcast(start, at))
                    for sum_, value in zip(row, loaded, strict=True):
                        k.line(f"{sum_} = {dot.add(sum_, activation, value)};")
                if prefetch:
                    k.line(f"PREFETCH({ahead});\n{ahead} += {prefetch[1]};")
            k.line(f"{w} += {dot.stored(len(steps) * pitch)};")

    def finish(
        self,
        k: KernelBuilder,
        sums: Sequence[Sequence[str]],
        output: View,
        epilogue: Expression,
        row: Index,
        column: Index,
        aligned: int = 1,
    ) -> None:
        """Stores the epilogue. Rows count through all axes but the last, from a multiple of
        `aligned`. A long epilogue is a loop over the rows, to keep the code small."""
        lanes, views = self.dot.lanes, (output, *epilogue.views)

        def run(values: Sequence[str], start: Callable[[View], Index]) -> Run:
            places = {view: total(start(view), times(column, view.strides[-1])) for view in views}
            return Run(places.__getitem__, self.columns, values)

        turn = self._rows_stored_together(output)
        if self.rows == turn or _length(epilogue) <= _LONGEST_UNROLLED_EPILOGUE:
            starts = {
                view: row_offsets(k, view.axes[:-1], row, self.rows, aligned) for view in views
            }
            runs = [run(values, lambda view, i=i: starts[view][i]) for i, values in enumerate(sums)]  # type: ignore[misc]
            lanes.assign_runs(k, output, epilogue, runs)
            return
        held = k.name("tile")
        entries = ", ".join(f"{{{', '.join(values)}}}" for values in sums)
        k.line(f"const {lanes.type(self.dot.sums)} {held}[][{len(self.widths)}] = {{{entries}}};")
        with k.loop("r", self.rows, step=turn) as first:
            runs = []
            for r in (total(first, i) for i in range(turn)):
                at = {view: k.index("at", offset(total(row, r), view.axes[:-1])) for view in views}
                runs.append(
                    run([f"{held}[{r}][{j}]" for j in range(len(self.widths))], at.__getitem__)
                )
            lanes.assign_runs(k, output, epilogue, runs)

    def _rows_stored_together(self, output: View) -> int:
        """Returns the fewest rows that divide the tile, and about fill one narrowing store."""
        wanted = self.dot.lanes.stored_at_once(output.element) - 1
        divisors = (n for n in range(1, self.rows) if self.rows % n == 0)
        return next((n for n in divisors if n * len(self.widths) >= wanted), self.rows)

    def across(self, k: KernelBuilder, panel: Index, columns: int) -> Iterator["RegisterTile"]:
        """Yields a whole tile and then the matrix's last, each inside a test of the panel."""
        whole, rest = divmod(columns, self.columns)
        if not rest:
            yield self
            return
        with k.block(f"if ({panel} < {whole})"):
            yield self
        with k.block("else"):
            yield replace(self, columns=rest)

    def down(
        self,
        k: KernelBuilder,
        first: Index,
        stop: Index,
        rows: int,
        needed: RegionTest | None = None,
    ) -> Iterator[tuple[Index, "RegisterTile"]]:
        """Covers rows from a multiple of the tile's, to another or to the matrix's last.

        It skips tiles that are not `needed`, and halves the last if that many rows are enough.
        """
        needed = needed or RegionTest(k, rows, ())
        whole = rows - rows % self.rows
        last = (
            stop
            if whole == rows
            else min(stop, whole)
            if isinstance(stop, int)
            else total(stop, 1 - self.rows)
        )
        half = self.rows // 2
        with k.loop("row", last, first, self.rows) as row, needed.touches(row, self.rows):
            if needed.stop is None or not half:
                yield row, self
            else:
                with k.block(f"if ({total(row, half)} < {needed.stop})"):
                    yield row, self
                with k.block("else"):
                    yield row, RegisterTile(self.dot, half, self.columns)
        if whole < rows:
            at_end = "" if isinstance(stop, int) else f"if ({stop} == {rows})"
            with k.block(at_end), needed.touches(whole, rows - whole):
                yield whole, RegisterTile(self.dot, rows - whole, self.columns)


def row_offsets(k: KernelBuilder, axes: Axes, row: Index, count: int, aligned: int) -> list[Index]:
    """Returns where `count` consecutive rows start. The first is a multiple of `aligned`."""
    merged = coalesce(axes) or [(1, 0)]
    extent, stride = merged[-1]
    if len(merged) == 1 or (extent % aligned == 0 and count <= aligned):
        first = k.index("at", offset(row, merged))
        return [total(first, i * stride) for i in range(count)]
    return [k.index("at", offset(total(row, i), merged)) for i in range(count)]


@functools.cache
def _best_shape(rows: int, vectors: int, budget: int) -> tuple[int, int]:
    def step(height: int, width: int) -> float:
        """Counts two products or two loads to a cycle, and a little more for loads that miss."""
        loads = height + width
        return max(height * width / 2, loads / 2, _LATENCY) + 0.1 * height + 0.15 * width

    def cycles(shape: tuple[int, int]) -> float:
        heights = [(shape[0], rows // shape[0]), (rows % shape[0], 1)]
        widths = [(shape[1], vectors // shape[1]), (vectors % shape[1], 1)]
        return sum(m * n * step(h, w) for h, m in heights for w, n in widths if h and w)

    shapes = [
        (height, width)
        for height in range(1, min(rows, _MOST_ROWS) + 1)
        for width in range(1, min(vectors, 8) + 1)
        if height * width + (width if height > 1 else 1) <= budget
    ]
    return min(shapes, key=cycles)


def _length(epilogue: Expression) -> int:
    """Estimates how many instructions an epilogue takes."""
    parts = (part for part in epilogue.walk() if not isinstance(part, Literal | Load))
    return sum(
        6 if isinstance(p, Apply) and p.function not in _SHORT_FUNCTIONS else 1 for p in parts
    )
