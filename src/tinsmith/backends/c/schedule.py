"""Turns a lowered graph into a list of kernel calls.

Reshapes, slices and transposes become views and need no kernel. Every other node goes to the
selectors, and an elementwise node that none takes becomes a map.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from tinsmith.backends.c.epilogue import TRANSLATED, Translator
from tinsmith.backends.c.layer import Layer, Selector
from tinsmith.backends.c.tensors import ValueViews, anything, dense, dense_rows, fresh, parts
from tinsmith.ir import DType, Graph, Node, Op, Origin, Value
from tinsmith.kernels.expression import Literal
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.view import View
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, replace_extent
from tinsmith.ops.nested import lead_node, members
from tinsmith.ops.quantized.primitives import Reinterpret, Table

_MOVEMENT = (Reshape, Transpose, Broadcast, Slice, Concat, Pad)


@dataclass(frozen=True)
class Step:
    """One kernel call. The steps of one layer are consecutive, and share its `layer`."""

    kernel: Kernel
    layer: "LayerName"


@dataclass(frozen=True, eq=False)
class LayerName:
    origin: Origin
    ops: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...] = ()
    """The shapes of its operands and its results."""
    members: tuple["LayerName", ...] = ()
    """The layers that it stands for, if it is a chain."""

    @property
    def description(self) -> str:
        """A line for a comment in the generated C."""
        origin = replace(self.origin, file=PurePath(self.origin.file).name)
        return f"{', '.join(self.ops)} in {origin}"

    @property
    def likeness(self) -> str:
        """A text that is equal for layers that do the same work."""
        return f"{self.ops} {self.shapes}"


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    states: tuple[View, ...]
    updates: tuple[View, ...]
    results: Mapping[LayerName, Sequence[tuple[Value, View]]] = field(default_factory=dict)
    """This says where each layer's results lie, just after it has run."""


def takes(node: Node[Op], selectors: Sequence[Selector]) -> bool:
    """Says whether the back end has a kernel for a node, or needs none."""
    if isinstance(node.op, _MOVEMENT) or not any(value.type.size for value in node.outputs):
        return True
    if isinstance(node.op, TRANSLATED):
        return not isinstance(node.op, Table) or node.inputs[1].data is not None
    return any(selector.takes(node) for selector in selectors)


def width(node: Node[Op], machine: Machine) -> int:
    """Returns how many elements the node works on at once, since only equal widths are fused."""
    lanes = machine.lanes.count
    if lanes == 1 or not isinstance(node.op, Elementwise):
        return 1 if node.output.dtype in (DType.INT64, DType.FLOAT64) else lanes
    if isinstance(node.op, Table) and node.output.dtype is DType.INT8:
        return 4 * lanes
    shape = node.output.shape

    def fetch(value: Value) -> View:
        return (fresh(value) if value.data is None else View.constant(value.data)).broadcast(shape)

    return machine.lanes_for(Translator(fetch, shape).translate([node])).count


def schedule(graph: Graph, machine: Machine, selectors: Sequence[Selector]) -> Schedule:
    steps: list[Step] = []
    name = LayerName(Origin(), ())
    tensors = ValueViews(graph, machine, lambda kernel: steps.append(Step(kernel, name)))
    results = {}
    for node in graph.nodes:
        shapes = tuple(value.shape for value in (*node.inputs, *node.outputs))
        name = LayerName(node.origin, tuple(map(_label, members(node))), shapes)
        machine.choices.layer = name.likeness
        steps += [Step(kernel, name) for kernel in _kernels(node, tensors, selectors)]
        used = (value for value in node.outputs if graph.users[value] or value in graph.results)
        results[name] = [(value, tensors.read(value)) for value in used]
    name = LayerName(Origin(), ("Output",))
    states = tuple(tensors.read(state.value) for state in graph.states)
    kept = {view.storage for view in states}

    def in_arena(value: Value) -> View:
        """Returns a dense view that is in no state, since states are about to be overwritten."""
        view = tensors.read(value, anything if value.data is not None else dense)
        is_ready = view.storage.data is None and view.storage not in kept
        return view if is_ready else tensors.copied(view)

    outputs = tuple(map(in_arena, graph.outputs))
    updates = tuple(
        view if state.update is state.value else in_arena(state.update)
        for state, view in zip(graph.states, states, strict=True)
    )
    inputs = tuple(map(tensors.read, graph.inputs))
    return Schedule(tuple(steps), inputs, outputs, states, updates, results)


def schedule_alone(
    graph: Graph,
    machine: Machine,
    selectors: Sequence[Selector],
    inputs: Sequence[View],
    output: View,
) -> list[Kernel] | None:
    """Returns the kernels of a graph of one node, or None if they will not use these views."""
    (node,) = graph.nodes
    kernels: list[Kernel] = []
    tensors = ValueViews(graph, machine, kernels.append)
    for value, view in zip(graph.inputs, inputs, strict=True):
        tensors.bind(value, view)
    tensors.offer_home(node.output, output)
    kernels.extend(_kernels(node, tensors, selectors))
    used = [tensors.read(value) for value in (*graph.inputs, node.output)]
    return kernels if used == [*inputs, output] else None


def _label(node: Node[Op]) -> str:
    """Returns the operator's name or, where it has one, its function's."""
    function = getattr(node.op, "function", None)
    return node.op.name if function is None else str(function.value).title().replace("_", "")


def _kernels(
    node: Node[Op], tensors: ValueViews, selectors: Sequence[Selector]
) -> Sequence[Kernel]:
    if not any(value.type.size for value in node.outputs):
        for value in node.outputs:
            tensors.bind(value, fresh(value))
        return ()
    if isinstance(node.op, _MOVEMENT):
        return _move(node, tensors)
    if isinstance(node.op, Reinterpret):
        tensors.bind(node.output, tensors.read(node.inputs[0]))
        return ()
    layer = Layer(node, lead_node(node), tensors)
    for selector in selectors:
        if selector.takes(layer.node) and (kernels := selector.select(layer)) is not None:
            return kernels
    expression = layer.translator().translate(layer.followers)
    return [elementwise(tensors.machine, layer.output(0, dense_rows), expression, layer.region)]


def _move(node: Node[Op], tensors: ValueViews) -> Sequence[Kernel]:
    op, x = node.op, node.inputs[0]
    match op:
        case Reshape():
            view = tensors.read(x, lambda view: view.reshaped(op.shape) is not None)
            reshaped = view.reshaped(op.shape)
            assert reshaped is not None
            tensors.bind(node.output, reshaped)
        case Transpose():
            tensors.bind(node.output, tensors.read(x).transposed(op.permutation))
        case Broadcast():
            tensors.bind(node.output, tensors.read(x).broadcast(op.shape))
        case Slice():
            tensors.bind(node.output, tensors.read(x).sliced(op.start, op.shape, op.step))
        case _:
            whole = tensors.write(node.output, anything)
            for value, part in zip(node.inputs, parts(node, whole), strict=True):
                tensors.copy(tensors.read(value), part, tensors.needed(value))
            if isinstance(op, Pad):
                fill = Literal(whole.element, op.value)
                return [elementwise(tensors.machine, side, fill) for side in _borders(whole, op)]
    return ()


def _borders(whole: View, pad: Pad) -> list[View]:
    """Returns the parts of a padded tensor that hold the padding."""
    sides = []
    for axis, (before, after) in enumerate(pad.padding):
        extent = whole.shape[axis]
        low, inside, high = (
            whole.sliced(
                replace_extent((0,) * whole.rank, axis, start),
                replace_extent(whole.shape, axis, stop - start),
            )
            for start, stop in itertools.pairwise((0, before, extent - after, extent))
        )
        sides += [side for side in (low, high) if side.size]
        whole = inside
    return sides
