"""Runs a partitioned model: the accelerator's regions and the CPU's, in turn.

The CPU's regions run as this machine's C, whatever CPU they are exported for. The interpreter
passes tensors between the regions, and updates the state.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from tinsmith.backends import c
from tinsmith.backends.accelerator import Accelerator, CompiledRegion
from tinsmith.backends.c.executable import CExecutable
from tinsmith.backends.interface import (
    DEFAULT_EXPORT,
    ExportedEntry,
    ExportOptions,
    Footprint,
    LayerCost,
    Measurement,
    Partition,
)
from tinsmith.backends.offload.planning import OffloadPlan, region_of
from tinsmith.errors import BudgetError
from tinsmith.ir import (
    Array,
    Builder,
    Graph,
    Interpreter,
    Node,
    Op,
    Origin,
    Tensor,
    Value,
    rewrite,
    rule,
)
from tinsmith.ir.signature import Signature
from tinsmith.ops.nested import Nested, Region
from tinsmith.passes.partition import is_conversion
from tinsmith.targets import host
from tinsmith.targets.cpu import CpuTarget

PlannedEntry: TypeAlias = tuple[OffloadPlan, ExportedEntry]
_Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


class Packaging(ABC):
    """How the regions of a model's entry points share memory on the device, and are exported."""

    def __init__(
        self, plans: Sequence[OffloadPlan], accelerator: Accelerator, threads: int
    ) -> None:
        self.plans, self.accelerator, self.threads = plans, accelerator, threads
        self._built: dict[tuple[Node[Op], CpuTarget], CExecutable] = {}

    @abstractmethod
    def footprint(self, plan: OffloadPlan) -> Footprint:
        """Returns one entry point's figures. Its RAM and weights are those of the whole model."""

    @abstractmethod
    def within(self, max_ram_bytes: int) -> "Packaging":
        """Returns the model in this much RAM, or raises `BudgetError`."""

    @abstractmethod
    def export(
        self, entries: Sequence[PlannedEntry], name: str, options: ExportOptions
    ) -> dict[str, bytes]:
        """Returns the files of a flat folder, by name."""

    def executable(self, plan: OffloadPlan, state: "SharedState") -> "OffloadedExecutable":
        return OffloadedExecutable(plan, self, state)

    def cpu_region(self, node: Node[Op], cpu: CpuTarget) -> CExecutable:
        """Returns a region of the CPU as a program of its own, which is built only once."""
        if (node, cpu) not in self._built:
            self._built[node, cpu] = c.compile_graph(region_of(node).body, cpu, self.threads)
        return self._built[node, cpu]


@dataclass
class SharedState:
    """The state of a model, which its entry points take turns to replace."""

    arrays: list[Array]


@dataclass(frozen=True)
class _RegionCall(Nested):
    """A region whose meaning is its compiled form, so that the interpreter can run it."""

    run: _Runner

    def evaluate(self, *tensors: Tensor) -> tuple[Array, ...]:
        return tuple(self.run([tensor.data for tensor in tensors]))


class OffloadedExecutable:
    """The `Executable` of one entry point of a partitioned model."""

    def __init__(self, plan: OffloadPlan, packaging: Packaging, state: SharedState) -> None:
        self.tolerance_db = plan.tolerance_db
        self.plan, self._packaging, self._state = plan, packaging, state

    @cached_property
    def footprint(self) -> Footprint:
        return self._packaging.footprint(self.plan)

    @property
    def partitions(self) -> tuple[Partition, ...]:
        """All regions but those that only convert integers at a boundary."""
        return tuple(
            _partition(region_of(node))
            for node in self.plan.graph.nodes
            if node in self.plan.compiled or not all(map(is_conversion, region_of(node).body.nodes))
        )

    @property
    def runs_on(self) -> str | None:
        places = [region.runs_on for region in self._running.values()]
        if None in places:
            return None
        return ", and ".join(dict.fromkeys(map(str, places))) or "nothing: no output is computed"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._interpreter.state = self._state.arrays
        outputs = self._interpreter.run(self._encoded(inputs))
        self._state.arrays = self._interpreter.state
        return outputs

    def reset(self) -> None:
        self._state.arrays = [state.initial for state in self.plan.graph.states]

    @property
    def state(self) -> list[Array]:
        return [array.copy() for array in self._state.arrays]

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        self._state.arrays = [array.copy() for array in arrays]

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        parts: list[Measurement] = []

        def measuring(region: CompiledRegion) -> _Runner:
            def run(arrays: Sequence[Array]) -> list[Array]:
                parts.append(region.measure(arrays))
                return region.run(arrays)

            return run

        interpreter = Interpreter(self._calling(measuring))
        interpreter.state = self._state.arrays
        interpreter.run(self._encoded(inputs))
        seconds = [part.seconds for part in parts if part.seconds is not None]
        return Measurement(
            sum(seconds) if len(seconds) == len(parts) else None,
            total(part.instructions for part in parts),
            layers=layers_of(self.plan, parts),
        )

    def export(
        self,
        name: str,
        sample: Sequence[Array] | None = None,
        signature: Signature | None = None,
        options: ExportOptions = DEFAULT_EXPORT,
    ) -> Mapping[str, bytes]:
        return self.export_together([ExportedEntry("", self, signature, sample)], name, options)

    def export_together(
        self, entries: Sequence[ExportedEntry], name: str, options: ExportOptions
    ) -> Mapping[str, bytes]:
        planned = []
        for entry in entries:
            assert isinstance(entry.executable, OffloadedExecutable)
            planned.append((entry.executable.plan, entry))
        return self._packaging.export(planned, name, options)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._calling(lambda region: region.run))

    @cached_property
    def _running(self) -> Mapping[Node[Op], CompiledRegion]:
        cpu = self._packaging.accelerator.cpu
        cpu = cpu if host.can_run(cpu) else host.best_target()
        return {
            node: self.plan.compiled.get(node) or self._packaging.cpu_region(node, cpu)
            for node in self.plan.graph.nodes
        }

    def _calling(self, runner: Callable[[CompiledRegion], _Runner]) -> Graph:
        """Returns the plan's graph, with each region replaced by a call of what `runner` gives."""
        regions = {region_of(node).body: region for node, region in self._running.items()}

        @rule(Region)
        def call(b: Builder, node: Node[Region]) -> Sequence[Value]:
            body = node.op.body
            return b.add_multiple(_RegionCall(body, runner(regions[body])), *node.inputs)

        return rewrite(self.plan.graph, [call])

    def _encoded(self, inputs: Sequence[Array]) -> list[Array]:
        pairs = zip(self.plan.graph.inputs, inputs, strict=True)
        return [
            value.type.encode(x) if x.dtype.kind == "f" else np.asarray(x) for value, x in pairs
        ]


def executables_of(packaging: Packaging) -> list[OffloadedExecutable]:
    """Returns an executable for each entry point. They share one state."""
    shared = SharedState([state.initial for state in packaging.plans[0].graph.states])
    return [packaging.executable(plan, shared) for plan in packaging.plans]


def over_budget(needed: int, limit: int, peak: Origin) -> BudgetError:
    return BudgetError(
        f"The model needs {needed:,} bytes of RAM, and max_ram_bytes is {limit:,}.\n"
        f"  The peak is in {peak}\n"
        "  Make the tensors of that layer smaller, or raise the limit."
    )


def layers_of(plan: OffloadPlan, parts: Sequence[Footprint | Measurement]) -> tuple[LayerCost, ...]:
    """Joins the layers of all regions. A region that lists none gets one for each of its nodes."""
    layers: list[LayerCost] = []
    for part, node in zip(parts, plan.graph.nodes, strict=True):
        nodes = region_of(node).body.nodes
        layers += part.layers or [LayerCost(inner.origin, (inner.op.name,)) for inner in nodes]
    return tuple(layers)


def estimated_cycles(plan: OffloadPlan) -> int | None:
    """Returns the vendor's estimate for the accelerator's regions, if it gives one."""
    return total(region.footprint.estimated_cycles for region in plan.compiled.values()) or None


def total(figures: Iterable[int | None]) -> int | None:
    """Returns the sum, if every figure is known."""
    listed = list(figures)
    return None if None in listed else sum(filter(None, listed))


def _partition(region: Region) -> Partition:
    nodes = region.body.nodes
    origins = tuple(dict.fromkeys(node.origin for node in nodes))
    return Partition(region.target, tuple(node.op.name for node in nodes), region.reason, origins)
