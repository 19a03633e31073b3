"""Lets a program take and give PyTorch's tensors, and imports PyTorch only if it gets one."""

import functools
import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from tinsmith.ir.structure import ports
from tinsmith.ir.types import Array
from tinsmith.program.calling import Caller

_NUMPY_TYPES = (np.ndarray, np.generic)


class TensorCaller(Caller):
    """A caller that gives tensors if any of its inputs is one."""

    def _as_arrays(self, leaves: Sequence[Any]) -> tuple[list[Array], bool]:
        for leaf in leaves:
            if not isinstance(leaf, _NUMPY_TYPES):
                return list(map(_torch_tensors().to_array, leaves)), True
        # With no inputs to go by, a caller who has PyTorch gets what the module gives.
        return list(map(np.asarray, leaves)), not leaves and "torch" in sys.modules

    def _as_tensors(self, arrays: Sequence[Array]) -> Sequence[Any]:
        tensors = list(map(_torch_tensors().to_tensor, arrays))
        for index in self._bfloat16_outputs:
            tensors[index] = tensors[index].bfloat16()
        return tensors

    @functools.cached_property
    def _bfloat16_outputs(self) -> list[int]:
        return [index for index, port in enumerate(ports(self.signature.result)) if port.bfloat16]


@functools.cache
def _torch_tensors() -> ModuleType:
    """Imports the conversions at their first use. An import statement would cost every call."""
    return importlib.import_module("tinsmith.frontends.torch.tensors")
