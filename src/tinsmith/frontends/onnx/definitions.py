"""Looks operators up in the `onnx` package, which defines many of them by simpler ones.

An operator with no rule of its own is imported through that definition.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends.model_file import printable
from tinsmith.frontends.onnx.tensors import Item, element_type_of, held_value

Schema: TypeAlias = Any
"""An `onnx.defs.OpSchema`. The package's type stubs lack much of it."""

_CORRECTED_IN = (1, 24)
OLDEST_OPSET = 7
"""Before this, operators broadcast by other rules."""


@functools.cache
def schema_of(domain: str, operator: str, opset: int) -> Schema | None:
    if not 0 < opset < 2**31 or not defs.has(operator, opset, domain):
        return None
    return defs.get_schema(operator, opset, domain)


def is_defined(schema: Schema | None) -> bool:
    """Returns whether ONNX defines this operator by others."""
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def check_against(schema: Schema, opset: int, attributes: Iterable[AttributeProto]) -> None:
    """Refuses an attribute of the wrong type, and an operator in an outdated form."""
    if not schema.domain and opset < OLDEST_OPSET:
        later = schema_of("", schema.name, OLDEST_OPSET)
        if later is None or later.since_version != schema.since_version:
            raise UnsupportedError(
                f"{schema.name} is not supported in opset {opset}.\n"
                "Bring the model to opset 11 or later with onnx.version_converter."
            )
    described = schema.attributes
    for attribute in attributes:
        if attribute.name in described and int(described[attribute.name].type) != attribute.type:
            raise InputError(f"the attribute {attribute.name} has the wrong type")


def require_corrections(operator: str, form: str) -> None:
    """Refuses a form that older releases of `onnx` define otherwise than ONNX Runtime runs it."""
    version = onnx.__version__
    if tuple(map(int, version.split(".")[:2])) < _CORRECTED_IN:
        raise UnsupportedError(
            f"{operator} {form} means one thing in onnx {version} and another in ONNX Runtime.\n"
            "Install onnx 1.24 or later, which agrees with ONNX Runtime."
        )


def no_such_attribute(operator: str, name: str) -> UnsupportedError:
    return UnsupportedError(f"{operator} is not supported with the attribute {printable(name)}.")


def definition(
    schema: Schema,
    opset: int,
    node: NodeProto,
    attributes: Sequence[AttributeProto],
    inputs: Sequence[Item],
) -> FunctionProto:
    """Returns the function that a node stands for, with the defaults of its attributes."""
    for attribute in attributes:
        if attribute.name not in schema.attributes:
            raise no_such_attribute(schema.name, attribute.name)
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise InputError(f"it has {len(inputs)} inputs")
    given = {attribute.name for attribute in attributes}
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
    if schema.has_function:
        version = _nearest(schema.function_opset_versions, opset)
        content = schema.get_function_with_opset_version(version)
    else:
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        names = [name if x is not None else "" for name, x in zip(node.input, inputs, strict=False)]
        call = NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=node.output)
        call.attribute.extend([*attributes, *(a for a in defaults if a.name not in given)])
        types = [_type_proto(item).SerializeToString() for item in inputs]
        content = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    function: FunctionProto = FunctionProto.FromString(content)
    if not function.node:
        raise UnsupportedError(f"{schema.name} is not supported with these inputs and attributes.")
    function.attribute_proto.extend(defaults)
    if not function.opset_import:
        function.opset_import.append(helper.make_opsetid(schema.domain, version))
    return function


def _nearest(versions: Sequence[int], opset: int) -> int:
    """Picks the opset of the definition. All of one schema's definitions mean the same."""
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_proto(item: Item) -> TypeProto:
    if item is None:
        return TypeProto()
    if isinstance(item, tuple):
        return helper.make_sequence_type_proto(_type_proto(item[0] if item else None))
    return helper.make_tensor_type_proto(element_type_of(item), held_value(item).shape)
