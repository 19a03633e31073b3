"""Chooses layouts, by sinking Transposes and Reshapes until they cancel or reach an edge."""

from collections.abc import Sequence

from tinsmith.ir import Graph, Rule, rewrite
from tinsmith.passes.layout import reshapes, transposes


def lay_out(graph: Graph, cleanup: Sequence[Rule]) -> Graph:
    """`cleanup` must merge neighbouring Transposes and Reshapes, and fold those of constants."""
    sinking = (*transposes.RULES, *reshapes.RULES)
    graph = rewrite(graph, (*cleanup, *sinking))
    # Only now: a transpose of one channel moves nothing, but tells a Concat which layout to take.
    return rewrite(graph, (*cleanup, transposes.as_reshape, *sinking))
