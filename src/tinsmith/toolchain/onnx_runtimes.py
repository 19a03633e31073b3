"""Loads and runs one ONNX model, in the child process that a `Resident` keeps.

The model runs either in ONNX Runtime or in the reference evaluator of the `onnx` package. Their
errors share no base but `Exception`, and each becomes an `InputError` that holds its text.
"""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinsmith.errors import InputError

_ONLY_FATAL_LOGS = 4
_loaded: list[Any] = []


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        raise InputError(" ".join(str(error).split()) or type(error).__name__) from None


@_reported()
def load_in_runtime(content: bytes, folder: str, has_integer_products: bool) -> None:
    """Loads a model whose external data is in `folder`, with each node keeping its own meaning.

    On an x86 CPU without VNNI, integer products saturate unless the optimizer converts their
    weights. So a model with such products is optimized, and no other is.
    """
    import onnxruntime

    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    level = levels.ORT_ENABLE_EXTENDED if has_integer_products else levels.ORT_DISABLE_ALL
    options.graph_optimization_level = level
    options.log_severity_level = _ONLY_FATAL_LOGS
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    providers = ["CPUExecutionProvider"]
    _loaded[:] = [onnxruntime.InferenceSession(content, options, providers, enable_fallback=False)]


@_reported()
def load_in_evaluator(content: bytes) -> None:
    """Loads a model that holds all its data."""
    from onnx.reference import ReferenceEvaluator

    _loaded[:] = [ReferenceEvaluator(content)]


@_reported()
def run(names: list[str] | None, feed: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """Returns the named tensors of the loaded model, or with no names its outputs."""
    arrays = {name: np.array(array, order="C") for name, array in feed.items()}
    return [np.asarray(result) for result in _loaded[0].run(names, arrays)]
