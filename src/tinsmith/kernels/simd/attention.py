"""Generates float32 attention from the register tile of the matrix products."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from tinsmith.kernels.code import (
    Index,
    ceil_div,
    least,
    quotient,
    round_up,
    times,
    total,
    unflatten,
)
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import EVERYTHING, Count, NeededRegion, read_count
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.matmul import pack_panel
from tinsmith.kernels.simd.row_batches import FLOAT, Row, Term
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.view import View

_WIDEST_KEYS = 4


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


def attention(machine: Machine, heads: Heads, scale: float, floor: float | None) -> Kernel:
    """Generates attention. A work item is one tile's rows of queries, from scores to result.

    Scores never leave the first cache. A head's keys are packed as it is first needed. Where the
    mask is `floor` or less, it takes the place of the score.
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
    shares = k.scratch(FLOAT, [round_up(tile.rows, lanes.count)], "shares")
    panel = round_up(tile.columns, lanes.count)
    # A shallow head makes a narrow tile, which would spend its time on loads.
    widest = min((lanes.registers - dot.spare_registers) // (tile.rows + 1), _WIDEST_KEYS)
    key_panel = max(panel, widest * lanes.count) if lanes.count > 1 else panel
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

    row = Row(k, lanes, tokens, used)

    def masked(product: str, term: str) -> str:
        score = lanes.multiply_add(FLOAT, product, lanes.literal(FLOAT, scale), term)
        if floor is None:
            return score
        is_filled = lanes.call("less_equal", FLOAT, term, lanes.literal(FLOAT, floor))
        return lanes.call("select", FLOAT, f"({is_filled})", term, f"({score})")

    def reciprocal(sum_: str) -> str:
        """A query that sees no key has a sum of zero, and gives zeros."""
        is_blind = lanes.call("equal", FLOAT, sum_, zero := lanes.literal(FLOAT, 0))
        return lanes.call("select", FLOAT, f"({is_blind})", zero, f"(1.0f / {sum_})")

    def block(rows: int) -> None:
        query = total(k.reads(q, "q"), q.at(batch, head, first))
        for column, width in key_panels():
            part = RegisterTile(dot, rows, width)
            sums = part.start(k)
            starts = [total(query, i * q.strides[2]) for i in range(rows)]
            part.multiply(k, sums, starts, [(depth, 1)], total(packed, times(column, depth)))
            terms: dict[Index, str] = {}
            for i, j, at, lanes_used in _cells(part, column):
                score = f"{sums[i][j]} * {FLOAT.literal(scale)}"
                if mask := heads.mask:
                    place = total(mask.at(batch, head, total(first, i)), times(at, mask.strides[3]))
                    if place not in terms:
                        terms[place] = row.let(lanes.read(k, mask, place, lanes_used))
                    score = masked(sums[i][j], terms[place])
                k.line(lanes.store(FLOAT, scores, total(i * pitch, at), score))
        if used:
            with k.loop("r", rows) as r, k.loop("unseen", used, seen) as unseen:
                k.line(f"{scores}[{total(times(r, pitch), unseen)}] = -INFINITY;")

        def line(r: Index) -> str:
            return k.let("float *", "line", total(scores, times(r, pitch)))

        def powers(r: Index) -> Term:
            best, own = f"{shares}[{r}]", line(r)
            shift = k.let("const float", "best", f"{best} == -INFINITY ? 0 : {best}")
            return row.powers(own, shift, own, "exp_negative")

        row.fold_rows(shares, rows, rows, "max", lambda r: row.reader(line(r)))
        row.fold_rows(shares, rows, rows, "add", powers, reciprocal)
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
                pack_panel(k, RegisterTile(dot, 1, width), keys.transposed([0, 1, 3, 2]), start, to)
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
