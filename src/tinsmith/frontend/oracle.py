"""Eager PyTorch as the judge of a compiled model."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree

from tinsmith.errors import InputError
from tinsmith.frontend.tensors import to_array, to_tensor
from tinsmith.ir import Array, Value
from tinsmith.ir.signature import Signature

Slots = dict[tuple[int, str], torch.Tensor]


@contextlib.contextmanager
def sandboxed(
    model: nn.Module, state: Slots | None = None, also: Collection[str] = ()
) -> Iterator[None]:
    """Lets a model run on copies of its buffers, and of the parameters named in `also`.

    The copies come from `state` where it has them, and are left there. Afterwards the model's
    attributes are what they were.
    """
    state = {} if state is None else state
    modules = list(model.modules())
    saved: list[tuple[dict[str, Any], dict[str, Any]]] = [
        (table, dict(table)) for m in modules for table in (vars(m), m._buffers, m._parameters)
    ]
    changed = {id(x) for name, x in model.named_parameters(remove_duplicate=False) if name in also}
    slots: list[tuple[dict[str, Any], str]] = [
        (table, name)
        for module in modules
        for table in (module._buffers, module._parameters)
        for name, tensor in table.items()
        if tensor is not None and (table is module._buffers or id(tensor) in changed)
    ]
    # Tensors hash by identity, so a buffer that two modules share stays shared.
    copy = functools.cache(lambda tensor: tensor.detach().clone())
    try:
        for table, name in slots:
            key = (id(table), name)
            table[name] = state[key] if key in state else copy(table[name])
        yield
        state.update({(id(table), name): table[name] for table, name in slots})
    finally:
        for table, contents in saved:
            table.clear()
            table.update(contents)


class Oracle:
    """Runs the user's own module as an `Executable` runs a graph: on arrays in the graph's
    layouts, with state that lasts between runs. It never changes the module."""

    def __init__(
        self,
        model: nn.Module | ExportedProgram,
        program: ExportedProgram,
        signature: Signature,
        values: Mapping[str, Value],
    ) -> None:
        self._model = model
        self._program = program
        self._signature = signature
        self._values = values
        self._state: Slots = {}

    @functools.cached_property
    def _module(self) -> nn.Module:
        return self._model if isinstance(self._model, nn.Module) else self._model.module()

    def reset(self) -> None:
        self._state = {}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        tensors = self._tensors(inputs)
        args, kwargs = pytree.tree_unflatten(self._leaves(tensors), self._program.call_spec.in_spec)
        module = self._module
        mutated = self._program.graph_signature.parameters_to_mutate.values()
        with torch.no_grad(), sandboxed(module, self._state, mutated):
            try:
                result = module(*args, **kwargs)
            except (IndexError, RuntimeError) as error:
                raise InputError(f"PyTorch itself fails on these inputs: {error}") from error
        outputs = [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]
        outputs += [tensors[index] for index in self._signature.written]
        ports = self._signature.outputs
        return [
            to_array(x).transpose(port.permutation).copy()
            for port, x in zip(ports, outputs, strict=True)
        ]

    def layers(self, inputs: Sequence[Array]) -> list[tuple[Value, Array]]:
        """What PyTorch computes for values of the imported graph, in order, in a first run."""
        program, seen = self._program, []
        stored = {**program.state_dict, **program.constants}
        leaves = iter(self._leaves(self._tensors(inputs)))
        sources = [
            next(leaves) if spec.kind is InputKind.USER_INPUT else stored[str(spec.target)]
            for spec in program.graph_signature.input_specs
        ]
        values = self._values

        class Recorder(fx.Interpreter):
            def run_node(self, n: fx.Node) -> Any:
                result = super().run_node(n)
                if n.name in values and values[n.name].producer is not None:
                    seen.append((values[n.name], to_array(result).copy()))
                return result

        with torch.no_grad():
            Recorder(program.graph_module).run(*sources)
        return seen

    def _tensors(self, inputs: Sequence[Array]) -> list[torch.Tensor]:
        ports = self._signature.inputs
        return [to_tensor(port.from_graph(x.copy())) for port, x in zip(ports, inputs, strict=True)]

    def _leaves(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        """The tensors, among the inputs that are fixed."""
        remaining = iter(tensors)
        return [
            spec.arg.value if isinstance(spec.arg, ConstantArgument) else next(remaining)
            for spec in self._program.graph_signature.input_specs
            if spec.kind is InputKind.USER_INPUT
        ]
