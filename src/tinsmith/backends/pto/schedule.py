"""Turns a graph into a series of kernel launches, and places each tensor in global memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tinsmith.backends.pto.dialect import TileDialect
from tinsmith.backends.pto.emitter import ASCEND
from tinsmith.backends.pto.selection import KernelCall, select
from tinsmith.ir import Graph, Node, Op, Value
from tinsmith.kernels.code import round_up
from tinsmith.memory import Buffer, Placement, place
from tinsmith.ops.custom import Custom
from tinsmith.tile.definition import programs
from tinsmith.tile.launch import Launch

ALIGNMENT = 64


@dataclass(frozen=True)
class NodeLaunch:
    """One launch of a kernel, on behalf of one node."""

    node: Node[Op]
    launch: Launch
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


@dataclass(frozen=True)
class LaunchSchedule:
    """The launches and the memory plan. A reshaped tensor is the value that it came from."""

    steps: tuple[NodeLaunch, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    arena: Mapping[Value, int]
    placement: Placement
    weights: Mapping[Value, int]
    weight_bytes: int


def cheapest(call: KernelCall, dialect: TileDialect) -> Launch:
    """Returns the tiling that moves the fewest bytes, and then takes the fewest instructions.

    A tile below its capacity never counts less, so each capacity gives one candidate.
    """
    launches = (Launch(program, call.shape, program.capacity) for program in programs(call.kernel))
    return dialect.cheapest(launches)


def node_launches(
    node: Node[Op], operands: tuple[Value, ...], dialect: TileDialect
) -> Iterator[NodeLaunch]:
    """Yields the launches that compute a node, or raises `NoKernelError` or `KernelError`."""
    if isinstance(node.op, Custom) and isinstance(launch := node.op.implementation, Launch):
        yield NodeLaunch(node, dialect.settle(launch), operands, tuple(map(Value, launch.outputs)))
        return
    for call in select(node):
        launch, inputs = cheapest(call, dialect), (*call.leading, *operands, *call.constants)
        operands = tuple(map(Value, launch.outputs))
        yield NodeLaunch(node, launch, inputs, operands)


def schedule(graph: Graph, dialect: TileDialect = ASCEND) -> LaunchSchedule:
    steps = []
    storage: dict[Value, Value] = {}
    for node in graph.nodes:
        operands = tuple(storage.get(value, value) for value in node.inputs)
        own = list(node_launches(node, operands, dialect))
        steps += own
        storage.update(zip(node.outputs, own[-1].outputs if own else operands, strict=True))
    outputs = tuple(storage.get(value, value) for value in graph.outputs)

    uses = [graph.inputs, *((*step.inputs, *step.outputs) for step in steps), outputs]
    lives: dict[Value, tuple[int, int]] = {}
    weights: dict[Value, int] = {}
    weight_bytes = 0
    for time, values in enumerate(uses):
        for value in values:
            if value.data is None:
                lives[value] = lives.get(value, (time,))[0], time
            elif value not in weights:
                weights[value] = round_up(weight_bytes, ALIGNMENT)
                weight_bytes = weights[value] + value.type.nbytes
    placement = place([Buffer(v.type.nbytes, *life) for v, life in lives.items()], (), ALIGNMENT)
    arena = dict(zip(lives, placement.offsets, strict=True))
    return LaunchSchedule(
        tuple(steps), graph.inputs, outputs, arena, placement, weights, weight_bytes
    )
