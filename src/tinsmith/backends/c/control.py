"""Selects the kernels of loops and conditionals.

A body is planned like a model of its own, and becomes straight-line calls inside one kernel. Its
arena is that kernel's scratch, and its weights are one constant. The values that a body carries or
captures are the states of its plan, and lie in the outer arena. So a carried value is updated in
place where that is safe, and a captured one is never copied.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tinsmith.backends.c.definitions import call_kernel
from tinsmith.backends.c.layer import Layer, Selector, selects
from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.rendering import comment
from tinsmith.ir import Graph, State, Value
from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.view import View
from tinsmith.ops.control import ControlFlow, If, ScanLoop, WhileLoop

Planner: TypeAlias = Callable[[Graph], Plan]


def selector(plan_graph: Planner) -> Selector:
    """Returns the selector of control flow. `plan_graph` plans a body for one thread."""

    @functools.cache
    def plans(op: ControlFlow) -> list[Plan]:
        return [plan_graph(_with_states(op, body)) for body in op.bodies]

    @selects(If, WhileLoop, ScanLoop)
    def control_flow(layer: Layer[ControlFlow]) -> Sequence[Kernel]:
        op = layer.op
        writer = _ControlWriter(layer, plans(op))
        if isinstance(op, ScanLoop):
            return [writer.scan_loop(op)]
        return [writer.while_loop(op) if isinstance(op, WhileLoop) else writer.conditional()]

    return control_flow


def _with_states(op: ControlFlow, body: Graph) -> Graph:
    """Returns the body with a state for each carried value, and then for each captured one."""
    count = op.carried if isinstance(op, WhileLoop | ScanLoop) else 0
    first = int(isinstance(op, WhileLoop))  # The next condition comes before the carried values.
    captured = body.inputs[op.first_captured :]

    def state(value: Value, update: Value) -> State:
        return State("", np.zeros(value.shape, value.dtype.numpy), value, update)

    carried = map(state, body.inputs[:count], body.outputs[first:])
    outputs = (*body.outputs[:first], *body.outputs[first + count :])
    states = (*carried, *map(state, captured, captured))
    return Graph(body.inputs[count : op.first_captured], body.nodes, outputs, states)


def _states_end(plan: Plan) -> int:
    """Returns the aligned offset at which the states of a plan end, and all else starts."""
    end = max((slot.offset + slot.type.nbytes for slot in plan.states), default=0)
    return end + -end % plan.machine.target.alignment


class _PlacedBody:
    """The plan of a body inside a kernel, which has pointers to its states and to its scratch."""

    def __init__(self, k: KernelBuilder, plan: Plan, states: Sequence[str], scratch: str) -> None:
        self._k, self._plan, self._scratch = k, plan, scratch
        pairs = zip(plan.states, states, strict=True)
        self._states = {slot.offset: pointer for slot, pointer in pairs if slot.type.size}
        self._weights = View.constant(np.frombuffer(plan.weights.to_bytes(), np.uint8))
        self._scratch_start = _states_end(plan)

    def pointer(self, view: View) -> Index:
        """Returns the C expression for where a view of the plan starts."""
        plan = self._plan
        if view.storage.data is not None:
            return total(self._k.reads(self._weights, "weights"), plan.address(view))
        if state := self._states.get(plan.offsets[view.storage]):
            return total(state, view.offset)
        return total(self._scratch, plan.address(view) - self._scratch_start)

    def run(self) -> None:
        """Writes a call of each of the plan's kernels, which become helpers of the outer one."""
        for step in self._plan.steps:
            pointers = [
                f"({'' if argument.is_written else 'const '}void *)({self.pointer(argument.view)})"
                for argument in step.kernel.arguments
            ]
            self._k.line(f"/* {comment(step.layer.description)} */")
            call_kernel(self._k, step.kernel, self._plan.machine, pointers)


class _ControlWriter:
    """Writes the one kernel of a loop or a conditional."""

    def __init__(self, layer: Layer[ControlFlow], plans: Sequence[Plan]) -> None:
        self._layer, self._plans = layer, plans
        self._k = k = KernelBuilder(layer.op.name.lower().replace("loop", "_loop"))
        size = max(plan.arena_bytes - _states_end(plan) for plan in plans)
        self._scratch = k.scratch(Element.UINT8, [max(size, 1)])
        count = len(layer.op.body.inputs) - layer.op.first_captured
        self._captured = self._operands(len(layer.node.inputs) - count, count, "captured")

    def conditional(self) -> Kernel:
        k, (condition,) = self._k, self._operands(0, 1, "condition")
        results = self._results(0, len(self._layer.results))
        for plan, header in zip(self._plans, (f"if (*{condition})", "else"), strict=True):
            with k.block(header):
                body = self._body(plan, [])
                body.run()
                for target, output in zip(results, plan.views.outputs, strict=True):
                    self._copy(target, body.pointer(output), output)
        return k.finish()

    def while_loop(self, op: WhileLoop) -> Kernel:
        k, (plan,) = self._k, self._plans
        running = k.let("int", "running", f"*{self._operands(0, 1, 'condition')[0]}")
        body = self._body(plan, self._start_carried(1, op.carried))
        with k.block(f"while ({running})"):
            body.run()
            k.line(f"{running} = *({body.pointer(plan.views.outputs[0])});")
        return k.finish()

    def scan_loop(self, op: ScanLoop) -> Kernel:
        k, layer, (plan,) = self._k, self._layer, self._plans
        sequences = self._operands(op.carried, op.scanned, "sequence")
        stacks = self._results(op.carried, len(layer.results) - op.carried)
        body = self._body(plan, self._start_carried(0, op.carried))
        with k.loop("turn", layer.node.inputs[op.carried].shape[0]) as turn:
            for view, sequence in zip(plan.views.inputs, sequences, strict=True):
                self._copy(body.pointer(view), total(sequence, times(turn, view.size)), view)
            body.run()
            for view, stack in zip(plan.views.outputs, stacks, strict=True):
                self._copy(total(stack, times(turn, view.size)), body.pointer(view), view)
        return k.finish()

    def _body(self, plan: Plan, carried: Sequence[str]) -> _PlacedBody:
        return _PlacedBody(self._k, plan, [*carried, *self._captured], self._scratch)

    def _operands(self, first: int, count: int, hint: str) -> list[str]:
        return [self._k.reads(self._layer.input(first + i), hint) for i in range(count)]

    def _results(self, first: int, count: int) -> list[str]:
        return [self._k.writes(self._layer.output(first + i)) for i in range(count)]

    def _start_carried(self, first: int, count: int) -> list[str]:
        """Copies the first carried values into the node's results, where the loop keeps them."""
        carried, initial = self._results(0, count), self._operands(first, count, "initial")
        for target, source, view in zip(
            carried, initial, self._plans[0].views.states, strict=False
        ):
            self._copy(target, source, view)
        return carried

    def _copy(self, target: Index, source: Index, like: View) -> None:
        if like.size:
            self._k.line(f"memcpy({target}, {source}, {like.size * like.element.size});")
