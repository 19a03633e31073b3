"""Runs chains of layers depth first, so that a large tensor between two of them stays in the cache.

    for each row of the last layer:             the tensors in between are a few rolling rows
        while it lacks a row of its input:
            while the layer before lacks one: ...
            compute that row
        compute the row

A chain becomes one step, and one layer of a profile. Its layers keep their generators and their
bits. One thread computes nothing twice. Several take a band of rows each, with no barrier inside
the chain, and the few rows that two bands need are computed by both.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tinsmith.backends.c.depth_first.bands import band_kernels
from tinsmith.backends.c.depth_first.driver import ChainWriter, chain_views
from tinsmith.backends.c.depth_first.stages import Stage, stages_of
from tinsmith.backends.c.layer import Selector
from tinsmith.backends.c.plan import Plan, place
from tinsmith.backends.c.schedule import LayerName, Schedule, Step
from tinsmith.kernels.machine import Machine

_LEAST_TENSOR = 1 / 2
"""The share of the cache that each thread's part of a tensor must exceed, for a chain to gain."""
_MOST_WEIGHTS = 1 / 4
"""The share of the cache that a chain's weights may take. Every band reads them again."""
_MOST_REPEATED = 1 / 8
"""The share of a chain's work that threads may do twice."""


@dataclass(frozen=True)
class _Chain:
    members: tuple[LayerName, ...]
    step: Step


def with_chains(plan: Plan, selectors: Sequence[Selector]) -> Plan:
    """Returns the plan with the chains that gain. Its arena is never larger than before."""
    machine = plan.machine
    if machine.target.is_microcontroller:
        return plan
    chains = [
        chain
        for stages in _linked(stages_of(plan), machine)
        for chain in _generated(stages, machine, selectors)
    ]
    while chains:
        chained = place(plan.graph, _replaced(plan.views, chains), machine)
        if _fits(chained, plan):
            return chained
        fullest = chained.layer_at(chained.placement.peak_step)
        chains.remove(next((c for c in chains if c.step.layer is fullest), chains[-1]))
    return plan


def _fits(chained: Plan, plain: Plan) -> bool:
    """A chain holds its input and its output at once, which can raise the peak."""
    return chained.arena_bytes <= plain.arena_bytes


def _linked(stages: Iterable[Stage | None], machine: Machine) -> Iterator[list[Stage]]:
    """Divides the layers into the longest runs that gain by being chains."""
    cache, run = machine.target.cache_bytes, list[Stage]()
    for stage in stages:
        if not (
            run
            and stage
            and stage.can_follow(run[-1])
            and run[-1].node.output.type.nbytes > _LEAST_TENSOR * cache * machine.threads
            and sum(s.weight_bytes for s in (*run, stage)) <= _MOST_WEIGHTS * cache
            and _repeated_share([*run, stage], machine.threads) <= _MOST_REPEATED
        ):
            yield run
            run = []
        run += [stage] if stage else []
    yield run


def _repeated_share(stages: Sequence[Stage], threads: int) -> float:
    """Estimates the extra work of threads, for the rows that two of their bands need.

    It is infinite if the last layer has too few bands to share evenly.
    """
    images = stages[-1].output.shape[0]
    if threads > 1 and images * stages[-1].bands < 4 * threads:
        return math.inf
    halo, repeated = 0, 0.0
    for stage, reader in reversed(list(itertools.pairwise(stages))):
        halo = max(len(reader.reach(range(halo + 1))) - reader.stride, 0)
        repeated += stage.cost * (halo + stage.height - 1) / (images * stage.rows)
    return (threads - 1) * repeated / max(sum(stage.cost for stage in stages), 1)


def _generated(
    stages: Sequence[Stage], machine: Machine, selectors: Sequence[Selector]
) -> Iterator[_Chain]:
    """Generates a run's chain or, if one of its layers will not run by bands, those around it."""
    if len(stages) < 2:
        return
    views, kernels = chain_views(stages), {}
    for at, stage in enumerate(stages):
        if not (own := band_kernels(stage, views, machine, selectors)):
            yield from _generated(stages[:at], machine, selectors)
            yield from _generated(stages[at + 1 :], machine, selectors)
            return
        kernels[stage] = own
    names = tuple(stage.name for stage in stages)
    yield _Chain(names, Step(ChainWriter(machine, kernels, views).write(), _joint_name(names)))


def _joint_name(names: Sequence[LayerName]) -> LayerName:
    """Names a chain after the innermost module that holds it all, or else after its first layer."""
    path = names[0].origin.module
    outer = (path[:end] for end in reversed(range(len(path))) if path[end] in "./")
    common = (p for p in (path, *outer) if all(name.origin.is_under(p) for name in names))
    origin = replace(names[0].origin, module=next(common, "") or path)
    ops = tuple(op for name in names for op in name.ops)
    return LayerName(origin, ops, (*names[0].shapes[:-1], names[-1].shapes[-1]), tuple(names))


def _replaced(schedule: Schedule, chains: Sequence[_Chain]) -> Schedule:
    """Returns the schedule with one step in place of each chain's."""
    inside = {name: chain for chain in chains for name in chain.members}
    steps: list[Step] = []
    for layer, own in itertools.groupby(schedule.steps, lambda step: step.layer):
        if layer not in inside:
            steps += own
        elif layer is inside[layer].members[-1]:
            steps.append(inside[layer].step)
    results = {name: own for name, own in schedule.results.items() if name not in inside}
    results |= {chain.step.layer: schedule.results[chain.members[-1]] for chain in chains}
    return replace(schedule, steps=tuple(steps), results=results)
