"""Finds the first layer at which a stage of the compilation goes wrong.

There is a search for each kind of fault: in a pass or a target, in the import, in the tracing of a
module, and in a model that has changed since it was compiled.
"""

import bisect
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.errors import Error
from tinsmith.ir import Array, Graph, Interpreter, Node, Op, Origin, Value
from tinsmith.ir.runs import Runner, Steps, encoded, run_steps
from tinsmith.ops.control import all_nodes
from tinsmith.ops.movement import Reshape, Transpose
from tinsmith.tin.model import Fingerprint
from tinsmith.verify.comparison import difference
from tinsmith.verify.judge import first_difference, tolerance_of


@dataclass(frozen=True)
class Culprit:
    """Names a layer that is to blame, by its place in the user's model and its operators."""

    origin: Origin
    ops: tuple[str, ...]
    reads: Origin | None = None
    """This is the layer before it, where that may share the blame."""
    input_span: str = ""
    """This says which real numbers the codes of its input cover."""

    def __str__(self) -> str:
        text = f"{self.origin} [{', '.join(self.ops) or 'no operator in the export'}]"
        if self.reads:
            span = f"spans {self.input_span}, and " if self.input_span else ""
            text += f"\n    Its input {span}comes from {self.reads}"
        return text


def in_stage(
    graph: Graph, steps: Steps, stage: Callable[[Graph], Runner], least_sqnr_db: float | None = None
) -> Culprit | None:
    """Returns the first layer that `stage` gets wrong, by bisection.

    It puts prefixes of the graph through the stage, and checks each against the interpreter. So it
    sees into fused kernels and accelerators' regions alike.
    """
    interpreter = Interpreter(graph)
    cuts = [cut for cut in range(1, len(graph.nodes) + 1) if _can_end_at(graph, cut)]
    for inputs in steps:
        sources = [[*encoded(graph, inputs), *interpreter.state]]

        def is_wrong(cut: int, sources: Steps = sources) -> bool:
            part = _prefix(graph, cut)
            expected = run_steps(part, Interpreter(part), sources)
            try:
                actual = run_steps(part, stage(part), sources)
            except Error:  # Not every prefix suits every target. A later one will tell.
                return False
            return first_difference(part, sources, expected, actual, least_sqnr_db) is not None

        if (found := bisect.bisect_left(cuts, True, key=is_wrong)) < len(cuts):
            return _culprit(graph.nodes[cuts[found - 1] if found else 0 : cuts[found]])
        interpreter.run(encoded(graph, inputs))
    return None


def in_import(
    graph: Graph, inputs: Sequence[Array], from_oracle: Iterable[tuple[Value, Array]]
) -> Culprit | None:
    """Returns the first layer of the imported graph whose value is not the oracle's."""
    expected, tolerance = dict(from_oracle), tolerance_of(graph)
    wrong: list[Node[Op]] = []

    def observe(value: Value, array: Array) -> None:
        if value.producer and value in expected and difference(expected[value], array, tolerance):
            wrong.append(value.producer)

    Interpreter(graph).run(inputs, observe)
    return _culprit(wrong[:1]) if wrong else None


def in_export(
    graph: Graph, inputs: Sequence[Array], from_oracle: Iterable[tuple[str, Array]]
) -> Culprit | None:
    """Returns the first module whose own result is none of the graph's values for it."""
    computed = dict(zip(graph.inputs, inputs, strict=True))
    Interpreter(graph).run(inputs, computed.__setitem__)
    tolerance = tolerance_of(graph)
    for module, expected in from_oracle:
        alike = [value for value in computed if value.shape == expected.shape]
        own = [
            value
            for value in alike
            if value.producer and f"{value.producer.origin.module}.".startswith(f"{module}.")
        ]
        # A module that the export sees as doing nothing must pass on one of the others' values.
        candidates = own or (alike if module else [])
        if candidates and all(difference(expected, computed[v], tolerance) for v in candidates):
            last = own[-1].producer if own else None
            return _culprit([last]) if last else Culprit(Origin(module), ())
    return None


def with_its_input(graph: Graph, origin: Origin, ops: tuple[str, ...]) -> Culprit:
    """Describes the layer at `origin`, and the layer that sets its first operand's range."""
    node = next((node for node in graph.nodes if node.origin == origin), None)
    value = None
    while node and (node.origin == origin or isinstance(node.op, Reshape | Transpose)):
        value = next((value for value in node.inputs if value.producer), None)
        node = value.producer if value else None
    if node is None or value is None:
        return Culprit(origin, ops)
    if not value.type.quantization or value.type.quantization.axis is not None:
        return Culprit(origin, ops, node.origin)
    low, high = value.type.decode(np.array(value.dtype.limits)).ravel()
    span = f"{low:.4g} to {high:.4g} in steps of {value.type.quantization.scale:.2g}"
    return Culprit(origin, ops, node.origin, span)


def fingerprints(graph: Graph) -> tuple[Fingerprint, ...]:
    """Returns a checksum of each module, by which a changed layer is found later."""
    checksums: dict[str, int] = {}
    for node in all_nodes(graph):
        checksum = zlib.crc32(node.op.name.encode(), checksums.get(node.origin.module, 0))
        for value in node.inputs:
            if value.data is not None:
                checksum = zlib.crc32(np.ascontiguousarray(value.data).data, checksum)
        checksums[node.origin.module] = checksum
    return tuple(Fingerprint(*entry) for entry in checksums.items())


def in_changed_model(graph: Graph, compiled: Sequence[Fingerprint]) -> Culprit | None:
    """Returns the first module of `graph` that does not match the fingerprints."""
    changed = {entry.module for entry in set(fingerprints(graph)) - set(compiled)}
    return next(
        (_culprit([node]) for node in all_nodes(graph) if node.origin.module in changed), None
    )


def _culprit(nodes: Sequence[Node[Op]]) -> Culprit:
    return Culprit(nodes[-1].origin, tuple(node.op.name for node in nodes))


def _can_end_at(graph: Graph, cut: int) -> bool:
    """Says whether a prefix can end here. A quantized sum exists only inside a kernel."""
    results = graph.nodes[cut - 1].outputs
    return not any(value.type.quantization and value.dtype.itemsize > 2 for value in results)


def _prefix(graph: Graph, cut: int) -> Graph:
    """Returns the first `cut` nodes, which output all that the rest read. States become inputs."""
    wanted = {*graph.results, *(value for node in graph.nodes[cut:] for value in node.inputs)}
    outputs = (value for node in graph.nodes[:cut] for value in node.outputs if value in wanted)
    return Graph(graph.sources, graph.nodes[:cut], tuple(outputs))
