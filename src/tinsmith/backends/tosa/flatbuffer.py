"""Writes a `TosaModel` as a `.tosa` file, with Arm's serializer in a child process."""

import functools
import re
from typing import Any

import numpy as np

from tinsmith.backends.tosa.model import (
    Attribute,
    Keyword,
    Operand,
    TosaModel,
    TosaTensor,
    TosaType,
)
from tinsmith.toolchain import tools, tosa, worker


def serialize(model: TosaModel) -> bytes:
    tools.require(tosa.tools_needed(), "Writing TOSA")
    return worker.call(functools.partial(_serialize, model), label="Arm's TOSA serializer")


def module_of(tensor_name: str) -> str:
    """Returns the module that makes a tensor of the file. Vendors' reports name only tensors."""
    return tensor_name.rpartition("/")[0]


def _prefix(module: str) -> str:
    return re.sub(r"[^\w.]", "_", module) + "/" if module else ""


def _serialize(model: TosaModel) -> bytes:
    from tosa_tools import tosa_serializer

    return _FlatbufferWriter(tosa_serializer).write(model)


class _FlatbufferWriter:
    def __init__(self, library: Any) -> None:
        self._library = library
        self._file = library.TosaSerializer(
            "", targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False
        )
        self._block = self._file.currRegion.currBasicBlock
        self._names: dict[Operand, str] = {}
        self._attribute_setters = {
            name.removesuffix("Attribute").upper(): name
            for name in dir(library.TosaSerializerAttribute)
        }

    def write(self, model: TosaModel) -> bytes:
        for index, tensor in enumerate(model.inputs):
            self._file.addInputTensor(self._declare(tensor, f"input_{index}"))
        outputs = {tensor: f"output_{index}" for index, tensor in enumerate(model.outputs)}
        declared = {}
        for index, operator in enumerate(model.operators):
            result = operator.result
            name = outputs.get(result, f"result_{index}")
            declared[result] = self._declare(result, f"{_prefix(operator.module)}{name}")
            operands = [self._name(operand) for operand in operator.operands]
            attributes = self._library.TosaSerializerAttribute()
            setter = getattr(attributes, self._attribute_setters[operator.name.replace("_", "")])
            setter(**{key: self._convert(value) for key, value in operator.attributes.items()})
            self._file.addOperator(
                getattr(self._library.Op, operator.name),
                operands,
                [self._names[result]],
                attributes,
                self._library.TosaOpLocation(operator.module),
            )
        for output in outputs:
            self._file.addOutputTensor(declared[output])
        return bytes(self._file.serialize())

    def _declare(self, tensor: TosaTensor, name: str) -> Any:
        self._names[tensor] = name
        return self._block.addTensor(name, tensor.shape, self._convert(tensor.element))

    def _name(self, operand: Operand) -> str:
        if operand not in self._names:
            name = self._names[operand] = f"constant_{len(self._names)}"
            if not isinstance(operand, TosaTensor):
                extents = np.array(operand, np.int64)
                self._file.addConst(extents.shape, self._library.DType.SHAPE, extents, name)
            else:
                data = np.ascontiguousarray(operand.data)
                self._file.addConst(operand.shape, self._convert(operand.element), data, name)
        return self._names[operand]

    def _convert(self, value: Attribute) -> Any:
        if isinstance(value, TosaType):
            return getattr(self._library.DType, value.name)
        if isinstance(value, Keyword):
            return getattr(getattr(self._library, value.value), value.name)
        return value
