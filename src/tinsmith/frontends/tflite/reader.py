"""Reads the flatbuffer of a `.tflite` file into records, and refuses one that is damaged.

The schema's accessors trust every offset and count. So this module bounds the counts before it
loops over them, and checks every index, shape and buffer size.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends.model_file import printable
from tinsmith.frontends.tflite.records import FileOperator, FileTensor, Subgraph, TfliteFile
from tinsmith.ir import Array, DType, Shape

SCHEMA_VERSION = 3
MOST_TABLES = 200_000
"""The limit on tensors, operators and their operands, over all subgraphs."""
MOST_ELEMENTS = 2**30
"""The limit on one tensor."""
_LARGEST_RANK = 16
_LONGEST_NAME = 2**16
_LEAST_ACTIVATION_SCALE, _LARGEST_SCALE = 2.0**-60, 2.0**30
"""Within these limits, products and ratios of scales fit float32."""
_PACKED_BITS = {"INT4": 4, "INT2": 2}
READ_ERRORS = (struct.error, ArithmeticError, LookupError, TypeError, ValueError)
"""What an accessor raises when an offset leaves the file, and what this module's checks raise."""

Item = TypeVar("Item")


def enum_names(enum: type) -> dict[int, str]:
    """Returns the name of each member of one of the schema's enumerations."""
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


_OPERATORS = enum_names(schema.BuiltinOperator)
_TYPES = enum_names(schema.TensorType)


def damaged(name: str, detail: str) -> InputError:
    return InputError(
        f"{name} is cut off or damaged: {detail}.\n  Copy it, download it or convert it again."
    )


def read(name: str, content: bytes) -> TfliteFile:
    """Returns the records of a file, whose constants share memory with `content`."""
    try:
        return _Reader(name, content).file()
    except READ_ERRORS as error:
        is_own = isinstance(error, _CheckError)
        raise damaged(name, str(error) if is_own else "a part of it lies past its end") from None


class _CheckError(ValueError):
    """One of this module's checks failed."""


def _check(condition: object, fault: str) -> None:
    if not condition:
        raise _CheckError(fault)


def _pick(items: Sequence[Item], index: int, kind: str) -> Item:
    _check(0 <= index < len(items), f"it names {kind} {index}, and has {len(items)}")
    return items[index]


def _text(raw: bytes | None) -> str:
    _check(len(raw or b"") <= _LONGEST_NAME, "a name is longer than 64 KiB")
    return printable((raw or b"").decode(errors="replace"))


def _vector(found: Array | int) -> Array:
    """The accessors give 0 for a vector that is left out."""
    return found if isinstance(found, np.ndarray) else np.empty(0, np.int32)


class _Reader:
    def __init__(self, name: str, content: bytes) -> None:
        self._name, self._content = name, content
        self._model = schema.Model.GetRootAs(content)
        self._tables = 0
        self._has_old_bias_axes = False

    def file(self) -> TfliteFile:
        model = self._model
        if model.Version() != SCHEMA_VERSION:
            age = "a newer" if model.Version() > SCHEMA_VERSION else "an older"
            raise InputError(
                f"{self._name} is damaged, or from {age} version of TFLite: its schema has version"
                f" {model.Version()}, and Tinsmith reads version {SCHEMA_VERSION}."
            )
        for index in self._each(model.MetadataLength()):
            if model.Metadata(index).Name() == b"COMPRESSION_METADATA":
                raise UnsupportedError(
                    f"{self._name} has weights that were compressed for TFLite Micro.\n"
                    "  Compile the file that was given to the compression tool."
                )
        codes = [model.OperatorCodes(i) for i in self._each(model.OperatorCodesLength())]
        count = model.SubgraphsLength()
        subgraphs = tuple(self._subgraph(model.Subgraphs(i), codes) for i in self._each(count))
        _check(subgraphs and subgraphs[0].outputs, "it has no outputs")
        named = (model.SignatureDefs(i) for i in self._each(model.SignatureDefsLength()))
        signatures = {
            _text(entry.SignatureKey()): _pick(range(count), entry.SubgraphIndex(), "subgraph")
            for entry in named
        }
        return TfliteFile(subgraphs, signatures, self._has_old_bias_axes)

    def _each(self, count: int) -> range:
        """Counts the entries of a vector against the limit, before anything loops over them."""
        _check(4 * count <= len(self._content), "a part of it lies past its end")
        self._tables += count
        if self._tables > MOST_TABLES:
            raise InputError(
                f"{self._name} is too large, or damaged: it has more than {MOST_TABLES:,} tensors,"
                " operators and operands."
            )
        return range(count)

    def _indices(self, found: Array | int) -> list[int]:
        vector = _vector(found)
        return [int(vector[place]) for place in self._each(len(vector))]

    def _subgraph(self, table: Any, codes: Sequence[Any]) -> Subgraph:
        tensors = tuple(
            self._tensor(table.Tensors(i), i) for i in self._each(table.TensorsLength())
        )
        inputs, outputs = (
            tuple(_pick(tensors, index, "tensor") for index in self._indices(vector))
            for vector in (table.InputsAsNumpy(), table.OutputsAsNumpy())
        )
        _check(len(set(inputs)) == len(inputs), "an input is listed twice")
        operators = tuple(
            self._operator(table.Operators(i), i, codes, tensors)
            for i in self._each(table.OperatorsLength())
        )
        return Subgraph(tensors, inputs, outputs, operators)

    def _operator(
        self, table: Any, index: int, codes: Sequence[Any], tensors: Sequence[FileTensor]
    ) -> FileOperator:
        code = _pick(codes, table.OpcodeIndex(), "operator code")
        # The first field was one byte, and a second one took over when that ran out.
        number = max(code.DeprecatedBuiltinCode(), code.BuiltinCode())
        inputs = tuple(
            None if place == -1 else _pick(tensors, place, "tensor")
            for place in self._indices(table.InputsAsNumpy())
        )
        outputs = tuple(_pick(tensors, i, "tensor") for i in self._indices(table.OutputsAsNumpy()))
        if number == schema.BuiltinOperator.CUSTOM:
            name, custom = _text(code.CustomCode()), _vector(table.CustomOptionsAsNumpy()).data
            return FileOperator(index, name, code.Version(), inputs, outputs, custom, True)
        name = _OPERATORS.get(number, f"The built-in operator {number}")
        options = schema.BuiltinOptionsCreator(table.BuiltinOptionsType(), table.BuiltinOptions())
        return FileOperator(index, name, code.Version(), inputs, outputs, options)

    def _tensor(self, table: Any, index: int) -> FileTensor:
        name, extents = _text(table.Name()), _vector(table.ShapeAsNumpy())
        is_shape = len(extents) <= _LARGEST_RANK and (extents >= 0).all()
        _check(is_shape, f"the tensor {name} has no valid shape")
        shape: Shape = tuple(extents.tolist())
        if math.prod(max(extent, 1) for extent in shape) > MOST_ELEMENTS:
            raise InputError(
                f"{self._name} is too large, or damaged: the tensor {name} has the shape"
                f" {list(shape)}, and the limit is {MOST_ELEMENTS:,} elements."
            )
        kind = _TYPES.get(table.Type(), f"number {table.Type()}, from a newer version of TFLite,")
        if refusal := _refusal(table, kind):
            return FileTensor(index, name, DType.FLOAT32, shape, refusal=refusal)
        dtype = DType.INT8 if kind in _PACKED_BITS else DType[kind]
        bits = _PACKED_BITS.get(kind, 8 * dtype.itemsize)
        data = self._data(table.Buffer(), name, shape, dtype, bits)
        if kind in _PACKED_BITS and data is None:
            return FileTensor(index, name, dtype, shape, refusal=f"An activation is {kind}.")
        signature = _vector(table.ShapeSignatureAsNumpy())[: len(shape)]
        open_axes = tuple(np.flatnonzero(signature == -1).tolist())
        quantization = table.Quantization()
        scales, zeros = _scales(quantization, name, shape, dtype)
        # The converter gives a scale of 0 to a constant of zeros. Elsewhere it means no scale.
        if scales is not None and data is None and not scales.any():
            scales = zeros = None
        if scales is not None and data is None:
            _check(scales.min() >= _LEAST_ACTIVATION_SCALE, f"{name} has a scale of nearly 0")
        if scales is not None and len(shape) == 1 and quantization.QuantizedDimension():
            self._has_old_bias_axes = True
        variable = bool(table.IsVariable())
        return FileTensor(index, name, dtype, shape, open_axes, data, scales, zeros, variable)

    def _data(self, index: int, name: str, shape: Shape, dtype: DType, bits: int) -> Array | None:
        if index == 0:
            return None
        buffer = self._model.Buffers(_pick(range(self._model.BuffersLength()), index, "buffer"))
        raw = _vector(buffer.DataAsNumpy())
        if buffer.Offset() > 1:  # The data follows the flatbuffer.
            raw = np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        if not raw.size:
            return None
        size = math.prod(shape)
        needed = -(-size * bits // 8)
        _check(raw.size >= needed, f"the tensor {name} has {raw.size} of its {needed} bytes")
        if bits < 8:
            # The first element has the lowest bits. Shifting up and down again extends its sign.
            raised = raw[:needed, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            return np.asarray(raised.view(np.int8) >> (8 - bits)).ravel()[:size].reshape(shape)
        stored = raw[:needed] != 0 if dtype is DType.BOOL else raw[:needed].view(dtype.numpy)
        return np.require(stored.reshape(shape), requirements="A")


def _refusal(table: Any, kind: str) -> str:
    quantization = table.Quantization()
    if kind not in DType.__members__ and kind not in _PACKED_BITS:
        return f"Tensors of type {kind} are not supported."
    if table.Sparsity() is not None:
        return "Sparse tensors are not supported.\nConvert the model without sparsity."
    if quantization is not None and quantization.DetailsType():
        return "Quantization by blocks, or of a custom kind, is not supported."
    return "Weights in another file are not supported." if table.ExternalBuffer() else ""


def _scales(table: Any, name: str, shape: Shape, dtype: DType) -> tuple[Array | None, Array | None]:
    """Returns the scales and the zero points, shaped to broadcast against the tensor."""
    if table is None or not dtype.is_integer:
        return None, None
    scales, zeros = _vector(table.ScaleAsNumpy()), _vector(table.ZeroPointAsNumpy())
    if not scales.size:
        return None, None
    is_size = 0 <= scales.min() <= scales.max() <= _LARGEST_SCALE
    _check(is_size, f"{name} has a scale that is negative or huge")
    low, high = dtype.limits
    _check(len(zeros) in (0, 1, len(scales)), f"{name} has more or fewer zero points than scales")
    _check(((low <= zeros) & (zeros <= high)).all(), f"{name} has a zero point outside its type")
    axis = table.QuantizedDimension() if len(shape) > 1 else 0
    is_along = 0 <= axis < len(shape) and shape[axis] == len(scales)
    _check(len(scales) == 1 or is_along, f"{name} has more or fewer scales than channels")
    along = [len(scales) if place == axis else 1 for place in range(len(shape))]
    zeros = np.broadcast_to(zeros if len(zeros) else 0, scales.shape)
    return scales.reshape(along), zeros.reshape(along)
