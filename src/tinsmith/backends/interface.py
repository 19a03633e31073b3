"""What every back end offers to the layers above it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tinsmith.errors import InputError
from tinsmith.ir import Array, Origin
from tinsmith.ir.signature import Signature


@dataclass(frozen=True)
class Limit:
    """The least time that a layer could take here, for want of `arithmetic` or of `memory`."""

    seconds: float
    cause: str


@dataclass(frozen=True)
class LayerCost:
    origin: Origin
    ops: tuple[str, ...]
    seconds: float | None = None
    instructions: int | None = None
    limit: Limit | None = None


@dataclass(frozen=True)
class Block:
    """Bytes of the arena that are in use from layer `first` to layer `last`."""

    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Footprint:
    """What a compiled graph occupies. None where the target's tools are missing or cannot tell."""

    arena_bytes: int
    weight_bytes: int
    stack_bytes: int | None = None
    code_bytes: int | None = None
    arena_lower_bound: int | None = None
    estimated_cycles: int | None = None
    layers: tuple[LayerCost, ...] = ()
    blocks: tuple[Block, ...] = ()
    notes: tuple[str, ...] = ()

    @staticmethod
    def shared(parts: Sequence["Footprint"]) -> "Footprint":
        """Of entry points with one arena and one blob. Kernels that they have in common count
        once for each, so the code's size is a bound."""
        stacks = [part.stack_bytes for part in parts if part.stack_bytes is not None]
        codes = [part.code_bytes for part in parts if part.code_bytes is not None]
        return Footprint(
            parts[0].arena_bytes,
            parts[0].weight_bytes,
            max(stacks) if len(stacks) == len(parts) else None,
            sum(codes) if len(codes) == len(parts) else None,
        )


@dataclass(frozen=True)
class Partition:
    """A part of the model on one target. On the CPU beside an accelerator, `reason` says why."""

    target: str
    ops: tuple[str, ...]
    reason: str
    origins: tuple[Origin, ...]


@dataclass(frozen=True)
class Measurement:
    """One measured run. Simulators give no seconds, and instructions are not cycles."""

    seconds: float | None = None
    instructions: int | None = None
    stack_bytes: int | None = None
    layers: tuple[LayerCost, ...] = ()
    unit: str = "instructions"
    """What `instructions` counts, here and in the layers. On Hexagon it is packets."""
    why_uncounted: str | None = None
    """Why there is no count, from a simulator that usually gives one."""


@dataclass(frozen=True)
class ExportOptions:
    """Where exported C keeps its memory. `Program.export` describes each option."""

    separate_state: bool = False
    weights_section: str | None = None
    arena_section: str | None = None

    def __post_init__(self) -> None:
        for section in (self.weights_section, self.arena_section):
            is_name = isinstance(section, str) and re.fullmatch(_SECTION, section, re.ASCII)
            if section is not None and not is_name:
                raise InputError(
                    f"{section!r:.80} cannot name a linker section: use up to 64 letters, digits,"
                    " dots and underscores, as in '.external_flash'"
                )
        if self.arena_section is not None and self.arena_section == self.weights_section:
            raise InputError("the weights are constant and the arena is not: give each a section")


_SECTION = r"[A-Za-z_.][\w.]{0,63}(,\w{1,16})?"
"""On Apple's systems, a section's name follows that of its segment and a comma."""
DEFAULT_EXPORT = ExportOptions()


@dataclass(frozen=True)
class ExportedEntry:
    """One entry point of an export. `name` is empty if the model has no other."""

    name: str
    executable: "Executable"
    signature: Signature | None = None
    sample: Sequence[Array] | None = None
    """The inputs of its self-test."""

    def prefix(self, model: str) -> str:
        """Returns what the names of this entry point's functions and files start with."""
        return f"{model}_{self.name}" if self.name else model


class Executable(Protocol):
    """A graph compiled for one target. It keeps the graph's state, and is for one thread at a time.

    Arrays have the graph's shapes and any strides. Quantized outputs are codes. A quantized input
    is codes, or floats to encode.
    """

    @property
    def footprint(self) -> Footprint: ...

    @property
    def partitions(self) -> tuple[Partition, ...]: ...

    @property
    def runs_on(self) -> str | None:
        """Where `run` really runs, in words. None if that simulator or CPU is missing."""

    @property
    def tolerance_db(self) -> float | None:
        """The least SQNR against the interpreter, for a target that rounds in its own way."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Fresh arrays. Raises `InputError` for an index out of range or a division by zero."""

    def reset(self) -> None: ...

    @property
    def state(self) -> list[Array]:
        """A copy of each state as the graph stores it, in the graph's order."""

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None: ...

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Profiles a run, and leaves the state as it was."""

    def export(
        self,
        name: str,
        sample: Sequence[Array] | None = None,
        signature: Signature | None = None,
        options: ExportOptions = DEFAULT_EXPORT,
    ) -> Mapping[str, bytes]:
        """The files of a flat export folder, by name.

        `sample` is the inputs of a self-test. `signature` lets the files name tensors and layouts.
        """

    def export_together(
        self, entries: Sequence[ExportedEntry], name: str, options: ExportOptions
    ) -> Mapping[str, bytes]:
        """Returns one export of entry points that were built together with this one."""
