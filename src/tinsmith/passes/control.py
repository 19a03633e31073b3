"""Rewrites loops and conditionals: moves constants into their bodies, and flattens branches."""

from collections.abc import Callable, Sequence

from tinsmith.ir import Builder, Graph, Node, Op, Replacement, Rewriter, Value, rebuilt, rule
from tinsmith.ops import compose as c
from tinsmith.ops.control import ControlFlow, If, WhileLoop, all_nodes
from tinsmith.ops.detection import RoiAlign
from tinsmith.passes.ranges import IntegerRanges


def change_bodies(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """Applies `change` to the body of each loop and conditional.

    Captured values that have become constants move into the bodies first, so that a weight which
    is computed outside a loop can be packed for the kernels inside it.
    """

    def changed(b: Builder, node: Node[Op], operands: list[Value]) -> Sequence[Value] | None:
        op = node.op
        if not isinstance(op, ControlFlow):
            return None
        first = len(operands) - (len(op.body.inputs) - op.first_captured)
        captured = operands[first:]

        def with_constants(body: Graph) -> Graph:
            own, inner = body.inputs[: op.first_captured], Builder()
            pairs = zip(captured, body.inputs[op.first_captured :], strict=True)
            given = [inside if outside.data is None else outside for outside, inside in pairs]
            inputs = [*own, *(value for value in given if value.data is None)]
            return change(inner.finish(inputs, inner.inline(body, *own, *given)))

        variables = (value for value in captured if value.data is None)
        return b.add_multiple(op.with_bodies(with_constants), *operands[:first], *variables)

    has_bodies = any(isinstance(node.op, ControlFlow) for node in graph.nodes)
    return rebuilt(graph, changed)[0] if has_bodies else graph


@rule(If)
def take_known_branch(b: Rewriter, node: Node[If]) -> Replacement:
    """If(a constant, f, g) -> f or g."""
    condition, *captured = node.inputs
    if condition.data is None:
        return None
    return b.inline(node.op.body if condition.data else node.op.otherwise, *captured)


@rule(If)
def run_both_branches(b: Rewriter, node: Node[If]) -> Replacement:
    """If(condition, f, g) -> Select(condition, f, g), which can be quantized and offloaded.

    A branch that could fail or never end, on the inputs that its condition keeps from it, stays.
    """
    (condition, *captured), ranges = node.inputs, IntegerRanges()
    inside = (inner for body in node.op.bodies for inner in all_nodes(body))
    if any(isinstance(n.op, WhileLoop | RoiAlign) or ranges.may_fail(n) for n in inside):
        return None
    results = [b.inline(body, *captured) for body in node.op.bodies]
    return [c.select(b, condition, *pair) for pair in zip(*results, strict=True)]
