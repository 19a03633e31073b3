"""Builds small ONNX models from their text form, and runs them in ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import tinsmith
from tinsmith.frontends.dispatch import import_entry_points
from tinsmith.ir import Interpreter
from tinsmith.passes.simplify import simplify


def parsed(text, opset=18, domains=(), **weights):
    """Returns the model that ONNX's text form describes, with these arrays as initializers."""
    imports = "".join(f', "{domain}": 1' for domain in domains)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}{imports}]> {text}'
    )
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def saved(model, folder, name="model.onnx"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def exported(module, inputs, path, opset=17):
    """Writes a module with PyTorch's TorchScript exporter, which needs no other package."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), inputs, path, dynamo=False, opset_version=opset, input_names=["x"]
        )
    return path


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def in_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    # Quantized layers keep their stated meaning, and do not saturate on a CPU without VNNI.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    names = [entry.name for entry in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def simplified(path, inputs):
    return simplify(import_entry_points(path, {"forward": (tuple(inputs), None)})["forward"].graph)


def interpreted(path, inputs):
    return Interpreter(simplified(path, inputs)).run(inputs)


def compiled(path, inputs):
    results = tinsmith.compile(path, tuple(inputs))(*inputs)
    return list(results) if isinstance(results, tuple) else [results]


def assert_close(actual, expected):
    """Integers are exact. Floats have ONNX's relative tolerance, and a floor for cancellation."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    peak = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    rtol, floor = (4e-3, 1e-3) if expected.dtype == np.float16 else (1e-3, 2e-6)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-6 + floor * peak)


def assert_matches_onnx_runtime(path, inputs, run=interpreted):
    for actual, expected in zip(run(path, inputs), in_onnx_runtime(path, inputs), strict=True):
        assert_close(actual, expected)
