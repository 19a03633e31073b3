"""Turns ONNX's element types and stored tensors into the IR's, and reads external data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends.model_file import printable
from tinsmith.ir import Array, DType, Value, constant

LARGEST_TENSOR = 2**31
"""In bytes."""
_HIGHEST_RANK = 32

DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(d.numpy): d for d in DType}
"""The IR's dtype for each of ONNX's element types that it has."""

_CODE_RANGES = {
    "INT2": (DType.INT8, -2, 1),
    "UINT2": (DType.UINT8, 0, 3),
    "INT4": (DType.INT8, -8, 7),
    "UINT4": (DType.UINT8, 0, 15),
    "UINT16": (DType.INT32, 0, 2**16 - 1),
    "UINT32": (DType.INT64, 0, 2**32 - 1),
}


@dataclass(frozen=True)
class Widened:
    """A tensor of an element type that the IR lacks, such as int4, held exactly in a wider one.

    It can be moved, cast and dequantized. Arithmetic on it would wrap or round differently.
    """

    value: Value
    element_type: int


Item: TypeAlias = "Value | Widened | tuple[Item, ...] | None"
"""What a name in a graph stands for. A tuple is a sequence, and None is an empty optional."""


def type_name(element_type: int) -> str:
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"


def no_such_dtype(element_type: int) -> UnsupportedError:
    return UnsupportedError(
        f"The element type {type_name(element_type)} is not supported.\n"
        f"Export the model with {', '.join(dtype.value for dtype in DType)}."
    )


def dtype_of(element_type: int) -> DType:
    if element_type not in DTYPES:
        raise no_such_dtype(element_type)
    return DTYPES[element_type]


def element_type_of(x: Value | Widened) -> int:
    if isinstance(x, Widened):
        return x.element_type
    return int(helper.np_dtype_to_tensor_dtype(x.dtype.numpy))


def held_value(x: Value | Widened) -> Value:
    return x.value if isinstance(x, Widened) else x


def code_range(element_type: int) -> tuple[DType, int, int]:
    """Returns the dtype that holds an integer element type, and its least and greatest value."""
    if found := _CODE_RANGES.get(type_name(element_type).upper()):
        return found
    dtype = dtype_of(element_type)
    return dtype, *dtype.limits


def require_size(shape: Sequence[int], itemsize: int = 8) -> None:
    """Refuses a shape before anything allocates it."""
    if len(shape) > _HIGHEST_RANK or min(shape, default=0) < 0:
        raise InputError(f"{list(shape[: _HIGHEST_RANK + 1])} is not the shape of a tensor")
    if math.prod(max(extent, 1) for extent in shape) * itemsize > LARGEST_TENSOR:
        raise InputError(f"a tensor of shape {list(shape)} is too large, as the limit is 2 GiB")


def external_span(tensor: TensorProto, model: Path) -> tuple[Path, int, int]:
    """Returns the file, the offset and the length of a tensor's external data.

    The file must be in the model's folder once links are followed. A model that is itself a link,
    as in Hugging Face's cache, also counts as being in the folder that it points into.
    """
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    subject = f"the data of {printable(tensor.name)}, in {printable(location)},"
    try:
        file = (model.parent / location).resolve()
        folders = (model.parent.resolve(), model.resolve().parent)
        climbs = Path(location).is_absolute() or ".." in Path(location).parts
        if climbs or not any(file.is_relative_to(folder) for folder in folders):
            raise InputError(f"{subject} is outside the model's own folder")
        if not file.is_file():
            raise InputError(f"{subject} is missing. Copy that file along with the model")
        size, offset = file.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{subject} cannot be read: {error}") from None
    if min(offset, length) < 0 or offset + length > size:
        raise InputError(f"{subject} is cut off")
    return file, offset, length


def with_data(tensor: TensorProto, model: Path) -> TensorProto:
    """Returns the tensor itself, or a copy that holds its external data."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return tensor
    file, offset, length = external_span(tensor, model)
    if tensor.data_type in DTYPES:  # With no stated length, other tensors may follow in the file.
        length = min(length, math.prod(tensor.dims) * DTYPES[tensor.data_type].itemsize)
    require_size([length], 1)
    try:
        with file.open("rb") as stream:
            stream.seek(offset)
            data = stream.read(length)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    return TensorProto(
        name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data
    )


def stored_tensor(tensor: TensorProto | SparseTensorProto, model: Path) -> Value | Widened:
    """Returns the constant that an initializer or an attribute holds."""
    require_size(tensor.dims, 1)
    if isinstance(tensor, SparseTensorProto):
        element_type = tensor.values.data_type
        values, indices = _array(tensor.values, model), _array(tensor.indices, model)
        require_size(tensor.dims, values.itemsize)
        array = np.zeros(tuple(tensor.dims), values.dtype)
        places = np.unravel_index(indices, array.shape) if indices.ndim == 1 else tuple(indices.T)
        array[places] = values
    else:
        element_type, array = tensor.data_type, _array(tensor, model)
    return constant(array) if element_type in DTYPES else Widened(constant(array), element_type)


def _array(tensor: TensorProto, model: Path) -> Array:
    name = type_name(tensor.data_type)
    if tensor.data_type not in DTYPES and "float" in name:
        dtype = DType.FLOAT32
    elif name.upper() in _CODE_RANGES:
        dtype = code_range(tensor.data_type)[0]
    else:
        dtype = dtype_of(tensor.data_type)
    array = numpy_helper.to_array(with_data(tensor, model))
    if dtype is DType.BOOL:  # Raw bytes other than 0 and 1 would reach C as they are.
        array = array.view(np.uint8) != 0
    return np.asarray(array, dtype.numpy)
