"""Lets a tile kernel implement a `torch.library` operator."""

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial

from tinsmith.errors import InputError
from tinsmith.ir import Shape, TensorType
from tinsmith.ops.custom import ATTACHED
from tinsmith.tile.definition import TileKernel, infer_shape, launch, programs
from tinsmith.tile.launch import Launch
from tinsmith.tile.program import Global


def attach(operator: str, kernel: TileKernel, tile: Sequence[int] | None = None) -> None:
    """Compiles `operator`, named as in `library::name`, to this kernel from now on.

    The operator's tensors are the kernel's, in order, with extra leading axes merged. Its other
    arguments set the options of the same names, and its first tensor sets the option `dtype`.
    """
    if not isinstance(operator, str) or not re.fullmatch(r"\w+::\w+", operator):
        raise InputError(f"an operator is named as in 'library::name', and not {operator!r}")
    if not isinstance(kernel, TileKernel):
        raise InputError(f"{kernel!r} is not a kernel: make one with `tile.kernel`")
    ATTACHED[operator] = partial(_specialize, kernel, tile)


def _specialize(
    kernel: TileKernel,
    tile: Sequence[int] | None,
    operands: Sequence[TensorType],
    arguments: Mapping[str, object],
    results: Sequence[TensorType],
) -> Launch:
    if operands and "dtype" in inspect.getfullargspec(kernel.function).kwonlyargs:
        kernel = kernel.configure(dtype=operands[0].dtype.numpy)
    kernel = kernel.configure(**arguments)
    program = programs(kernel)[0]
    expected, given = (len(program.inputs), len(program.outputs)), (len(operands), len(results))
    if given != expected:
        raise InputError(
            f"the numbers of input and output tensors are {given} in the call, "
            f"and {expected} in {kernel.name}"
        )
    tensors = (*program.inputs, *program.outputs)
    types = [_merged(*pair) for pair in zip((*operands, *results), tensors, strict=True)]
    shapes: list[Shape] = [type_.shape for type_ in types]
    shape = infer_shape(kernel, shapes[: len(operands)], shapes[len(operands) :])
    settled = launch(kernel, shape, tile)
    for tensor, own, type_ in zip(tensors, (*settled.inputs, *settled.outputs), types, strict=True):
        if own != type_:
            raise InputError(f"{tensor.name} is {own} in {kernel.name}, and {type_} in the call")
    settled.prove()
    return settled


def _merged(type_: TensorType, tensor: Global) -> TensorType:
    """Merges a type's leading axes until it has the rank of the kernel's tensor."""
    shape = (1,) * len(tensor.shape) + type_.shape
    leading = len(shape) - len(tensor.shape) + 1
    return type_.with_shape((math.prod(shape[:leading]), *shape[leading:]))
