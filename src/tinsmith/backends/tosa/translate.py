"""Translates a region of the IR into TOSA, with one spelling for each kind of operator.

A target takes a node exactly if this module can translate it, so the two cannot disagree. A
composite that has no spelling is written as its expansion.
"""

from collections.abc import Sequence

from tinsmith.backends.tosa import elementwise, movement, profile, windows  # noqa: F401
from tinsmith.backends.tosa.model import (
    TosaModel,
    TosaOperator,
    TosaTensor,
    TosaWriter,
    constant,
    expect,
)
from tinsmith.backends.tosa.spelling import SPELLINGS, Spellings, element_of
from tinsmith.ir import Composite, DType, Graph, Node, Op, Shape, Value
from tinsmith.ops.elementwise import Cast, Clamp
from tinsmith.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from tinsmith.ops.quantized.primitives import Reinterpret, Rescale, Table
from tinsmith.passes.matching import is_whole

# These take an operand in the shape that it was made in. So no reshape comes between a sum and its
# rescale, where it would be invalid on 48 bits and would stop Vela from fusing them.
_SHAPELESS = (Clamp, Reinterpret, Rescale, Reshape, Table)
_BYTE_MOVERS = (Concat, Pad, Reshape, Slice, Transpose)


def _cast_of_whole_numbers(w: TosaWriter, node: Node[Cast], x: TosaTensor) -> TosaTensor:
    """TOSA's cast to an integer rounds and saturates, where the IR's truncates and wraps."""
    if x.element.dtype.is_float and node.op.dtype.is_integer:
        is_same = node.op.dtype is DType.INT32 and is_whole(node.inputs[0])
        expect(is_same, "TOSA's cast of a float rounds, and does not truncate")
    return SPELLINGS[Cast](w, node, x)


_CAUTIOUS: Spellings = {**SPELLINGS, Cast: _cast_of_whole_numbers}
"""Decides what is taken. A region may later start after the node that made a number whole."""


def translate(region: Graph, spellings: Spellings = SPELLINGS) -> TosaModel:
    """Returns the region in TOSA. Each output is a tensor of its own, which an operator makes."""
    w = TosaWriter()
    inputs = [_tensor(value) for value in region.inputs]
    outputs: list[TosaTensor] = []
    for value, tensor in zip(region.outputs, _write(w, region, inputs, spellings), strict=True):
        output = w.reshape(tensor, _boundary_shape(value))
        is_its_own = output.data is None and output not in (*inputs, *outputs)
        outputs.append(output if is_its_own else w.add("IDENTITY", output))
    return TosaModel(tuple(inputs), _checked(w.finish(outputs)), tuple(outputs))


def operators_of(node: Node[Op]) -> tuple[TosaOperator, ...]:
    """Returns one node in TOSA. Raises `NotTakenError` if it has no valid form."""
    w = TosaWriter()
    results = _write_node(w, node, [_tensor(value) for value in node.inputs], _CAUTIOUS)
    # A node that needs no operator must still be of a type that TOSA holds.
    return _checked(w.finish(results) or w.finish([w.add("IDENTITY", results[0])]))


def write_expansion(
    w: TosaWriter,
    op: Composite,
    node: Node[Op],
    operands: Sequence[TosaTensor],
    spellings: Spellings,
) -> list[TosaTensor]:
    """Writes the expansion of `op`, which is the node's operator or an equivalent of it."""
    return _write(w, op.expansion([value.type for value in node.inputs]), operands, spellings)


def _checked(operators: tuple[TosaOperator, ...]) -> tuple[TosaOperator, ...]:
    for operator in operators:
        profile.check(operator)
    return operators


def _boundary_shape(value: Value) -> Shape:
    return value.shape if 1 <= value.rank <= profile.MOST_AXES else (value.type.size,)


def _tensor(value: Value) -> TosaTensor:
    """TOSA has no uint8, so such a tensor is the same bits as int8, which may only be moved."""
    element = element_of(DType.INT8 if value.dtype is DType.UINT8 else value.dtype)
    if value.data is not None:
        return constant(value.data.view(element.dtype.numpy), element)
    return TosaTensor(element, _boundary_shape(value))


def _write(
    w: TosaWriter, graph: Graph, inputs: Sequence[TosaTensor], spellings: Spellings
) -> list[TosaTensor]:
    made = dict(zip(graph.inputs, inputs, strict=True))
    made.update((value, _tensor(value)) for value in graph.constants)
    for node in graph.nodes:
        w.module = node.origin.module or w.module
        results = _write_node(w, node, [made[value] for value in node.inputs], spellings)
        made.update(zip(node.outputs, results, strict=True))
    return [made[value] for value in graph.outputs]


def _write_node(
    w: TosaWriter, node: Node[Op], operands: Sequence[TosaTensor], spellings: Spellings
) -> list[TosaTensor]:
    if any(value.dtype is DType.UINT8 for value in node.inputs):
        only_moves = isinstance(node.op, _BYTE_MOVERS) or node.op == Cast(DType.INT8)
        expect(only_moves, "TOSA has no uint8")
    spelling = spellings.get(type(node.op))
    if spelling is None and isinstance(node.op, Composite):
        return write_expansion(w, node.op, node, operands, spellings)
    remedy = "it can only run on the CPU, so it costs least at either end of the model"
    expect(spelling, f"TOSA has no {node.op.name}; {remedy}")
    if not isinstance(node.op, _SHAPELESS):
        operands = [w.reshape(x, v.shape) for x, v in zip(operands, node.inputs, strict=True)]
    return [spellings[type(node.op)](w, node, *operands)]
