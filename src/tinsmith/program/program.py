"""A compiled model, as the user holds it."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tinsmith import files
from tinsmith.backends.c.source import check_name
from tinsmith.backends.interface import Executable, Measurement
from tinsmith.ir import Array, Interpreter
from tinsmith.program import archive, export
from tinsmith.program.build import build
from tinsmith.program.checking import verification
from tinsmith.program.checking.checker import Checker
from tinsmith.program.checking.findings import Verification
from tinsmith.program.checking.runs import encoded
from tinsmith.program.data.arrays import as_array
from tinsmith.program.data.outputs import device_outputs
from tinsmith.program.data.samples import samples
from tinsmith.program.model import Model
from tinsmith.program.report import Report


class Program:
    """What `tinsmith.compile` and `tinsmith.load` give. Threads may share one, and take turns."""

    def __init__(self, model: Model, executable: Executable) -> None:
        self._model = model
        self._executable = executable
        self._interpreter = Interpreter(model.graph)
        self._lock = threading.Lock()
        graph, signature = model.graph, model.signature
        # An executable encodes floats as codes itself, which is faster than NumPy.
        self._converts_inputs = any(
            value.dtype is not port.dtype
            and (value.type.quantization is None or port.dtype.numpy != np.float32)
            for value, port in zip(graph.inputs, signature.inputs, strict=True)
        )
        self._decoded_outputs = [
            (index, graph.outputs[index].type, port.dtype.numpy)
            for index, port in enumerate(signature.outputs)
            if graph.outputs[index].dtype is not port.dtype
        ]

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        """Runs on the target or its simulator. Takes and gives what the module does.

        Tensors give tensors, and NumPy arrays give arrays.
        """
        arrays, views, has_tensors = self._take(inputs, keywords)
        if self._converts_inputs:
            views = encoded(self._model.graph, views)
        with self._lock:
            outputs = self._executable.run(views)
        return self._give(outputs, arrays, has_tensors)

    def reference(self, *inputs: Any, **keywords: Any) -> Any:
        """The same as a call, on the NumPy interpreter, which has its own copy of the state."""
        arrays, views, has_tensors = self._take(inputs, keywords)
        with self._lock:
            outputs = self._interpreter.run(encoded(self._model.graph, views))
        return self._give(outputs, arrays, has_tensors)

    def reset(self) -> None:
        """Puts the state back to its first value."""
        with self._lock:
            self._executable.reset()
            self._interpreter.reset()

    @cached_property
    def report(self) -> Report:
        return Report.of(self._model, self._executable)

    def profile(self, *inputs: Any, **keywords: Any) -> Measurement:
        """Measures a run, layer by layer, and leaves the state alone. With no inputs, it runs
        the example."""
        views = self._take(inputs, keywords)[1] if inputs or keywords else self._model.example
        with self._lock:
            return self._executable.measure(encoded(self._model.graph, views))

    def verify(self, against: Any = None, inputs: Any = None, outputs: Any = None) -> Verification:
        """Compares with PyTorch on `inputs` and on generated ones, and leaves the state alone.

        `against` is the model, and `inputs` is data, as `compile` takes them. With `outputs`, it
        judges what a device produced for those inputs. A failure is in the result, not raised.
        """
        model = self._model
        steps = None if inputs is None else list(samples(inputs, model.signature))
        count = len(steps) if steps else 1
        from_device = None if outputs is None else device_outputs(outputs, model, count)
        source = None if against is None else verification.source_of(model, against)
        executable = build(model.graph, model.recipe) if model.graph.states else self._executable
        with self._lock:
            return verification.verify(Checker(model, executable, source), steps, from_device)

    def export(self, folder: files.PathLike, name: str = "model") -> Path:
        """Writes all that a firmware or an app needs. C identifiers start with `name`."""
        check_name(name)
        model = self._model
        with self._lock:
            sample = encoded(model.graph, model.example)
            contents = self._executable.export(name, sample, model.signature)
        export.write(Path(folder), name, contents)
        return Path(folder)

    def save(self, path: files.PathLike) -> None:
        """Writes a `.tin` file: the graph, its weights, the example inputs and the report."""
        archive.write(path, self._model)

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def _take(
        self, inputs: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[list[Array], list[Array], bool]:
        """The user's arrays, their views for the graph, and whether any came as a tensor."""
        signature = self._model.signature
        arrays = signature.flatten(inputs, keywords)
        has_tensors = False
        for index, leaf in enumerate(arrays):
            if not isinstance(leaf, np.ndarray):
                has_tensors |= not isinstance(leaf, np.generic)
                arrays[index] = as_array(leaf)
        return arrays, signature.to_graph(arrays), has_tensors

    def _give(self, outputs: list[Array], inputs: Sequence[Array], as_tensors: bool) -> Any:
        for index, type_, dtype in self._decoded_outputs:
            outputs[index] = type_.decode(outputs[index]).astype(dtype, copy=False)
        signature = self._model.signature
        arrays = signature.from_graph(outputs, inputs)
        if not as_tensors:
            return signature.unflatten(arrays)
        from tinsmith.frontend import to_tensor

        return signature.unflatten([to_tensor(array) for array in arrays])


def model_of(program: Program) -> Model:
    """For the command line. It is no attribute, since those are public for ever."""
    return program._model
