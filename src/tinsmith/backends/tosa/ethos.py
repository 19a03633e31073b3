"""Implements the Ethos-U targets. Vela turns each region's TOSA into a command stream.

The TOSA is first adjusted for Vela's known faults, and the stream is then checked against the
region.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from tinsmith.backends.accelerator import RegionRefusedError
from tinsmith.backends.interface import Footprint
from tinsmith.backends.tosa import ethos_limits
from tinsmith.backends.tosa.ethos_adds import U55_SPELLINGS, count_slow_adds
from tinsmith.backends.tosa.ethos_barriers import with_barriers
from tinsmith.backends.tosa.flatbuffer import module_of
from tinsmith.backends.tosa.model import TosaOperator
from tinsmith.backends.tosa.reference import Tosa, TosaFile, TosaRegion
from tinsmith.backends.tosa.spelling import SPELLINGS
from tinsmith.backends.tosa.stream.check import check_stream
from tinsmith.backends.tosa.stream.commands import StreamError
from tinsmith.backends.tosa.translate import translate
from tinsmith.errors import InputError, ToolchainError, UnsupportedError
from tinsmith.ir import Graph, Node, Op, Origin
from tinsmith.targets import Target, cpu
from tinsmith.targets.arm import EthosFamily, EthosTarget
from tinsmith.toolchain import cache, tosa, vela
from tinsmith.toolchain.tools import Tool

_RUNS_ON = (
    f"{tosa.REFERENCE_MODEL}, with the TOSA that Vela got (no Ethos-U ran; Vela's command stream "
    "was decoded and emulated, to check its scales, zero points, clamps, strides, padding, tables, "
    "weights and addresses)"
)
_SLOW_ADDS = (
    "Some adds have multipliers that this NPU cannot apply in one step, so they take a slower "
    "exact form. Compiling the model again, from its source, gives faster ones."
)


@dataclass(frozen=True)
class EthosRegion(TosaRegion):
    """A region with its command stream. Calls still run its TOSA on the reference model."""

    system: vela.VelaSystem
    compiled: vela.VelaOutput

    @cached_property
    def footprint(self) -> Footprint:
        compiled = self.compiled
        notes = (
            (_SLOW_ADDS,) if _has_anchors(self.system) and count_slow_adds(self.file.region) else ()
        )
        return Footprint(
            compiled.scratch_bytes + compiled.fast_scratch_bytes,
            len(compiled.weights) + len(compiled.command_stream),
            estimated_cycles=compiled.estimated_cycles,
            notes=notes,
        )

    @property
    def runs_on(self) -> str | None:
        return _RUNS_ON

    @property
    def peak(self) -> Origin:
        """The layer at which Vela's schedule needs the most SRAM."""
        module, nodes = module_of(self.compiled.peak_tensor), self.file.region.nodes
        return next((n.origin for n in nodes if n.origin.module == module), Origin(module))

    def within(self, ram_bytes: int) -> "EthosRegion":
        """Schedules it for speed in this much RAM, which it may exceed. 0 asks for the least."""
        if self.footprint.arena_bytes <= ram_bytes:
            return self
        # Where there is a fast scratch, it alone is the SRAM that Vela is steered by.
        outside = self.compiled.scratch_bytes if self.compiled.fast_scratch_bytes else 0
        try:
            return _compile_checked(self.file, self.system, max(ram_bytes - outside, 0))
        except (vela.VelaError, StreamError):
            return self  # No correct schedule is that small; the caller sees that it does not fit.

    def export(self, name: str) -> Mapping[str, bytes]:
        return {
            **super().export(name),
            f"{name}_commands.bin": self.compiled.command_stream,
            f"{name}_weights.bin": self.compiled.weights,
        }


@dataclass(frozen=True)
class EthosU(Tosa):
    system: vela.VelaSystem

    SETTINGS = (*vela.SETTINGS, "cpu")
    UNROLLS_CELLS = False  # Each step would take some 5 KB of commands.

    @classmethod
    def for_target(cls, target: Target, settings: Mapping[str, str]) -> Self:
        assert isinstance(target, EthosTarget)
        cores = {c.name: c for c in cpu.TARGETS if c.architecture is cpu.Architecture.CORTEX_M}
        chosen = settings.get("cpu", cpu.CORTEX_M55.name)
        if chosen not in cores:
            raise InputError(
                f"{chosen!r} cannot be the CPU beside {target.name}.\n"
                f"  The target option cpu is one of {', '.join(cores)}."
            )
        return cls(target.name, cores[chosen], vela.system(target, settings))

    @classmethod
    def tools_needed(cls) -> Sequence[Tool]:
        return (*tosa.tools_needed(), *vela.tools_needed())

    def check(self, graphs: Sequence[Graph], precision: str) -> None:
        # The graphs decide, since a model that came quantized needs no precision.
        activations = [value for graph in graphs for value in graph.sources]
        activations += [value for graph in graphs for node in graph.nodes for value in node.outputs]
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

    def check_operator(self, operator: TosaOperator) -> None:
        ethos_limits.check(operator, self.system.target.family)

    def compile(self, region: Graph) -> EthosRegion:
        model = translate(region, U55_SPELLINGS if _has_anchors(self.system) else SPELLINGS)

        def attempt(is_wary: bool) -> EthosRegion:
            guarded = with_barriers(model, self.system.target.family, is_wary)
            return _compile_checked(TosaFile.of(region, guarded), self.system)

        try:
            with contextlib.suppress(StreamError):
                return attempt(is_wary=False)
            return attempt(is_wary=True)
        except StreamError as error:
            raise RegionRefusedError(f"Vela's command stream fails its check: {error}") from None
        except vela.VelaError as error:
            self._check_system()
            raise RegionRefusedError(f"Vela says: {error}") from None

    def _check_system(self) -> None:
        """Keeps a fault of the settings from being blamed on one layer after another."""
        try:
            vela.compile_tosa(TosaFile.trivial().flatbuffer, self.system)
        except vela.VelaError as error:
            raise ToolchainError(
                f"Vela compiles nothing for {self.name} with {self.system.system_config} and "
                f"{self.system.memory_mode}: {error}.\n"
                "  Check the target options system_config, memory_mode and config_file."
            ) from None


def _has_anchors(system: vela.VelaSystem) -> bool:
    """Tells whether the NPU scales only one operand of a sum, as `ethos_adds.py` explains."""
    return system.target.family is not EthosFamily.U85


def _compile_checked(
    file: TosaFile, system: vela.VelaSystem, sram_bytes: int | None = None
) -> EthosRegion:
    """Runs Vela, and checks its stream. The cache remembers the streams that have passed."""
    output = vela.compile_tosa(file.flatbuffer, system, sram_bytes)
    places = repr((output.inputs, output.outputs, output.scratch_bytes, output.fast_scratch_bytes))
    key = ("checked stream", file.flatbuffer, output.command_stream, output.weights, places)
    cache.entry(key, lambda _: check_stream(file.region, file.model, output, system.target))
    return EthosRegion(file, system, output)
