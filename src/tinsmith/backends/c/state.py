"""Writes the new value of each state back at the end of a run.

Where it is safe, the kernels compute the update in the state's own memory. Otherwise a copy follows
the last kernel.
"""

from collections.abc import Mapping, Sequence

from tinsmith.backends.c.schedule import LayerName, Schedule, Step
from tinsmith.ir import Origin
from tinsmith.kernels.expression import load
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.view import Storage


def lifetimes(steps: Sequence[Step]) -> dict[Storage, tuple[int, int]]:
    """Returns the first and the last step that touches each storage."""
    spans: dict[Storage, tuple[int, int]] = {}
    for index, step in enumerate(steps):
        for argument in step.kernel.arguments:
            storage = argument.view.storage
            spans[storage] = (spans.get(storage, (index, index))[0], index)
    return spans


def write_back(schedule: Schedule, machine: Machine) -> tuple[list[Step], dict[Storage, Storage]]:
    """Returns the copies that follow the schedule, and the storages that are really a state's."""
    spans = lifetimes(schedule.steps)
    results = {view.storage for view in schedule.updates}
    # An output cannot be a state's memory, which an export may keep outside the arena.
    taken = {view.storage for view in (*schedule.inputs, *schedule.outputs, *schedule.states)}
    name = LayerName(Origin(), ("State",))
    copies, aliases = [], {}
    for state, update in zip(schedule.states, schedule.updates, strict=True):
        if update is state or not state.size:
            continue
        chain = _in_place_chain(update.storage, state.storage, schedule.steps, spans)
        if (
            update.fills_storage
            and chain
            and taken.isdisjoint(chain)
            and results.isdisjoint(chain[1:])
        ):
            aliases.update(dict.fromkeys(chain, state.storage))
            taken.update(chain)
        else:
            copies.append(Step(elementwise(machine, state, load(update)), name))
    return copies, aliases


def _in_place_chain(
    update: Storage, state: Storage, steps: Sequence[Step], spans: Mapping[Storage, tuple[int, int]]
) -> list[Storage]:
    """Returns storages that can all be the state's: each overwrites the next, and the last it."""
    chain = [update]
    while chain[-1] in spans:
        born = spans[chain[-1]][0]
        if born > spans.get(state, (-1, -1))[1]:
            return chain
        replaced = [
            overlap.input.storage
            for overlap in steps[born].kernel.overlaps
            if overlap.lead is None
            and overlap.output.storage is chain[-1]
            and overlap.output.fills_storage
            and overlap.input.fills_storage
            and overlap.input.storage.size == state.size
            and spans[overlap.input.storage][1] == born
        ]
        if state in replaced:
            return chain
        if not replaced or replaced[0].data is not None:
            break
        chain.append(replaced[0])
    return []
