"""Removes changes of layout, by moving Transposes and Reshapes later until they cancel.

Front ends wrap each convolution in transposes to channels-last and back. Most of these meet their
inverse, and the rest end up at the graph's inputs and outputs.
"""

from collections.abc import Sequence

from tinsmith.ir import Graph, Rule, rewrite
from tinsmith.passes.layout import reshapes, transposes


def lay_out(graph: Graph, cleanup: Sequence[Rule]) -> Graph:
    """Runs the layout rules with `cleanup`, which must merge and fold Transposes and Reshapes."""
    sinking = (*transposes.RULES, *reshapes.RULES)
    graph = rewrite(graph, (*cleanup, *sinking))
    # Only now: a transpose of one channel moves nothing, but tells a Concat which layout to take.
    return rewrite(graph, (*cleanup, transposes.as_reshape, *sinking))
