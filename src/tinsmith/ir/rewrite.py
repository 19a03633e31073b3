"""Runs rewrite rules over a graph until none of them fires.

A rule looks at one node, and may build other nodes that compute the same values. Every pass that
simplifies or lowers a graph is a list of such rules, and this is the one driver for all of them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tinsmith.ir.builder import Builder
from tinsmith.ir.graph import Graph, Node, Op, Value
from tinsmith.ir.verifier import InvalidGraphError, verify

Replacement: TypeAlias = Value | Sequence[Value] | None
RuleFunction: TypeAlias = Callable[["Rewriter", Node[Any]], Replacement]

_MOST_SWEEPS = 64


@dataclass(frozen=True)
class Rule:
    """A function on nodes of some kinds. It returns values for the node's results, or None."""

    kinds: tuple[type[Op], ...]
    apply: RuleFunction


def rule(*kinds: type[Op]) -> Callable[[RuleFunction], Rule]:
    """Makes a function a rule for nodes of these kinds."""
    return lambda function: Rule(kinds, function)


class Rewriter(Builder):
    """A builder that offers each node to the rules, those that rules add included.

    So a rule sees producers that are already rewritten, and one sweep does nearly all the work.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        super().__init__()
        self.last_fired: Rule | None = None
        self._rules = rules
        self._uses: Counter[Value] = Counter()

    def has_one_use(self, value: Value) -> bool:
        """Tells whether only the node at hand reads this value. If unsure, it says no for now."""
        return self._uses[value] == 1

    def append(self, node: Node[Op]) -> tuple[Value, ...]:
        outer_origin = self.origin
        try:
            for candidate in self._rules:
                if isinstance(node.op, candidate.kinds):
                    self.origin = node.origin
                    if (replacement := candidate.apply(self, node)) is not None:
                        self.last_fired = candidate
                        return _checked(candidate, node, replacement)
        finally:
            self.origin = outer_origin
        return super().append(node)

    def sweep(self, graph: Graph) -> Graph:
        """Offers each node of the graph to the rules once. A node that nothing touches is kept."""
        uses = Counter(value for node in graph.nodes for value in node.inputs)
        uses.update(graph.results)
        self._uses.update(uses)

        def offer(_: Builder, node: Node[Op], operands: list[Value]) -> tuple[Value, ...]:
            is_same = tuple(operands) == node.inputs
            results = self.append(node if is_same else Node(node.op, operands, node.origin))
            for old, value in zip(node.outputs, results, strict=True):
                if value is not old:
                    self._uses[value] += uses[old]
            return results

        new: dict[Value, Value] = {}
        self.copy(graph.nodes, new, offer)
        return self.finish_like(graph, new)


def rewrite(graph: Graph, rules: Iterable[Rule]) -> Graph:
    """Applies the rules until none fires. For each node, the first rule that fires wins."""
    ordered = tuple(rules)
    for _ in range(_MOST_SWEEPS):
        rewriter = Rewriter(ordered)
        graph = rewriter.sweep(graph)
        if rewriter.last_fired is None:
            verify(graph)
            return graph
        culprit = rewriter.last_fired
    raise InvalidGraphError(f"the rule {culprit.apply.__name__} never stops firing")


def _checked(
    fired: Rule, node: Node[Op], replacement: Value | Sequence[Value]
) -> tuple[Value, ...]:
    values = (replacement,) if isinstance(replacement, Value) else tuple(replacement)
    if [value.type for value in values] != [value.type for value in node.outputs]:
        raise InvalidGraphError(
            f"the rule {fired.apply.__name__} turned {node.outputs} of {node} into {values}"
        )
    return values
