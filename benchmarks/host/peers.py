"""How each of the other runtimes converts, loads and runs a model at its best."""

import platform
import shutil
import subprocess
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.host.case import Case
from benchmarks.host.runtimes import Loaded, Runtime
from benchmarks.models import Array, tensors


def _sums_saturate() -> bool:
    """x86 without VNNI adds pairs of products in 16 bits. The remedy, 7-bit weights, is free."""
    return platform.machine() == "x86_64" and "vnni" not in Path("/proc/cpuinfo").read_text()


@dataclass(frozen=True)
class ExecuTorch:
    """With XNNPACK. Attention is written out, since XNNPACK takes only its parts."""

    name = "executorch"

    def takes(self, case: Case) -> bool:
        return case.precision != "bfloat16"

    def convert(self, case: Case, folder: Path) -> float:
        import torch
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.backends.xnnpack.utils import configs
        from executorch.exir import to_edge_transform_and_lower

        module, example = case.module(), tensors(case.samples.example)
        if case.is_text:
            module.set_attn_implementation("eager")
        start = time.perf_counter()
        exported = torch.export.export(module, example)
        if case.quantized:
            exported = torch.export.export(self._quantized(exported.module(), case), example)
        lowered = to_edge_transform_and_lower(
            exported,
            partitioner=[XnnpackPartitioner()],
            transform_passes=configs.get_transform_passes(),
            compile_config=configs.get_xnnpack_edge_compile_config(skip_dim_order=True),
        )
        (folder / "model.pte").write_bytes(lowered.to_executorch().buffer)
        return time.perf_counter() - start

    def _quantized(self, module: Any, case: Case) -> Any:
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        config = xnnpack.get_symmetric_quantization_config(True, is_dynamic=case.is_transformer)
        quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
        if case.is_text:
            # That step turns integer indices into floats.
            quantizer.transform_for_annotation = lambda model: model
        observed = prepare_pt2e(module, quantizer)
        for sample in [case.samples.example] if case.is_transformer else case.samples.calibration:
            observed(*tensors(sample))
        return convert_pt2e(observed)

    def load(self, case: Case, folder: Path, threads: int) -> Loaded:
        from executorch.extension.pybindings import portable_lib

        import executorch.kernels.quantized  # noqa: F401  # isort: skip  # Registers in the above.

        portable_lib._unsafe_reset_threadpool(threads)
        module = portable_lib._load_for_executorch(str(folder / "model.pte"))
        return Loaded(lambda sample: partial(module.forward, tensors(sample), clone_outputs=False))


@dataclass(frozen=True)
class OnnxRuntime:
    """With unsigned activations, which its x86 kernels run twice as fast as signed ones."""

    name = "onnxruntime"

    def takes(self, case: Case) -> bool:
        return case.precision != "bfloat16"

    def convert(self, case: Case, folder: Path) -> float:
        start = time.perf_counter()
        path = Path(shutil.copy(case.onnx_file(), folder / "model.onnx"))
        if case.quantized:
            self._quantize(path, case)
        return time.perf_counter() - start

    def _quantize(self, path: Path, case: Case) -> None:
        import onnx
        from onnxruntime import quantization

        quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
        model = onnx.load(path)
        # The exporter's shapes go stale where the quantizer transposes a weight.
        del model.graph.value_info[:]
        weights = {"per_channel": True, "reduce_range": _sums_saturate()}
        if case.is_transformer:
            quantization.quantize_dynamic(model, path, ["MatMul"], **weights)
            return
        feeds = ({model.graph.input[0].name: x} for (x,) in case.samples.calibration)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> Any:
                return next(feeds, None)

        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(model, path, Reader(), activation_type=unsigned, **weights)

    def load(self, case: Case, folder: Path, threads: int) -> Loaded:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(
            folder / "model.onnx", options, ["CPUExecutionProvider"]
        )
        names = [port.name for port in session.get_inputs()]
        return Loaded(
            lambda sample: partial(session.run, None, dict(zip(names, sample, strict=True)))
        )


@dataclass(frozen=True)
class OpenVino:
    """It would choose bfloat16 where it can, so the precision is set. NNCF quantizes."""

    name = "openvino"

    def takes(self, case: Case) -> bool:
        return True

    def convert(self, case: Case, folder: Path) -> float:
        import nncf
        import openvino

        module, example = case.module(), case.samples.example
        start = time.perf_counter()
        shapes = [array.shape for array in example]
        model = openvino.convert_model(module, example_input=tensors(example), input=shapes)
        if case.quantized:
            fix = nncf.OverflowFix.ENABLE if _sums_saturate() else nncf.OverflowFix.DISABLE
            model = nncf.quantize(
                model,
                nncf.Dataset(case.samples.calibration),
                subset_size=len(case.samples.calibration),
                model_type=nncf.ModelType.TRANSFORMER if case.is_transformer else None,
                advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
            )
        openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)
        return time.perf_counter() - start

    def load(self, case: Case, folder: Path, threads: int) -> Loaded:
        import openvino

        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "bf16" if case.precision == "bfloat16" else "f32",
            "INFERENCE_NUM_THREADS": threads,
        }
        compiled = openvino.Core().compile_model(folder / "model.xml", "CPU", settings)
        infer = compiled.create_infer_request().infer
        return Loaded(lambda sample: partial(infer, sample, share_inputs=True, share_outputs=True))


@dataclass(frozen=True)
class Ncnn:
    """Converted by pnnx. Its Python package has no quantizer, and its tensors have no batch."""

    name = "ncnn"

    def takes(self, case: Case) -> bool:
        return not (case.quantized or case.is_text)

    def convert(self, case: Case, folder: Path) -> float:
        import pnnx
        import torch

        module, (example,) = case.module(), tensors(case.samples.example)
        start = time.perf_counter()
        torch.jit.trace(module, example, check_trace=False).save(folder / "model.pt")
        command = [pnnx.EXEC_PATH, "model.pt", f"inputshape={list(example.shape)}", "fp16=0"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start

    def load(self, case: Case, folder: Path, threads: int) -> Loaded:
        import ncnn

        net = ncnn.Net()
        net.opt.num_threads = threads
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
        net.opt.use_bf16_storage = case.precision == "bfloat16"
        if net.load_param(str(folder / "model.ncnn.param")):
            raise NotImplementedError("ncnn lacks one of its layers")
        net.load_model(str(folder / "model.ncnn.bin"))

        def run(image: Array) -> Array:
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(image))
                return np.array(extractor.extract("out0")[1])[None]

        return Loaded(lambda sample: partial(run, sample[0][0]))


@dataclass(frozen=True)
class Mnn:
    """Converted from ONNX. `MNN.tools` reports its use over the network, so it is not imported."""

    name = "MNN"

    def takes(self, case: Case) -> bool:
        """The static quantizer of version 3.6.1 crashes, or else writes a model that is wrong."""
        return case.precision in ("float32", "dynamic-int8")

    def convert(self, case: Case, folder: Path) -> float:
        import _tools

        start = time.perf_counter()
        path = str(folder / "model.mnn")
        files = ["--modelFile", str(case.onnx_file()), "--MNNModel", path]
        # With 8-bit weights and low memory, it quantizes activations as it runs.
        weights = ["--weightQuantBits", "8"] if case.precision == "dynamic-int8" else []
        _tools.mnnconvert(["mnnconvert", "-f", "ONNX", *files, *weights])
        if not Path(path).exists():
            raise NotImplementedError("MNN lacks one of its operators")
        return time.perf_counter() - start

    def load(self, case: Case, folder: Path, threads: int) -> Loaded:
        import onnx
        from MNN import expr, nn

        memory = "low" if case.precision == "dynamic-int8" else "normal"
        settings = {"backend": "CPU", "precision": "high", "memory": memory, "numThread": threads}
        graph = onnx.load(case.onnx_file()).graph
        module = nn.load_module_from_file(
            str(folder / "model.mnn"),
            [port.name for port in graph.input],
            [port.name for port in graph.output],
            runtime_manager=nn.create_runtime_manager((settings,)),
            shape_mutable=False,
        )

        def run(inputs: list[Any]) -> Array:
            return expr.convert(module.forward(inputs)[0], expr.NCHW).read().copy()

        def variable(x: Array) -> Any:
            if x.dtype == np.float32:
                return expr.const(x, x.shape, expr.NCHW, expr.float)
            return expr.const(x.astype(np.int32), x.shape, expr.NCHW, expr.int)

        return Loaded(lambda sample: partial(run, list(map(variable, sample))))


PEERS: tuple[Runtime, ...] = (ExecuTorch(), OnnxRuntime(), OpenVino(), Ncnn(), Mnn())
