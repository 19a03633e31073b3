"""Holds the table of import rules, and what a rule has to work with.

A rule takes a `NodeSite`, the node's inputs by position, and its attributes by name. An input that
is left out is None. An attribute that is no parameter of the rule is refused, so that nothing which
a later opset adds is ignored. A rule gives one item, or a list with one for each output.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.onnx.known import KnownValues
from tinsmith.frontends.onnx.reader import NEWEST_OPSET
from tinsmith.frontends.onnx.tensors import Item, Widened, held_value, require_size
from tinsmith.ir import Array, DType, Node, Op, Origin, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import BoundedBuilder

OnnxRule: TypeAlias = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=OnnxRule)
Ints: TypeAlias = Value | Sequence[int]
"""Integers that are an input in later opsets, and an attribute in earlier ones."""

RULES: dict[str, OnnxRule] = {}
"""The rule for each operator. A name outside ONNX's own domain starts with its domain."""
ATTRIBUTES: dict[str, set[str]] = {}
"""The names of the attributes that each operator's rule takes."""
TAKES_ANY_ITEM: set[str] = set()
"""The operators whose rules also take `Widened` tensors."""


class Body(Protocol):
    """A subgraph that is an attribute of a node. Calling it imports it, on these inputs."""

    def __call__(self, b: BoundedBuilder, *inputs: Item) -> list[Item]: ...


class UseDefinitionError(Exception):
    """A rule raises this to leave an unusual node to ONNX's own definition of the operator."""


class NodeSite(BoundedBuilder):
    """A builder for one node of the file. `parent` is the builder of the graph that it is in."""

    def __init__(
        self,
        parent: BoundedBuilder,
        origin: Origin,
        known: KnownValues,
        operator: str,
        opset: int,
        output_count: int,
    ) -> None:
        super().__init__(origin, parent)
        self.known = known
        self.operator = operator
        self.opset = opset
        self.output_count = output_count

    def append(self, node: Node[Op]) -> tuple[Value, ...]:
        for value in node.outputs:
            require_size(value.shape, value.dtype.itemsize)
        return super().append(node)

    def apply(
        self, operator: str, *inputs: Item, opset: int = NEWEST_OPSET, **attributes: Any
    ) -> Any:
        """Builds another of ONNX's operators, by its rule, as a part of this one."""
        site = copy.copy(self)  # It shares the list of nodes.
        site.operator, site.opset = operator, opset
        return RULES[operator](site, *inputs, **attributes)

    def require_fixed(self, x: Value) -> None:
        if self.is_bounded(x):
            raise self.refusal(
                "on a tensor whose size depends on the data, or varies",
                "Apply it before the selection, or leave that axis out of dynamic_shapes.",
            )

    def refusal(self, what: str, advice: str = "") -> UnsupportedError:
        return UnsupportedError(f"{self.operator} is not supported {what}.\n{advice}".strip())

    def folded(self, x: Value) -> Value:
        """Returns a constant if the value is known at import, and otherwise the value itself."""
        array = self.known.array(x)
        return x if array is None else constant(array)

    def steering(self, x: Value) -> Array:
        """Returns the data of an input that decides the result's shape."""
        array = self.known.steered(x)
        if array is None:
            raise UnsupportedError(
                f"{self.operator} gives a shape that depends on the data,"
                " and memory is planned ahead of time.\n"
                "Make its sizes constants, or cut the model before this node."
                " If they are small inputs of the model, give an example."
            )
        return array

    def ints(self, setting: Ints) -> list[int]:
        if not isinstance(setting, Value):
            return list(setting)
        return [int(number) for number in self.steering(setting).ravel().tolist()]

    def integer(self, setting: Value | int) -> int:
        return int(self.steering(setting).item()) if isinstance(setting, Value) else setting


def onnx(
    names: str, domain: str = "", any_item: bool = False, attributes_of: OnnxRule | None = None
) -> Callable[[RuleT], RuleT]:
    """Makes a function the rule for operators, whose names have spaces between them.

    With `any_item`, it also takes `Widened` tensors. A rule that passes its other keywords on to a
    function names that in `attributes_of`.
    """

    def register(function: RuleT) -> RuleT:
        takers: list[OnnxRule] = [function, attributes_of or function]
        attributes = {name for taker in takers for name in inspect.signature(taker).parameters}
        for name in names.split():
            qualified = f"{domain}.{name}" if domain else name
            RULES[qualified], ATTRIBUTES[qualified] = function, attributes
            TAKES_ANY_ITEM.update([qualified] if any_item else [])
        return function

    return register


def in_float32(rule: RuleT) -> RuleT:
    """Makes a rule of several steps compute float16 in float32, and round once at the end."""

    @functools.wraps(rule)
    def widened(b: NodeSite, x: Value, *others: Any, **attributes: Any) -> Any:
        if x.dtype is not DType.FLOAT16:
            return rule(b, x, *others, **attributes)

        def recast(item: Any, old: DType, new: DType) -> Any:
            return c.cast(b, item, new) if isinstance(item, Value) and item.dtype is old else item

        inputs = (recast(item, DType.FLOAT16, DType.FLOAT32) for item in (x, *others))
        results = rule(b, *inputs, **attributes)
        if isinstance(results, Value):
            return recast(results, DType.FLOAT32, DType.FLOAT16)
        return [recast(item, DType.FLOAT32, DType.FLOAT16) for item in results]

    return cast(RuleT, widened)


def only_moves(rule: RuleT) -> RuleT:
    """Lets a rule that only moves the elements of its first input take a `Widened` tensor."""

    @functools.wraps(rule)
    def moved(b: NodeSite, x: Value | Widened, *others: Any, **attributes: Any) -> Any:
        result = rule(b, held_value(x), *others, **attributes)
        return Widened(result, x.element_type) if isinstance(x, Widened) else result

    return cast(RuleT, moved)


def axis_of(axis: int, rank: int) -> int:
    """Returns an axis counted from the front."""
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def begin_end_pairs(amounts: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """Pairs up ONNX's padding, which lists all the beginnings and then all the ends."""
    half = len(amounts) // 2
    return tuple(zip(amounts[:half], amounts[half:], strict=True))
