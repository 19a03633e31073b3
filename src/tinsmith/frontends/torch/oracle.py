"""Runs the user's module in eager PyTorch, as the reference that a compiled model must match."""

import contextlib
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree

from tinsmith.errors import InputError
from tinsmith.frontends.torch.eager import Eager
from tinsmith.frontends.torch.tensors import copied_like, tensors_in, to_array, to_tensor
from tinsmith.ir import Array, Value
from tinsmith.ir.signature import Signature

TRACING = threading.RLock()
"""torch.export patches every module's call while it traces, so threads take turns with modules."""


class EagerOracle:
    """Runs the user's own module as an `Executable` runs a graph: on arrays in the graph's
    layouts, with state that lasts between runs. It never changes the module."""

    name = "PyTorch"

    def __init__(
        self,
        eager: Eager,
        entry_point: str,
        program: ExportedProgram,
        signature: Signature,
        values: Mapping[str, Value],
    ) -> None:
        self._eager = eager
        self._entry_point = entry_point
        self._program = program
        self._signature = signature
        self._values = values

    def reset(self) -> None:
        with TRACING:
            self._eager.reset()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        tensors = self._tensors(inputs)
        args, kwargs = pytree.tree_unflatten(self._leaves(tensors), self._program.call_spec.in_spec)
        try:
            with TRACING:
                result = self._eager.call(self._entry_point, args, kwargs)
        except (IndexError, RuntimeError) as error:
            raise InputError(f"PyTorch itself fails on these inputs: {error}") from error
        outputs = [*result, *(tensors[i] for i in self._signature.written)]
        pairs = zip(self._signature.outputs, outputs, strict=not self._signature.sizes)
        return [to_array(x.movedim(1, -1) if port.channels_last else x).copy() for port, x in pairs]

    def layers(self, inputs: Sequence[Array]) -> list[tuple[Value, Array]]:
        """Returns what PyTorch computes for values of the imported graph, in a first run."""
        program = self._program
        token = {str(None): torch.empty(0)}
        stored = {**token, **program.state_dict, **program.constants}
        leaves = iter(self._leaves(self._tensors(inputs)))
        sources = [
            next(leaves) if spec.kind is InputKind.USER_INPUT else stored[str(spec.target)]
            for spec in program.graph_signature.input_specs
        ]
        recorder = _ValueRecorder(program.graph_module, self._values)
        with TRACING, torch.no_grad():
            recorder.run(*sources)
        return recorder.seen

    def modules(self, inputs: Sequence[Array]) -> list[tuple[str, Array]]:
        """Returns each tensor that a submodule gives in a first run, with the module's path."""
        if not isinstance(model := self._eager.model, nn.Module):
            return []
        seen: list[tuple[str, Array]] = []

        def record(path: str, _module: nn.Module, _inputs: object, result: object) -> None:
            seen.extend((path, to_array(x).copy()) for x in tensors_in(result))

        with TRACING, contextlib.ExitStack() as hooks:
            for path, module in model.named_modules():
                hooks.enter_context(module.register_forward_hook(functools.partial(record, path)))
            self.reset()
            hooks.callback(self.reset)
            self.run(inputs)
        return seen

    def _tensors(self, inputs: Sequence[Array]) -> list[torch.Tensor]:
        names = set(self._program.graph_signature.user_inputs)
        nodes = self._program.graph.find_nodes(op="placeholder")
        examples = tensors_in([node.meta.get("val") for node in nodes if node.name in names])
        triples = zip(self._signature.tensors, inputs, examples, strict=True)
        if self._signature.sizes:
            return [
                to_tensor(port.from_graph(x)).to(like.dtype, copy=True) for port, x, like in triples
            ]
        return [copied_like(to_tensor(port.from_graph(x)), like) for port, x, like in triples]

    def _leaves(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        """Returns the program's flat inputs: these tensors, and the constants between them."""
        remaining = iter(tensors)
        return [
            spec.arg.value if isinstance(spec.arg, ConstantArgument) else next(remaining)
            for spec in self._program.graph_signature.input_specs
            if spec.kind is InputKind.USER_INPUT
        ]


class _ValueRecorder(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, values: Mapping[str, Value]) -> None:
        super().__init__(module)
        self.seen: list[tuple[Value, Array]] = []
        self._values = values

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        if (value := self._values.get(n.name)) and value.producer:
            self.seen.append((value, to_array(result).copy()))
        return result
