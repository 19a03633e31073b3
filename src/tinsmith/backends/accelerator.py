"""The interface that an accelerator's back end implements.

A back end says which nodes it takes, and compiles regions of those. `offload/` does the rest for
all of them: it lowers and partitions the graph, and runs what is left over as generated C.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self

from tinsmith.backends.interface import Footprint, Measurement
from tinsmith.errors import UnsupportedError
from tinsmith.ir import Array, Graph, Node, Op
from tinsmith.targets import Target
from tinsmith.targets.cpu import PORTABLE, CpuTarget
from tinsmith.toolchain.tools import Tool


class RegionRefusedError(UnsupportedError):
    """A vendor's compiler works, but does not take a region. The message is its reason, on a line.

    The caller finds the node by compiling parts of the region, and leaves that node to the CPU.
    """


@dataclass(frozen=True)
class AcceleratorOptions:
    """What the user asks of an accelerator target."""

    threads: int = 1
    max_ram_bytes: int | None = None
    strict: bool = False
    """Whether it is an error to leave anything to the CPU but `cpu_modules`."""
    cpu_modules: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    """The user's `target_options`."""
    precision: str = "float32"
    """The precision as the user named it."""


class CompiledRegion(Protocol):
    """The part of `Executable` that a graph without state needs. Quantized inputs are codes."""

    @property
    def footprint(self) -> Footprint: ...

    @property
    def runs_on(self) -> str | None: ...

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    def measure(self, inputs: Sequence[Array]) -> Measurement: ...

    def export(self, name: str) -> Mapping[str, bytes]: ...


@dataclass(frozen=True)
class Accelerator(ABC):
    """One accelerator, with its settings. Only `refusal` and `compile` must be written."""

    name: str
    """The target's name, which its regions carry."""
    cpu: CpuTarget
    """The processor beside the accelerator, which the other regions are exported for."""

    SETTINGS: ClassVar[tuple[str, ...]] = ()
    """The keys of `target_options` that it knows. Any other is refused."""
    UNROLLS_CELLS: ClassVar[bool] = False
    """Whether it gets an integer LSTM or GRU step by step. If not, the CPU runs that as a loop."""

    @classmethod
    def for_target(cls, target: Target, settings: Mapping[str, str]) -> Self:
        """Builds the accelerator of a target. Raises `InputError` for a bad setting."""
        return cls(target.name, PORTABLE)

    @classmethod
    def tools_needed(cls) -> Sequence[Tool]:
        """Returns what a machine needs to compile for it, and to run the result."""
        return ()

    @abstractmethod
    def refusal(self, node: Node[Op]) -> str | None:
        """Says why this node cannot run here, and the remedy if there is one. None if it can.

        It is asked often, so it must be cheap. A quantized sum and the `Rescale` that reads it
        are never parted: refusing one refuses both.
        """

    @abstractmethod
    def compile(self, region: Graph) -> CompiledRegion:
        """Compiles nodes that it takes, or raises `RegionRefusedError`.

        The region has no state, reads each input, and computes each output, no two the same.
        """

    def check(self, graphs: Sequence[Graph], precision: str) -> None:  # noqa: B027
        """Raises `UnsupportedError` if a model with these entry points does not suit it at all."""

    def tolerance_db(self, graph: Graph) -> float | None:
        """Returns the SQNR that it promises against the interpreter, or None if it is exact."""
        return None
