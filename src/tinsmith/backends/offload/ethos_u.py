"""Makes one C program, with one arena, of an Ethos-U's regions and the Cortex-M's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from tinsmith.backends import c
from tinsmith.backends.accelerator import region_name
from tinsmith.backends.c.layer import Layer, selects
from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.project import export_entry_points
from tinsmith.backends.c.source import EntryPlan, sources, weight_files
from tinsmith.backends.c.tensors import anything
from tinsmith.backends.interface import DEFAULT_EXPORT, ExportOptions, Footprint
from tinsmith.backends.offload.executable import Offloaded, over_budget
from tinsmith.backends.offload.planning import region_of
from tinsmith.backends.tosa import driver
from tinsmith.backends.tosa.ethos import EthosRegion
from tinsmith.ir import Array, Graph, Node, Origin, Replacement, Rewriter, rewrite, rule
from tinsmith.ir.signature import Signature
from tinsmith.kernels.expression import load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.map import elementwise
from tinsmith.ops.nested import Region
from tinsmith.toolchain import simulators

_ATTEMPTS = 4


class EthosProgram(Offloaded):
    @cached_property
    def footprint(self) -> Footprint:
        footprint = self._firmware.footprint(*self._stack_and_code_bytes())
        notes = (
            "Cycles are Vela's estimate for the NPU alone. Stack and code leave the driver out.",
            *dict.fromkeys(n for region in self._on_npu.values() for n in region.footprint.notes),
            *(
                f"{size:,} bytes of the arena are Vela's fast scratch, which belongs in SRAM."
                for region in self._on_npu.values()
                if (size := region.compiled.fast_scratch_bytes)
            ),
        )
        cycles = self._estimated_cycles()
        return replace(footprint, estimated_cycles=cycles, notes=footprint.notes + notes)

    def within(self, max_ram_bytes: int) -> "EthosProgram":
        """Offers Vela less RAM until the arena fits, and at last asks for its least."""
        program, offer = self, self._arena_bytes
        for attempts_left in reversed(range(_ATTEMPTS)):
            excess = program._arena_bytes - max_ram_bytes
            if excess <= 0:
                break
            largest = max((r.footprint.arena_bytes for r in program._on_npu.values()), default=0)
            offer = max(min(offer, largest) - excess, 0) if attempts_left else 0
            program = self._rescheduled(offer)
        if program._arena_bytes > max_ram_bytes:
            raise over_budget(program._arena_bytes, max_ram_bytes, program._peak())
        return program

    def export(
        self,
        name: str,
        sample: Sequence[Array] | None = None,
        signature: Signature | None = None,
        options: ExportOptions = DEFAULT_EXPORT,
    ) -> Mapping[str, bytes]:
        entry = EntryPlan("", self._firmware, signature, sample)
        files = export_entry_points([entry], name, self.footprint, options)
        for index, node in enumerate(self.plan.graph.nodes):
            if node in self.plan.compiled:
                files.update(self.plan.compiled[node].export(region_name(name, index)))
        return files

    @cached_property
    def _on_npu(self) -> Mapping[Graph, EthosRegion]:
        """In order, by their bodies, which passes leave as they are."""
        regions = self.plan.compiled.values()
        return {r.file.region: r for r in regions if isinstance(r, EthosRegion)}

    def _rescheduled(self, sram_bytes: int) -> "EthosProgram":
        compiled = {
            node: self._on_npu[region_of(node).body].within(sram_bytes)
            for node in self.plan.compiled
        }
        return EthosProgram(replace(self.plan, compiled=compiled), self._accelerator, self._options)

    @property
    def _arena_bytes(self) -> int:
        return self._firmware.arena_bytes

    def _stack_and_code_bytes(self) -> tuple[int | None, int | None]:
        cpu, plan = self._accelerator.cpu, self._firmware
        if not simulators.compiler_for(cpu).is_present:
            return None, None
        files = sources(plan, "model") | weight_files(plan, "model", as_array=False)
        image = simulators.build(files | driver.PLACEHOLDER, cpu, "model_init", "model_run", None)
        return image.stack_bytes, image.flash_bytes and image.flash_bytes - plan.weights.size

    def _peak(self) -> Origin:
        plan = self._firmware
        layer = plan.layer_at(plan.placement.peak_step)
        return layer.origin if layer else Origin()

    @cached_property
    def _firmware(self) -> Plan:
        @rule(Region)
        def open_cpu_regions(b: Rewriter, node: Node[Region]) -> Replacement:
            region = self._on_npu.get(node.op.body)
            if region is None:
                return b.inline(node.op.body, *node.inputs)
            # Reports name the layer at a region's peak, as the one to shrink.
            b.origin = region.peak
            return None if node.origin == b.origin else b.add_multiple(node.op, *node.inputs)

        graph = rewrite(self.plan.graph, [open_cpu_regions])
        cpu = replace(self._accelerator.cpu, alignment=driver.ALIGNMENT)
        return c.plan_graph(graph, cpu, selectors=[selects(Region)(self._kernels)])

    def _kernels(self, layer: Layer[Region]) -> Sequence[Kernel]:
        """Inputs and outputs stay in the scratch, unless that would keep two scratches alive."""
        call = driver.Invocation(self._on_npu[layer.op.body])
        bodies = list(self._on_npu)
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
