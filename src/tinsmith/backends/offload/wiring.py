"""Describes how the regions of an export connect, for the application that calls them in turn.

Every tensor that passes between regions gets a number. Entry points share the numbers of their
states. The description is written as `NAME_plan.json`, and QNN's C driver is generated from it.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tinsmith.backends.offload.executable import PlannedEntry
from tinsmith.backends.offload.planning import region_of
from tinsmith.ir import Array, TensorType, Value


@dataclass(frozen=True)
class WiredTensor:
    type: TensorType
    initial: Array | None
    """The value of a constant, or the first value of a state."""
    file: str
    """The name of the file that holds `initial`."""


@dataclass(frozen=True)
class WiredRegion:
    name: str
    target: str
    inputs: list[int]
    outputs: list[int]


@dataclass(frozen=True)
class WiredState:
    name: str
    tensor: int
    update: int


@dataclass(frozen=True)
class WiredEntry:
    inputs: list[int]
    outputs: list[int]
    states: list[WiredState]
    regions: list[WiredRegion]


@dataclass(frozen=True)
class Wiring:
    tensors: list[WiredTensor]
    entries: dict[str, WiredEntry]
    """By name, which is empty if there is only one."""

    @staticmethod
    def of(entries: Sequence[PlannedEntry], name: str) -> "Wiring":
        tensors: list[WiredTensor] = []
        numbers: dict[Value, int] = {}
        wired = {}
        for plan, entry in entries:
            graph = plan.graph
            for state, shared in zip(graph.states, entries[0][0].graph.states, strict=True):
                if shared.value in numbers:
                    numbers[state.value] = numbers[shared.value]
            initials = {state.value: state.initial for state in graph.states}
            computed = (value for node in graph.nodes for value in node.outputs)
            for value in (*graph.sources, *graph.constants, *computed):
                if value not in numbers:
                    numbers[value] = len(tensors)
                    file = f"{name}_tensor{len(tensors)}.bin"
                    tensors.append(WiredTensor(value.type, initials.get(value, value.data), file))
            regions = [
                WiredRegion(
                    region_name(entry.prefix(name), index),
                    region_of(node).target,
                    [numbers[value] for value in node.inputs],
                    [numbers[value] for value in node.outputs],
                )
                for index, node in enumerate(graph.nodes)
            ]
            wired[entry.name] = WiredEntry(
                [numbers[value] for value in graph.inputs],
                [numbers[value] for value in graph.outputs],
                [WiredState(s.name, numbers[s.value], numbers[s.update]) for s in graph.states],
                regions,
            )
        return Wiring(tensors, wired)

    def files(self, name: str) -> dict[str, bytes]:
        """Returns the JSON, and a raw file for each tensor that has a value before any run."""
        entries = {key: asdict(entry) for key, entry in self.entries.items()}
        document = entries.get("") or {"entry_points": entries}
        document["tensors"] = [_describe(tensor) for tensor in self.tensors]
        stored = {t.file: t.initial.tobytes() for t in self.tensors if t.initial is not None}
        return {f"{name}_plan.json": json.dumps(document, indent=2).encode() + b"\n", **stored}


def region_name(prefix: str, index: int) -> str:
    return f"{prefix}_region{index}"


def _describe(tensor: WiredTensor) -> dict[str, Any]:
    entry: dict[str, Any] = {"dtype": tensor.type.dtype.value, "shape": tensor.type.shape}
    if quantization := tensor.type.quantization:
        if quantization.axis is None:
            entry["scale"] = quantization.scale
        else:
            entry |= {"axis": quantization.axis, "scales": quantization.scales}
            entry |= {"offsets": quantization.offsets} if quantization.offsets else {}
        entry["zero_point"] = quantization.zero_point
    return entry if tensor.initial is None else entry | {"file": tensor.file}
