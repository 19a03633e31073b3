"""Decides which nodes an accelerator runs, and has it compile them.

A graph is lowered to what the accelerator's rules take, and partitioned. Its compiler may still
refuse a region. The node at fault is then found by bisection, and the work starts again without it.
"""

import bisect
import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from tinsmith.backends.accelerator import (
    Accelerator,
    AcceleratorOptions,
    CompiledRegion,
    RegionRefusedError,
)
from tinsmith.ir import Graph, Node, Op
from tinsmith.ops.control import ScanLoop
from tinsmith.ops.nested import Region
from tinsmith.passes.lower import lower
from tinsmith.passes.narrow import is_wide, narrow
from tinsmith.passes.partition import CpuModules, extract, is_sum, partition
from tinsmith.passes.prune import prune
from tinsmith.passes.ranges import IntegerRanges

# NPUs work on channels in blocks, so removing fewer than a block saves nothing.
_CHANNEL_MULTIPLE = 8


@dataclass(frozen=True, eq=False)
class OffloadPlan:
    """One entry point, partitioned and compiled."""

    graph: Graph
    """The entry point as a series of `Region` nodes."""
    compiled: Mapping[Node[Op], CompiledRegion]
    """The accelerator's regions."""
    tolerance_db: float | None


def region_of(node: Node[Op]) -> Region:
    assert isinstance(node.op, Region)
    return node.op


def make_plans(
    graphs: Sequence[Graph], accelerator: Accelerator, options: AcceleratorOptions
) -> list[OffloadPlan]:
    """Returns a plan for each entry point."""
    accelerator.check(graphs, options.precision)
    cpu_modules = CpuModules(options.cpu_modules)
    cpu_modules.check(*graphs)
    return [_make_plan(graph, accelerator, options.strict, cpu_modules) for graph in graphs]


def _make_plan(
    graph: Graph, accelerator: Accelerator, strict: bool, cpu_modules: CpuModules
) -> OffloadPlan:
    narrowed = narrow(prune(graph, _CHANNEL_MULTIPLE))
    discovered: dict[Hashable, str] = {}

    def stays_whole(node: Node[Op]) -> bool:
        unrolls = strict or accelerator.UNROLLS_CELLS
        return node in cpu_modules or (isinstance(node.op, ScanLoop) and not unrolls)

    while True:
        refusal = functools.cache(
            functools.partial(_refusal, accelerator, IntegerRanges(), discovered)
        )
        lowered = lower(narrowed, lambda node: stays_whole(node) or not refusal(node))  # noqa: B023
        regions = partition(
            lowered,
            refusal,
            accelerator.name,
            accelerator.cpu.name,
            strict=strict,
            cpu_modules=cpu_modules,
        )
        compiled = {}
        try:
            for node in regions.nodes:
                region = region_of(node)
                if region.target == accelerator.name:
                    compiled[node] = accelerator.compile(region.body)
        except RegionRefusedError as error:
            culprit, reason = _first_refused(region.body, accelerator, str(error))
            discovered[_likeness(culprit)] = reason
        else:
            return OffloadPlan(regions, compiled, accelerator.tolerance_db(graph))


def _refusal(
    accelerator: Accelerator,
    ranges: IntegerRanges,
    discovered: Mapping[Hashable, str],
    node: Node[Op],
) -> str | None:
    if reason := ranges.may_fail(node) or (discovered and discovered.get(_likeness(node))):
        return reason
    # Quantized operands make an int64 bias a part of a 48-bit sum.
    is_quantized = any(map(is_sum, node.outputs))
    if not is_quantized and any(map(is_wide, (*node.inputs, *node.outputs))):
        return f"{accelerator.name} has no int64; where values fit, use int32"
    return accelerator.refusal(node)


def _likeness(node: Node[Op]) -> Hashable:
    """Returns what a refusal is taken to depend on, so that a repeated layer is found only once."""
    return node.op, tuple((value.dtype, value.shape) for value in node.inputs)


def _first_refused(region: Graph, accelerator: Accelerator, reason: str) -> tuple[Node[Op], str]:
    """Returns the node at fault and the reason, by bisecting for the shortest refused prefix."""
    ends = _cuts(region)
    reasons = {ends[-1]: reason}

    def is_refused(end: int) -> bool:
        try:
            accelerator.compile(extract(region, region.nodes[:end])[0])
        except RegionRefusedError as error:
            reasons[end] = str(error)
        return end in reasons

    found = bisect.bisect_left(ends, True, hi=len(ends) - 1, key=is_refused)
    return region.nodes[ends[found - 1] if found else 0], reasons[ends[found]]


def _cuts(region: Graph) -> list[int]:
    """Returns the lengths of the prefixes that part no quantized sum from its reader."""
    cuts, waiting = [], 0
    for count, node in enumerate(region.nodes, 1):
        waiting += sum(len(region.users[value]) for value in node.outputs if is_sum(value))
        waiting -= sum(is_sum(value) and value.producer is not None for value in node.inputs)
        if not waiting:
            cuts.append(count)
    return cuts
