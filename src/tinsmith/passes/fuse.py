"""Groups elementwise operators so that each group becomes one kernel.

A group may also take in the one operator that feeds it, its anchor, such as a convolution. The
group is then that operator's epilogue, and the values between them are never stored. Or it may end
in a reduction, which then computes its operand as it reads it.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from tinsmith.ir import (
    Builder,
    Graph,
    Node,
    Op,
    Rewriter,
    Shape,
    Value,
    constant,
    rule,
    subgraph,
    verify,
)
from tinsmith.ops.elementwise import BinaryFunction, Elementwise
from tinsmith.ops.nested import Fused
from tinsmith.ops.quantized.dynamic import DynamicLinear
from tinsmith.passes.matching import either_way

# These bound a kernel's arguments and temporaries, and so its stack frame.
_MOST_NODES = 24
_MOST_OPERANDS = 6


@dataclass(eq=False)
class _Group:
    """The nodes that will become one kernel. `root` computes its result."""

    root: Node[Op]
    kind: Hashable
    nodes: list[Node[Op]] = field(default_factory=list)
    operands: set[Value] = field(default_factory=set)
    anchors: list[Node[Op]] = field(default_factory=list)
    """Those of which one may still join: the operands of the first member to read any."""

    @property
    def shape(self) -> Shape:
        is_reduction = not isinstance(self.root.op, Elementwise)
        return (self.root.inputs[0] if is_reduction else self.root.output).shape

    def admits(self, anchor: Node[Op]) -> bool:
        return anchor in self.anchors

    def has_room(self, node: Node[Op], anchors: list[Node[Op]]) -> bool:
        """Tells whether the node may join. It may not if it could be another anchor's epilogue."""
        is_elsewhere = anchors and self.anchors and not any(map(self.admits, anchors))
        is_full = len(self.nodes) == _MOST_NODES or len(self._with(node)) > _MOST_OPERANDS
        return not is_elsewhere and not is_full

    def add(self, node: Node[Op], anchors: list[Node[Op]]) -> None:
        self.nodes.append(node)
        self.operands = self._with(node)
        self.anchors = self.anchors or anchors

    def _with(self, node: Node[Op]) -> set[Value]:
        tensors = {value for value in node.inputs if value.data is None or value.type.size > 1}
        return (self.operands - {node.output}) | tensors


@rule(DynamicLinear)
def absorb_gains(b: Rewriter, node: Node[DynamicLinear]) -> Value | None:
    """Multiplies by a constant row while quantizing, where that could be no layer's epilogue.

    Before: `DynamicLinear(Mul(x, gains), w, bias)`. After: `DynamicLinear(x, w, bias, gains)`.
    """
    scaled, *parameters = node.inputs
    for x, gains in either_way(scaled, BinaryFunction.MUL) if len(parameters) == 2 else ():
        is_row = gains.type.size == gains.shape[-1] == x.shape[-1] and x.shape == scaled.shape
        if is_row and gains.data is not None and b.has_one_use(scaled) and not b.has_one_use(x):
            return b.add(node.op, x, *parameters, constant(gains.data.ravel()))
    return None


def fuse(
    graph: Graph,
    is_anchor: Callable[[Node[Op]], bool],
    kind: Callable[[Node[Op]], Hashable],
    has_prologue: Callable[[Node[Op]], bool] = lambda node: False,
) -> Graph:
    """Replaces each group by a `Fused` node. Only nodes of one `kind` join.

    Before: `y = Conv(x); z = Binary(y, skip); Clamp(z)`. After: `Fused(x, skip)`.

    A node joins its users if they are all in one group that has its shape, so nothing is computed
    twice and a group has one result.
    """
    groups: dict[Node[Op], _Group] = {}
    results = set(graph.results)

    def home(node: Node[Op]) -> _Group | None:
        homes = {groups.get(user) for user in graph.users[node.output]}
        group = homes.pop() if len(homes) == 1 and node.output not in results else None
        is_alike = group and (group.kind, group.shape) == (kind(node), node.output.shape)
        return group if is_alike else None

    for node in reversed(graph.nodes):
        if isinstance(node.op, Elementwise):
            producers = (value.producer for value in node.inputs if value not in results)
            anchors = [
                p for p in producers if p and is_anchor(p) and p.output.shape == node.output.shape
            ]
            group = home(node)
            if group and not isinstance(group.root.op, Elementwise):
                # An anchor that could have this node as its epilogue is the better place for it.
                is_wanted = any(set(graph.users[p.output]) == {node} for p in anchors)
                group, anchors = (None, anchors) if is_wanted else (group, [])
            if group is None or not group.has_room(node, anchors):
                group = _Group(node, kind(node))
            group.add(node, anchors)
            groups[node] = group
        elif has_prologue(node):
            groups[node] = _Group(node, kind(node), [node], set(node.inputs))
        elif is_anchor(node) and (group := home(node)) and group.admits(node):
            group.nodes.append(node)
            group.anchors = [node]
    return _with_fused_nodes(
        graph, [group for group in dict.fromkeys(groups.values()) if group.nodes[1:]]
    )


def _with_fused_nodes(graph: Graph, groups: list[_Group]) -> Graph:
    by_root = {group.root: group for group in groups}
    inside = {node for group in groups for node in group.nodes}

    def grouped(b: Builder, node: Node[Op], operands: list[Value]) -> Sequence[Value] | None:
        if node not in by_root:
            return None
        members = by_root[node].nodes[::-1]
        taken, body = subgraph(members, node.outputs)
        anchors = [member for member in members if not isinstance(member.op, Elementwise)]
        b.origin = (anchors or members)[0].origin
        return b.add_multiple(Fused(body), *(new.get(value, value) for value in taken))

    builder, new = Builder(), dict[Value, Value]()
    builder.copy((n for n in graph.nodes if n in by_root or n not in inside), new, grouped)
    fused = builder.finish_like(graph, new)
    verify(fused)
    return fused
