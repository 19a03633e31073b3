"""Implements the targets `pto` and `linx`, whose regions run on the tile simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from tinsmith.backends.accelerator import Accelerator, CompiledRegion
from tinsmith.backends.interface import Footprint, LayerCost, Measurement
from tinsmith.backends.pto.dialect import TileDialect
from tinsmith.backends.pto.emitter import ASCEND
from tinsmith.backends.pto.export import export
from tinsmith.backends.pto.linx import LINX, LinxError
from tinsmith.backends.pto.schedule import node_launches, schedule
from tinsmith.backends.pto.selection import NoKernelError, select, stored
from tinsmith.errors import UnsupportedError
from tinsmith.ir import Array, Graph, Node, Op, Value
from tinsmith.ops.custom import Custom

_PRECISIONS = ("float16", "float32")


@dataclass(frozen=True)
class Pto(Accelerator):
    """Takes the nodes that the library of tile kernels can compute."""

    DIALECT: ClassVar[TileDialect] = ASCEND

    def check(self, graphs: Sequence[Graph], precision: str) -> None:
        if precision not in _PRECISIONS:
            raise UnsupportedError(
                f"{self.name} does not take the precision {precision}.\n"
                f"  Use {' or '.join(_PRECISIONS)}."
            )

    def refusal(self, node: Node[Op]) -> str | None:
        try:
            if not isinstance(node.op, Custom):
                select(node)
        except NoKernelError as reason:
            return f"{self.name} {reason}"
        return None

    def compile(self, region: Graph) -> CompiledRegion:
        return _Region(region, self.DIALECT)


@dataclass(frozen=True)
class Linx(Pto):
    """Takes those of the same nodes whose kernels the Linx dialect can express."""

    DIALECT: ClassVar[TileDialect] = LINX

    def refusal(self, node: Node[Op]) -> str | None:
        if reason := super().refusal(node):
            return reason
        try:
            list(node_launches(node, node.inputs, self.DIALECT))
        except LinxError as error:
            return error.reason
        return None


class _Region:
    runs_on = "Tinsmith's tile simulator"

    def __init__(self, graph: Graph, dialect: TileDialect) -> None:
        self._graph, self._dialect, self._schedule = graph, dialect, schedule(graph, dialect)

    @property
    def footprint(self) -> Footprint:
        plan = self._schedule
        moved = sum(step.launch.counts.bytes_moved for step in plan.steps)
        return Footprint(
            plan.placement.size,
            plan.weight_bytes,
            arena_lower_bound=plan.placement.lower_bound,
            notes=(f"{len(plan.steps)} tile kernels move {moved:,} bytes to and from the chip.",),
        )

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        plan = self._schedule
        arrays = dict(zip(plan.inputs, inputs, strict=True))
        last_steps = {value: step for step in plan.steps for value in step.inputs}

        def read(value: Value) -> Array:
            array = arrays[value] if value.data is None else value.data
            return array.astype(stored(value.dtype).numpy, copy=False)

        for step in plan.steps:
            arrays.update(
                zip(step.outputs, step.launch.run([*map(read, step.inputs)]), strict=True)
            )
            for value in step.inputs:
                if last_steps[value] is step and value not in plan.outputs:
                    arrays.pop(value, None)
        results = zip(plan.outputs, self._graph.outputs, strict=True)
        return [read(at).reshape(value.shape).astype(value.dtype.numpy) for at, value in results]

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Counts each node's tile instructions, whose number does not depend on the data."""
        counts = dict.fromkeys(self._graph.nodes, 0)
        for step in self._schedule.steps:
            counts[step.node] += step.launch.counts.instructions
        layers = (LayerCost(n.origin, (n.op.name,), instructions=c) for n, c in counts.items())
        return Measurement(instructions=sum(counts.values()), layers=tuple(layers))

    def export(self, name: str) -> Mapping[str, bytes]:
        return export(name, self._schedule, self._dialect)
