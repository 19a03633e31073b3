"""Packages an Ethos-U's regions and the Cortex-M's as one C program, with one arena.

The CPU's regions are opened up, and the C back end plans the whole graph. To it, each of the NPU's
regions is one more layer, whose kernel calls Arm's driver and whose scratch is in the arena.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from tinsmith.backends import c
from tinsmith.backends.c.layer import Layer, selects
from tinsmith.backends.c.plan import Plan, linked
from tinsmith.backends.c.project import export_entry_points
from tinsmith.backends.c.rendering import render
from tinsmith.backends.c.source import EntryPlan, sources, weight_files
from tinsmith.backends.c.tensors import anything
from tinsmith.backends.interface import ExportOptions, Footprint
from tinsmith.backends.offload.executable import (
    OffloadedExecutable,
    Packaging,
    PlannedEntry,
    SharedState,
    estimated_cycles,
    over_budget,
)
from tinsmith.backends.offload.planning import OffloadPlan, region_of
from tinsmith.backends.offload.wiring import region_name
from tinsmith.backends.tosa import driver
from tinsmith.backends.tosa.ethos import EthosRegion, EthosU
from tinsmith.ir import Graph, Node, Origin, Replacement, Rewriter, rewrite, rule
from tinsmith.kernels.code import round_up
from tinsmith.kernels.expression import load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.map import elementwise
from tinsmith.ops.nested import Region
from tinsmith.toolchain import simulators

_ATTEMPTS = 4
_OWN_WEIGHTS = "Vela packs the weights of each entry point by themselves, so flash may hold copies."


class _FirmwareExecutable(OffloadedExecutable):
    exported_plan: Plan
    """The C program of the export, by which `verify` reads the log of a board's self-test."""


class EthosFirmware(Packaging):
    def executable(self, plan: OffloadPlan, state: SharedState) -> OffloadedExecutable:
        executable = _FirmwareExecutable(plan, self, state)
        executable.exported_plan = self._programs[plan]
        return executable

    def footprint(self, plan: OffloadPlan) -> Footprint:
        program = self._programs[plan]
        footprint = program.footprint(*self._stack_and_code_bytes(program))
        notes = [
            "Cycles are Vela's estimate for the NPU alone. Stack and code leave the driver out.",
            *(note for region in plan.compiled.values() for note in region.footprint.notes),
        ]
        if self._fast_bytes:
            notes.append(
                f"Beside the arena, Vela's fast scratch takes {self._fast_bytes:,} bytes of SRAM."
            )
        if len(self.plans) > 1:
            notes.append(_OWN_WEIGHTS)
        return replace(
            footprint,
            estimated_cycles=estimated_cycles(plan),
            notes=(*footprint.notes, *dict.fromkeys(notes)),
        )

    def within(self, max_ram_bytes: int) -> "EthosFirmware":
        """Offers Vela less RAM until the arena and the fast scratch fit, and at last its least."""
        firmware, offer = self, self._ram_bytes
        for attempts_left in reversed(range(_ATTEMPTS)):
            excess = firmware._ram_bytes - max_ram_bytes
            if excess <= 0:
                break
            largest = max((r.footprint.arena_bytes for r in firmware._on_npu.values()), default=0)
            offer = max(min(offer, largest) - excess, 0) if attempts_left else 0
            firmware = self._rescheduled(offer)
        if firmware._ram_bytes > max_ram_bytes:
            raise over_budget(firmware._ram_bytes, max_ram_bytes, firmware._peak())
        return firmware

    def export(
        self, entries: Sequence[PlannedEntry], name: str, options: ExportOptions
    ) -> dict[str, bytes]:
        assert isinstance(self.accelerator, EthosU)
        programs = [EntryPlan(e.name, self._programs[p], e.signature, e.sample) for p, e in entries]
        footprint = Footprint.shared([entry.executable.footprint for _, entry in entries])
        steps = render(
            "accelerators/ethos_u.md",
            name,
            system=self.accelerator.system,
            fast_bytes=self._fast_bytes,
            fast_section=driver.FAST_SCRATCH_SECTION,
            options=options,
        )
        files = export_entry_points(programs, name, footprint, options, steps.decode())
        for plan, entry in entries:
            for index, node in enumerate(plan.graph.nodes):
                if node in plan.compiled:
                    files |= plan.compiled[node].export(region_name(entry.prefix(name), index))
        return files

    @cached_property
    def _on_npu(self) -> Mapping[Graph, EthosRegion]:
        """The NPU's regions by their bodies, which passes leave as they are."""
        regions = (region for plan in self.plans for region in plan.compiled.values())
        return {r.file.region: r for r in regions if isinstance(r, EthosRegion)}

    @cached_property
    def _fast_bytes(self) -> int:
        """The size of the one fast scratch that all regions take turns with."""
        sizes = (region.compiled.fast_scratch_bytes for region in self._on_npu.values())
        return round_up(max(sizes, default=0), driver.ALIGNMENT)

    @property
    def _ram_bytes(self) -> int:
        return self._programs[self.plans[0]].arena_bytes + self._fast_bytes

    def _rescheduled(self, sram_bytes: int) -> "EthosFirmware":
        def rescheduled(plan: OffloadPlan) -> OffloadPlan:
            regions = {node: self._on_npu[region_of(node).body] for node in plan.compiled}
            return replace(plan, compiled={n: r.within(sram_bytes) for n, r in regions.items()})

        return EthosFirmware(list(map(rescheduled, self.plans)), self.accelerator, self.threads)

    def _stack_and_code_bytes(self, program: Plan) -> tuple[int | None, int | None]:
        cpu = self.accelerator.cpu
        if not simulators.compiler_for(cpu).is_present:
            return None, None
        files = sources(program, "model") | weight_files(program, "model", as_array=False)
        files["model.c"] = b"#define MODEL_FAST_SCRATCH 0\n" + files["model.c"]
        image = simulators.build(files | driver.PLACEHOLDER, cpu, "model_init", "model_run", None)
        return image.stack_bytes, image.flash_bytes and image.flash_bytes - program.weights.size

    def _peak(self) -> Origin:
        program = max(self._programs.values(), key=lambda program: program.placement.size)
        layer = program.layer_at(program.placement.peak_step)
        return layer.origin if layer else Origin()

    @cached_property
    def _programs(self) -> Mapping[OffloadPlan, Plan]:
        programs = list(map(self._program, self.plans))
        return dict(zip(self.plans, linked(programs) if programs[1:] else programs, strict=True))

    def _program(self, plan: OffloadPlan) -> Plan:
        @rule(Region)
        def open_cpu_regions(b: Rewriter, node: Node[Region]) -> Replacement:
            region = self._on_npu.get(node.op.body)
            if region is None:
                return b.inline(node.op.body, *node.inputs)
            # Reports name the layer at a region's peak, as the one to shrink.
            b.origin = region.peak
            return None if node.origin == b.origin else b.add_multiple(node.op, *node.inputs)

        bodies = [region_of(node).body for node in plan.compiled]
        return c.plan_graph(
            rewrite(plan.graph, [open_cpu_regions]),
            replace(self.accelerator.cpu, alignment=driver.ALIGNMENT),
            selectors=[selects(Region)(partial(self._kernels, bodies))],
            shares_weights=len(self.plans) > 1,
        )

    def _kernels(self, bodies: Sequence[Graph], layer: Layer[Region]) -> Sequence[Kernel]:
        """Inputs and outputs stay in the scratch, unless that would keep two scratches alive."""
        call = driver.DriverCall(self._on_npu[layer.op.body], self._fast_bytes)
        before, after = [], []
        for index, view in enumerate(call.inputs):
            if not (layer.op.body is bodies[0] and layer.place_input(index, view)):
                before.append(elementwise(layer.machine, view, load(layer.input(index, anything))))
        for index, view in enumerate(call.outputs):
            if layer.op.body is bodies[-1]:
                layer.place_output(index, view)
            else:
                after.append(elementwise(layer.machine, layer.output(index), load(view)))
        return [*before, call.kernel(), *after]
