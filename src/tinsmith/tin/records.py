"""The records of `model.json` that have no counterpart in a compiled model.

They stand in for graphs, which refer to their values by identity: a record refers to a value by its
number, and to an array by its name in the file's tensors.
"""

from dataclasses import dataclass
from typing import NewType

from tinsmith.ir import Origin, Quantization, TensorType
from tinsmith.ir.signature import Signature
from tinsmith.tin.model import Accuracy, Fingerprint, Recipe

Json = NewType("Json", object)
"""A field that holds JSON whose form depends on another field."""


@dataclass(frozen=True)
class ConstantRecord:
    tensor: str
    quantization: Quantization | None = None


@dataclass(frozen=True)
class StateRecord:
    name: str
    initial: ConstantRecord
    update: int


@dataclass(frozen=True)
class NodeRecord:
    op: str
    attributes: Json
    inputs: tuple[int, ...]
    origin: int


@dataclass(frozen=True)
class GraphRecord:
    inputs: tuple[TensorType, ...]
    states: tuple[StateRecord, ...]
    constants: tuple[ConstantRecord, ...]
    origins: tuple[Origin, ...]
    nodes: tuple[NodeRecord, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class EntryPointRecord:
    name: str
    signature: Signature
    graph: GraphRecord
    example: tuple[str, ...]
    accuracy: Accuracy
    fingerprints: tuple[Fingerprint, ...]


@dataclass(frozen=True)
class Manifest:
    version: int
    recipe: Recipe
    entry_points: tuple[EntryPointRecord, ...]
