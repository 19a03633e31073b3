"""Imports conditionals, loops and resource variables.

A branch or a loop's body may assign variables, so all of them pass through it with its operands.
"""

from collections.abc import Callable, Sequence

from ai_edge_litert import schema_py_generated as schema

from tinsmith.frontends.tflite.records import Subgraph
from tinsmith.frontends.tflite.rule import OperatorCall, Walk, imports
from tinsmith.frontends.tflite.variables import resource_key
from tinsmith.ir import Builder, Value
from tinsmith.ops.control import conditional, while_loop


@imports("CALL_ONCE")
def _call_once(b: Builder, op: OperatorCall) -> list[Value]:
    """Its subgraph has been run ahead of time, and gave the variables their first values."""
    return []


@imports("VAR_HANDLE")
def _var_handle(b: Builder, op: OperatorCall) -> Value:
    return op.walk.variables.handle(resource_key(op.operator))


@imports("READ_VARIABLE")
def _read_variable(b: Builder, op: OperatorCall, handle: Value) -> Value:
    return op.walk.variables.read(b, op.walk.variables.key(handle), op.output)


@imports("ASSIGN_VARIABLE")
def _assign_variable(b: Builder, op: OperatorCall, handle: Value, value: Value) -> list[Value]:
    op.walk.variables.write(b, op.walk.variables.key(handle), op.input(1), value)
    return []


class _Passage:
    """Passes a nested graph the values that can change in it: variables, and all but handles."""

    def __init__(self, walk: Walk, subgraphs: Sequence[Subgraph]) -> None:
        self._walk, self._variables = walk, walk.variables
        self._before = dict(walk.variables.current)
        keys = self._before if walk.variables.changing is None else walk.variables.changing
        self._keys = list(keys) if any(map(_may_assign, subgraphs)) else []

    def packed(self, operands: Sequence[Value]) -> list[Value]:
        tensors = [value for value in operands if value not in self._variables.handles]
        return [*tensors, *(self._variables.current[key] for key in self._keys)]

    def unpacked(self, values: Sequence[Value], like: Sequence[Value] | None = None) -> list[Value]:
        """Sets the variables, and returns the operands, with the handles of `like` put back."""
        count = len(values) - len(self._keys)
        self._variables.current = self._before | dict(zip(self._keys, values[count:], strict=True))
        tensors = iter(values[:count])
        if like is None:
            return list(tensors)
        return [value if value in self._variables.handles else next(tensors) for value in like]

    def branch(self, body: Subgraph, operands: Sequence[Value]) -> Callable[[Builder], list[Value]]:
        def build(inner: Builder) -> list[Value]:
            self._variables.current = dict(self._before)
            return self.packed(self._walk.inline(inner, body, operands))

        return build


def _may_assign(subgraph: Subgraph) -> bool:
    names = {operator.name for operator in subgraph.operators}
    has_variables = any(tensor.is_variable for tensor in subgraph.tensors)
    return has_variables or not names.isdisjoint(("ASSIGN_VARIABLE", "IF", "WHILE"))


@imports("IF")
def _if(b: Builder, op: OperatorCall, condition: Value, *operands: Value) -> list[Value]:
    options, walk = op.options(schema.IfOptionsT), op.walk
    branches = walk.subgraph(options.thenSubgraphIndex), walk.subgraph(options.elseSubgraphIndex)
    if condition.data is not None:
        return walk.inline(b, branches[0 if condition.data.item() else 1], operands)
    passage = _Passage(walk, branches)
    then, otherwise = (passage.branch(branch, operands) for branch in branches)
    return passage.unpacked(conditional(b, condition, then, otherwise))


@imports("WHILE")
def _while(b: Builder, op: OperatorCall, *given: Value) -> list[Value]:
    """A loop with a fixed count is written out, if that fixes its shapes or keeps it integer.

    The converter makes such loops of Keras's recurrent layers.
    """
    options, walk, operands = op.options(schema.WhileOptionsT), op.walk, list(given)
    test, body = walk.subgraph(options.condSubgraphIndex), walk.subgraph(options.bodySubgraphIndex)
    while any(tensor.open_axes or tensor.holds_codes for tensor in body.tensors):
        (verdict,) = walk.inline(b, test, operands)
        if verdict.data is None:
            break
        if not verdict.data.item():
            return operands
        operands = walk.inline(b, body, operands)
    passage = _Passage(walk, [body])

    def condition(inner: Builder, carried: Sequence[Value]) -> Value:
        (verdict,) = walk.inline(inner, test, passage.unpacked(carried, operands))
        return verdict

    def step(inner: Builder, carried: Sequence[Value]) -> list[Value]:
        return passage.packed(walk.inline(inner, body, passage.unpacked(carried, operands)))

    return passage.unpacked(while_loop(b, condition, step, passage.packed(operands)), operands)
