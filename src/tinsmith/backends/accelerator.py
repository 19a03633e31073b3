"""What an accelerator's back end offers. The rest of a model runs as generated C."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tinsmith.backends.interface import Footprint, Measurement
from tinsmith.errors import UnsupportedError
from tinsmith.ir import Array, Graph, Node, Op
from tinsmith.targets.cpu import CpuTarget


class RegionRefusedError(UnsupportedError):
    """A vendor's compiler works, and will not take a region. The message is its reason, on a line.

    The caller finds the node by compiling parts of the region, and leaves that node to the CPU.
    """


@dataclass(frozen=True)
class Options:
    """What the user asks of an accelerator target."""

    threads: int = 1
    max_ram_bytes: int | None = None
    strict: bool = False
    """Leave nothing to the CPU but `cpu_modules`."""
    cpu_modules: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    """For the vendor's compiler. A target refuses those that it does not know."""
    precision: str = "float32"
    """As the user named it."""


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
    name: str
    """The target's name, which its regions carry."""
    cpu: CpuTarget
    """The processor beside the accelerator, which the other regions are exported for."""

    @abstractmethod
    def refusal(self, node: Node[Op]) -> str | None:
        """Why this node cannot run here, and the remedy if there is one. None if it can.

        It is asked often, so it must be cheap. A quantized sum and the `Rescale` that reads it
        are never parted: refusing one refuses both.
        """

    @abstractmethod
    def compile(self, region: Graph) -> CompiledRegion:
        """Compiles nodes that it takes, or raises `RegionRefusedError`.

        The region has no state, reads each input, and computes each output, no two the same.
        """

    def check(self, graph: Graph, precision: str) -> None:  # noqa: B027
        """Raises `UnsupportedError` if the model as a whole does not suit, as for its precision."""

    def tolerance_db(self, graph: Graph) -> float | None:
        """The SQNR against the interpreter that it promises. None if it is as exact as C is."""
        return None

    def glue(self, name: str, plan: Graph) -> Mapping[str, bytes]:
        """What an export holds besides the regions' own files.

        Each node of `plan` is a `Region`, exported under `region_name(name, its index)`.
        """
        return {}


def region_name(name: str, index: int) -> str:
    return f"{name}_region{index}"
