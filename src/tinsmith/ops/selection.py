"""Defines the operator that turns a mask into indices, from which bounded shapes start."""

from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType, Op, Tensor, TensorType, require


@dataclass(frozen=True)
class TrueIndices(Op):
    """Gives the indices at which a vector is true, in order and then zeros, and their count."""

    def infer(self, mask: TensorType) -> tuple[TensorType, TensorType]:
        require(mask.dtype is DType.BOOL and mask.rank == 1, "the mask is not a vector of bool")
        return TensorType(DType.INT32, mask.shape), TensorType(DType.INT32, ())

    def evaluate(self, mask: Tensor) -> tuple[Array, Array]:
        found = np.flatnonzero(mask.data)
        return np.pad(found, (0, mask.data.size - found.size)), np.array(found.size)
