"""Finds the layers of a plan that can run a band of rows at a time. Rows are axis 1."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.schedule import LayerName
from tinsmith.backends.c.state import lifetimes
from tinsmith.ir import Node, Op, Value
from tinsmith.kernels.code import ceil_div, round_up
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.view import View
from tinsmith.ops.contraction import Weighted
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.movement import Concat
from tinsmith.ops.nested import Fused, lead_node, members
from tinsmith.passes.layers import Chain
from tinsmith.passes.needs import find_needs
from tinsmith.passes.strips.rows import has_rows, reach_of

_LEAST_PIXELS = 48
"""A band with fewer leaves too many of a product's register tiles ragged."""


@dataclass(frozen=True, eq=False)
class ChainStage:
    """A layer that can be part of a chain, with the views and kernels that it has on its own."""

    node: Node[Op]
    name: LayerName
    inputs: Mapping[Value, View]
    """Its operands that are not constants. One that is not elementwise reads the first."""
    output: View
    kernels: Sequence[Kernel]
    steps: range

    @property
    def is_rolling(self) -> bool:
        """Whether the work items of its own kernel are bands, so that it can take rolling views."""
        return len(self.kernels) == 1 and self.kernels[0].band_rows > 0

    @property
    def rows(self) -> int:
        return self.output.shape[1]

    @cached_property
    def height(self) -> int:
        """The rows of one band. If it can, it divides the layer's, so that all bands are alike."""
        least = ceil_div(_LEAST_PIXELS, math.prod(self.output.shape[2:-1]))
        shared_rows = len(self.reach(range(1))) - self.stride
        if self.is_rolling:  # Two rows of one call find what they share in the first cache.
            return round_up(max(least, 2), self.kernels[0].band_rows)
        least = max(least, ceil_div(2 * shared_rows, self.stride))
        even = (height for height in range(least, 2 * least + 1) if self.rows % height == 0)
        return next(even, min(least, self.rows))

    @property
    def bands(self) -> int:
        return ceil_div(self.rows, self.height)

    def reach(self, rows: range) -> range:
        """Returns the rows of the input, padding included, that these rows of the result read."""
        return reach_of(lead_node(self.node), rows)

    @property
    def stride(self) -> int:
        return self.reach(range(1, 2)).start - self.reach(range(1)).start

    @cached_property
    def windowed(self) -> Value | None:
        """The operand whose rows are not those of the result, if there is one."""
        is_aligned = self.reach(range(1, 3)) == range(1, 3)
        return None if is_aligned else next(iter(self.inputs))

    @property
    def cost(self) -> int:
        return sum(kernel.cost for kernel in self.kernels)

    @property
    def weight_bytes(self) -> int:
        storages = {argument.view.storage for k in self.kernels for argument in k.arguments}
        return sum(storage.size for storage in storages if storage.data is not None)

    @cached_property
    def views(self) -> Mapping[Value, View]:
        return {**self.inputs, self.node.output: self.output}

    def rows_of(self, value: Value, band: int) -> range:
        """Returns the rows of an operand or of the result that a band touches."""
        whole = range(band * self.height, (band + 1) * self.height)
        rows = whole[: self.rows - whole.start]
        if value is not self.windowed:
            return rows if value.shape[1] > 1 else range(1)
        reach = self.reach(whole if self.is_rolling else rows)
        return range(max(reach.start, 0), min(reach.stop, value.shape[1]))


def stages_of(plan: Plan) -> Iterator[ChainStage | None]:
    """Yields each layer that has kernels, in order, or None for one that can be in no chain."""
    graph, schedule = plan.graph, plan.views
    nodes = dict(zip(schedule.results, graph.nodes, strict=True))
    views = dict(zip(graph.sources, (*schedule.inputs, *schedule.states), strict=True))
    views.update(itertools.chain(*schedule.results.values()))
    spans, needs = lifetimes(schedule.steps), find_needs(graph)
    for name, group in itertools.groupby(enumerate(schedule.steps), lambda pair: pair[1].layer):
        numbers, steps = zip(*group, strict=True)
        node, kernels = nodes.get(name), [step.kernel for step in steps]
        if node is None or not _is_by_rows(node) or node.output not in views:
            yield None
            continue
        inputs = {value: views[value] for value in node.inputs if value.data is None}
        output, own = views[node.output], range(numbers[0], numbers[-1] + 1)
        written = {a.view.storage for kernel in kernels for a in kernel.arguments if a.is_written}
        # A dense copy of an operand may serve later layers too.
        is_private = all(spans[storage][1] in own for storage in written - {output.storage})
        is_forward = all(min(view.strides) >= 0 for view in (*inputs.values(), output))
        is_plain = not needs.partial_axes(node.output) and not any(map(_needs_all_rows, kernels))
        is_stage = inputs and is_private and is_forward and is_plain
        yield ChainStage(node, name, inputs, output, kernels, own) if is_stage else None


def _needs_all_rows(kernel: Kernel) -> bool:
    """Winograd's patches, and so its bits, would change with the rows that it is given."""
    return kernel.can_fail or (kernel.kind == "winograd" and not kernel.band_rows)


def _is_by_rows(node: Node[Op]) -> bool:
    """Says whether a band of the layer is the same layer, on bands of its computed operands."""
    first, *followers = members(node)
    if isinstance(first.op, Concat) or not has_rows(Chain(members(node))):
        return False
    if not all(isinstance(follower.op, Elementwise) for follower in followers):
        return False
    operands = [value for follower in followers for value in follower.inputs]
    if isinstance(first.op, Elementwise):
        operands += first.inputs
    else:
        x, *parameters = first.inputs
        inputs = node.op.body.inputs if isinstance(node.op, Fused) else node.inputs
        if x is not inputs[0] or x.data is not None or any(p.data is None for p in parameters):
            return False
        if x in operands and reach_of(first, range(1, 3)) != range(1, 3):
            return False
        if not isinstance(first.op, Weighted):
            operands += parameters
    # A constant of another rank, such as a table, has no rows.
    constants = (v for v in operands if v.data is not None and v.rank == first.output.rank)
    return all(value.shape[:2] == (1, 1) for value in constants)
