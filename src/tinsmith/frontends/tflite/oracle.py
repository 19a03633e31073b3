"""Runs a `.tflite` file with LiteRT's reference kernels, to check a compiled program against.

LiteRT aborts on some damaged files and loops forever on others, so it runs in a child process.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tinsmith.errors import InputError, ToolchainError
from tinsmith.frontends.tflite.reader import READ_ERRORS
from tinsmith.frontends.tflite.records import FileTensor, Subgraph, TfliteFile
from tinsmith.frontends.tflite.repairs import repair_notes, repaired, too_fine_cells
from tinsmith.ir import Array, Graph, Value
from tinsmith.toolchain import litert
from tinsmith.toolchain.resident import Resident


class LiteRtSession:
    """Holds one file in LiteRT, from its first run on, and the state of its entry points."""

    def __init__(self, name: str, content: bytes, file: TfliteFile) -> None:
        self._name, self._content, self._file = name, content, file
        self._child = Resident("LiteRT")
        self._has_content = False
        self._is_fresh = True
        self.notes = repair_notes(file)
        self.rescaled = too_fine_cells(file)

    def reset(self) -> None:
        self._is_fresh = True

    def run(
        self, subgraph: Subgraph, inputs: Sequence[Array], wanted: Sequence[FileTensor]
    ) -> list[Array]:
        """Runs a subgraph, and returns what these of its tensors hold afterwards."""
        place = self._file.subgraphs.index(subgraph)
        named = (name for name, index in self._file.signatures.items() if index == place)
        run = functools.partial(
            litert.run,
            next(named) if place else None,
            {tensor.index: array for tensor, array in zip(subgraph.inputs, inputs, strict=True)},
            [tensor.index for tensor in wanted],
            # LiteRT leaves the places past the last detection as it finds them.
            [t.index for call in subgraph.operators if call.is_custom for t in call.outputs],
            self._is_fresh,
        )
        try:
            if not self._has_content:
                content = repaired(self._content, self._file) if self.notes else self._content
                self._child.call(functools.partial(litert.load, content))
            self._has_content, self._is_fresh = True, False
            return self._child.call(run)
        except (ToolchainError, *READ_ERRORS) as error:
            self._has_content = False
            raise InputError(
                f"{self._name} cannot be checked, and may be damaged: {error}\n"
                "  If TFLite Micro runs it, compile it with verify=False (--no-verify)."
            ) from None


@dataclass(frozen=True)
class LiteRtOracle:
    """The oracle of one entry point. `values` holds what each tensor became in `graph`."""

    session: LiteRtSession
    subgraph: Subgraph
    graph: Graph
    values: Mapping[FileTensor, Value]
    name: str = "LiteRT"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.session.run(self.subgraph, inputs, self.subgraph.outputs)

    def reset(self) -> None:
        self.session.reset()

    def layers(self, inputs: Sequence[Array]) -> list[tuple[Value, Array]]:
        """Runs once, and returns each operator's results and each variable tensor's new state."""
        kept = set(self.graph.nodes)
        written = [tensor for operator in self.subgraph.operators for tensor in operator.outputs]
        variables = (tensor for tensor in self.subgraph.tensors if tensor.is_variable)
        written += [tensor for tensor in variables if tensor not in self.session.rescaled]
        tensors = [tensor for tensor in written if self.values[tensor].producer in kept]
        arrays = self.session.run(self.subgraph, inputs, tensors)
        return [(self.values[t], _real(t, x)) for t, x in zip(tensors, arrays, strict=True)]

    def modules(self, inputs: Sequence[Array]) -> list[tuple[str, Array]]:
        return []


def _real(tensor: FileTensor, stored: Array) -> Array:
    """Values hold the numbers that codes stand for. Only a state stays codes."""
    return (
        stored if tensor.is_variable else tensor.stored_type.with_shape(stored.shape).decode(stored)
    )
