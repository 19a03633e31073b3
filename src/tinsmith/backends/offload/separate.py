"""Packages a model as separate regions, each with its own memory, for an application to connect."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tinsmith.backends.c import project
from tinsmith.backends.c.rendering import render
from tinsmith.backends.c.source import EntryPlan
from tinsmith.backends.interface import ExportOptions, Footprint
from tinsmith.backends.offload.executable import (
    Packaging,
    PlannedEntry,
    estimated_cycles,
    layers_of,
    over_budget,
    total,
)
from tinsmith.backends.offload.planning import OffloadPlan, region_of
from tinsmith.backends.offload.wiring import Wiring
from tinsmith.ir import Node, Op

_OWN_MEMORY = "Each entry point has regions of its own, so here they share only the state."


class SeparateRegions(Packaging):
    README = "accelerators/README.md"

    def footprint(self, plan: OffloadPlan) -> Footprint:
        parts = dict(self._footprints([plan]))
        on_cpu = [part for node, part in parts.items() if node not in plan.compiled]
        stacks = [part.stack_bytes for part in on_cpu if part.stack_bytes is not None]
        everything = [part for _, part in self._footprints(self.plans)]
        state_bytes = sum(state.initial.nbytes for state in plan.graph.states)
        notes = [note for part in parts.values() for note in part.notes]
        return Footprint(
            sum(part.arena_bytes for part in everything) + state_bytes,
            sum(part.weight_bytes for part in everything) + state_bytes,
            max(stacks, default=0) if len(stacks) == len(on_cpu) else None,
            total(part.code_bytes for part in on_cpu),
            estimated_cycles=estimated_cycles(plan),
            layers=layers_of(plan, list(parts.values())),
            notes=tuple(dict.fromkeys(notes + [_OWN_MEMORY] * (len(self.plans) > 1))),
        )

    def within(self, max_ram_bytes: int) -> "SeparateRegions":
        if (needed := self.footprint(self.plans[0]).arena_bytes) > max_ram_bytes:
            largest, _ = max(self._footprints(self.plans), key=lambda pair: pair[1].arena_bytes)
            peak = max(region_of(largest).body.nodes, key=_bytes_touched)
            raise over_budget(needed, max_ram_bytes, peak.origin)
        return self

    def export(
        self, entries: Sequence[PlannedEntry], name: str, options: ExportOptions
    ) -> dict[str, bytes]:
        """The state is always apart from the regions' arenas, so `separate_state` adds nothing."""
        wiring, cpu = Wiring.of(entries, name), self.accelerator.cpu
        options = replace(options, separate_state=False)
        region_files: dict[str, Sequence[str]] = {}
        sources, others = self.driver(entries, wiring, name, options), wiring.files(name)
        for plan, entry in entries:
            for node, wired in zip(
                plan.graph.nodes, wiring.entries[entry.name].regions, strict=True
            ):
                if node in plan.compiled:
                    others |= (files := dict(plan.compiled[node].export(wired.name)))
                else:
                    own = EntryPlan("", self.cpu_region(node, cpu).plan)
                    sources |= (files := project.source_files([own], wired.name, options))
                region_files[wired.name] = sorted(files)
        readme = render(
            self.README,
            name,
            accelerator=self.accelerator,
            wiring=wiring,
            region_files=region_files,
            library=project.library_name(name) if sources else None,
        )
        builds = project.build_files(sources, name, cpu) if sources else {}
        return sources | others | builds | {"README.md": readme}

    def driver(
        self, entries: Sequence[PlannedEntry], wiring: Wiring, name: str, options: ExportOptions
    ) -> dict[str, bytes]:
        """Returns code that runs all the regions, for an accelerator that has a runtime to call."""
        return {}

    def _footprints(self, plans: Sequence[OffloadPlan]) -> Iterator[tuple[Node[Op], Footprint]]:
        for plan in plans:
            for node in plan.graph.nodes:
                region = plan.compiled.get(node) or self.cpu_region(node, self.accelerator.cpu)
                yield node, region.footprint


def _bytes_touched(node: Node[Op]) -> int:
    return sum(value.type.nbytes for value in (*node.inputs, *node.outputs) if value.data is None)
