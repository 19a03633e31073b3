"""Runs the user's own file, to judge a compiled model by.

ONNX Runtime runs it, in a child process, since some odd files crash it. The reference evaluator of
the `onnx` package takes over where ONNX Runtime cannot run the example, as for a new opset or a
rare dtype, and where it is known to depart from the specification.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from tinsmith.errors import Error, InputError, ToolchainError
from tinsmith.frontends.model_file import printable
from tinsmith.frontends.onnx.own_quantization import comparable
from tinsmith.frontends.onnx.reader import nodes_of, parts_of
from tinsmith.frontends.onnx.tensors import with_data
from tinsmith.ir import Array, Value
from tinsmith.toolchain import onnx_runtimes
from tinsmith.toolchain.resident import Resident

_RUNTIME = "ONNX Runtime"
_REFERENCE = "ONNX's reference evaluator"
_INTEGER_PRODUCTS = ("QLinear", "QGemm", "MatMulInteger", "DynamicQuantize")


class _OnnxSession:
    """Keeps a model loaded in a child process, and loads it again after a crash."""

    def __init__(self, name: str, load: Callable[[], Callable[[], None]]) -> None:
        """`load` gives the call that loads the model in the child."""
        self.name, self._load = name, load
        self._child, self._is_loaded = Resident(name), False

    def run(self, names: list[str] | None, feed: Mapping[str, Array]) -> list[Array]:
        try:
            if not self._is_loaded:
                self._child.call(self._load())
            self._is_loaded = True
            return self._child.call(functools.partial(onnx_runtimes.run, names, feed))
        except ToolchainError:
            self._is_loaded = False
            raise


@dataclass(frozen=True)
class OnnxOracle:
    """Runs a model, which has no state.

    `example` has each input under the file's name for it, and those in `fixed` steer a shape.
    `values` holds what each tensor that the file computes was imported as.
    """

    model: ModelProto
    path: Path
    example: Mapping[str, Array]
    fixed: Sequence[str]
    values: Mapping[str, Value]
    is_quantized: bool

    @property
    def name(self) -> str:
        return self._session.name

    def reset(self) -> None:
        pass

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        feed = dict(zip(self.example, inputs, strict=True))
        for name in self.fixed:
            if not np.array_equal(feed[name], fixed := self.example[name]):
                raise InputError(f"{printable(name)} steers a shape, and must be {fixed.tolist()}")
        session = self._session
        try:
            return session.run([entry.name for entry in self.model.graph.output], feed)
        except Error as error:
            reason = printable(str(error))
            raise InputError(f"{session.name} fails on these inputs: {reason}") from error

    def layers(self, inputs: Sequence[Array]) -> list[tuple[Value, Array]]:
        """Returns nothing if the runtime does not let the tensors inside the model be outputs."""
        feed = dict(zip(self.example, inputs, strict=True))
        try:
            arrays = self._session_of_all.run(list(self.values), feed) if self.values else []
        except Error:
            return []
        pairs = zip(self.values.values(), arrays, strict=True)
        return list(comparable(pairs) if self.is_quantized else pairs)

    def modules(self, inputs: Sequence[Array]) -> list[tuple[str, Array]]:
        return []

    @functools.cached_property
    def _session(self) -> _OnnxSession:
        model, path = self.model, self.path
        sessions = [_OnnxSession(_REFERENCE, lambda: _evaluator_loader(model, path))]
        if not any(map(_runtime_departs, nodes_of(model))):
            sessions.insert(0, _OnnxSession(_RUNTIME, lambda: _runtime_loader(model, path, ())))
        reasons = []
        for session in sessions:
            try:
                session.run(None, self.example)
                return session
            except Error as error:
                reasons.append(printable(" ".join(str(error).split())))
        raise InputError(
            f"{path} does not run in {sessions[0].name}, so the result cannot be checked:"
            f" {reasons[0]}\n  Mend the model or the example, or pass verify=False (--no-verify)."
        )

    @functools.cached_property
    def _session_of_all(self) -> _OnnxSession:
        """A session that can give any tensor of the main graph."""
        if self.name == _REFERENCE:
            return self._session
        load = functools.partial(_runtime_loader, self.model, self.path, self.values)
        return _OnnxSession(_RUNTIME, load)


def _runtime_departs(node: NodeProto) -> bool:
    """Returns whether ONNX Runtime gives such a node other results than ONNX's own tests do."""
    if node.op_type == "Attention":  # It shows the scores at other stages.
        return len(node.output) > 3
    given = {attribute.name: attribute for attribute in node.attribute}
    is_dilated = "dilations" in given and any(step > 1 for step in given["dilations"].ints)
    return is_dilated and "auto_pad" in given and given["auto_pad"].s.startswith(b"SAME")


def _runtime_loader(model: ModelProto, path: Path, shown: Iterable[str]) -> Callable[[], None]:
    """Returns the call that loads the model with these tensors as further outputs."""
    addition, outputs = ModelProto(), {entry.name for entry in model.graph.output}
    for name in shown:
        if name not in outputs:
            addition.graph.output.add(name=name)
    # Two messages in a row parse as one that holds both.
    content = model.SerializeToString() + addition.SerializeToString()
    is_integer = any(node.op_type.startswith(_INTEGER_PRODUCTS) for node in nodes_of(model))
    folder = str(path.parent.absolute())
    return functools.partial(onnx_runtimes.load_in_runtime, content, folder, is_integer)


def _evaluator_loader(model: ModelProto, path: Path) -> Callable[[], None]:
    whole = ModelProto()
    whole.CopyFrom(model)
    for part in list(parts_of(whole)):
        if isinstance(part, TensorProto) and part.data_location == TensorProto.EXTERNAL:
            part.CopyFrom(with_data(part, path))
    return functools.partial(onnx_runtimes.load_in_evaluator, whole.SerializeToString())
