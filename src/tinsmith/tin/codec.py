"""Turns frozen dataclasses into JSON values and back, led by their type annotations.

The keys come from `names.py`, never from Python's own names. Decoding trusts nothing: a value that
does not fit its annotation is refused, with its place. A field that has a default may be missing,
so records can grow without breaking old files.
"""

import dataclasses
import math
import types
import typing
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, TypeVar

import numpy as np

from tinsmith.errors import Error, UnsupportedError
from tinsmith.tin.names import stored_form
from tinsmith.tin.records import Json

T = TypeVar("T")

LONGEST_TEXT = 1 << 16

_SCALARS: Mapping[type, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (int, np.integer, np.bool_),
    float: (float, np.floating, int, np.integer),
    str: (str,),
}


class DecodeError(Error):
    """Raised for JSON that does not fit the type that it stands for."""


def encode(value: Any, kind: Any) -> Any:
    """Returns the JSON for a value of the annotated type `kind`."""
    if kind is Json or value is None:
        return value
    if options := union_members(kind):
        chosen = next((option for option in options if _holds(option, value)), options[0])
        encoded = encode(value, chosen)
        return {stored_form(chosen).name: encoded} if is_tagged(chosen, options) else encoded
    if typing.get_origin(kind) is tuple:
        return [encode(*pair) for pair in zip(value, _item_kinds(kind, len(value)), strict=True)]
    if dataclasses.is_dataclass(kind):
        fields = stored_form(kind).fields.items()
        return {key: encode(getattr(value, field.attribute), field.kind) for key, field in fields}
    if isinstance(value, Enum):
        return value.value
    if kind not in _SCALARS:
        raise UnsupportedError(f"a {type(value).__name__} cannot be saved: a .tin holds only data")
    if kind is float and not math.isfinite(value):
        return {"float": repr(float(value))}
    return kind(value)


def decode(data: Any, kind: type[T], place: str) -> T:
    """Returns the value of type `kind` that JSON stands for. `place` names it in errors."""
    return typing.cast("T", _decode(data, kind, place))


def _decode(data: Any, kind: Any, place: str) -> Any:
    if kind is Json:
        return data
    if kind in _SCALARS or kind is types.NoneType:
        return _decode_scalar(data, kind, place)
    if options := union_members(kind):
        return _decode_union(data, options, place)
    if typing.get_origin(kind) is tuple:
        kinds = _item_kinds(kind, len(data)) if isinstance(data, list) else None
        if kinds is None or len(kinds) != len(data):
            raise DecodeError(f"{place} is not a list of the right length")
        return tuple(_decode(item, kinds[i], f"{place}[{i}]") for i, item in enumerate(data))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _decode_record(data, kind, place)
    if isinstance(kind, type) and issubclass(kind, Enum):
        for member in kind:
            if type(data) is type(member.value) and data == member.value:
                return member
    raise DecodeError(f"{place} is no {kind.__name__}")


def _decode_scalar(data: Any, kind: type, place: str) -> Any:
    if kind is float and data in ({"float": "inf"}, {"float": "-inf"}, {"float": "nan"}):
        return float(data["float"])
    if kind is float and type(data) is int:
        return float(_decode_scalar(data, int, place))
    if type(data) is not kind:
        raise DecodeError(f"{place} is no {kind.__name__}")
    if isinstance(data, int) and not -(1 << 63) <= data < 1 << 63:
        raise DecodeError(f"{place} does not fit 64 bits")
    if isinstance(data, str):
        if len(data) > LONGEST_TEXT:
            raise DecodeError(f"{place} is longer than {LONGEST_TEXT} characters")
        return data.encode(errors="replace").decode()
    return data


def _decode_union(data: Any, options: Sequence[Any], place: str) -> Any:
    failure = DecodeError(f"{place} is of no known kind")
    for option in options:
        if is_tagged(option, options):
            tag = stored_form(option).name
            if isinstance(data, dict) and list(data) == [tag]:
                return _decode(data[tag], option, place)
            continue
        try:
            return _decode(data, option, place)
        except DecodeError as error:
            failure = failure if option is types.NoneType else error
    raise failure


def _decode_record(data: Any, kind: Any, place: str) -> Any:
    if not isinstance(data, dict):
        raise DecodeError(f"{place} is not an object")
    fields = stored_form(kind).fields
    if unknown := sorted(data.keys() - fields.keys()):
        raise DecodeError(f"{place} has the unknown field {unknown[0][:40]!r}")
    attributes = {}
    for key, field in fields.items():
        if key in data:
            attributes[field.attribute] = _decode(data[key], field.kind, f"{place}.{key}")
        elif field.is_required:
            raise DecodeError(f"{place} has no {key}")
    return kind(**attributes)


def union_members(kind: Any) -> Sequence[Any]:
    """Returns the members of a union, narrowest first, so that True stays True and 1 stays 1."""
    if typing.get_origin(kind) not in (typing.Union, types.UnionType):
        return ()
    return sorted(typing.get_args(kind), key=lambda option: (option is not bool, option is not int))


def _holds(kind: Any, value: Any) -> bool:
    return isinstance(value, _SCALARS.get(kind) or typing.get_origin(kind) or kind)


def is_tagged(kind: Any, options: Sequence[Any]) -> bool:
    """Tells whether a member of a union is stored under its name, as one of several records is."""
    return dataclasses.is_dataclass(kind) and sum(map(dataclasses.is_dataclass, options)) > 1


def _item_kinds(kind: Any, count: int) -> tuple[Any, ...]:
    arguments = typing.get_args(kind)
    return arguments[:1] * count if arguments[-1] is Ellipsis else arguments
