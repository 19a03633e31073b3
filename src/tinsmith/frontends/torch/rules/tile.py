"""Imports a call of a custom operator that has a tile kernel attached."""

from collections.abc import Sequence

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends.torch.rule import TILE_KERNEL, Site, imports
from tinsmith.ir import Value
from tinsmith.ops.custom import ATTACHED, Custom


@imports(TILE_KERNEL)
def import_attached(b: Site, *arguments: object, **keywords: object) -> Sequence[Value]:
    schema = b.target._schema
    given = dict(zip((a.name for a in schema.arguments), arguments, strict=False)) | keywords
    operands: list[Value] = []
    options: dict[str, object] = {}
    for parameter in schema.arguments:
        value = given.get(parameter.name, parameter.default_value)
        items = value if isinstance(value, list | tuple) else [value]
        if tensors := [item for item in items if isinstance(item, Value)]:
            operands += tensors
        elif value is not None:
            options[parameter.name] = value
    types = tuple(operand.type for operand in operands)
    try:
        implementation = ATTACHED[schema.name](types, options, b.results)
    except InputError as error:
        raise UnsupportedError(
            f"the kernel attached to {schema.name} does not fit: {error}"
        ) from error
    return b.add_multiple(Custom(schema.name, implementation, types, b.results), *operands)
