"""Gives every storage of a schedule its place, in the arena or in the one blob of weights.

The result is a `Plan`: the kernel calls in order, with the address of each argument.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tinsmith import memory
from tinsmith.backends.c.library_notes import library_notes
from tinsmith.backends.c.schedule import LayerName, Schedule, Step
from tinsmith.backends.c.state import lifetimes, write_back
from tinsmith.backends.c.weights import Weights, pack
from tinsmith.backends.interface import Block, Footprint, LayerCost, Partition
from tinsmith.backends.library import Slot
from tinsmith.errors import UnsupportedError
from tinsmith.ir import Graph
from tinsmith.kernels.code import round_up
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import Storage, View

_LEAST_PARALLEL_COST = 100_000
"""Below this many operations, handing work to another thread costs more than it saves."""
_COST_OF_A_BYTE = 4
"""Weights come from far, and activations from other cores, so a byte costs more than a product."""
_PREFETCH_REACH = 4096


@dataclass(frozen=True)
class Shared:
    """What the entry points of one model have in common, besides their states."""

    weights: Weights
    arena_bytes: int
    initial_states: tuple[View | None, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    """A model as C will run it: all that the source text and the runners follow from."""

    graph: Graph
    machine: Machine
    steps: tuple[Step, ...]
    placement: memory.Placement
    buffers: tuple[memory.Buffer, ...]
    offsets: Mapping[Storage, int]
    """The byte offset of each storage in the arena."""
    views: Schedule
    notes: tuple[str, ...] = ()
    shared: Shared | None = None

    @property
    def arena_bytes(self) -> int:
        own = max(self.placement.size, self.machine.target.alignment)
        return self.shared.arena_bytes if self.shared else own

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
        if self.shared:
            return self.shared.initial_states
        initials = (state.initial for state in self.graph.states)
        return tuple(View.constant(data) if any(data.tobytes()) else None for data in initials)

    @cached_property
    def layers(self) -> tuple[LayerName, ...]:
        return tuple(dict.fromkeys(step.layer for step in self.steps))

    @cached_property
    def weights(self) -> Weights:
        return (
            self.shared.weights
            if self.shared
            else pack(self.constants, self.machine.target.alignment)
        )

    @property
    def constants(self) -> list[Storage]:
        """The constant storages, in the order in which they are read."""
        views = [argument.view for step in self.steps for argument in step.kernel.arguments]
        return [
            v.storage for v in (*views, *self.initial_states) if v and v.storage.data is not None
        ]

    def address(self, view: View) -> int:
        """Returns a view's byte offset in the weights, if it is constant, or else in the arena."""
        offsets = self.offsets if view.storage.data is None else self.weights.offsets
        return offsets[view.storage] + view.offset * view.element.size

    def is_parallel(self, kernel: Kernel) -> bool:
        return _workers(kernel, self.machine) > 1

    def layer_at(self, step: int) -> LayerName | None:
        """Returns the layer at a step of the memory plan, in which the first kernel is step 1."""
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
            notes=(*self.notes, *library_notes(self.steps, self.machine.target)),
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
    states = [view.storage for view in schedule.states]
    others = (storage for storage in spans if storage.data is None and storage not in aliases)
    storages = list(dict.fromkeys((*states, *others)))
    alignment = machine.target.alignment

    def size(storage: Storage) -> int:
        is_shared = (
            storage.per_worker and _workers(steps[spans[storage][0] - 1].kernel, machine) > 1
        )
        return machine.threads * worker_pitch(storage, machine) if is_shared else storage.size

    buffers = tuple(memory.Buffer(size(storage), *spans[storage]) for storage in storages)
    overlaps = _overlaps(steps, {storage: i for i, storage in enumerate(storages)}, machine)
    placement = _place_after_states(buffers, len(states), overlaps, alignment)
    memory.check(buffers, overlaps, alignment, placement)
    if placement.size >= 2**31:
        raise UnsupportedError(
            f"the model needs an arena of {placement.size:,} bytes; 2 GiB is the most"
        )
    offsets = dict(zip(storages, placement.offsets, strict=True))
    offsets.update({alias: offsets[state] for alias, state in aliases.items()})
    return Plan(graph, machine, steps, placement, buffers, offsets, schedule)


def _place_after_states(
    buffers: Sequence[memory.Buffer],
    states: int,
    overlaps: Sequence[memory.Overlap],
    alignment: int,
) -> memory.Placement:
    """Places the states first and in order, so that every entry point finds them in one place."""
    sizes = (round_up(buffer.size, alignment) for buffer in buffers[:states])
    *offsets, start = itertools.accumulate(sizes, initial=0)
    among_others = [
        memory.Overlap(o.output - states, o.input - states, o.lead)
        for o in overlaps
        if min(o.output, o.input) >= states
    ]
    rest = memory.place(buffers[states:], among_others, alignment)
    offsets += [start + offset for offset in rest.offsets]
    return memory.Placement(
        tuple(offsets), start + rest.size, start + rest.lower_bound, rest.peak_step
    )


def linked(plans: Sequence[Plan]) -> list[Plan]:
    """Makes the plans of graphs with the same states share one arena and one blob."""
    constants = (storage for plan in plans for storage in plan.constants)
    weights = pack(constants, plans[0].machine.target.alignment)
    shared = Shared(weights, max(plan.arena_bytes for plan in plans), plans[0].initial_states)
    return [replace(plan, shared=shared) for plan in plans]


def worker_pitch(storage: Storage, machine: Machine) -> int:
    """Returns the distance between two workers' copies of a scratch.

    Without a gap, one core's prefetcher runs on into its neighbour's copy, and they fight over it.
    """
    gap = 0 if machine.target.is_microcontroller else _PREFETCH_REACH
    return round_up(storage.size + gap, machine.target.alignment)


def _workers(kernel: Kernel, machine: Machine) -> int:
    if machine.threads == 1 or not kernel.work or kernel.can_fail:
        return 1
    moved = kernel.bytes_touched(constant=True) + kernel.bytes_touched(constant=False)
    return machine.threads if kernel.cost + _COST_OF_A_BYTE * moved >= _LEAST_PARALLEL_COST else 1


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
