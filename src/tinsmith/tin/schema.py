"""Generates `schema.json`, the JSON Schema of a `.tin` file's manifest, from `names.py`.

The schema is checked in, so that every change of the format shows in a diff. Write it again with
`python -m tinsmith.tin.schema`.
"""

import dataclasses
import json
import types
import typing
from enum import Enum
from pathlib import Path
from typing import Any

from tinsmith import files
from tinsmith.tin.codec import encode, is_tagged, union_members
from tinsmith.tin.migrations import VERSION
from tinsmith.tin.names import OPERATORS, RECORDS, StoredForm, stored_form
from tinsmith.tin.records import Json

PATH = Path(__file__).with_suffix(".json")


def _object(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _reference(name: str) -> dict[str, Any]:
    return {"$ref": f"#/$defs/{name}"}


_FLOAT = {
    "anyOf": [{"type": "number"}, _object({"float": {"enum": ["inf", "-inf", "nan"]}}, ["float"])]
}
_SCALARS: dict[Any, dict[str, Any]] = {
    Json: {},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: _reference("Float"),
    str: {"type": "string"},
    types.NoneType: {"type": "null"},
}


def schema_text() -> str:
    """Returns the schema, with one definition on each line."""
    definitions = {name: _record(form) for name, form in {**RECORDS, **OPERATORS}.items()}
    definitions["Manifest"]["properties"]["version"] = {"const": VERSION}
    definitions["Node"].update(_reference("Operator"))
    choices = [
        json.dumps({"properties": {"op": {"const": name}, "attributes": _reference(name)}})
        for name in OPERATORS
    ]
    lines = [f'"{name}": {json.dumps(d)}' for name, d in {**definitions, "Float": _FLOAT}.items()]
    lines.append('"Operator": {"anyOf": [\n    ' + ",\n    ".join(choices) + "\n  ]}")
    return (
        '{"$schema": "https://json-schema.org/draft/2020-12/schema",\n'
        ' "$ref": "#/$defs/Manifest",\n "$defs": {\n  ' + ",\n  ".join(lines) + "\n}}\n"
    )


def _record(form: StoredForm) -> dict[str, Any]:
    properties = {
        key: _describe(field.kind)
        | ({} if field.is_required else {"default": encode(field.default, field.kind)})
        for key, field in form.fields.items()
    }
    return _object(properties, [key for key, field in form.fields.items() if field.is_required])


def _describe(kind: Any) -> dict[str, Any]:
    """Returns the schema of the JSON that `codec.encode` gives for an annotation."""
    if kind in _SCALARS:
        return _SCALARS[kind]
    if members := union_members(kind):
        return {"anyOf": [_tagged(m) if is_tagged(m, members) else _describe(m) for m in members]}
    if dataclasses.is_dataclass(kind):
        return _reference(stored_form(kind).name)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return {"enum": [member.value for member in kind]}
    items = typing.get_args(kind)
    if items[-1] is Ellipsis:
        return {"type": "array", "items": _describe(items[0])}
    count = {"minItems": len(items), "maxItems": len(items)}
    return {"type": "array", "prefixItems": list(map(_describe, items)), **count}


def _tagged(kind: Any) -> dict[str, Any]:
    tag = stored_form(kind).name
    return _object({tag: _describe(kind)}, [tag])


if __name__ == "__main__":
    files.write_file(PATH, schema_text())
