"""Tracks where each value of a graph lies, while its kernels are being chosen.

Movement is a change of view. A copy is made only for a kernel that cannot take the view, and a
producer writes straight into a concatenation, a padding or a transposition if it can.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from tinsmith.ir import DType, Graph, Node, Op, Value
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.region import EVERYTHING, CountTerm, NeededRegion
from tinsmith.kernels.view import View
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.movement import Concat, Pad, Reshape, Slice, Transpose, replace_extent
from tinsmith.ops.nested import lead_node
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.pooling import QuantizedAveragePool
from tinsmith.passes.layers import headroom
from tinsmith.passes.needs import Need, find_needs

Accepts: TypeAlias = Callable[[View], bool]

_CACHE_LINE = 64
_READ_ROWS = (Concat, Slice, Elementwise, Conv, Linear, MaxPool, AveragePool, QuantizedAveragePool)
"""The operators that need no copy of an operand whose rows lie apart."""


def anything(view: View) -> bool:
    return True


def dense(view: View) -> bool:
    return view.is_dense


def dense_rows(view: View) -> bool:
    return view.has_dense_rows


def forward_rows(view: View) -> bool:
    return view.has_dense_rows and min(view.strides) >= 0


def element_of(dtype: DType) -> Element:
    return Element(dtype.value)


def fresh(value: Value) -> View:
    """Returns a dense view of the value's type, in a storage of its own."""
    return View.fresh(element_of(value.dtype), value.shape)


def parts(node: Node[Op], whole: View) -> list[View]:
    """Returns where each operand of a `Concat` or a `Pad` lies in its result."""
    if isinstance(node.op, Pad):
        return [whole.sliced([before for before, _ in node.op.padding], node.inputs[0].shape)]
    assert isinstance(node.op, Concat)
    axis, start, views = node.op.axis, 0, []
    for part in node.inputs:
        views.append(whole.sliced(replace_extent((0,) * whole.rank, axis, start), part.shape))
        start += part.shape[axis]
    return views


class ValueViews:
    def __init__(self, graph: Graph, machine: Machine, emit: Callable[[Kernel], None]) -> None:
        self.machine = machine
        self._graph = graph
        self._results = set(graph.results)
        self._emit = emit
        self._views = {value: fresh(value) for value in graph.sources}
        self._copies: dict[tuple[View, NeededRegion], View] = {}
        self._needs = find_needs(graph)
        self._homes: dict[Value, View] = {}
        for node in reversed(graph.nodes):
            self._offer_homes(node)

    @cached_property
    def headroom(self) -> dict[Node[Op], int]:
        return headroom(self._graph)

    def read(self, value: Value, accepts: Accepts = anything) -> View:
        """Returns a value's view, or a dense copy of it if `accepts` refuses that."""
        if value not in self._views and value.data is not None:
            self._views[value] = View.constant(value.data)
        view = self._views[value]
        if view.is_dense or accepts(view):
            return view
        key = view, self.needed(value)
        if key not in self._copies:
            self._copies[key] = self.copied(*key) if view.data is None else View.constant(view.data)
        return self._copies[key]

    def readers(self, value: Value) -> Sequence[Node[Op]]:
        """Returns the nodes that read a value, or none if it is a result of the graph."""
        return () if value in self._results else self._graph.users[value]

    def needed(self, value: Value) -> NeededRegion:
        """Returns the part of a value that can affect a result of the graph."""
        return self._region(value, self._needs.parts.get(value, ()))

    def unmasked(self, value: Value) -> NeededRegion:
        """Returns the part of a value outside which it is false or minus infinity."""
        return self._region(value, self._needs.masks.get(value, ()))

    def write(self, value: Value, accepts: Accepts) -> View:
        """Returns where a value is to be written: where its reader wants it, or a new storage."""
        home = self._homes.get(value)
        self.bind(value, home if home and (home.is_dense or accepts(home)) else fresh(value))
        return self._views[value]

    def bind(self, value: Value, view: View) -> None:
        self._views[value] = view

    def offer_home(self, value: Value, view: View) -> None:
        """Asks a value's producer to write it in this view."""
        self._homes[value] = view

    def move_input(self, value: Value, view: View) -> bool:
        is_free = value in self._graph.inputs and self._has_one_reader(value)
        if is_free:
            self.bind(value, view)
        return is_free

    def copy(self, source: View, destination: View, region: NeededRegion = EVERYTHING) -> None:
        """Emits a copy, unless the two are the same elements."""
        if source.size and not source.coincides(destination):
            self._emit(elementwise(self.machine, destination, load(source), region))

    def copied(self, view: View, region: NeededRegion = EVERYTHING) -> View:
        """Returns a dense copy in the arena."""
        destination = View.fresh(view.element, view.shape)
        self.copy(view, destination, region)
        return destination

    def _region(self, value: Value, need: Need) -> NeededRegion:
        counts = tuple(
            tuple(
                CountTerm(self.read(size) if size else None, scale, offset)
                for size, scale, offset in terms
            )
            for terms in need
        )
        return NeededRegion(value.shape, counts) if counts else EVERYTHING

    def _has_one_reader(self, value: Value) -> bool:
        return len(self._graph.users[value]) == 1 and value not in self._results

    def _offer_homes(self, node: Node[Op]) -> None:
        """Tells the producers of a node's operands where it would like them."""
        op = node.op
        wanted: list[View | None] = []
        if isinstance(op, Concat | Pad):
            wanted += parts(node, self._homes.setdefault(node.output, fresh(node.output)))
        elif isinstance(op, Transpose) and op.permutation[-1:] == (node.output.rank - 1,):
            home = self._homes.get(node.output) or fresh(node.output)
            wanted.append(home.transposed(np.argsort(op.permutation).tolist()))
        elif isinstance(op, Reshape) and node.output in self._homes:
            wanted.append(self._homes[node.output].reshaped(node.inputs[0].shape))
        for value, view in zip(node.inputs, wanted, strict=False):
            if view and value.producer and self._has_one_reader(value):
                self._homes[value] = view
            elif view and isinstance(op, Concat):
                self._offer_shared_home(value, view, node)

    def _offer_shared_home(self, value: Value, view: View, whole: Node[Op]) -> None:
        """Puts a value that has other readers into a concatenation too, if that costs nothing.

        Those readers must be able to read its rows where they lie. The concatenation then lives
        from the value's birth on, which the graph's peak must leave room for.
        """
        if not (value.producer and self.readers(value)) or value in self._homes:
            return
        has_long_rows = value.shape[-1] * view.element.size >= _CACHE_LINE and forward_rows(view)
        reads_rows = all(isinstance(lead_node(node).op, _READ_ROWS) for node in self.readers(value))
        if self.machine.lanes.count == 1 or not (has_long_rows and reads_rows):
            return
        nodes = self._graph.nodes
        sooner = nodes[nodes.index(value.producer) : nodes.index(whole)]
        extra = view.storage.size - value.type.nbytes
        if all(self.headroom[node] >= extra for node in sooner):
            self.headroom.update({node: self.headroom[node] - extra for node in sooner})
            self._homes[value] = view
