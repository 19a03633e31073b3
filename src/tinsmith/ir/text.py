"""Prints a graph as text, for people and for diffs."""

import dataclasses
import textwrap
from enum import Enum
from typing import Any

from tinsmith.ir.graph import Graph, Value


def to_text(graph: Graph) -> str:
    """Returns one line for each node: its results, operator, operands, types and module."""
    names: dict[Value, str] = {}

    def name(value: Value) -> str:
        if value.data is None:
            return names.setdefault(value, f"%{len(names)}")
        return repr(value.data.item()) if value.type.size == 1 else f"const {value.type}"

    lines = [f"input {name(value)}: {value.type}" for value in graph.inputs]
    lines += [f"state {name(s.value)}: {s.value.type}  # {s.name}" for s in graph.states]
    for node in graph.nodes:
        attributes = vars(node.op)
        operands = [name(value) for value in node.inputs]
        operands += [
            f"{key}={_attribute(value)}"
            for key, value in attributes.items()
            if value is not None and not isinstance(value, Graph)
        ]
        results = ", ".join(f"{name(value)}: {value.type}" for value in node.outputs)
        comment = f"  # {node.origin.module}" if node.origin.module else ""
        lines.append(f"{results} = {node.op.name}({', '.join(operands)}){comment}")
        bodies = [value for value in attributes.values() if isinstance(value, Graph)]
        lines += [textwrap.indent(to_text(body), "    ") for body in bodies]
    lines += [f"update {name(state.value)} = {name(state.update)}" for state in graph.states]
    lines.append(f"return {', '.join(name(value) for value in graph.outputs)}")
    return "\n".join(lines)


def _attribute(value: Any) -> str:
    if isinstance(value, Enum):
        return str(value.value)
    if isinstance(value, tuple):
        shown = [_attribute(item) for item in value[:8]] + ["..."] * (len(value) > 8)
        return f"[{', '.join(shown)}]"
    if dataclasses.is_dataclass(value):
        fields = (
            f"{f.name}={_attribute(getattr(value, f.name))}" for f in dataclasses.fields(value)
        )
        return f"({', '.join(fields)})"
    return str(value)
