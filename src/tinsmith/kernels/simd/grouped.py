"""Generates linear layers and embeddings whose weights have scales by groups.

A register tile sums one group's products, as integers if the input was rounded, and then adds those
sums to float totals, times the group's scales. `bit_planes.py` gives the layout of the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, least, offset, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.general.indexing import checked_row
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import EVERYTHING, NeededRegion
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.simd.bit_planes import BLOCK, GroupedWeights
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.row_batches import FLOAT, Row
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.view import Array, View

_INT = Element.INT32
_TILE_ROWS = 4
_BLOCK_ROWS = 64
_CACHE_LINE = 64


@dataclass(frozen=True)
class GroupedRows:
    """Dense rows. If they are codes, each group has its scale, and the sum of its codes."""

    values: View
    scales: View | None = None
    sums: View | None = None


def round_groups(
    lanes: Lanes, x: View, weights: GroupedWeights, least_scale: float
) -> tuple[Kernel, GroupedRows]:
    """Rounds each group of dense rows to -127..127. One that is not finite gets a NaN scale."""
    k, size = KernelBuilder("round_groups"), weights.group_size
    element = Element.INT16 if weights.planes.depth == 2 else Element.INT8
    count, row = x.size // size, Row(k, lanes, size)
    codes, scales = View.fresh(element, x.shape), View.fresh(FLOAT, [count])
    sums = View.fresh(_INT, [count])
    with k.items(count, "group") as group:
        read = row.reader(k.let("const float *", "from", total(k.reads(x), times(group, size))))
        peak = row.fold("peak", "max", lambda at, n: lanes.call("abs", FLOAT, row.let(read(at, n))))
        floor = FLOAT.literal(least_scale)
        step = k.let("const float", "step", f"{peak} / 127 > {floor} ? {peak} / 127 : {floor}")
        inverse = row.splat(f"1 / {step}", "inverse")

        def encode(at: Index, width: int) -> str:
            level = row.let(lanes.call("round", FLOAT, row.let(f"{read(at, width)} * {inverse}")))
            # Only a group with a NaN needs these bounds, to keep the conversion defined.
            bounded = row.let(lanes.call("smaller", FLOAT, level, lanes.literal(FLOAT, 127)))
            bounded = row.let(lanes.call("larger", FLOAT, bounded, lanes.literal(FLOAT, -127)))
            code = lanes.call("nearest", FLOAT, bounded)
            k.line(lanes.store(element, k.writes(codes), total(times(group, size), at), code))
            return level

        sum_ = row.fold("sum", "add", encode)
        k.line(f"{k.writes(scales, 'scales')}[{group}] = {step} + {sum_} * 0.0f;")
        k.line(f"{k.writes(sums, 'sums')}[{group}] = {sum_} == {sum_} ? (int32_t){sum_} : 0;")
    return k.finish(8 * x.size), GroupedRows(codes, scales, sums)


def linear(
    machine: Machine,
    x: GroupedRows,
    weights: GroupedWeights,
    bias: Array,
    output: View,
    epilogue: Expression,
    region: NeededRegion = EVERYTHING,
) -> Kernel:
    """A work item is a block of rows by a few panels of weights."""
    lanes = machine.lanes_for(epilogue)
    height, columns = x.values.size // weights.depth, weights.outputs
    rows = min(height, _TILE_ROWS)
    vectors = 4 if rows == 1 else 3 if lanes.registers > 16 and lanes.count > 1 else 2
    tile = RegisterTile(Dot(lanes, FLOAT, FLOAT, FLOAT), rows, min(vectors * lanes.count, columns))
    blocks, tiles = ceil_div(height, _BLOCK_ROWS), ceil_div(columns, tile.columns)
    k = KernelBuilder("grouped_linear")
    padded_bias = k.constant(np.pad(bias, (0, -columns % lanes.count)), "bias")
    codes = k.constant(weights.codes)
    needed, work = region.leading(-1).read(k), blocks * tiles
    with k.items(work, needed=needed.items(work, _BLOCK_ROWS, tiles)) as item:
        block, number = (k.index("at", at) for at in unflatten(item, [blocks, tiles]))
        first = k.index("first", times(block, _BLOCK_ROWS))
        stop = k.index("stop", least(total(first, _BLOCK_ROWS), height))
        column = k.index("column", times(number, tile.columns))
        panel = k.index("panel", times(number, vectors))
        for wide in tile.across(k, number, columns):
            for row, part in wide.down(k, first, stop, height, needed):
                totals = part.start(k, padded_bias, column)
                with k.loop("group", weights.groups) as group:
                    _GroupWriter(k, machine, part, x, weights, codes, row, panel, group).add_to(
                        totals
                    )
                part.finish(k, totals, output, epilogue, row, column, rows)
    k.multiplies(x.values.element, output.size * weights.depth)
    return k.finish(output.size * weights.depth)


@dataclass(frozen=True)
class _GroupWriter:
    """Writes one tile's work on one group of inputs."""

    k: KernelBuilder
    machine: Machine
    tile: RegisterTile
    x: GroupedRows
    weights: GroupedWeights
    codes: str
    row: Index
    panel: Index
    group: Index

    def add_to(self, totals: Sequence[Sequence[str]]) -> None:
        k, x, weights, lanes = self.k, self.x, self.weights, self.tile.dot.lanes
        planes, size = weights.planes, weights.group_size
        element = _INT if x.scales else FLOAT
        number = k.index("at", total(times(self.row, weights.groups), self.group))
        place = total(times(self.panel, weights.groups), self.group)
        places = [
            times(total(place, j * weights.groups), lanes.count) for j in range(len(totals[0]))
        ]
        zeros = [weights.zero(k, lanes, at) for at in places]
        sums = [
            [k.let(lanes.type(element), "sum", self._first(number, i, zero)) for zero in zeros]
            for i in range(self.tile.rows)
        ]
        with k.loop("block", size // BLOCK) as block:
            block = k.index("at", total(times(self.group, size // BLOCK), block))
            start = total(k.reads(x.values), times(self.row, weights.depth), times(block, BLOCK))
            a = k.let(f"const {x.values.element.stored} *", "a", start)
            pitch = weights.codes.shape[1]
            start = total(self.codes, times(self.panel, pitch), times(block, planes.block_bytes))
            w = k.let("const int8_t *", "w", start)
            blocks = [total(w, j * pitch) for j in range(len(places))]
            if lanes.count == 1:
                self._scalar_block(sums, a, blocks, zeros)
            else:
                for line in range(0, planes.block_bytes, _CACHE_LINE):
                    k.line(
                        " ".join(
                            f"PREFETCH({total(b, len(blocks) * pitch, line)});" for b in blocks
                        )
                    )
                if x.scales:
                    self._integer_block(sums, a, blocks)
                else:
                    self._float_block(sums, a, blocks, zeros)
        vector = f"const {lanes.type(FLOAT)}"
        scales = [k.let(vector, "scale", weights.scale(k, lanes, at)) for at in places]
        for i, (row_totals, row_sums) in enumerate(zip(totals, sums, strict=True)):
            for total_, sum_, scale in zip(row_totals, row_sums, scales, strict=True):
                if x.scales:
                    own = f"{k.reads(x.scales, 'steps')}[{total(number, i * weights.groups)}]"
                    scale = f"{scale} * {own}"
                    sum_ = f"v_to_float({sum_})" if lanes.count > 1 else f"(float){sum_}"
                k.line(f"{total_} = {lanes.multiply_add(FLOAT, sum_, scale, total_)};")

    def _first(self, number: Index, i: int, zero: str) -> str:
        """Returns a sum's first value, which takes off what the stored codes' offset will add."""
        lanes, shift = self.tile.dot.lanes, self.weights.planes.offset
        if self.x.sums is None:
            return lanes.literal(FLOAT, 0)
        if lanes.count == 1 or not (shift or zero):
            return lanes.literal(_INT, 0)
        sum_ = f"{self.k.reads(self.x.sums, 'sums')}[{total(number, i * self.weights.groups)}]"
        return f"({-shift} - {zero}) * {sum_}" if zero else lanes.splat(_INT, f"{-shift} * {sum_}")

    def _integer_block(
        self, sums: Sequence[Sequence[str]], a: str, blocks: Sequence[Index]
    ) -> None:
        k, planes, unit = self.k, self.weights.planes, self.machine.vectors
        assert unit is not None

        def step(into: Sequence[Sequence[str]], function: str, number: Index) -> None:
            loaded = [k.let("const vi", "b", planes.vector(block, number)) for block in blocks]
            for i, row in enumerate(into):
                at = total(a, i * self.weights.depth, times(number, planes.depth))
                activation = k.let("const vi", "t", f"v_splat_raw({at})")
                # The weights come first, since they are the unsigned operand on x86.
                for sum_, value in zip(row, loaded, strict=True):
                    k.line(f"{sum_} = {function}({sum_}, {value}, {activation});")

        steps = BLOCK // planes.depth
        if planes.bits == 8:
            with k.loop("step", steps, step=4) as first:
                for number in range(4):
                    step(
                        sums,
                        f"v_dot_{'pairs' if planes.depth == 2 else 'quads'}",
                        total(first, number),
                    )
        elif "v_dot_halves" not in unit.rows:
            for number in range(steps):
                step(sums, "v_dot_quads", number)
        else:
            run = steps >> planes.bits - 4  # So many steps cannot overflow 16 bits.
            for start in range(0, steps, run):
                halves = [[k.let("vi", "half", "vi_splat(0)") for _ in row] for row in sums]
                for number in range(start, start + run):
                    step(halves, "v_dot_halves", number)
                for row, parts in zip(sums, halves, strict=True):
                    for sum_, half in zip(row, parts, strict=True):
                        k.line(f"{sum_} = v_dot_pairs({sum_}, {half}, vi_splat(0x10001));")

    def _float_block(
        self, sums: Sequence[Sequence[str]], a: str, blocks: Sequence[Index], zeros: Sequence[str]
    ) -> None:
        k, planes = self.k, self.weights.planes
        bits = 32 // planes.depth
        for step in range(BLOCK // planes.depth):
            loaded = [k.let("const vi", "b", planes.vector(block, step)) for block in blocks]
            with k.loop("j", planes.depth) as j:
                for column, (word, zero) in enumerate(zip(loaded, zeros, strict=True)):
                    top = f"(vu){word} << ({32 - bits} - {j} * {bits})"
                    code = f"(vi)({top} >> {32 - bits}) - {planes.offset}"
                    code = code if planes.offset else f"(vi)({top}) >> {32 - bits}"
                    real = k.let("const vf", "t", f"v_to_float(({code}) - {zero or 0})")
                    for i, row in enumerate(sums):
                        x = f"{a}[{total(i * self.weights.depth, step * planes.depth, j)}]"
                        k.line(f"{row[column]} = v_fma(v_splat({x}), {real}, {row[column]});")

    def _scalar_block(
        self, sums: Sequence[Sequence[str]], a: str, blocks: Sequence[Index], zeros: Sequence[str]
    ) -> None:
        k = self.k
        lanes = [k.let("const int8_t *", "lane", block) for block in blocks]
        with k.loop("j", BLOCK) as j:
            for column, (lane, zero) in enumerate(zip(lanes, zeros, strict=True)):
                code = self.weights.planes.scalar(k, lane, j) + (f" - {zero}" if zero else "")
                code = k.let("const int" if self.x.scales else "const float", "code", code)
                for i, row in enumerate(sums):
                    k.line(f"{row[column]} += {a}[{total(i * self.weights.depth, j)}] * {code};")


def embedding(weights: GroupedWeights, indices: View, output: View, wrap: bool) -> Kernel:
    """Reads rows from the layout of a linear layer, so that tied weights are stored once."""
    k, planes = KernelBuilder("grouped_embedding"), weights.planes
    with k.items(indices.size) as number:
        row = checked_row(k, indices, offset(number, indices.axes), weights.outputs, wrap)
        panel = k.index("panel", f"{row} / {planes.lanes}")
        within = k.index("within", f"{row} % {planes.lanes}")
        start = total(times(panel, weights.codes.shape[1]), times(within, planes.depth))
        lane = k.let("const int8_t *", "lane", total(k.constant(weights.codes), start))
        with k.loop("i", weights.depth) as i:
            group = total(times(panel, weights.groups), f"{i} / {weights.group_size}")
            at = k.index("at", total(times(group, planes.lanes), within))
            code = f"{planes.scalar(k, lane, i)} - {weights.zero(k, SCALAR, at) or 0}"
            place = total(times(number, weights.depth), i)
            k.line(
                f"{k.writes(output)}[{place}] = (float)({code}) * {weights.scale(k, SCALAR, at)};"
            )
    return k.finish(16 * output.size)
