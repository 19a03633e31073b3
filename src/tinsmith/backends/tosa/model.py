"""Describes a TOSA graph as plain data, so that it can be made and judged without Arm's tools."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tinsmith.errors import UnsupportedError
from tinsmith.ir import Array, DType, Shape


class NotTakenError(UnsupportedError):
    """A node has no form in TOSA, or none that a device runs. The message says why."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise NotTakenError(otherwise)


class TosaType(Enum):
    """TOSA's element types, each with the dtype that holds it here."""

    BOOL = DType.BOOL
    INT8 = DType.INT8
    INT16 = DType.INT16
    INT32 = DType.INT32
    INT48 = DType.INT64
    FP16 = DType.FLOAT16
    FP32 = DType.FLOAT32

    @property
    def dtype(self) -> DType:
        return self.value

    def __str__(self) -> str:
        return "int48" if self is TosaType.INT48 else self.dtype.value


class Keyword(Enum):
    """A value of one of TOSA's enumerations, with the name of that enumeration."""

    PROPAGATE = "NanPropagationMode"
    SINGLE_ROUND = "RoundingMode"
    NEAREST = "ResizeMode"


@dataclass(frozen=True, eq=False)
class TosaTensor:
    element: TosaType
    shape: Shape
    data: Array | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.dtype.itemsize


Operand: TypeAlias = TosaTensor | Shape
Attribute: TypeAlias = int | Sequence[int] | TosaType | Keyword


@dataclass(frozen=True, eq=False)
class TosaOperator:
    name: str
    operands: tuple[Operand, ...]
    result: TosaTensor
    attributes: Mapping[str, Attribute]
    """The keys are the names that Arm's serializer uses."""
    module: str

    @property
    def tensors(self) -> tuple[TosaTensor, ...]:
        return tuple(operand for operand in self.operands if isinstance(operand, TosaTensor))

    def numbers(self, attribute: str) -> Sequence[int]:
        value = self.attributes[attribute]
        assert not isinstance(value, Enum)
        return [value] if isinstance(value, int) else value


@dataclass(frozen=True)
class TosaModel:
    inputs: tuple[TosaTensor, ...]
    operators: tuple[TosaOperator, ...]
    outputs: tuple[TosaTensor, ...]

    def constant_bytes(self) -> int:
        tensors = {tensor for operator in self.operators for tensor in operator.tensors}
        return sum(tensor.nbytes for tensor in tensors if tensor.data is not None)

    def peak_bytes(self) -> int:
        """Returns the most that tensors hold at once, if every operator stores its result."""
        live = set(self.outputs)
        peak = 0
        for operator in reversed(self.operators):
            live.update(tensor for tensor in operator.tensors if tensor.data is None)
            peak = max(peak, sum(tensor.nbytes for tensor in live))
            live.discard(operator.result)
        return peak


def constant(values: ArrayLike, element: TosaType) -> TosaTensor:
    data = np.atleast_1d(np.asarray(values, element.dtype.numpy))
    return TosaTensor(element, data.shape, data)


class TosaWriter:
    """Collects operators. Its methods for single operators add nothing if they would do nothing."""

    def __init__(self) -> None:
        self._operators: list[TosaOperator] = []
        self.module = ""
        self._reshaped: dict[TosaTensor, TosaTensor] = {}

    def finish(self, outputs: Sequence[TosaTensor]) -> tuple[TosaOperator, ...]:
        """Returns the operators that the outputs depend on."""
        needed, kept = set(outputs), []
        for operator in reversed(self._operators):
            if operator.result in needed:
                kept.append(operator)
                needed.update(operator.tensors)
        return tuple(reversed(kept))

    def add(
        self,
        name: str,
        *operands: Operand,
        shape: Sequence[int] | None = None,
        element: TosaType | None = None,
        **attributes: Attribute,
    ) -> TosaTensor:
        """Adds an operator. Unless stated, its result has the first operand's shape and type."""
        first = operands[0]
        assert isinstance(first, TosaTensor)
        result = TosaTensor(
            element or first.element, first.shape if shape is None else tuple(shape)
        )
        self._operators.append(TosaOperator(name, operands, result, attributes, self.module))
        return result

    def reshape(self, x: TosaTensor, shape: Sequence[int]) -> TosaTensor:
        """Reshapes a tensor. A scalar becomes a vector of one, which all of TOSA's tools take."""
        shape = tuple(shape) or (1,)
        source = x if shape == x.shape else self._reshaped.get(x, x)
        if shape == source.shape:
            return source
        if x.data is not None:
            return constant(x.data.reshape(shape), x.element)
        result = self.add("RESHAPE", source, shape, shape=shape)
        self._reshaped[result] = source
        return result

    def transpose(self, x: TosaTensor, permutation: Sequence[int]) -> TosaTensor:
        shape = [x.shape[axis] for axis in permutation]
        moved = [axis for axis in permutation if x.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        if x.data is not None:
            return constant(x.data.transpose(permutation), x.element)
        return self.add("TRANSPOSE", x, shape=shape, perms=permutation)

    def slice(self, x: TosaTensor, start: Sequence[int], shape: Sequence[int]) -> TosaTensor:
        if tuple(shape) == x.shape:
            return x
        return self.add("SLICE", x, tuple(start), tuple(shape), shape=shape)

    def pad(self, x: TosaTensor, padding: Sequence[tuple[int, int]], fill: float = 0) -> TosaTensor:
        if not any(map(any, padding)):
            return x
        shape = [extent + sum(pair) for extent, pair in zip(x.shape, padding, strict=True)]
        return self.add("PAD", x, sum(padding, ()), constant(fill, x.element), shape=shape)

    def tile(self, x: TosaTensor, shape: Shape) -> TosaTensor:
        if shape == x.shape:
            return x
        multiples = tuple(new // old for new, old in zip(shape, x.shape, strict=True))
        return self.add("TILE", x, multiples, shape=shape)

    def clamp(self, x: TosaTensor, low: float, high: float) -> TosaTensor:
        with np.errstate(over="ignore"):
            min_val, max_val = (np.array(n, x.element.dtype.numpy).tobytes() for n in (low, high))
        return self.add(
            "CLAMP", x, min_val=[*min_val], max_val=[*max_val], nan_mode=Keyword.PROPAGATE
        )

    def cast(self, x: TosaTensor, element: TosaType) -> TosaTensor:
        return x if x.element is element else self.add("CAST", x, element=element)
