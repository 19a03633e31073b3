"""Runs chains of layers depth first, so that a large tensor between two of them stays in the cache.

    expand rows 0 and 1, depthwise row 0, project row 0, expand row 2, depthwise row 1, ...

A tensor that only the chain uses is never whole: it is a few rolling rows. That may be a
concatenation which several layers write, or a tensor that several read.

A chain becomes one step, and one layer of a profile. Its layers keep their generators and their
bits. One thread computes nothing twice. Several take a band of rows each, with no barrier inside
the chain, and the few rows that two bands need are computed by both.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tinsmith.backends.c.depth_first.bands import band_kernels
from tinsmith.backends.c.depth_first.chain import LayerChain, inner_storages
from tinsmith.backends.c.depth_first.driver import ChainWriter
from tinsmith.backends.c.depth_first.stages import ChainStage, stages_of
from tinsmith.backends.c.layer import Selector
from tinsmith.backends.c.plan import Plan, place
from tinsmith.backends.c.schedule import LayerName, Schedule, Step
from tinsmith.backends.c.state import lifetimes
from tinsmith.kernels.code import round_up
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import Storage

_LEAST_TENSOR = 1 / 2
"""The share of the cache that a tensor must exceed, for a chain to gain."""
_GAIN_OF_THREADS = 1.5
"""Threads gain from chains of tensors that are this much smaller, as they also save barriers."""
_MOST_WEIGHTS = 1 / 4
"""The share of the cache that a chain's weights may take. Every band reads them again."""
_MOST_REPEATED = 1 / 12
"""The share of a chain's work that threads may do twice."""
_MOST_IDLE = 1 / 8
"""The share of a chain's time for which a thread may wait, as its items do not divide evenly."""
_MOST_LAYERS = 12


def with_chains(plan: Plan, selectors: Sequence[Selector]) -> Plan:
    """Returns the plan with the chains that gain. Its arena is never larger than before."""
    machine, schedule = plan.machine, plan.views
    if machine.target.is_microcontroller:
        return plan
    spans = {s: range(first, last + 1) for s, (first, last) in lifetimes(schedule.steps).items()}
    for view in (*schedule.inputs, *schedule.outputs, *schedule.states, *schedule.updates):
        spans.pop(view.storage, None)
    steps: dict[LayerChain, Step] = {}
    for is_run, stages in itertools.groupby(stages_of(plan), bool):
        if is_run:
            steps.update(_chain_steps(list(filter(None, stages)), spans, machine, selectors))
    while steps:
        chained = place(plan.graph, _replaced(schedule, steps), machine)
        if _fits(chained, plan):
            return chained
        fullest = chained.layer_at(chained.placement.peak_step)
        del steps[next((c for c in steps if steps[c].layer is fullest), next(reversed(steps)))]
    return plan


def _fits(chained: Plan, plain: Plan) -> bool:
    """A chain holds its input and its output at once, which can raise the peak."""
    return chained.arena_bytes <= plain.arena_bytes


def _chain_steps(
    stages: Sequence[ChainStage],
    spans: Mapping[Storage, range],
    machine: Machine,
    selectors: Sequence[Selector],
) -> Iterator[tuple[LayerChain, Step]]:
    """Takes the longest chain that gains from the first layer on, and so on for the rest."""
    while stages:
        count = 1
        for chain in _candidates(stages[:_MOST_LAYERS], spans, machine):
            views, kernels = chain.views(), {}
            for stage in chain.stages:
                if not (own := band_kernels(stage, views, machine, selectors)):
                    break
                kernels[stage] = own
            else:
                name = _joint_name([stage.name for stage in chain.stages])
                yield chain, Step(ChainWriter(machine, chain, views, kernels).write(), name)
                count = len(chain.stages)
                break
        stages = stages[count:]


def _candidates(
    stages: Sequence[ChainStage], spans: Mapping[Storage, range], machine: Machine
) -> Iterator[LayerChain]:
    """Yields the chains that start at the first layer and should gain, with the longest first."""
    cache, threads = machine.target.cache_bytes, machine.threads
    least = _LEAST_TENSOR * cache / (_GAIN_OF_THREADS if threads > 1 else 1)
    if stages[0].output.storage.size <= least:
        return
    for count in range(len(stages), 1, -1):
        run = stages[:count]
        if not (inner := inner_storages(run, spans)) or min(s.size for s in inner) <= least:
            continue
        is_joined = all(
            any(stage.steps[0] in spans[storage][1:] for storage in inner) for stage in run[1:]
        )
        if not is_joined or sum(stage.weight_bytes for stage in run) > _MOST_WEIGHTS * cache:
            continue
        chain = LayerChain(run, inner)
        idle = 1 - chain.images * chain.items / round_up(chain.images * chain.items, threads)
        is_shared_well = idle <= _MOST_IDLE and chain.repeated_share(threads) <= _MOST_REPEATED
        if chain.items > 1 and is_shared_well:
            yield chain


def _joint_name(names: Sequence[LayerName]) -> LayerName:
    """Names a chain after the innermost module that holds it all, or else after its first layer."""
    path = names[0].origin.module
    outer = (path[:end] for end in reversed(range(len(path))) if path[end] in "./")
    common = (p for p in (path, *outer) if all(name.origin.is_under(p) for name in names))
    origin = replace(names[0].origin, module=next(common, "") or path)
    ops = tuple(op for name in names for op in name.ops)
    return LayerName(origin, ops, (*names[0].shapes[:-1], names[-1].shapes[-1]), tuple(names))


def _replaced(schedule: Schedule, chains: Mapping[LayerChain, Step]) -> Schedule:
    """Returns the schedule with one step in place of each chain's."""
    steps, results = list(schedule.steps), dict(schedule.results)
    for chain, step in reversed(list(chains.items())):
        steps[chain.stages[0].steps.start : chain.stages[-1].steps.stop] = [step]
        results[step.layer] = [pair for end in chain.ends for pair in results[end.name]]
    return replace(schedule, steps=tuple(steps), results=results)
