"""The one driver that runs rewrite rules to a fixed point."""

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
    """Gives values of the same types to stand for a node's results, or None to leave it."""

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
        """Whether only the node at hand reads this value. In doubt no: the next sweep knows."""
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
        uses = Counter(value for node in graph.nodes for value in node.inputs)
        uses.update(graph.results)
        self._uses.update(uses)
        new: dict[Value, Value] = {}
        for node in graph.nodes:
            current = node
            if any(value in new for value in node.inputs):
                current = Node(node.op, [new.get(v, v) for v in node.inputs], node.origin)
            for old, value in zip(node.outputs, self.append(current), strict=True):
                if value is not old:
                    new[old] = value
                    self._uses[value] += uses[old]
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
