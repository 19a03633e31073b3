"""Runs the user's own file, to judge a compiled model by.

ONNX Runtime runs it, with graph optimizations off if it can, so that nodes keep their meaning.
The reference evaluator of the `onnx` package takes over where ONNX Runtime cannot run the example,
as for a new opset or a rare dtype, and where it is known to depart from the specification.
"""

import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto

from tinsmith.errors import InputError
from tinsmith.frontends.model_file import printable
from tinsmith.frontends.onnx.own_quantization import comparable
from tinsmith.frontends.onnx.reader import nodes_of, parts_of
from tinsmith.frontends.onnx.tensors import with_data
from tinsmith.ir import Array, Value

_RUNTIME = "ONNX Runtime"
_REFERENCE = "ONNX's reference evaluator"
_ONLY_FATAL_LOGS = 4
_INTEGER_PRODUCTS = ("QLinear", "QGemm", "MatMulInteger", "DynamicQuantize")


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
        return _RUNTIME if isinstance(self._runner, onnxruntime.InferenceSession) else _REFERENCE

    def reset(self) -> None:
        pass

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(self._runner, [entry.name for entry in self.model.graph.output], inputs)

    def layers(self, inputs: Sequence[Array]) -> list[tuple[Value, Array]]:
        if not self.values or self._runner_of_all is None:
            return []
        arrays = self._run(self._runner_of_all, list(self.values), inputs)
        pairs = zip(self.values.values(), arrays, strict=True)
        return list(comparable(pairs) if self.is_quantized else pairs)

    def modules(self, inputs: Sequence[Array]) -> list[tuple[str, Array]]:
        return []

    @functools.cached_property
    def _runner(self) -> Any:
        makers = [_session, _evaluator][any(map(_runtime_departs, nodes_of(self.model))) :]
        errors = []
        for make in makers:
            try:
                runner = make(self.model, self.path)
                _outputs(runner, None, self.example)
                return runner
            except Exception as error:  # Neither runtime's errors share a narrower base.
                errors.append(error)
        raise InputError(
            f"{self.path} does not run in {_RUNTIME}, so the result cannot be checked:"
            f" {_reason(errors[0])}\n  Mend the model or the example, or compile with verify off."
        ) from errors[0]

    @functools.cached_property
    def _runner_of_all(self) -> Any:
        """A runner that can give any tensor of the main graph, or None if the runtime refuses."""
        if self.name == _REFERENCE:
            return self._runner
        model = _copy(self.model)
        for name in self.values.keys() - {entry.name for entry in model.graph.output}:
            model.graph.output.add(name=name)
        try:
            return _session(model, self.path)
        except Exception:
            return None

    def _run(self, runner: Any, names: list[str], inputs: Sequence[Array]) -> list[Array]:
        feed = dict(zip(self.example, inputs, strict=True))
        for name in self.fixed:
            if not np.array_equal(feed[name], fixed := self.example[name]):
                raise InputError(f"{printable(name)} steers a shape, and must be {fixed.tolist()}")
        try:
            return _outputs(runner, names, feed)
        except Exception as error:
            raise InputError(f"{self.name} fails on these inputs: {_reason(error)}") from error


def _runtime_departs(node: NodeProto) -> bool:
    """Returns whether ONNX Runtime gives such a node other results than ONNX's own tests do."""
    given = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "Attention":  # It shows the scores at other stages.
        return len(node.output) > 3
    is_dilated = "dilations" in given and any(step > 1 for step in given["dilations"].ints)
    return is_dilated and "auto_pad" in given and given["auto_pad"].s.startswith(b"SAME")


def _outputs(runner: Any, names: list[str] | None, feed: Mapping[str, Array]) -> list[Array]:
    with warnings.catch_warnings(action="ignore"):
        results = runner.run(names, {name: np.array(x, order="C") for name, x in feed.items()})
    return [np.asarray(result) for result in results]


def _reason(error: Exception) -> str:
    return printable(" ".join(str(error).split()))


def _copy(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def _session(model: ModelProto, path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    # On an x86 CPU without VNNI, integer products saturate unless an optimization converts them.
    is_integer = any(node.op_type.startswith(_INTEGER_PRODUCTS) for node in nodes_of(model))
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_EXTENDED if is_integer else levels.ORT_DISABLE_ALL
    )
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.log_severity_level = _ONLY_FATAL_LOGS
    options.intra_op_num_threads = 1
    folder = str(path.parent.absolute())
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )


def _evaluator(model: ModelProto, path: Path) -> Any:
    from onnx.reference import ReferenceEvaluator

    model = _copy(model)
    for part in list(parts_of(model)):
        if isinstance(part, TensorProto) and part.data_location == TensorProto.EXTERNAL:
            part.CopyFrom(with_data(part, path))
    return ReferenceEvaluator(model)
