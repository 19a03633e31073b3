"""Generates the products of two computed tensors: batched matrix products, and attention.

They use the register tile of `gemm.py`, but pack the right operand at run time.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from tinsmith.kernels.code import (
    Index,
    ceil_div,
    least,
    offset,
    quotient,
    round_up,
    times,
    total,
    unflatten,
)
from tinsmith.kernels.expression import Expression, apply, cast, load
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.region import EVERYTHING, Count, NeededRegion, read_count
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.rows import FLOAT, Row
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.transposes import Transposition
from tinsmith.kernels.view import View


def _pack_panel(
    k: KernelBuilder, tile: RegisterTile, b: View, start: Index, panel: Index, zero_point: int = 0
) -> None:
    """Packs the tile's columns of the matrix at pointer `start`, as `Dot.pack` would."""
    dot, ((depth, down), (_, across)) = tile.dot, b.axes[-2:]
    stored = dot.weights.stored
    source, to = (
        k.let(f"const {b.element.stored} *", "from", start),
        k.let(f"{stored} *", "to", panel),
    )
    if tile.columns % dot.lanes.count or depth % dot.depth:
        k.line(f"memset({to}, 0, {tile.pitch * ceil_div(depth, dot.depth) * dot.weights.size});")
    by_vectors = Transposition.by_vectors(
        dot.lanes.count, FLOAT.size, (depth, tile.columns), tile.pitch, across
    )
    if by_vectors and b.element is dot.weights is FLOAT and down == 1:
        by_vectors.write(k, to, source)
        return
    with k.loop("d", depth) as d, k.loop("j", tile.columns) as j:
        value = f"{source}[{total(times(d, down), times(j, across))}]"
        step = (
            times(d, tile.pitch)
            if dot.depth == 1
            else f"{d} / {dot.depth} * {tile.pitch} + {d} % {dot.depth}"
        )
        shifted = f"({stored})({value} - {zero_point})" if zero_point else value
        k.line(f"{to}[{total(step, times(j, dot.depth))}] = {shifted};")


def matmul(machine: Machine, layer: LayerSpec, dot: Dot) -> list[Kernel]:
    """Multiplies two tensors. Codes on the left are first widened, less their zero point."""
    a, b, output, kernels = layer.x, layer.right, layer.output, []
    assert b is not None
    if not layer.sums.is_float:
        steps = View.fresh(dot.activations, a.shape, slack=dot.depth - 1)
        difference = apply("sub", cast(load(a), dot.activations), layer.zero_point)
        kernels, a = [elementwise(machine, steps, difference)], steps
    a, b = (view.broadcast((*output.shape[:-2], *view.shape[-2:])) for view in (a, b))
    if not layer.sums.is_float:
        a = a.with_axes([*a.axes[:-1], (a.shape[-1], 1)])
    return [
        *kernels,
        _product(
            dot, a, b, output, layer.epilogue.expression, layer.right_zero_point, layer.region
        ),
    ]


def _product(
    dot: Dot,
    a: View,
    b: View,
    output: View,
    epilogue: Expression,
    zero_point: int,
    region: NeededRegion,
) -> Kernel:
    """Computes `a @ (b - zero_point)` for equal batches.

    `a` has the dot's type, and may be read to the end of a step. A work item is one panel of `b`,
    which is packed unless it can be read in place.
    """
    *batches, rows, columns = output.shape
    depth = round_up(b.shape[-2], dot.depth)
    tile = RegisterTile.best(dot, rows, columns)
    in_place = b.element.is_float and b.has_dense_rows
    panels = ceil_div(columns, tile.columns)
    k = KernelBuilder("matmul")
    left, right = k.reads(a, "a"), k.reads(b, "b")
    needed_batches = region.leading(-2).read(k)
    needed_rows = NeededRegion((rows,), (region.count(-2),)).read(k)
    needed_columns = NeededRegion((columns,), (region.count(-1),)).read(k)
    with k.items(math.prod(batches) * panels) as item, ExitStack() as inside:
        batch, panel = (k.index("at", at) for at in unflatten(item, [math.prod(batches), panels]))
        column = k.index("column", times(panel, tile.columns))
        inside.enter_context(needed_batches.touches(batch))
        inside.enter_context(needed_columns.touches(column))
        weights = total(right, offset(batch, b.axes[:-2]), times(column, b.strides[-1]))
        packed = (
            "" if in_place else k.scratch(dot.weights, [depth // dot.depth, tile.pitch], "packed")
        )
        for wide in tile.across(k, panel, columns):
            if packed:
                _pack_panel(k, wide, b, weights, packed, zero_point)
            for row, part in wide.down(k, 0, rows, rows, needed_rows):
                matrix = total(left, offset(batch, a.axes[:-2]))
                starts = [
                    total(matrix, times(total(row, i), a.strides[-2])) for i in range(part.rows)
                ]
                sums = part.start(k)
                pitch = b.strides[-2] if in_place else None
                part.multiply(
                    k, sums, starts, [(depth, a.strides[-1])], packed or weights, pitch=pitch
                )
                part.finish(k, sums, output, epilogue, total(times(batch, rows), row), column)
    k.multiplies(dot.activations, output.size * depth)
    return k.finish(output.size * depth)


@dataclass(frozen=True)
class Heads:
    """Attention's operands, each `[batch, heads, tokens, depth]` with dense rows.

    `region` is the needed part of the output. The mask hides every key from `key_count` on, and
    what those keys and their values hold then has no effect.
    """

    queries: View
    keys: View
    values: View
    mask: View | None
    output: View
    region: NeededRegion = EVERYTHING
    key_count: Count = ()


def attention(machine: Machine, heads: Heads, scale: float) -> Kernel:
    """Generates attention. A work item is one tile's rows of queries, from scores to result.

    Scores never leave the first cache. A head's keys are packed as it is first needed.
    """
    q, keys, v = heads.queries, heads.keys, heads.values
    batches, count, queries, depth = q.shape
    tokens, lanes = keys.shape[2], machine.lanes
    dot = Dot(lanes, FLOAT, FLOAT, FLOAT)
    tile = RegisterTile.best(dot, queries, min(tokens, v.shape[3]))
    blocks = ceil_div(queries, tile.rows)
    k = KernelBuilder("attention")
    pitch = round_up(tokens, lanes.count)
    packed = k.scratch(FLOAT, [pitch, depth], "packed")
    scores = k.scratch(FLOAT, [tile.rows, pitch], "scores")
    shares = k.scratch(FLOAT, [tile.rows], "shares")
    panel = round_up(tile.columns, lanes.count)
    # A shallow head makes a tile of one vector, which would spend its time on loads.
    key_panel = panel * (2 if panel == lanes.count and 2 * tile.rows + 3 <= lanes.registers else 1)
    current = k.let("int", "current", -1)
    needed_heads = heads.region.leading(2).read(k)
    needed_queries = NeededRegion((queries,), (heads.region.count(2),)).read(k)
    seen, used = read_count(k, heads.key_count, tokens), None
    if heads.key_count:
        used = k.let(
            "const int", "used", f"({seen} + {lanes.count - 1}) / {lanes.count} * {lanes.count}"
        )

    def key_panels() -> Iterator[tuple[Index, int]]:
        whole = tokens - tokens % key_panel
        if used is None:
            yield from k.pieces("column", tokens, key_panel)
            return
        if whole:
            with k.loop("column", least(seen, whole), step=key_panel) as column:
                yield column, key_panel
        if whole < tokens:
            with k.block(f"if ({seen} > {whole})"):
                yield whole, tokens - whole

    def block(rows: int) -> None:
        query = total(k.reads(q, "q"), q.at(batch, head, first))
        for column, width in key_panels():
            part = RegisterTile(dot, rows, width)
            sums = part.start(k)
            starts = [total(query, i * q.strides[2]) for i in range(rows)]
            part.multiply(k, sums, starts, [(depth, 1)], total(packed, times(column, depth)))
            for i, j, at, lanes_used in _cells(part, column):
                score = f"{sums[i][j]} * {FLOAT.literal(scale)}"
                if mask := heads.mask:
                    place = total(mask.at(batch, head, total(first, i)), times(at, mask.strides[3]))
                    score += f" + {lanes.read(k, mask, place, lanes_used)}"
                k.line(lanes.store(FLOAT, scores, total(i * pitch, at), score))
        if used:
            with k.loop("r", rows) as r, k.loop("unseen", used, seen) as unseen:
                k.line(f"{scores}[{total(times(r, pitch), unseen)}] = -INFINITY;")
        row = Row(k, lanes, tokens, used)
        with k.loop("r", rows) as r:
            line = k.let("float *", "line", total(scores, times(r, pitch)))
            best = row.fold("best", "max", row.reader(line))
            k.line(f"{shares}[{r}] = {best} == -INFINITY ? 0 : {best};")
        with k.loop("r", rows) as r:
            line = k.let("float *", "line", total(scores, times(r, pitch)))
            total_ = row.exponentials(line, f"{shares}[{r}]", line, "exp_negative")
            k.line(f"{shares}[{r}] = {total_} == 0 ? 0 : 1 / {total_};")
        for column, width in k.pieces("column", v.shape[3], panel):
            part = RegisterTile(dot, rows, width)
            sums = part.start(k)
            values = total(k.reads(v, "v"), v.at(batch, shared, 0), column)
            starts = [total(scores, i * pitch) for i in range(rows)]
            part.multiply(k, sums, starts, [(seen, 1)], values, pitch=v.strides[2])
            for i, j, at, lanes_used in _cells(part, column):
                place = total(heads.output.at(batch, head, total(first, i)), at)
                mixed = f"{sums[i][j]} * {shares}[{i}]"
                k.line(lanes.store(FLOAT, k.writes(heads.output), place, mixed, lanes_used))

    with k.items(batches * count * blocks) as item, ExitStack() as inside:
        batch, head, number = (
            k.index("at", at) for at in unflatten(item, [batches, count, blocks])
        )
        shared = k.index("shared", quotient(head, count // keys.shape[1]))
        first = k.index("first", times(number, tile.rows))
        inside.enter_context(needed_heads.touches(total(times(batch, count), head)))
        inside.enter_context(needed_queries.touches(first))
        wanted = total(times(batch, keys.shape[1]), shared)
        with k.block(f"if ({current} != {wanted})"):
            k.line(f"{current} = {wanted};")
            for column, width in key_panels():
                start = total(k.reads(keys, "keys"), keys.at(batch, shared, column))
                to = total(packed, times(column, depth))
                _pack_panel(
                    k, RegisterTile(dot, 1, width), keys.transposed([0, 1, 3, 2]), start, to
                )
        rest = queries % tile.rows
        with k.block(f"if ({number} < {blocks - 1})" if rest else ""):
            block(tile.rows)
        if rest:
            with k.block("else"):
                block(rest)
    pairs = batches * count * queries * tokens
    k.multiplies(FLOAT, pairs * (depth + v.shape[3]))
    return k.finish(pairs * (depth + v.shape[3] + 16))


def _cells(tile: RegisterTile, column: Index) -> list[tuple[int, int, Index, int]]:
    """Lists each vector of a tile as its row, its number in the row, its column and its width."""
    count = tile.dot.lanes.count
    return [
        (i, j, total(column, j * count), width)
        for i in range(tile.rows)
        for j, width in enumerate(tile.widths)
    ]
