"""From the IR to TOSA. What TOSA takes is whatever this translates, so the two cannot disagree."""

from collections.abc import Sequence

from tinsmith.backends.tosa import elementwise, movement, profile, windows  # noqa: F401
from tinsmith.backends.tosa.model import Model, Operator, Tensor, Writer, constant, expect
from tinsmith.backends.tosa.spelling import SPELLINGS, element_of
from tinsmith.ir import Composite, Graph, Node, Op, Shape, Value
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.movement import Reshape
from tinsmith.ops.quantized.primitives import Reinterpret, Rescale, Table

# These take an operand in the shape that it was made in. So no reshape comes between a sum and its
# rescale, where it would be invalid on 48 bits and would stop Vela from fusing them.
_SHAPELESS = (Clamp, Reinterpret, Rescale, Reshape, Table)


def translate(region: Graph) -> Model:
    w = Writer()
    inputs = [_tensor(value) for value in region.inputs]
    outputs: list[Tensor] = []
    for value, tensor in zip(region.outputs, _write(w, region, inputs), strict=True):
        output = w.reshape(tensor, _boundary_shape(value))
        is_its_own = output.data is None and output not in (*inputs, *outputs)
        outputs.append(output if is_its_own else w.add("IDENTITY", output))
    return Model(tuple(inputs), _checked(w.finish(outputs)), tuple(outputs))


def operators_of(node: Node[Op]) -> tuple[Operator, ...]:
    """One node in TOSA. Raises `NotTakenError` if it has no valid form."""
    w = Writer()
    results = _write_node(w, node, [_tensor(value) for value in node.inputs])
    # A node that needs no operator must still be of a type that TOSA holds.
    return _checked(w.finish(results) or w.finish([w.add("IDENTITY", results[0])]))


def _checked(operators: tuple[Operator, ...]) -> tuple[Operator, ...]:
    for operator in operators:
        profile.check(operator)
    return operators


def _boundary_shape(value: Value) -> Shape:
    return value.shape if 1 <= value.rank <= profile.MOST_AXES else (value.type.size,)


def _tensor(value: Value) -> Tensor:
    element = element_of(value.dtype)
    if value.data is not None:
        return constant(value.data, element)
    return Tensor(element, _boundary_shape(value))


def _write(w: Writer, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    made = dict(zip(graph.inputs, inputs, strict=True))
    made.update((value, _tensor(value)) for value in graph.constants)
    for node in graph.nodes:
        w.module = node.origin.module or w.module
        results = _write_node(w, node, [made[value] for value in node.inputs])
        made.update(zip(node.outputs, results, strict=True))
    return [made[value] for value in graph.outputs]


def _write_node(w: Writer, node: Node[Op], operands: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(node.op, Composite):
        return _write(w, node.op.expansion([value.type for value in node.inputs]), operands)
    remedy = "it can only run on the CPU, so it costs least at either end of the model"
    expect(type(node.op) in SPELLINGS, f"TOSA has no {node.op.name}; {remedy}")
    if not isinstance(node.op, _SHAPELESS):
        operands = [w.reshape(x, v.shape) for x, v in zip(operands, node.inputs, strict=True)]
    return [SPELLINGS[type(node.op)](w, node, *operands)]
