"""What every front end gives: a graph, its signature, and an oracle that runs the original model.

Nothing here depends on a framework, so the rest of the compiler works alike for all formats.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol, TypeAlias

from tinsmith.ir import Array, Graph, Value
from tinsmith.ir.signature import Signature

Example: TypeAlias = tuple[Any, Mapping[str, Any] | None]
"""The positional inputs and the keywords of an example call, as the user gave them."""

NO_SHAPES: Mapping[str, Any] = MappingProxyType({})
"""The `dynamic_shapes` of each entry point, for a model in which none has any."""


class Oracle(Protocol):
    """Runs the user's own model, untouched, on arrays in the graph's layouts.

    Its state lasts from one run to the next, as a compiled program's does.
    """

    @property
    def name(self) -> str:
        """The name of the runtime, for messages such as "differs from PyTorch"."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Returns one array for each output of the graph."""

    def reset(self) -> None:
        """Puts the state back to its first value."""

    def layers(self, inputs: Sequence[Array]) -> list[tuple[Value, Array]]:
        """Returns what the runtime computes for values of the imported graph, in a first run.

        For a quantized file with state, it must instead be the next run, and move the state on.
        """

    def modules(self, inputs: Sequence[Array]) -> list[tuple[str, Array]]:
        """Returns each tensor that a submodule gives in a first run, with the module's path.

        It is empty for a model that is a graph already, since no tracing could have changed it.
        """


@dataclass(frozen=True)
class Imported:
    """One entry point of a model. `example` holds its example inputs in the graph's layouts.

    The graph's constants may share memory with the model's parameters.

    `example_is_placeholder` means that the user gave no example, and the front end made one up.
    `is_quantized` means that the oracle computes with integers, and rounds them in its own way.
    """

    graph: Graph
    signature: Signature
    example: list[Array]
    oracle: Oracle
    example_is_placeholder: bool = False
    is_quantized: bool = False
    warnings: tuple[str, ...] = ()
    """These say how the graph may differ from the model, in ways that no check can rule out."""
    noise_db: float | None = None
    """If the oracle computes in a narrower float than the graph, they agree to this SQNR only."""
    has_coarse_sigmoid: bool = False
    """The oracle's sigmoid is good to about 1e-7 everywhere, and so has few right digits near 0."""
