"""What every back end offers to the layers above it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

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

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Profiles a run, and leaves the state as it was."""

    def export(
        self, name: str, sample: Sequence[Array] | None = None, signature: Signature | None = None
    ) -> Mapping[str, bytes]:
        """The files of a flat export folder, by name.

        `sample` is the inputs of a self-test. `signature` lets the files name tensors and layouts.
        """
