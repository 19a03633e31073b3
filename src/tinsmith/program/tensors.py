"""Lets a program take and give PyTorch's tensors, and imports PyTorch only if it gets one."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinsmith.ir.types import Array
from tinsmith.program.calling import Caller


class TensorCaller(Caller):
    """A caller that gives tensors if any of its inputs is one."""

    def _as_arrays(self, leaves: Sequence[Any]) -> tuple[list[Array], bool]:
        if all(isinstance(leaf, np.ndarray | np.generic) for leaf in leaves):
            # With no inputs to go by, a caller who has PyTorch gets what the module gives.
            return list(map(np.asarray, leaves)), not leaves and "torch" in sys.modules
        from tinsmith.data.arrays import as_array

        return list(map(as_array, leaves)), True

    def _as_tensors(self, arrays: Sequence[Array]) -> Sequence[Any]:
        from tinsmith.frontends.torch import to_tensor

        pairs = zip(self.signature.outputs, map(to_tensor, arrays), strict=False)
        return [tensor.bfloat16() if port.bfloat16 else tensor for port, tensor in pairs]
