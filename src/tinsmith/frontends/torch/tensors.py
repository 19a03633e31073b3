"""Converts between PyTorch's tensors and NumPy's arrays, sharing memory where it can."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import Array, DType, TensorType

TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.value) for dtype in DType}
_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()} | {torch.bfloat16: DType.FLOAT32}
"""Float32 holds every bfloat16 exactly, and no target is faster in the narrower type."""


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype in _DTYPES:
        return _DTYPES[dtype]
    if dtype.is_complex:
        advice = "Take and give float tensors, with torch.view_as_complex and view_as_real."
    elif dtype.is_floating_point:
        advice = "Call model.float(), and pass float32 inputs."
    else:
        advice = "Use int32 or int64."
    raise UnsupportedError(f"{dtype} tensors are not supported.\n{advice}")


def require_dense(tensor: torch.Tensor) -> None:
    if tensor.layout is not torch.strided:
        raise UnsupportedError(f"{tensor.layout} tensors are not supported.\nCall to_dense().")


def type_of(tensor: torch.Tensor) -> TensorType:
    require_dense(tensor)
    return TensorType(dtype_of(tensor.dtype), tuple(map(int, tensor.shape)))


def memory_of(tensor: torch.Tensor) -> Hashable:
    """Returns a key that is equal for tensors that are the same elements in memory."""
    if tensor.layout is not torch.strided:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def tensors_in(nest: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


def is_channels_last(tensor: torch.Tensor) -> bool:
    """Returns whether the channels are innermost in memory, and that is not the plain order."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim)
    if layout is None or tensor.is_contiguous():
        return False
    return tensor.is_contiguous(memory_format=layout)


def copied_like(values: torch.Tensor, example: torch.Tensor) -> torch.Tensor:
    """Returns a copy with the example's dtype, and its strides and offset, which views can see."""
    hollow = torch.empty_strided(example.shape, example.stride(), device="meta")
    strides, offset = torch.empty_like(hollow).stride(), int(example.storage_offset())
    storage = values.new_empty(offset + values.numel(), dtype=example.dtype)
    return storage.as_strided(values.shape, strides, offset).copy_(values).detach()


def to_array(value: Any) -> Array:
    """Returns a tensor or an array as an array. A bfloat16 tensor is copied as float32."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.dtype not in _DTYPES or value.layout is not torch.strided or value.is_meta:
        came = "a meta tensor" if value.is_meta else f"{value.dtype} ({value.layout})"
        raise InputError(f"expected a dense tensor of a type that NumPy has, but got {came}")
    tensor: torch.Tensor = value.float() if value.dtype is torch.bfloat16 else value
    # Forcing makes four more calls, which most tensors do not need.
    return tensor.numpy(force=tensor.requires_grad or not tensor.is_cpu or tensor.is_neg())


def to_tensor(array: Array) -> torch.Tensor:
    shareable = array.flags.writeable and min((0, *array.strides)) == 0
    return torch.from_numpy(array if shareable else array.copy())
