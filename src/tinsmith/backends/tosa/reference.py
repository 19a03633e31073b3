"""Implements the target `tosa`, whose regions are files that run on Arm's reference model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinsmith.backends.accelerator import Accelerator
from tinsmith.backends.interface import Footprint, Measurement
from tinsmith.backends.tosa.flatbuffer import serialize
from tinsmith.backends.tosa.model import NotTakenError, TosaModel, TosaOperator
from tinsmith.backends.tosa.translate import operators_of, translate
from tinsmith.ir import Array, Builder, DType, Graph, Node, Op, TensorType, Value
from tinsmith.ops import compose as c
from tinsmith.toolchain import tosa
from tinsmith.toolchain.tools import Tool


@dataclass(frozen=True)
class TosaFile:
    """A region, with its TOSA as data and as the bytes of a file."""

    region: Graph
    model: TosaModel
    flatbuffer: bytes

    @staticmethod
    def of(region: Graph, model: TosaModel | None = None) -> "TosaFile":
        """Serializes the region's plain translation, or the one that is given."""
        model = model or translate(region)
        return TosaFile(region, model, serialize(model))

    @staticmethod
    def trivial() -> "TosaFile":
        """Returns the sum of two int32, which tells whether a tool works at all."""
        b, x = Builder(), Value(TensorType(DType.INT32, (1,)))
        return TosaFile.of(b.finish([x], [c.add(b, x, x)]))


@dataclass(frozen=True)
class TosaRegion:
    """A compiled region that runs on the reference model."""

    file: TosaFile

    @cached_property
    def footprint(self) -> Footprint:
        note = "TOSA has no memory plan: its RAM is the most that its tensors hold at one time."
        model = self.file.model
        return Footprint(model.peak_bytes(), model.constant_bytes(), notes=(note,))

    @property
    def runs_on(self) -> str | None:
        return tosa.REFERENCE_MODEL

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        tensors = self.file.model.inputs
        signed = [x.view(np.int8) if x.dtype == np.uint8 else x for x in inputs]
        arrays = self._execute([x.reshape(t.shape) for x, t in zip(signed, tensors, strict=True)])
        pairs = zip(arrays, self.file.region.outputs, strict=True)
        return [array.view(value.dtype.numpy).reshape(value.shape) for array, value in pairs]

    def _execute(self, inputs: Sequence[Array]) -> list[Array]:
        return tosa.run(self.file.flatbuffer, inputs)

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Measures nothing, since a reference model's speed says nothing of a device's."""
        return Measurement()

    def export(self, name: str) -> Mapping[str, bytes]:
        return {f"{name}.tosa": self.file.flatbuffer}


@dataclass(frozen=True)
class Tosa(Accelerator):
    """Takes each node that has a valid form in TOSA."""

    UNROLLS_CELLS = True

    @classmethod
    def tools_needed(cls) -> Sequence[Tool]:
        return tosa.tools_needed()

    def refusal(self, node: Node[Op]) -> str | None:
        try:
            for operator in operators_of(node):
                self.check_operator(operator)
        except NotTakenError as error:
            return str(error)
        return None

    def check_operator(self, operator: TosaOperator) -> None:
        """Raises `NotTakenError` for valid TOSA that the device does not run."""

    def compile(self, region: Graph) -> TosaRegion:
        return TosaRegion(TosaFile.of(region))
