"""Compiles a region to a context binary, runs that on the simulator, and exports it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from tinsmith.backends.accelerator import RegionRefusedError
from tinsmith.backends.interface import Footprint, Measurement
from tinsmith.backends.qnn import ports, spell_layers, spell_plain, spell_quantized
from tinsmith.backends.qnn.translation import OnnxTranslation
from tinsmith.ir import Array, Graph
from tinsmith.passes.partition import is_sum
from tinsmith.targets.qnn import QnnTarget
from tinsmith.toolchain import qnn

SPELLINGS = spell_plain.SPELLINGS | spell_layers.SPELLINGS | spell_quantized.SPELLINGS

_WRAPPER_IR_VERSION = 10
_WRAPPER_OPSETS = {"": 21, "com.microsoft": 1}
_OWN_MEMORY = "QNN allocates its own working memory on the device, which is not counted here."


def compile_region(region: Graph, target: QnnTarget) -> "QnnRegion":
    if any(map(is_sum, region.outputs)):
        raise RegionRefusedError("QNN gives no sum of products without its rescale")
    context = qnn.compile_context(OnnxTranslation().translate(region, SPELLINGS), target)
    if isinstance(context, str):
        raise RegionRefusedError(context)
    return QnnRegion(region, target, replace(context, wrapper=_for_older_runtimes(context.wrapper)))


def _for_older_runtimes(wrapper: bytes) -> bytes:
    """Drops the versions that the compiling runtime stamps on a wrapper, and that phones refuse."""
    model = onnx.load_from_string(wrapper)
    model.ir_version = _WRAPPER_IR_VERSION
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*pair) for pair in _WRAPPER_OPSETS.items())
    return bytes(model.SerializeToString())


@dataclass(frozen=True)
class QnnRegion:
    graph: Graph
    target: QnnTarget
    context: qnn.QnnContext

    @property
    def footprint(self) -> Footprint:
        types = [value.type for value in (*self.graph.inputs, *self.graph.outputs)]
        port_bytes = sum(type_.size * ports.inner_dtype(type_).itemsize for type_ in types)
        return Footprint(port_bytes, len(self.context.binary), notes=(_OWN_MEMORY,))

    @property
    def runs_on(self) -> str:
        return f"Qualcomm's HTP simulator of the {self.target.soc}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        taken = map(ports.inward, inputs, (value.type for value in self.graph.inputs))
        given = qnn.simulate(self.context, self.target, list(taken))
        return list(map(ports.outward, given, (value.type for value in self.graph.outputs)))

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Measures nothing, since the simulator's speed says nothing of a device's."""
        return Measurement()

    def export(self, name: str) -> Mapping[str, bytes]:
        wrapper, binary = onnx.load_from_string(self.context.wrapper), f"{name}_qnn.bin"
        for node in wrapper.graph.node:
            for attribute in node.attribute:
                if attribute.name == "ep_cache_context":
                    attribute.s = binary.encode()
        return {f"{name}.onnx": wrapper.SerializeToString(), binary: self.context.binary}
