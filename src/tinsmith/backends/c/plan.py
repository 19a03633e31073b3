"""Gives every storage its place: in the arena, or in the one blob of weights."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinsmith import memory
from tinsmith.backends.c.schedule import LayerName, Schedule, Step
from tinsmith.backends.c.state import lifetimes, write_back
from tinsmith.backends.interface import Block, Footprint, LayerCost, Partition
from tinsmith.errors import UnsupportedError
from tinsmith.ir import Array, Graph, TensorType
from tinsmith.kernels.code import round_up
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import Storage, View

_LEAST_PARALLEL_COST = 100_000
"""Below this many operations, handing work to another thread costs more than it saves."""
_PREFETCH_REACH = 4096


@dataclass(frozen=True)
class Slot:
    """A dense tensor in the arena."""

    offset: int
    type: TensorType


@dataclass(frozen=True)
class Weights:
    offsets: Mapping[Storage, int]
    pieces: tuple[tuple[int, Array], ...]
    size: int

    def write_into(self, blob: Array) -> None:
        for offset, data in self.pieces:
            blob[offset : offset + data.nbytes].view(data.dtype)[:] = data.reshape(-1)

    def to_bytes(self) -> bytes:
        blob = np.zeros(self.size, np.uint8)
        self.write_into(blob)
        return blob.tobytes()


@dataclass(frozen=True, eq=False)
class Plan:
    """A model as C will run it: all that the source text and the runners follow from."""

    graph: Graph
    machine: Machine
    steps: tuple[Step, ...]
    placement: memory.Placement
    buffers: tuple[memory.Buffer, ...]
    offsets: Mapping[Storage, int]
    """Of the arena's storages."""
    views: Schedule
    notes: tuple[str, ...] = ()

    @property
    def arena_bytes(self) -> int:
        return max(self.placement.size, self.machine.target.alignment)

    @cached_property
    def inputs(self) -> tuple[Slot, ...]:
        pairs = zip(self.views.inputs, self.graph.inputs, strict=True)
        return tuple(Slot(self.address(view), value.type) for view, value in pairs)

    @cached_property
    def outputs(self) -> tuple[Slot, ...]:
        pairs = zip(self.views.outputs, self.graph.outputs, strict=True)
        return tuple(Slot(self.address(view), value.type) for view, value in pairs)

    @cached_property
    def states(self) -> tuple[Slot, ...]:
        pairs = zip(self.views.states, self.graph.states, strict=True)
        return tuple(Slot(self.address(view), state.value.type) for view, state in pairs)

    @cached_property
    def initial_states(self) -> tuple[View | None, ...]:
        """The constant that each state starts from, or None if all its bytes are zero."""
        initials = (state.initial for state in self.graph.states)
        return tuple(View.constant(data) if any(data.tobytes()) else None for data in initials)

    @cached_property
    def layers(self) -> tuple[LayerName, ...]:
        return tuple(dict.fromkeys(step.layer for step in self.steps))

    @cached_property
    def weights(self) -> Weights:
        """Constants in the order in which they are read. Equal ones are stored once."""
        views = [argument.view for step in self.steps for argument in step.kernel.arguments]
        storages = dict.fromkeys(view.storage for view in (*views, *self.initial_states) if view)
        return _pack(storages, self.machine.target.alignment)

    def address(self, view: View) -> int:
        """The byte offset of a view in the weights, if it is constant, or else in the arena."""
        offsets = self.offsets if view.storage.data is None else self.weights.offsets
        return offsets[view.storage] + view.offset * view.element.size

    def is_parallel(self, kernel: Kernel) -> bool:
        return _workers(kernel, self.machine) > 1

    def layer_at(self, step: int) -> LayerName | None:
        """The layer at a step of the memory plan, which starts one before the first kernel."""
        return self.steps[min(max(step - 1, 0), len(self.steps) - 1)].layer if self.steps else None

    @property
    def partition(self) -> Partition:
        ops = tuple(op for layer in self.layers for op in layer.ops)
        return Partition(self.machine.target.name, ops, "", tuple(n.origin for n in self.layers))

    def footprint(self, stack_bytes: int | None, code_bytes: int | None) -> Footprint:
        numbers = {layer: number for number, layer in enumerate(self.layers)}

        def number(step: int) -> int:
            layer = self.layer_at(step)
            return numbers[layer] if layer else 0

        blocks = tuple(
            Block(offset, buffer.size, number(buffer.first), number(buffer.last))
            for offset, buffer in zip(self.placement.offsets, self.buffers, strict=True)
        )
        return Footprint(
            self.arena_bytes,
            self.weights.size,
            stack_bytes,
            code_bytes,
            self.placement.lower_bound,
            layers=tuple(LayerCost(layer.origin, layer.ops) for layer in self.layers),
            blocks=blocks,
            notes=self.notes,
        )


def place(graph: Graph, schedule: Schedule, machine: Machine) -> Plan:
    copies, aliases = write_back(schedule, machine)
    steps = (*schedule.steps, *copies)
    spans = {s: [first + 1, last + 1] for s, (first, last) in lifetimes(steps).items()}
    end = len(steps) + 1
    for view in (*schedule.inputs, *schedule.states):
        spans.setdefault(view.storage, [0, 0])[0] = 0
    for view in (*schedule.outputs, *schedule.states):
        spans.setdefault(view.storage, [end, end])[1] = end
    storages = [storage for storage in spans if storage.data is None and storage not in aliases]
    alignment = machine.target.alignment

    def size(storage: Storage) -> int:
        is_shared = (
            storage.per_worker and _workers(steps[spans[storage][0] - 1].kernel, machine) > 1
        )
        return machine.threads * worker_pitch(storage, machine) if is_shared else storage.size

    buffers = tuple(memory.Buffer(size(storage), *spans[storage]) for storage in storages)
    overlaps = _overlaps(steps, {storage: i for i, storage in enumerate(storages)}, machine)
    placement = memory.place(buffers, overlaps, alignment)
    memory.check(buffers, overlaps, alignment, placement)
    if placement.size >= 2**31:
        raise UnsupportedError(
            f"the model needs an arena of {placement.size:,} bytes; 2 GiB is the most"
        )
    offsets = dict(zip(storages, placement.offsets, strict=True))
    offsets.update({alias: offsets[state] for alias, state in aliases.items()})
    return Plan(graph, machine, steps, placement, buffers, offsets, schedule)


def worker_pitch(storage: Storage, machine: Machine) -> int:
    """The distance between two workers' copies of a scratch.

    Without a gap, one core's prefetcher runs on into its neighbour's, and they fight over it.
    """
    gap = 0 if machine.target.is_microcontroller else _PREFETCH_REACH
    return round_up(storage.size + gap, machine.target.alignment)


def _workers(kernel: Kernel, machine: Machine) -> int:
    is_shared = kernel.work and not kernel.can_fail and kernel.cost >= _LEAST_PARALLEL_COST
    return machine.threads if is_shared else 1


def _overlaps(
    steps: Sequence[Step], numbers: Mapping[Storage, int], machine: Machine
) -> list[memory.Overlap]:
    return [
        memory.Overlap(numbers[o.output.storage], numbers[o.input.storage], o.lead)
        for step in steps
        for o in step.kernel.overlaps
        if o.output.storage in numbers
        and o.input.storage in numbers
        and o.output.storage is not o.input.storage
        and o.output.offset == o.input.offset == 0
        and (o.lead is None or _workers(step.kernel, machine) == 1)
    ]


def _pack(storages: Iterable[Storage], alignment: int) -> Weights:
    offsets: dict[Storage, int] = {}
    by_content: dict[bytes, int] = {}
    pieces, size = [], 0
    for storage in storages:
        if storage.data is None:
            continue
        data = np.ascontiguousarray(storage.data)
        digest = hashlib.sha256(data.reshape(-1).view(np.uint8).data).digest()
        if digest not in by_content:
            by_content[digest] = round_up(size, alignment)
            pieces.append((by_content[digest], data))
            size = by_content[digest] + data.nbytes
        offsets[storage] = by_content[digest]
    return Weights(offsets, tuple(pieces), size)
