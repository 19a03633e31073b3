"""How each runtime converts, loads and runs a model at its best.

All take the same float32 NCHW or int64 arrays and give float32, so quantizing the input and
changing its layout count as part of a run. Each imports its packages in its own process only.
"""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from benchmarks.host.case import Case
from benchmarks.models import Sample, tensors


@dataclass(frozen=True)
class Loaded:
    bind: Callable[[Sample], Callable[[], Any]]
    """Gives the call to time. Whatever can be done before that call is done."""
    arena_bytes: int | None = None
    arena_lower_bound: int | None = None


class Runtime(Protocol):
    @property
    def name(self) -> str:
        """The name of its Python distribution."""

    def convert(self, case: Case, folder: Path) -> float:
        """Writes the model into an empty folder. Gives the seconds from the module to that."""

    def load(self, folder: Path, threads: int) -> Loaded: ...


def _sums_saturate() -> bool:
    """x86 without VNNI adds pairs of products in 16 bits. The remedy, 7-bit weights, is free."""
    return platform.machine() == "x86_64" and "vnni" not in Path("/proc/cpuinfo").read_text()


@dataclass(frozen=True)
class Tinsmith:
    target: str = "host"
    name = "tinsmith"

    def convert(self, case: Case, folder: Path) -> float:
        import tinsmith

        module, example = case.module(), tensors(case.samples.example)
        calibration = list(map(tensors, case.samples.calibration))
        start = time.perf_counter()
        program = tinsmith.compile(
            module,
            example,
            target=self.target,
            precision=case.precision,
            calibration=calibration if case.precision == "int8" else None,
        )
        seconds = time.perf_counter() - start
        program.save(folder / "model.tin")
        return seconds

    def load(self, folder: Path, threads: int) -> Loaded:
        import tinsmith

        program = tinsmith.load(folder / "model.tin", target=self.target, threads=threads)
        report = program.report
        return Loaded(
            lambda sample: partial(program, *sample), report.arena_bytes, report.arena_lower_bound
        )


@dataclass(frozen=True)
class ExecuTorch:
    """With XNNPACK. Attention is written out, since XNNPACK takes only its parts."""

    name = "executorch"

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

    def load(self, folder: Path, threads: int) -> Loaded:
        from executorch.extension.pybindings import portable_lib

        import executorch.kernels.quantized  # noqa: F401  # isort: skip  # Registers in the above.

        portable_lib._unsafe_reset_threadpool(threads)
        module = portable_lib._load_for_executorch(str(folder / "model.pte"))
        return Loaded(lambda sample: partial(module.forward, tensors(sample), clone_outputs=False))


@dataclass(frozen=True)
class OnnxRuntime:
    """With unsigned activations, which its x86 kernels run twice as fast as signed ones."""

    name = "onnxruntime"

    def convert(self, case: Case, folder: Path) -> float:
        import torch

        module, example = case.module(), tensors(case.samples.example)
        path = folder / "model.onnx"
        start = time.perf_counter()
        torch.onnx.export(module, example, path, external_data=False, verbose=False)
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

    def load(self, folder: Path, threads: int) -> Loaded:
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
    """Held to float32, where it would choose bfloat16. NNCF quantizes."""

    name = "openvino"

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

    def load(self, folder: Path, threads: int) -> Loaded:
        import openvino

        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
        }
        compiled = openvino.Core().compile_model(folder / "model.xml", "CPU", settings)
        infer = compiled.create_infer_request().infer
        return Loaded(lambda sample: partial(infer, sample, share_inputs=True, share_outputs=True))


PEERS: tuple[Runtime, ...] = (ExecuTorch(), OnnxRuntime(), OpenVino())
