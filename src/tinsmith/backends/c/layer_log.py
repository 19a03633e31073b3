"""Describes the log that an export's self-test can print on a board: a digest of each layer.

An export gets a table of where each layer's results lie in RAM, and C that prints a digest of each
as its layer ends. `digest` here computes the same from the interpreter's values, so that `verify`
can find the first layer that differs.

A digest is two words: an integer tensor gives its CRC-32 and a sketch, and a float tensor gives two
sketches. A sketch is a sum of the elements with pseudo-random signs, so two tensors' sketches
differ by about the distance between them.
"""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.schedule import LayerName
from tinsmith.ir import Array, Graph, Value
from tinsmith.kernels.code import coalesce
from tinsmith.kernels.view import View
from tinsmith.ops.nested import Nested

LARGEST_SKETCHED = 1e30
"""A float beyond this stands for infinity, as in a mask, and would drown the others."""


@runtime_checkable
class ExportsC(Protocol):
    """An executable whose export is one C program, which `exported_plan` describes."""

    @property
    def exported_plan(self) -> Plan: ...


@dataclass(frozen=True)
class LoggedTensor:
    """One result of a layer. `after` counts the layers that the self-test has run by then."""

    entry: int
    after: int
    layer: LayerName
    value: Value
    view: View
    offset: int

    @property
    def axes(self) -> list[tuple[int, int]]:
        """Returns the extent and the stride in bytes of each axis, the fastest first."""
        merged = coalesce(self.view.axes)
        return [(extent, stride * self.view.element.size) for extent, stride in reversed(merged)]


def logged_tensors(plans: Sequence[Plan]) -> list[LoggedTensor]:
    """Returns the tensors of a log, in order. The self-test runs these entry points one by one."""
    layers = ((entry, plan, layer) for entry, plan in enumerate(plans) for layer in plan.layers)
    return [
        LoggedTensor(entry, after, layer, value, view, plan.address(view))
        for after, (entry, plan, layer) in enumerate(layers, 1)
        for value, view in plan.views.results.get(layer, ())
        if view.size and view.storage in plan.offsets and view.element.size == value.dtype.itemsize
    ]


def log_identity(plans: Sequence[Plan], samples: Sequence[Sequence[Array]]) -> int:
    """Returns a checksum of the layers, weights and inputs, which tells one export from another."""
    layout = [(x.after, x.layer.ops, x.value.shape) for x in logged_tensors(plans)]
    checksum = zlib.crc32(repr(layout).encode())
    for array in itertools.chain(*samples, *(_constants(plan.graph) for plan in plans)):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def digest(array: Array) -> tuple[float, float]:
    """Returns the two numbers that a board prints for this tensor."""
    hashed = np.arange(1, array.size + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)
    hashed = (hashed ^ hashed >> 15) * np.uint32(0x85EBCA77)
    first, second = (1 - 2 * (hashed >> bit & 1).astype(np.int64) for bit in (31, 30))
    if array.dtype.kind != "f":
        sketch = int(array.ravel().astype(np.int64) @ second) % 2**32
        return zlib.crc32(np.ascontiguousarray(array).data), sketch
    sketched = sketched_values(array)
    return float(sketched @ first), float(sketched @ second)


def sketched_values(array: Array) -> Array:
    """Returns the elements as a sketch sums them: flat, with zero in place of huge ones."""
    flat = array.ravel().astype(np.float64)
    return np.where(np.abs(flat) > LARGEST_SKETCHED, 0, flat)


def _constants(graph: Graph) -> Iterator[Array]:
    yield from (value.data for value in graph.constants if value.data is not None)
    for node in graph.nodes:
        if isinstance(node.op, Nested):
            yield from _constants(node.op.body)
