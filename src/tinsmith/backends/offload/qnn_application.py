"""Adds to QNN's separate regions the two programs that run them all through ONNX Runtime.

One is a driver in C, for applications. The other is a Python script, for a quick try.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

from tinsmith.backends import qnn
from tinsmith.backends.c.names import prefixer
from tinsmith.backends.c.rendering import render
from tinsmith.backends.c.source import accessors
from tinsmith.backends.interface import ExportOptions
from tinsmith.backends.library import Slot
from tinsmith.backends.offload.executable import PlannedEntry
from tinsmith.backends.offload.separate import SeparateRegions
from tinsmith.backends.offload.wiring import Wiring
from tinsmith.backends.qnn import ports
from tinsmith.ir import DType, Shape, TensorType
from tinsmith.kernels.kernel import Failure
from tinsmith.kernels.library import SCALAR_HELPERS, needed


@dataclass(frozen=True)
class _NpuPort:
    """An input or an output of an NPU region, as ONNX Runtime sees it."""

    element: str
    shape: Shape
    nbytes: int
    conversion: str | None
    """How its elements differ from the model's own, as one of the driver's constants."""

    @staticmethod
    def of(type_: TensorType) -> "_NpuPort":
        dtype = ports.inner_dtype(type_)
        conversion = "HALVES" if type_.dtype is DType.FLOAT32 else None
        if type_.quantization:
            conversion = f"UNSIGNED_{8 * dtype.itemsize}"
        shape, nbytes = ports.inner_shape(type_), type_.size * dtype.itemsize
        return _NpuPort(dtype.name.upper(), shape, nbytes, conversion)


class QnnApplication(SeparateRegions):
    README = "accelerators/qnn_README.md"

    def driver(
        self, entries: Sequence[PlannedEntry], wiring: Wiring, name: str, options: ExportOptions
    ) -> dict[str, bytes]:
        types = [tensor.type for tensor in wiring.tensors]
        regions = [region for entry in wiring.entries.values() for region in entry.regions]
        on_npu = [region for region in regions if region.target == self.accelerator.name]
        by_prefix = {}
        for _, entry in entries:
            wired = wiring.entries[entry.name]
            inputs, outputs = (
                [Slot(n, types[n]) for n in side] for side in (wired.inputs, wired.outputs)
            )
            by_prefix[entry.prefix(name)] = wired, accessors(inputs, outputs, entry.signature)
        halves = needed("float_to_half half_to_float", SCALAR_HELPERS)
        prefixed = prefixer(name, ("HELPER", *(helper.name for helper in halves)))
        context = {
            "accelerator": self.accelerator,
            "options": options,
            "tensors": wiring.tensors,
            "entries": by_prefix,
            "on_npu": on_npu,
            "on_cpu": [region for region in regions if region not in on_npu],
            "ports": {n: _NpuPort.of(types[n]) for r in on_npu for n in (*r.inputs, *r.outputs)},
            "halves": prefixed("\n\n".join(helper.source for helper in halves)),
            "failures": list(Failure),
        }
        return {
            **{
                f"{name}.{kind}": render(f"accelerators/qnn.{kind}", name, **context)
                for kind in "hc"
            },
            f"{name}_run.py": resources.files(qnn).joinpath("run.py.txt").read_bytes(),
        }
