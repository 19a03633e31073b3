"""Rewrites the nodes that a target refuses in terms of operators that it takes.

A back end only says what it takes. For each refused node this pass tries the shared rules, and
chains of them, and keeps the first result that the target accepts.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from tinsmith.ir import (
    Graph,
    Node,
    Op,
    Replacement,
    Rewriter,
    Rule,
    Value,
    rewrite,
    rule,
)
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.passes.control import run_both_branches
from tinsmith.passes.layout import reshapes, transposes
from tinsmith.passes.lower import (
    bounded,
    functions,
    general,
    pieces,
    products,
    ranks,
    resize,
    substitutes,
    transposed,
    windows,
)
from tinsmith.passes.simplify import constants, identities, movement

Takes: TypeAlias = Callable[[Node[Op]], bool]

# For each node the first rule that helps wins, so those that keep an operator whole come first.
RULES = (
    constants.drop_empty,
    movement.flatten_concat,
    general.through_float32,
    general.softmax_on_last_axis,
    *transposed.RULES,
    *resize.RULES,
    *windows.RULES,
    *pieces.RULES,
    *products.RULES,
    general.unroll_cells,
    general.expand,
    run_both_branches,
    *bounded.RULES,
    *substitutes.RULES,
    *functions.RULES,
    *ranks.RULES,
)
_FOLDING = (constants.fold, constants.store_weights, movement.drop_identity)
_TIDYING = (
    movement.drop_identity,
    movement.keep_the_last,
    movement.merge_transposes,
    identities.drop_cast,
    transposes.as_reshape,
    transposes.through_elementwise,
    reshapes.through_elementwise,
)
_DEEPEST = 12


def lower(graph: Graph, takes: Takes) -> Graph:
    """Lowers each refused node that some chain of rules helps with, and leaves the others whole."""
    lowering = Rewriter([_lowering(takes, ())])
    graph = lowering.sweep(graph)
    if lowering.last_fired is None:
        return graph
    return rewrite(graph, [_only_if_taken(tidy, takes) for tidy in _TIDYING])


def _lowering(takes: Takes, under_way: tuple[Hashable, ...]) -> Rule:
    @rule(Op)
    def lower_refused(b: Rewriter, node: Node[Op]) -> Replacement:
        if not _is_refused(node, takes):
            return None
        task = (node.op, *((value.type, value.data is None) for value in node.inputs))
        if task in under_way or len(under_way) == _DEEPEST:
            return None
        further = [*_FOLDING, _lowering(takes, (*under_way, task))]
        for candidate in RULES:
            if isinstance(node.op, candidate.kinds):
                trial = _attempt(candidate, node, further)
                if trial and _helps(trial.nodes, takes):
                    return _adopt(b, trial)
        return None

    return lower_refused


def _is_refused(node: Node[Op], takes: Takes) -> bool:
    """Tells whether a node needs lowering. A refused quantized sum goes with its Rescale."""
    source = node.inputs[0].made_by(Weighted) if isinstance(node.op, Rescale) else None
    return not takes(node) or (source is not None and not takes(source))


def _helps(nodes: Sequence[Node[Op]], takes: Takes) -> bool:
    """Tells whether the target takes all of the nodes, or at least all of the sums of products."""
    heavy = [node for node in nodes if isinstance(node.op, Weighted | MatMul)]
    return all(map(takes, heavy or nodes))


def _only_if_taken(candidate: Rule, takes: Takes) -> Rule:
    def guarded(b: Rewriter, node: Node[Op]) -> Replacement:
        trial = _attempt(candidate, node, _FOLDING)
        return _adopt(b, trial) if trial and all(map(takes, trial.nodes)) else None

    return Rule(candidate.kinds, guarded)


def _attempt(candidate: Rule, node: Node[Op], further: Sequence[Rule]) -> Graph | None:
    """Builds the nodes that would replace this one in a separate graph, or returns None."""
    aside = Rewriter(further)
    aside.origin = node.origin
    results = candidate.apply(aside, node)
    if results is None:
        return None
    return aside.finish(node.inputs, [results] if isinstance(results, Value) else results)


def _adopt(b: Rewriter, trial: Graph) -> Replacement:
    b.nodes += trial.nodes
    return trial.outputs
