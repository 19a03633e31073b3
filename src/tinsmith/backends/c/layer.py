"""Defines how a node's kernels are chosen.

A `Selector` is a function for some kinds of node. It is given a `Layer`, through which it asks
where operands and results lie, and it returns kernels. The first selector that takes a node wins.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

from tinsmith.backends.c.epilogue import Translator
from tinsmith.backends.c.stages import staged
from tinsmith.backends.c.tensors import Accepts, ValueViews, anything, dense, dense_rows
from tinsmith.ir import DType, Node, Op, Shape, Value
from tinsmith.ir.graph import OpT
from tinsmith.kernels.epilogue import Epilogue, EpilogueStage
from tinsmith.kernels.expression import Accumulator, Apply, Expression, Load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import NeededRegion
from tinsmith.kernels.view import Array, View
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.nested import Fused, lead_node, members

_LEAST_REPEATS = 16


class Layer(Generic[OpT]):
    """A node and the elementwise nodes that are fused after it, which are its `followers`."""

    def __init__(self, outer: Node[Op], node: Node[OpT], tensors: ValueViews) -> None:
        self.node = node
        self.op = node.op
        self.machine: Machine = tensors.machine
        self.target = tensors.machine.target
        self.followers = tuple(n for n in members(outer) if isinstance(n.op, Elementwise))
        self.results = outer.outputs
        self._outer, self._tensors = outer, tensors
        inner = outer.op.body.inputs if isinstance(outer.op, Fused) else outer.inputs
        self._outside = dict(zip(inner, outer.inputs, strict=True))

    @property
    def headroom(self) -> int:
        """About how many bytes of scratch it can use without making the arena larger."""
        return self._tensors.headroom[self._outer]

    @property
    def region(self) -> NeededRegion:
        """The part of the first result that anything reads. A kernel may skip the rest."""
        return self._tensors.needed(self.results[0])

    def unmasked(self, index: int) -> NeededRegion:
        """Returns the part of an operand outside which it is false or minus infinity."""
        value = self.node.inputs[index]
        return self._tensors.unmasked(self._outside.get(value, value))

    def view(self, value: Value, accepts: Accepts = dense) -> View:
        """Returns an operand of the node or a follower, as a dense copy if `accepts` refuses it."""
        return self._tensors.read(self._outside.get(value, value), accepts)

    def input(self, index: int, accepts: Accepts = dense) -> View:
        return self.view(self.node.inputs[index], accepts)

    def constant(self, index: int) -> Array:
        data = self.node.inputs[index].data
        assert data is not None
        return data

    def output(self, index: int = 0, accepts: Accepts = dense) -> View:
        """Returns where to write a result. It is part of a later tensor if `accepts` allows."""
        return self._tensors.write(self.results[index], accepts)

    def place_output(self, index: int, view: View) -> None:
        """Says that a result will be found in this view."""
        self._tensors.bind(self.results[index], view)

    def place_input(self, index: int, view: View) -> bool:
        """Moves an operand to this view, if it is a graph input that only this node reads."""
        return self._tensors.move_input(self.node.inputs[index], view)

    def translator(self, accepts: Accepts = anything, shape: Shape | None = None) -> Translator:
        """Returns a translator for expressions of the result's shape, or of another.

        An operand that is repeated many times is worth a copy, if vectors can then load it.
        """
        whole = self.results[0].shape if shape is None else shape

        def is_readable(view: View) -> bool:
            is_small = self.machine.vectors and _LEAST_REPEATS * view.size <= math.prod(whole)
            is_scattered = not view.has_dense_rows and view.strides[-1] != 0
            return accepts(view) and not (is_small and is_scattered)

        return Translator(lambda value: self.view(value, is_readable).broadcast(whole), whole)

    def prologue(self) -> Expression:
        """Returns a reduction's operand, as an expression of the nodes that are fused before it."""
        x = self.node.inputs[0]
        if not self.followers:
            view = self.view(x, anything)
            return Load(view.element, view)
        return self.translator(shape=x.shape).translate(self.followers)

    def is_read_only_by(self, kind: type[Op]) -> bool:
        """Says whether only such operators read the result."""
        readers = self._tensors.readers(self.results[0])
        return bool(readers) and all(isinstance(lead_node(node).op, kind) for node in readers)

    def epilogue(self, result: Expression | None = None, bound: float | None = None) -> Expression:
        """Returns the followers, applied to the node's result, as one expression.

        By default that result is an `Accumulator` of its type. `bound` limits its magnitude. Each
        tensor that the expression loads has dense rows, or repeats along them.
        """
        return self.staged_epilogue(result, bound).expression

    def staged_epilogue(
        self,
        result: Expression | None = None,
        bound: float | None = None,
        first: EpilogueStage | None = None,
    ) -> Epilogue:
        """Returns `epilogue` with its stages. `first` is the stage that gives `result`, if any."""
        translator = self.translator(lambda view: dense_rows(view) or view.strides[-1] == 0)
        translator.seed(self.node.output, result, bound)
        epilogue = staged(translator, self.node.output, self.followers, first)
        starts_at_sums = result is None or first is not None or _is_widened_sum(result)
        return epilogue if starts_at_sums else Epilogue(epilogue.expression)


def _is_widened_sum(result: Expression) -> bool:
    """Says whether an expression has the value of the accumulator, in its type or a wider one."""
    is_cast = isinstance(result, Apply) and result.function == "cast"
    return isinstance(result.operands[0] if is_cast else result, Accumulator)


Select: TypeAlias = Callable[[Layer[Any]], Sequence[Kernel] | None]


@dataclass(frozen=True)
class Selector:
    """Gives the kernels of some kinds of node, in order.

    `select` may return None to leave a layer to the next selector, but only before it asks for a
    view, since that may emit a copy.
    """

    kinds: tuple[type[Op], ...]
    select: Select
    when: Callable[[Node[Any]], bool]
    has_epilogue: bool

    def takes(self, node: Node[Op]) -> bool:
        return isinstance(node.op, self.kinds) and self.when(node)


def selects(
    *kinds: type[Op], when: Callable[[Node[Any]], bool] = lambda node: True, epilogue: bool = False
) -> Callable[[Select], Selector]:
    """Makes a function the selector for some nodes. A node that none takes is lowered.

    With `epilogue`, it must apply the layer's followers.
    """
    return lambda select: Selector(kinds, select, when, epilogue)


def is_filled(node: Node[Op]) -> bool:
    """Says whether every operand has at least one element."""
    return all(value.type.size for value in node.inputs)


def is_float32(node: Node[Op]) -> bool:
    return is_filled(node) and node.inputs[0].dtype is DType.FLOAT32
