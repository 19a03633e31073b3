"""Parses an ONNX file, and refuses one that is damaged, too large or from a newer version."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto

from tinsmith.errors import InputError
from tinsmith.frontends.model_file import printable, read_file
from tinsmith.frontends.onnx.tensors import external_span

NEWEST_OPSET = 29
NEWEST_IR_VERSION = 14
MOST_NODES = 500_000
"""How many nodes a model may have, counting those of a function once for each call."""
DEEPEST_NESTING = 40
"""How deep subgraphs and calls of functions may nest."""

FunctionKey = tuple[str, str, str]


def read_model(path: Path) -> ModelProto:
    """Returns the model without its external data, which is checked to be readable."""
    model = ModelProto()
    try:
        model.ParseFromString(read_file(path))
    except (DecodeError, UnicodeDecodeError):
        raise _damaged(path, "it does not parse as an ONNX model") from None
    if not model.graph.output or not model.opset_import:
        raise _damaged(path, "it has no outputs, or names no opset")
    opset = max(opsets_of(part.opset_import).get("", 0) for part in (model, *model.functions))
    if model.ir_version > NEWEST_IR_VERSION or opset > NEWEST_OPSET:
        raise InputError(
            f"{path} is from a newer version of ONNX: it has opset {opset} and IR version"
            f" {model.ir_version}, and the newest known are {NEWEST_OPSET} and {NEWEST_IR_VERSION}."
            "\n  Export it with an older opset, or upgrade Tinsmith."
        )
    try:
        for part in parts_of(model):
            if isinstance(part, TensorProto) and part.data_location == TensorProto.EXTERNAL:
                external_span(part, path)
        _count_nodes(model.graph.node, functions_of(model), {}, 0)
    except InputError as error:
        raise InputError(f"{path} cannot be imported: {error}.") from None
    return model


def _damaged(path: Path, reason: str) -> InputError:
    return InputError(f"{path} is cut off or damaged: {reason}.\n  Copy or download it again.")


def domain_of(name: str) -> str:
    """Returns a domain's name, which is empty for ONNX's own."""
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def functions_of(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}


def function_key(node: NodeProto) -> FunctionKey:
    return domain_of(node.domain), node.op_type, node.overload


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def parts_of(message: Message) -> Iterator[Message]:
    """Yields a message and all those in it, and checks on the way that their names are text."""
    yield message
    fields: Iterable[tuple[Any, Any]]
    if isinstance(message, TensorProto):  # Listing its fields would copy its data.
        described = message.DESCRIPTOR.fields_by_name
        fields = [(described[name], getattr(message, name)) for name in ("name", "external_data")]
    else:
        fields = message.ListFields()
    for field, content in fields:
        if field.type not in (field.TYPE_MESSAGE, field.TYPE_STRING):
            continue
        for part in [content] if isinstance(content, Message | str | bytes) else content:
            if isinstance(part, Message):
                yield from parts_of(part)
            elif isinstance(part, bytes) and field.name != "doc_string":
                raise InputError("it is damaged, since one of its names is not UTF-8")


def nodes_of(model: ModelProto) -> Iterator[NodeProto]:
    """Yields the nodes of the main graph, of the functions and of all their subgraphs."""
    pending = [node for holder in (model.graph, *model.functions) for node in holder.node]
    while pending:
        yield (node := pending.pop())
        pending += [inner for graph in subgraphs_of(node) for inner in graph.node]


def _count_nodes(
    nodes: Sequence[NodeProto],
    functions: Mapping[FunctionKey, FunctionProto],
    counted: dict[FunctionKey, int],
    depth: int,
) -> int:
    """Counts the nodes that inlining would give, without inlining anything."""
    require_depth(depth)
    total = len(nodes)
    for node in nodes:
        if (key := function_key(node)) in functions and key not in counted:
            counted[key] = _count_nodes(functions[key].node, functions, counted, depth + 1)
        total += counted.get(key, 0)
        total += sum(
            _count_nodes(g.node, functions, counted, depth + 1) for g in subgraphs_of(node)
        )
    require_node_count(total)
    return total


def require_depth(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise InputError(f"its functions or subgraphs nest more than {DEEPEST_NESTING} deep")


def require_node_count(count: int) -> None:
    if count > MOST_NODES:
        raise InputError(f"it is too large, with more than {MOST_NODES:,} nodes")


def needed_nodes(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """Returns the nodes that the outputs depend on, each after those that it reads from.

    They keep the file's order as far as that allows. Some tools write nodes out of order.
    """
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, index) != index:
                raise InputError(f"it is damaged, since two nodes give {printable(name)}")
    sources: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (index := pending.pop()) not in sources:
            sources[index] = [makers[name] for name in _names_read(nodes[index]) if name in makers]
            pending += sources[index]
    ordered: dict[int, None] = {}
    entered: set[int] = set()
    pending = sorted(sources, reverse=True)
    while pending:
        index = pending[-1]
        waiting = [source for source in sources[index] if source not in ordered]
        if not waiting:
            ordered[pending.pop()] = None
        elif index in entered:
            raise InputError("it is damaged, since its nodes form a cycle")
        entered.add(index)
        pending += waiting
    return [nodes[index] for index in ordered]


def _names_read(node: NodeProto) -> set[str]:
    """Returns a node's inputs, and the names that its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs_of(node):
        read = {output.name for output in graph.output}.union(*map(_names_read, graph.node))
        own = {entry.name for entries in (graph.input, graph.initializer) for entry in entries}
        names |= read - own.union(*(inner.output for inner in graph.node))
    return names
