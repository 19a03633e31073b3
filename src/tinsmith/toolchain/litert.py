"""Runs one `.tflite` file with LiteRT's reference kernels. Call these functions in a `Resident`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from tinsmith.errors import ToolchainError


@dataclass
class _Loaded:
    content: bytes = b""
    interpreter: Any = None


_LOADED = _Loaded()


def load(content: bytes) -> None:
    _LOADED.content, _LOADED.interpreter = content, None


def run(
    signature: str | None,
    inputs: Mapping[int, NDArray[Any]],
    wanted: Sequence[int],
    cleared: Sequence[int],
    fresh: bool,
) -> list[NDArray[Any]]:
    """Runs the subgraph of a signature, or else the first, and returns the `wanted` tensors.

    Tensors go by their indices. The `cleared` ones, in the first subgraph, are zeros beforehand.
    With `fresh`, the state starts again from its first value.
    """
    try:
        if fresh or _LOADED.interpreter is None:
            # Only a new interpreter runs `CALL_ONCE` again.
            _LOADED.interpreter = Interpreter(
                model_content=_LOADED.content,
                experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
                experimental_preserve_all_tensors=True,
            )
            _LOADED.interpreter.allocate_tensors()
        for index in () if signature else cleared:
            _LOADED.interpreter.tensor(index)().fill(0)
        return _invoke(_LOADED.interpreter, signature, inputs, wanted)
    except (RuntimeError, ValueError) as error:
        _LOADED.interpreter = None
        raise ToolchainError(f'LiteRT says "{" ".join(str(error).split())[:400]}"') from None


def _invoke(
    interpreter: Any,
    signature: str | None,
    inputs: Mapping[int, NDArray[Any]],
    wanted: Sequence[int],
) -> list[NDArray[Any]]:
    if signature is not None:
        runner = interpreter.get_signature_runner(signature)
        details = runner.get_input_details()
        runner(**{name: inputs[detail["index"]] for name, detail in details.items()})
        return [interpreter.get_tensor(index, runner._subgraph_index) for index in wanted]
    for index, array in inputs.items():
        if interpreter.tensor(index)().shape != array.shape:
            interpreter.resize_tensor_input(index, array.shape)
            interpreter.allocate_tensors()
    for index, array in inputs.items():
        interpreter.set_tensor(index, array.copy())
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in wanted]
