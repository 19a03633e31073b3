"""Fits a graph into a budget of RAM, by running chains of layers a few rows at a time.

    y = Conv(Conv(x))   ->   y = Concat(Conv(Conv(Slice(x))), Conv(Conv(Slice(x))), ...)

The tensor between the layers is never whole. Rows that two strips need are computed twice, by the
same arithmetic, so the result does not change.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tinsmith.errors import BudgetError
from tinsmith.ir import Builder, Graph, Origin, Value, verify
from tinsmith.ops import compose as c
from tinsmith.passes.layers import multiply_adds
from tinsmith.passes.strips.rows import add_strip
from tinsmith.passes.strips.search import Search, StripStage


@dataclass(frozen=True)
class Usage:
    """What a back end's plan for a graph needs, and the layer that runs when it is fullest."""

    arena_bytes: int
    peak: Origin


@dataclass(frozen=True)
class Fitted:
    """A graph that fits the budget, with notes for the report on what that cost."""

    graph: Graph
    notes: tuple[str, ...] = ()


def fit(graph: Graph, budget: int, measure: Callable[[Graph], Usage]) -> Fitted:
    """Fits the arena into the budget with about the least extra work, or raises `BudgetError`."""
    whole = measure(graph)
    if whole.arena_bytes <= budget:
        return Fitted(graph)
    search = Search(graph)
    limits = search.limits()

    @functools.cache
    def usage(stages: tuple[StripStage, ...]) -> Usage:
        return measure(in_stages(graph, stages))

    # The estimate knows nothing of scratch or overlaps, so the back end's plans steer the search.
    low, high = -1, len(limits)
    while high - low > 1:
        middle = (low + high) // 2
        fits = usage(search.stages(limits[middle])).arena_bytes <= budget
        low, high = (middle, high) if fits else (low, middle)
    if low < 0:
        tightest = usage(search.stages(limits[0])) if limits else whole
        least = min(whole, tightest, key=lambda usage: usage.arena_bytes)
        raise BudgetError(
            f"the model does not fit {budget:,} bytes of RAM: the least possible is"
            f" {least.arena_bytes:,}, at its peak\n  in {least.peak}\n"
            "  Raise max_ram_bytes, or use a narrower precision or a smaller input."
        )
    stages = search.stages(limits[low])
    fitted = in_stages(graph, stages)
    extra = multiply_adds(fitted) / max(multiply_adds(graph), 1) - 1
    count = sum(len(stage.layers) for stage in stages if stage.height)
    note = (
        f"To fit {budget:,} bytes instead of {whole.arena_bytes:,}, {count} layers run by strips"
        f" of rows, at {max(extra, 0):.1%} more multiply-adds."
    )
    return Fitted(fitted, (note,))


def in_stages(graph: Graph, stages: Sequence[StripStage]) -> Graph:
    b = Builder()
    new: dict[Value, Value] = {}
    for stage in stages:
        if stage.height is None:
            b.copy(stage.nodes, new)
            continue
        (result,) = stage.layers[-1].outputs
        rows = range(result.shape[1])
        cuts = [rows[start : start + stage.height] for start in rows[:: stage.height]]
        new[result] = c.concat(b, [add_strip(b, stage.nodes, cut, new) for cut in cuts], 1)
    staged = b.finish_like(graph, new)
    verify(staged)
    return staged
