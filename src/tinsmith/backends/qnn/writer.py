"""Writes an ONNX graph in the form that QNN reads.

A quantized operator is a float one between DequantizeLinear and QuantizeLinear nodes, which QNN
fuses into one integer operator.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from tinsmith.backends.qnn import ports
from tinsmith.ir import Array, TensorType

_OPSET = 23
_IR_VERSION = 11


@dataclass(frozen=True)
class QnnEncoding:
    """Says that `real = (stored - zero_point) * scale`, with one scale or one along `axis`."""

    scales: Array
    zero_point: Array
    axis: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.zero_point.dtype

    @staticmethod
    def of(scales: ArrayLike, zero_point: int, dtype: DTypeLike, axis: int = 0) -> "QnnEncoding":
        squeezed = np.squeeze(np.asarray(scales, np.float32))
        return QnnEncoding(squeezed, np.full(squeezed.shape, zero_point, dtype), axis)

    @staticmethod
    def of_type(type_: TensorType) -> "QnnEncoding | None":
        """Returns the encoding of a quantized type, and None for a plain one."""
        if type_.quantization is None:
            return None
        zero_point = ports.inward(np.array(type_.zero_point), type_)
        # A port with a scale for each channel only has its codes moved, so any of them will do.
        return QnnEncoding.of(type_.quantization.scales[0], int(zero_point), zero_point.dtype)


def widened(encoding: QnnEncoding | None) -> QnnEncoding | None:
    """Returns an encoding of 8 bits as the high byte of 16, and any other as it is."""
    if encoding is None or encoding.dtype != np.uint8:
        return encoding
    return QnnEncoding.of(encoding.scales / 256, int(encoding.zero_point) * 256, np.uint16)


@dataclass(frozen=True)
class OnnxTensor:
    """A tensor of the ONNX graph."""

    name: str
    encoding: QnnEncoding | None = None


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class OnnxWriter:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._port_names: dict[str, str] = {}
        self._names = (f"t{number}" for number in itertools.count())

    def input(self, type_: TensorType) -> OnnxTensor:
        """Adds `input_0`, then `input_1` and so on."""
        name = f"input_{len(self._inputs)}"
        self._port_names[name] = name
        self._inputs.append(_port(name, type_))
        return OnnxTensor(name, QnnEncoding.of_type(type_))

    def output(self, x: OnnxTensor, type_: TensorType) -> None:
        """Adds `output_0`, then `output_1` and so on.

        The tensor itself takes that name, since QNN refuses an Identity of codes.
        """
        if x.name in self._port_names or any(x.name == known.name for known in self._constants):
            x = self.reshape(x, ports.inner_shape(type_))
        self._port_names[x.name] = f"output_{len(self._outputs)}"
        self._outputs.append(_port(self._port_names[x.name], type_))

    def constant(self, data: ArrayLike, encoding: QnnEncoding | None = None) -> OnnxTensor:
        name = next(self._names)
        self._constants.append(numpy_helper.from_array(np.asarray(data), name))
        return OnnxTensor(name, encoding)

    def integers(self, numbers: Sequence[int]) -> OnnxTensor:
        """Adds a constant that holds a shape, axes or the like."""
        return self.constant(np.array(numbers, np.int64))

    def move(
        self, kind: str, x: OnnxTensor, *others: OnnxTensor | None, **attributes: Any
    ) -> OnnxTensor:
        """Adds an operator whose result is encoded as its first operand is."""
        return self.apply(kind, [x, *others], x.encoding, **attributes)

    def reshape(self, x: OnnxTensor, shape: Sequence[int]) -> OnnxTensor:
        return self.move("Reshape", x, self.integers(shape))

    def transpose(self, x: OnnxTensor, permutation: Sequence[int]) -> OnnxTensor:
        return self.move("Transpose", x, perm=list(permutation))

    def cast(self, x: OnnxTensor, dtype: DTypeLike) -> OnnxTensor:
        return self.apply("Cast", [x], None, to=_element_type(dtype))

    def apply(
        self,
        kind: str,
        operands: Sequence[OnnxTensor | None],
        result: QnnEncoding | None,
        **attributes: Any,
    ) -> OnnxTensor:
        return self.apply_multiple(kind, operands, [result], **attributes)[0]

    def apply_multiple(
        self,
        kind: str,
        operands: Sequence[OnnxTensor | None],
        results: Sequence[QnnEncoding | None],
        **attributes: Any,
    ) -> list[OnnxTensor]:
        """Adds an operator on real numbers. None stands for an optional operand that is absent."""
        encodings = [*(tensor.encoding for tensor in operands if tensor), *results]
        if {np.dtype(np.uint8), np.dtype(np.uint16)} <= {e.dtype for e in encodings if e}:
            # QNN's operators have one width, and only its conversions change that.
            wide = [
                tensor and self.convert(tensor, widened(tensor.encoding)) for tensor in operands
            ]
            computed = self.apply_multiple(kind, wide, list(map(widened, results)), **attributes)
            return list(map(self.convert, computed, results))
        inputs = [self._decoded(tensor) if tensor else "" for tensor in operands]
        outputs = [next(self._names) for _ in results]
        self._nodes.append(helper.make_node(kind, inputs, outputs, outputs[0], **attributes))
        return list(map(self._encoded, outputs, results))

    def convert(self, x: OnnxTensor, result: QnnEncoding | None) -> OnnxTensor:
        """Returns the same real numbers in another encoding."""
        return x if result is x.encoding else self._encoded(self._decoded(x), result)

    def _decoded(self, x: OnnxTensor) -> str:
        return self._recode("DequantizeLinear", x.name, x.encoding) if x.encoding else x.name

    def _encoded(self, name: str, encoding: QnnEncoding | None) -> OnnxTensor:
        return OnnxTensor(
            self._recode("QuantizeLinear", name, encoding) if encoding else name, encoding
        )

    def _recode(self, kind: str, name: str, encoding: QnnEncoding) -> str:
        operands = [
            OnnxTensor(name),
            self.constant(encoding.scales),
            self.constant(encoding.zero_point),
        ]
        return self.apply(kind, operands, None, axis=encoding.axis).name

    def finish(self) -> bytes:
        for node in self._nodes:
            for names in (node.input, node.output):
                names[:] = [self._port_names.get(name, name) for name in names]
        graph = helper.make_graph(
            self._nodes, "region", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())


def _port(name: str, type_: TensorType) -> ValueInfoProto:
    element = _element_type(ports.inner_dtype(type_))
    return helper.make_tensor_value_info(name, element, ports.inner_shape(type_))
