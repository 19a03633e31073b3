"""Generates a decoder's attention, whose time follows the positions and not the cache's length.

A work item is a tile of up to four rows that share a head of the cache: the heads of one query, and
then those of the next. The keys are transposed, so both products read whole vectors in place.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tinsmith.kernels.code import Index, least, quotient, remainder, times, total, unflatten
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.row_batches import FLOAT, Row
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.view import View

_MOST_ROWS = 4
_WIDEST_TILE = 32
"""The cache's length is a multiple of this, so a tile of keys never reads past it."""
_TYPICAL_TOKENS = 256


@dataclass(frozen=True)
class CachedHeads:
    """The operands of `CausalAttention`, each with dense rows."""

    queries: View
    keys: View
    values: View
    positions: View
    output: View


def causal_attention(
    machine: Machine, heads: CachedHeads, scale: float, window: int | None, cap: float | None
) -> Kernel:
    q, keys, values, lanes = heads.queries, heads.keys, heads.values, machine.lanes
    (count, queries, depth), (shared, _, tokens) = q.shape, keys.shape
    group = count // shared
    rows = max(n for n in range(1, _MOST_ROWS + 1) if group * queries % n == 0)
    width = min(lanes.count * (2 if rows > 2 else 4), _WIDEST_TILE)
    dot, blocks = Dot(lanes, FLOAT, keys.element, FLOAT), group * queries // rows
    k = KernelBuilder("causal_attention")
    scores = k.scratch(FLOAT, [rows, tokens], "scores")
    with k.items(shared * blocks) as item:
        head, block = (k.index("at", at) for at in unflatten(item, [shared, blocks]))

        def place(row: Index) -> tuple[Index, Index]:
            """Returns the head and the query of one of the tile's rows."""
            number = total(times(block, rows), row)
            return total(times(head, group), remainder(number, group)), quotient(number, group)

        k.line(f"int starts[{rows}], stops[{rows}], first = {tokens}, last = 0;")
        k.line(f"float shares[{rows}];")
        with k.loop("r", rows) as r:
            own = f"{k.reads(heads.positions, 'positions')}[{place(r)[1]}]"
            after = k.let("const int64_t", "after", f"{own} < 0 ? 0 : (int64_t){own} + 1")
            k.line(f"stops[{r}] = (int){least(after, tokens)};")
            start = f"{after} > {window} ? (int){least(f'{after} - {window}', tokens)} : 0"
            k.line(f"starts[{r}] = {start if window else 0};")
            k.line(f"first = {least(f'starts[{r}]', 'first')};")
            k.line(f"last = stops[{r}] > last ? stops[{r}] : last;")
        k.line(f"first -= first % {width};")
        tile = RegisterTile(dot, rows, width)
        starts = [
            k.let("const float *", "query", total(k.reads(q, "q"), q.at(*place(i))))
            for i in range(rows)
        ]
        with k.loop("column", "last", "first", width) as column:
            panel = total(k.reads(keys, "keys"), keys.at(head), column)
            sums = _product(k, tile, starts, panel, keys.strides[1], 0, depth)
            for i, row in enumerate(sums):
                for j, sum_ in enumerate(row):
                    score = f"{sum_} * {FLOAT.literal(scale / (cap or 1))}"
                    if cap:
                        inner = k.let(f"const {lanes.type(FLOAT)}", "t", score)
                        score = f"{lanes.call('tanh', FLOAT, inner)} * {FLOAT.literal(cap)}"
                    k.line(
                        lanes.store(
                            FLOAT, scores, total(i * tokens, column, j * lanes.count), score
                        )
                    )
        with k.loop("r", rows) as r:
            line = k.let("float *", "line", total(scores, times(r, tokens)))
            _exponentials(Row(k, lanes, tokens), line, r)
        lines = [total(scores, i * tokens) for i in range(rows)]
        for column, size in k.pieces("column", values.shape[2], width):
            tile = RegisterTile(dot, rows, size)
            panel = total(k.reads(values, "values"), values.at(head), column)
            sums = _product(k, tile, lines, panel, values.strides[1], "first", "last")
            for i, row in enumerate(sums):
                for j, (sum_, used) in enumerate(zip(row, tile.widths, strict=True)):
                    at = total(heads.output.at(*place(i)), column, j * lanes.count)
                    mixed = f"{sum_} * shares[{i}]"
                    k.line(lanes.store(FLOAT, k.writes(heads.output), at, mixed, used))
    return k.finish(count * queries * min(tokens, _TYPICAL_TOKENS) * (depth + values.shape[2] + 16))


def _product(
    k: KernelBuilder,
    tile: RegisterTile,
    rows: Sequence[Index],
    matrix: Index,
    pitch: int,
    start: Index,
    stop: Index,
) -> list[list[str]]:
    """Multiplies a range of each row by those rows of a matrix, and returns the sums."""
    sums = tile.start(k)
    with k.loop("step", stop, start) as step:
        here = [total(row, step) for row in rows]
        tile.multiply(k, sums, here, [(1, 1)], total(matrix, times(step, pitch)), pitch=pitch)
    return sums


def _exponentials(row: Row, line: str, r: Index) -> None:
    """Turns a row of scores into the terms of its softmax, and notes their factor in `shares`."""
    k, lanes = row.k, row.lanes
    k.line(f"for (int i = first; i < starts[{r}]; ++i) {line}[i] = -INFINITY;")
    stop = (
        f"(last + {lanes.count - 1}) / {lanes.count} * {lanes.count}" if lanes.count > 1 else "last"
    )
    k.line(f"for (int i = stops[{r}]; i < {stop}; ++i) {line}[i] = -INFINITY;")
    best = k.let(lanes.type(FLOAT), "best", lanes.splat(FLOAT, "-INFINITY"))
    with k.loop("at", "last", "first", lanes.count) as at:
        k.line(
            f"{best} = {lanes.call('larger', FLOAT, best, row.let(lanes.load(FLOAT, line, at)))};"
        )
    peak = k.let("const float", "peak", lanes.fold("max", best))
    shift = row.splat(f"{peak} == -INFINITY ? 0 : {peak}", "shift")
    partial = k.let(lanes.type(FLOAT), "partial", lanes.literal(FLOAT, 0))
    with k.loop("at", "last", "first", lanes.count) as at:
        below = row.let(f"{lanes.load(FLOAT, line, at)} - {shift}")
        power = row.let(lanes.call("exp_negative", FLOAT, below))
        k.line(f"{lanes.store(FLOAT, line, at, power)}\n{partial} += {power};")
    sum_ = k.let("const float", "total", lanes.fold("add", partial))
    k.line(f"shares[{r}] = {sum_} == 0 ? 0 : 1 / {sum_};")
