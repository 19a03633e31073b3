"""Says how the exported regions connect, for the application that calls them in turn."""

import json
from typing import Any

from tinsmith.backends.accelerator import region_name
from tinsmith.backends.offload.planning import region_of
from tinsmith.ir import Graph, Value


def manifest(name: str, plan: Graph) -> dict[str, bytes]:
    """`name_plan.json`, and a raw file for each tensor that has a value before the first run."""
    computed = (value for node in plan.nodes for value in node.outputs)
    numbers = {value: n for n, value in enumerate((*plan.sources, *plan.constants, *computed))}
    initial = {value: value.data for value in plan.constants}
    initial.update((state.value, state.initial) for state in plan.states)
    files, tensors = {}, []
    for value, number in numbers.items():
        tensors.append(_describe(value))
        if (data := initial.get(value)) is not None:
            tensors[-1]["file"] = file = f"{name}_tensor{number}.bin"
            files[file] = data.tobytes()
    document = {
        "inputs": [numbers[value] for value in plan.inputs],
        "outputs": [numbers[value] for value in plan.outputs],
        "states": [
            {"name": state.name, "tensor": numbers[state.value], "update": numbers[state.update]}
            for state in plan.states
        ],
        "regions": [
            {
                "name": region_name(name, index),
                "target": region_of(node).target,
                "inputs": [numbers[value] for value in node.inputs],
                "outputs": [numbers[value] for value in node.outputs],
            }
            for index, node in enumerate(plan.nodes)
        ],
        "tensors": tensors,
    }
    return {f"{name}_plan.json": json.dumps(document, indent=2).encode() + b"\n", **files}


def _describe(value: Value) -> dict[str, Any]:
    entry: dict[str, Any] = {"dtype": value.dtype.value, "shape": value.shape}
    if quantization := value.type.quantization:
        entry |= {"scale": quantization.scale, "zero_point": quantization.zero_point}
    return entry
