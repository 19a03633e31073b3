"""Decomposes an exported program until its operators are pure and have import rules.

PyTorch's decomposition traces the whole model again, which costs more than the export did. Most
models need none of it, so it runs only for those that do.
"""

import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import ExportGraphSignature, InputKind

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.torch import control_flow
from tinsmith.frontends.torch.capture import quietly
from tinsmith.frontends.torch.diagnosis import summary
from tinsmith.frontends.torch.rule import find_rule

# A composite operator may return its own input without saying so. These never do.
_FRESH_COMPOSITES = frozenset(
    f"aten.{name}"
    for name in (
        *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "linear"),
        *("batch_norm", "group_norm", "instance_norm", "layer_norm", "matmul", "max_pool2d"),
    )
)


def decompose(program: ExportedProgram) -> ExportedProgram:
    if all(map(imports_as_it_is, _calls(program.graph_module))):
        return program
    try:
        with quietly():
            program = _with_aliases_merged(program).run_decompositions(dict(_decompositions()))
    except Exception as error:
        raise UnsupportedError(
            f"PyTorch cannot reduce the model to pure operators ({summary(error)})\n"
            "  Register each tensor that the model changes in place as a buffer."
        ) from error
    return program


def _with_aliases_merged(program: ExportedProgram) -> ExportedProgram:
    """Returns the program with each constant that is really a buffer replaced by that buffer.

    Export takes a buffer for a constant where the model reaches it through a plain object, as with
    Transformers' static cache. PyTorch then cannot decompose a write to it.
    """
    stored = {**program.state_dict, **program.constants}
    graph = copy.deepcopy(program.graph)
    buffers: dict[object, fx.Node] = {}
    specs, merged = program.graph_signature.input_specs, []
    for spec, node in zip(specs, graph.find_nodes(op="placeholder"), strict=True):
        tensor = stored.get(str(spec.target))
        if isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided and tensor.numel():
            key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            if key in buffers and spec.kind is InputKind.CONSTANT_TENSOR:
                node.replace_all_uses_with(buffers[key])
                merged.append(spec)
                graph.erase_node(node)
            elif spec.kind is InputKind.BUFFER:
                buffers[key] = node
    if not merged:
        return program
    kept = [spec for spec in specs if spec not in merged]
    signature = ExportGraphSignature(kept, program.graph_signature.output_specs)
    module = fx.GraphModule(program.graph_module, graph)
    module.meta.update(program.graph_module.meta)
    return program._update(module, signature)


def _calls(module: fx.GraphModule) -> Iterator[fx.Node]:
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op == "call_function")


def imports_as_it_is(node: fx.Node) -> bool:
    target = node.target
    if not isinstance(target, OpOverload):
        is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymBool | torch.SymFloat)
        return is_number or target is operator.getitem or bool(control_flow.find_rule(target))
    if target._schema.is_mutable:
        return find_rule(target) is not None and _is_private(node.args[0])
    is_size = target in (torch.ops.aten.sym_size.int, torch.ops.aten.sym_numel.default)
    return is_size or find_rule(target) is not None or not target._schema.returns


def _is_private(node: Any) -> bool:
    """Returns whether nothing else can see this tensor, so that changing it in place is pure."""
    target = getattr(node, "target", None)
    if not isinstance(target, OpOverload) or len(node.users) != 1:
        return False
    if target._can_decompose():
        return str(target.overloadpacket) in _FRESH_COMPOSITES
    # The operand of an operator that works in place is checked in its own turn.
    return target._schema.is_mutable or not target.is_view


def _decompositions() -> dict[Any, Callable[..., Any]]:
    return _decompositions_of(len(torch._C._dispatch_get_all_op_names()))


@functools.lru_cache(1)
def _decompositions_of(operators: int) -> dict[Any, Callable[..., Any]]:
    """Makes the table again when a library such as torchao has registered more operators."""
    table = torch.export.default_decompositions().materialize()
    return {target: function for target, function in table.items() if not find_rule(target)}
