"""The Ethos-U targets: each region is TOSA, which Vela turns into a command stream."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tinsmith.backends.accelerator import RegionRefusedError
from tinsmith.backends.interface import Footprint
from tinsmith.backends.tosa import ethos_limits
from tinsmith.backends.tosa.flatbuffer import module_of
from tinsmith.backends.tosa.model import Operator
from tinsmith.backends.tosa.reference import Tosa, TosaFile, TosaRegion
from tinsmith.errors import ToolchainError, UnsupportedError
from tinsmith.ir import Graph, Node, Op, Origin
from tinsmith.toolchain import tosa, vela


@dataclass(frozen=True)
class EthosRegion(TosaRegion):
    system: vela.System
    compiled: vela.Compiled

    @cached_property
    def footprint(self) -> Footprint:
        compiled = self.compiled
        return Footprint(
            compiled.scratch_bytes + compiled.fast_scratch_bytes,
            len(compiled.weights) + len(compiled.command_stream),
            estimated_cycles=compiled.estimated_cycles,
        )

    @property
    def runs_on(self) -> str | None:
        return f"{tosa.REFERENCE_MODEL}, with the TOSA that Vela got (no Ethos-U ran)"

    @property
    def peak(self) -> Origin:
        """The layer at which Vela's schedule needs the most SRAM."""
        module, nodes = module_of(self.compiled.peak_tensor), self.file.region.nodes
        return next((n.origin for n in nodes if n.origin.module == module), Origin(module))

    def within(self, ram_bytes: int) -> "EthosRegion":
        """Scheduled for speed in this much RAM, which it may exceed. With 0, for the least RAM."""
        if self.footprint.arena_bytes <= ram_bytes:
            return self
        # Where there is a fast scratch, it alone is the SRAM that Vela is steered by.
        outside = self.compiled.scratch_bytes if self.compiled.fast_scratch_bytes else 0
        try:
            compiled = vela.compile_tosa(
                self.file.flatbuffer, self.system, max(ram_bytes - outside, 0)
            )
        except vela.FailedError:
            return self  # Too little for any schedule; the caller sees that it does not fit.
        return EthosRegion(self.file, self.system, compiled)

    def export(self, name: str) -> Mapping[str, bytes]:
        return {
            **super().export(name),
            f"{name}_commands.bin": self.compiled.command_stream,
            f"{name}_weights.bin": self.compiled.weights,
        }


@dataclass(frozen=True)
class EthosU(Tosa):
    system: vela.System

    def check(self, graph: Graph, precision: str) -> None:
        # The graph decides, since a model that came quantized needs no precision.
        activations = [*graph.sources, *(value for node in graph.nodes for value in node.outputs)]
        has_floats = any(value.dtype.is_float for value in activations)
        if has_floats and not any(value.type.quantization for value in activations):
            raise UnsupportedError(
                f"{self.name} computes in integers, and this model is {precision}.\n"
                "  Compile it with the precision int8 or a16w8, and calibration data."
            )

    def refusal(self, node: Node[Op]) -> str | None:
        if any(value.dtype.is_float for value in (*node.inputs, *node.outputs)):
            return "an Ethos-U has no floats; use operators that have an integer form"
        return super().refusal(node)

    def check_operator(self, operator: Operator) -> None:
        ethos_limits.check(operator, self.system.target.family)

    def compile(self, region: Graph) -> EthosRegion:
        file = TosaFile.of(region)
        try:
            return EthosRegion(file, self.system, vela.compile_tosa(file.flatbuffer, self.system))
        except vela.FailedError as error:
            self._check_system()
            raise RegionRefusedError(f"Vela says: {error}") from None

    def _check_system(self) -> None:
        """Keeps a fault of the settings from being blamed on one layer after another."""
        try:
            vela.compile_tosa(TosaFile.trivial().flatbuffer, self.system)
        except vela.FailedError as error:
            raise ToolchainError(
                f"Vela compiles nothing for {self.name} with {self.system.system_config} and "
                f"{self.system.memory_mode}: {error}.\n"
                "  Check the target options system_config, memory_mode and config_file."
            ) from None
