"""Turns an imported graph into the form that every target starts from.

Each rule keeps PyTorch's results, NaN, infinities and integer wrapping included. Only the rounding
of floats may change.
"""

from tinsmith.ir import Graph, rewrite
from tinsmith.passes.control import change_bodies, take_known_branch
from tinsmith.passes.layout import lay_out
from tinsmith.passes.simplify import (
    activations,
    attention,
    constants,
    grouped,
    identities,
    movement,
    norms,
    signals,
    weights,
)
from tinsmith.passes.simplify.sharing import share

CLEANUP = (*constants.RULES, *movement.RULES, *identities.RULES, take_known_branch)
"""Rules that only remove work, and never make an operator of a larger kind."""

_WHOLE_OPERATORS = (*activations.RULES, *norms.RULES, *attention.RULES, *signals.RULES)


def simplify(graph: Graph) -> Graph:
    # The phases are apart because each needs true counts of uses, and because folding `x + 3`
    # into a bias would hide a hard sigmoid.
    # Norms are sought twice: layout may pull their pieces apart, or bring their axis last.
    graph = rewrite(share(rewrite(graph, grouped.RULES)), (*CLEANUP, *norms.RULES))
    graph = share(lay_out(graph, CLEANUP))
    graph = change_bodies(graph, simplify)
    graph = rewrite(graph, (*CLEANUP, *_WHOLE_OPERATORS))
    graph = rewrite(graph, (*CLEANUP, *weights.RULES, attention.fold_scales))
    return share(lay_out(graph, CLEANUP))
