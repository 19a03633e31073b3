"""Runs an accelerator's regions and the CPU's in turn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinsmith.backends import c
from tinsmith.backends.accelerator import Accelerator, CompiledRegion, Options, region_name
from tinsmith.backends.interface import (
    DEFAULT_EXPORT,
    ExportOptions,
    Footprint,
    LayerCost,
    Measurement,
    Partition,
)
from tinsmith.backends.offload.manifest import manifest
from tinsmith.backends.offload.planning import Plan, region_of
from tinsmith.errors import BudgetError, InputError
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


@dataclass(frozen=True)
class _Call(Nested):
    """A region whose meaning is its compiled form, so that the interpreter does the rest."""

    run: Callable[[Sequence[Array]], list[Array]]

    def evaluate(self, *tensors: Tensor) -> tuple[Array, ...]:
        return tuple(self.run([tensor.data for tensor in tensors]))


class Offloaded:
    """An `Executable` whose regions are exported one by one, each with its own memory.

    The CPU's regions run as this machine's C, and are exported for the accelerator's own CPU.
    """

    def __init__(self, plan: Plan, accelerator: Accelerator, options: Options) -> None:
        self.tolerance_db = plan.tolerance_db
        self.plan, self._accelerator, self._options = plan, accelerator, options

    @property
    def partitions(self) -> tuple[Partition, ...]:
        """All regions but those that only convert integers at a boundary."""
        regions = map(region_of, self.plan.graph.nodes)
        return tuple(
            _partition(region)
            for region in regions
            if region.target == self._accelerator.name
            or not all(map(is_conversion, region.body.nodes))
        )

    @property
    def runs_on(self) -> str | None:
        places = [region.runs_on for region in self._running.values()]
        if None in places:
            return None
        return ", and ".join(dict.fromkeys(map(str, places))) or "nothing: no output is computed"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._interpreter.run(self._encoded(inputs))

    def reset(self) -> None:
        self._interpreter.reset()

    @property
    def state(self) -> list[Array]:
        return [array.copy() for array in self._interpreter.state]

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        self._interpreter.state = [array.copy() for array in arrays]

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        parts: list[Measurement] = []

        def measuring(region: CompiledRegion) -> Callable[[Sequence[Array]], list[Array]]:
            def run(arrays: Sequence[Array]) -> list[Array]:
                parts.append(region.measure(arrays))
                return region.run(arrays)

            return run

        interpreter = Interpreter(self._calling(measuring))
        interpreter.state = self._interpreter.state
        interpreter.run(self._encoded(inputs))
        layers = (
            part.layers or _unmeasured(node)
            for part, node in zip(parts, self.plan.graph.nodes, strict=True)
        )
        seconds = [part.seconds for part in parts if part.seconds is not None]
        return Measurement(
            sum(seconds) if len(seconds) == len(parts) else None,
            _total(part.instructions for part in parts),
            layers=tuple(layer for group in layers for layer in group),
        )

    @cached_property
    def footprint(self) -> Footprint:
        graph = self.plan.graph
        parts = [region.footprint for region in self._shipped.values()]
        on_cpu = [r.footprint for n, r in self._shipped.items() if n not in self.plan.compiled]
        stacks = [part.stack_bytes for part in on_cpu if part.stack_bytes is not None]
        state_bytes = sum(state.initial.nbytes for state in graph.states)
        layers = (p.layers or _unmeasured(node) for p, node in zip(parts, graph.nodes, strict=True))
        return Footprint(
            sum(part.arena_bytes for part in parts) + state_bytes,
            sum(part.weight_bytes for part in parts) + state_bytes,
            max(stacks, default=0) if len(stacks) == len(on_cpu) else None,
            _total(part.code_bytes for part in on_cpu),
            estimated_cycles=self._estimated_cycles(),
            layers=tuple(layer for group in layers for layer in group),
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        )

    def within(self, max_ram_bytes: int) -> "Offloaded":
        """The program in this much RAM, or else `BudgetError`."""
        if (needed := self.footprint.arena_bytes) > max_ram_bytes:
            largest = max(self._shipped, key=lambda node: self._shipped[node].footprint.arena_bytes)
            peak = max(region_of(largest).body.nodes, key=_bytes_touched)
            raise over_budget(needed, max_ram_bytes, peak.origin)
        return self

    def export(
        self,
        name: str,
        sample: Sequence[Array] | None = None,
        signature: Signature | None = None,
        options: ExportOptions = DEFAULT_EXPORT,
    ) -> Mapping[str, bytes]:
        if options != DEFAULT_EXPORT:
            raise InputError(
                f"{self._accelerator.name} exports each region with memory of its own, so it takes"
                " no separate state and no linker sections"
            )
        graph = self.plan.graph
        files = {**manifest(name, graph), **self._accelerator.glue(name, graph)}
        for index, region in enumerate(self._shipped.values()):
            files.update(region.export(region_name(name, index)))
        return files

    def _estimated_cycles(self) -> int | None:
        """Of the accelerator alone."""
        regions = self.plan.compiled.values()
        return _total(region.footprint.estimated_cycles for region in regions) or None

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._calling(lambda region: region.run))

    @cached_property
    def _shipped(self) -> Mapping[Node[Op], CompiledRegion]:
        cpu = self._accelerator.cpu
        return self._running if host.can_run(cpu) else self._regions(cpu)

    @cached_property
    def _running(self) -> Mapping[Node[Op], CompiledRegion]:
        cpu = self._accelerator.cpu
        return self._regions(cpu if host.can_run(cpu) else host.best_target())

    def _regions(self, cpu: CpuTarget) -> Mapping[Node[Op], CompiledRegion]:
        compiled, threads = self.plan.compiled, self._options.threads
        return {
            node: compiled.get(node) or c.compile_graph(region_of(node).body, cpu, threads)
            for node in self.plan.graph.nodes
        }

    def _calling(
        self, runner: Callable[[CompiledRegion], Callable[[Sequence[Array]], list[Array]]]
    ) -> Graph:
        regions = {region_of(node).body: region for node, region in self._running.items()}

        @rule(Region)
        def call(b: Builder, node: Node[Region]) -> Sequence[Value]:
            body = node.op.body
            return b.add_multiple(_Call(body, runner(regions[body])), *node.inputs)

        return rewrite(self.plan.graph, [call])

    def _encoded(self, inputs: Sequence[Array]) -> list[Array]:
        pairs = zip(self.plan.graph.inputs, inputs, strict=True)
        return [
            value.type.encode(x) if x.dtype.kind == "f" else np.asarray(x) for value, x in pairs
        ]


def over_budget(needed: int, limit: int, peak: Origin) -> BudgetError:
    return BudgetError(
        f"The model needs {needed:,} bytes of RAM, and max_ram_bytes is {limit:,}.\n"
        f"  The peak is in {peak}\n"
        "  Make the tensors of that layer smaller, or raise the limit."
    )


def _partition(region: Region) -> Partition:
    nodes = region.body.nodes
    origins = tuple(dict.fromkeys(node.origin for node in nodes))
    return Partition(region.target, tuple(node.op.name for node in nodes), region.reason, origins)


def _unmeasured(node: Node[Op]) -> tuple[LayerCost, ...]:
    return tuple(LayerCost(inner.origin, (inner.op.name,)) for inner in region_of(node).body.nodes)


def _bytes_touched(node: Node[Op]) -> int:
    return sum(value.type.nbytes for value in (*node.inputs, *node.outputs) if value.data is None)


def _total(figures: Iterable[int | None]) -> int | None:
    """The sum, if every figure is known."""
    listed = list(figures)
    return None if None in listed else sum(filter(None, listed))
