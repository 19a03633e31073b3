"""Generates a layer's kernels for bands of rows, with the generators that it has on its own.

The work items of some kernels, such as a depthwise layer's, form bands already. Any other layer is
generated as a layer of one band, on slices of its operands, and again for each band that has other
padding or fewer rows.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tinsmith.backends.c.depth_first.stages import ChainStage
from tinsmith.backends.c.layer import Selector
from tinsmith.backends.c.schedule import schedule_alone
from tinsmith.ir import Builder, Graph, Value
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import Storage, View
from tinsmith.ops.nested import Fused, members
from tinsmith.passes.strips.rows import op_for_rows


@dataclass(frozen=True)
class BandKernels:
    """The kernels of some neighbouring bands."""

    bands: range
    kernels: Sequence[Kernel]
    tensors: Mapping[Storage, Value] = field(default_factory=dict)
    """For each storage that stands for one band of a tensor, that tensor."""


def band_kernels(
    stage: ChainStage, views: Mapping[Value, View], machine: Machine, selectors: Sequence[Selector]
) -> list[BandKernels] | None:
    """Returns None if a band would be computed by another method, which could change its bits."""
    machine.choices.layer = stage.name.likeness
    if stage.is_rolling:
        inputs = [views[value] for value in stage.inputs]
        graph = _graph(stage, inputs, None)
        kernels = schedule_alone(graph, machine, selectors, inputs, views[stage.node.output]) or []
        is_alike = list(map(_outline, kernels)) == list(map(_outline, stage.kernels))
        return [BandKernels(range(stage.bands), kernels)] if is_alike else None

    def shape(band: int) -> tuple[int, int, int]:
        """The rows of a band, and those of padding before and after its input."""
        rows = stage.rows_of(stage.node.output, band)
        if stage.windowed is None:
            return len(rows), 0, 0
        reach = stage.reach(rows)
        return len(rows), max(-reach.start, 0), max(reach.stop - stage.windowed.shape[1], 0)

    found = []
    for _, alike in itertools.groupby(range(stage.bands), shape):
        bands = list(alike)
        alone = replace(machine, threads=1)
        if not (own := _sliced(stage, range(bands[0], bands[-1] + 1), views, alone, selectors)):
            return None
        found.append(own)
    return found


def _sliced(
    stage: ChainStage,
    bands: range,
    views: Mapping[Value, View],
    machine: Machine,
    selectors: Sequence[Selector],
) -> BandKernels | None:
    rows = stage.rows_of(stage.node.output, bands[0])

    def stand_in(value: Value) -> View:
        whole = views[value]
        shape = (1, len(stage.rows_of(value, bands[0])), *whole.shape[2:])
        size = 1 + sum((n - 1) * stride for n, stride in zip(shape, whole.strides, strict=True))
        return View(Storage(size * whole.element.size), whole.element, shape, whole.strides)

    *inputs, output = stand_ins = list(map(stand_in, stage.views))
    tensors = {view.storage: value for view, value in zip(stand_ins, stage.views, strict=True)}
    kernels = schedule_alone(_graph(stage, inputs, rows), machine, selectors, inputs, output)
    if not kernels or _method(kernels) != _method(stage.kernels):
        return None
    return BandKernels(bands, kernels, tensors)


def _outline(kernel: Kernel) -> tuple[str, int | None, int]:
    return kernel.kind, kernel.work, kernel.band_rows


def _method(kernels: Sequence[Kernel]) -> list[str]:
    return [kernel.kind for kernel in kernels if kernel.kind != "pad"]


def _graph(stage: ChainStage, inputs: Sequence[View], rows: range | None) -> Graph:
    """Returns the layer as a graph of one node, for these rows of its result or for all."""
    node, b = stage.node, Builder()
    operands = node.op.body.inputs if isinstance(node.op, Fused) else stage.inputs
    pairs = zip(operands, inputs, strict=True)
    new = {value: Value(value.type.with_shape(view.shape)) for value, view in pairs}
    sources = list(new.values())
    for member in members(node):
        op = member.op if rows is None else op_for_rows(member, rows)
        new[member.output] = b.add(op, *(new.get(value, value) for value in member.inputs))
    body = b.finish(sources, [new[members(node)[-1].output]])
    if not isinstance(node.op, Fused):
        return body
    b, sources = Builder(), [Value(value.type) for value in sources]
    return b.finish(sources, [b.add(Fused(body), *sources)])
