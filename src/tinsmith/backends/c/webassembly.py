"""Runs generated C as WebAssembly under Node. Each run starts Node afresh."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tinsmith.backends.c.simulated import SimulatedExecutable
from tinsmith.backends.c.source import sources, weight_files
from tinsmith.backends.interface import Measurement
from tinsmith.ir import Array
from tinsmith.toolchain import simulators, wasm


class WasmExecutable(SimulatedExecutable):
    """Its stack is the one in the module's memory. The engine keeps locals on its own stack."""

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Times the module as it is exported, and counts WebAssembly's instructions in a copy."""
        whole = self._in_node(self._current_image(), inputs, is_timed=True)
        counts = self._layer_counts(inputs)
        if whole.status:
            raise self.failure(whole.status, len(counts))
        pairs = zip(self.footprint.layers, counts, strict=True)
        layers = tuple(replace(layer, instructions=count) for layer, count in pairs)
        return Measurement(whole.seconds, sum(counts), whole.stack_bytes, layers)

    def _build(self, hook: str | None) -> simulators.SimulatorImage:
        files = sources(self.plan, "model") | weight_files(self.plan, "model", as_array=False)
        path, stack_bytes = wasm.build(files, ["model_run"], hook)
        return simulators.SimulatorImage(self._target, path, stack_bytes, path.stat().st_size)

    def _launch(
        self, image: simulators.SimulatorImage, inputs: Sequence[Array]
    ) -> simulators.SimulatedRun:
        run = self._in_node(image, inputs)
        layers = tuple(end - start for start, end in pairwise([0, *run.counts[:-1]]))
        return simulators.SimulatedRun(run.status, run.arena, run.stack_bytes, None, layers)

    def _in_node(
        self, image: simulators.SimulatorImage, inputs: Sequence[Array], is_timed: bool = False
    ) -> wasm.NodeRun:
        patches, seconds = self._patches(inputs), simulators.time_limit()
        return wasm.run(image.path, self.plan.arena_bytes, patches, seconds, is_timed)
