"""Compiles a graph to C for one CPU target.

It lowers the nodes that no kernel takes, fuses elementwise nodes into their producers, selects
kernels and plans memory. The result is a `Plan`, from which the source is written, and an
executable that runs it here or under a simulator.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from tinsmith.backends.c import (
    bfloat16,
    cells,
    control,
    custom,
    decoders,
    depth_first,
    general,
    integer_rows,
    normalization,
    pooling,
    products,
    resizing,
    row_functions,
    signals,
    tied,
    tuning,
)
from tinsmith.backends.c.executable import CExecutable
from tinsmith.backends.c.layer import Selector
from tinsmith.backends.c.native import NativeExecutable
from tinsmith.backends.c.plan import Plan, linked, place
from tinsmith.backends.c.schedule import schedule, takes, width
from tinsmith.backends.c.simulated import SimulatedExecutable
from tinsmith.backends.c.webassembly import WasmExecutable
from tinsmith.errors import UnsupportedError
from tinsmith.ir import Array, DType, Graph, Node, Op, Origin, rewrite
from tinsmith.kernels.choices import Choices
from tinsmith.kernels.machine import Machine
from tinsmith.ops.movement import Reshape
from tinsmith.ops.reduction import Reduce
from tinsmith.passes import strips
from tinsmith.passes.concatenations import nest_concatenations
from tinsmith.passes.fuse import absorb_gains, fuse
from tinsmith.passes.layout.reshapes import through_reduce
from tinsmith.passes.lower import lower
from tinsmith.passes.masked_attention import fuse_masked_attention
from tinsmith.passes.needs import find_needs, skip_unneeded
from tinsmith.passes.order import order
from tinsmith.passes.prune import prune
from tinsmith.targets import host
from tinsmith.targets.cpu import WASM32, CpuTarget
from tinsmith.toolchain.simulators import simulator_for


def compile_graph(
    graph: Graph,
    target: CpuTarget,
    threads: int = 1,
    max_ram_bytes: int | None = None,
    winograd: bool = True,
    tune_on: Sequence[Array] | None = None,
) -> CExecutable:
    """Compiles a graph. If this CPU runs the target, it times candidate kernels on `tune_on`."""

    def planner(choices: Choices) -> Plan:
        return plan_graph(graph, target, threads, max_ram_bytes, winograd=winograd, choices=choices)

    tunes = tune_on is not None and host.can_run(target)
    return _executable(tuning.tuned(planner, tune_on or ()) if tunes else planner(Choices()))


def compile_entry_points(
    graphs: Sequence[Graph],
    target: CpuTarget,
    threads: int = 1,
    max_ram_bytes: int | None = None,
    winograd: bool = True,
) -> list[CExecutable]:
    """Compiles graphs with the same states in the same order, to share one arena and one blob."""
    plans = [
        plan_graph(g, target, threads, max_ram_bytes, shares_weights=True, winograd=winograd)
        for g in graphs
    ]
    first, *others = linked(plans)
    executable = _executable(first)
    return [executable, *(executable.sibling(plan) for plan in others)]


def _executable(plan: Plan) -> CExecutable:
    target = plan.machine.target
    if host.can_run(target):
        return NativeExecutable(plan)
    if target is WASM32:
        return WasmExecutable(plan)
    return SimulatedExecutable(plan) if simulator_for(target) else CExecutable(plan)


def plan_graph(
    graph: Graph,
    target: CpuTarget,
    threads: int = 1,
    max_ram_bytes: int | None = None,
    selectors: Sequence[Selector] = (),
    prunes: bool = True,
    shares_weights: bool = False,
    winograd: bool = True,
    choices: Choices | None = None,
) -> Plan:
    """Returns the kernels and the memory plan of a graph.

    `selectors` are tried before the back end's own. With `prunes`, channels that have no effect are
    dropped.
    """
    if prunes:
        graph = prune(graph, 4 if target.is_microcontroller else 16)
    has_half_weights = any(value.dtype is DType.FLOAT16 for value in graph.constants)
    machine = Machine(
        target, threads, shares_weights, winograd, has_half_weights, choices or Choices()
    )
    graph = fuse_masked_attention(graph)
    bodies = control.selector(lambda body: plan_graph(body, target, winograd=winograd))
    selectors = (*selectors, *_selectors(machine), bodies)
    if target.is_microcontroller:
        graph = lower(graph, lambda node: not products.gains_by_ungrouping(node, machine))
    graph = lower(graph, lambda node: takes(node, selectors))
    refused = [node for node in graph.nodes if not takes(node, selectors)]
    if refused:
        raise UnsupportedError(
            "\n".join(
                f"{node.op.name} of {', '.join(str(value.type) for value in node.inputs)} has no"
                f" kernel for {target.name}.\n  in {node.origin}"
                for node in refused
            )
        )
    if any(_has_prologue(node) and node.inputs[0].made_by(Reshape) for node in graph.nodes):
        graph = rewrite(graph, [through_reduce])
    graph = bfloat16.with_bfloat16_layers(graph, machine)
    planned = functools.cache(lambda graph: _plan_lowered(graph, machine, selectors))
    graph = min((graph, order(graph)), key=lambda graph: planned(graph).arena_bytes)
    if max_ram_bytes is None:
        return planned(graph)
    fitted = strips.fit(graph, max_ram_bytes, lambda graph: _usage(planned(graph)))
    return replace(planned(fitted.graph), notes=fitted.notes)


def _usage(plan: Plan) -> strips.Usage:
    layer = plan.layer_at(plan.placement.peak_step)
    return strips.Usage(plan.arena_bytes, layer.origin if layer else Origin())


def _selectors(machine: Machine) -> tuple[Selector, ...]:
    special = row_functions.SELECTORS if machine.target.is_microcontroller else ()
    halves = (products.FLOAT16_SELECTOR,) if machine.lanes.count == 1 else ()
    return (
        *special,
        *halves,
        *signals.SELECTORS,
        *bfloat16.SELECTORS,
        *products.SELECTORS,
        *decoders.SELECTORS,
        *cells.SELECTORS,
        *pooling.SELECTORS,
        *normalization.SELECTORS,
        *((*integer_rows.SELECTORS, *resizing.SELECTORS) if machine.vectors else ()),
        *general.SELECTORS,
        *custom.SELECTORS,
    )


def _has_prologue(node: Node[Op]) -> bool:
    return isinstance(node.op, Reduce) and node.output.dtype is DType.FLOAT32


def _plan_lowered(graph: Graph, machine: Machine, selectors: Sequence[Selector]) -> Plan:
    graph = rewrite(graph, [absorb_gains])
    graph = skip_unneeded(nest_concatenations(graph) if machine.vectors else graph)
    needs = find_needs(graph)
    fused = fuse(
        graph,
        lambda node: any(s.has_epilogue and s.takes(node) for s in selectors),
        # A layer that may skip rows must not get an epilogue that has to write them all.
        lambda node: (width(node, machine), needs.partial_axes(node.output)),
        _has_prologue,
    )
    selectors = (*tied.selectors(fused), *selectors)
    plan = place(fused, schedule(fused, machine, selectors), machine)
    return depth_first.with_chains(plan, selectors)
