"""Reads JSON and JSON lines of numbers.

A file holds nested lists, an object with a list for each input, or a series of records. A record is
one such object for each sample, or an object of plain numbers, which is read as a row of a table.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tinsmith.data.arrays import by_port
from tinsmith.data.series import as_inputs, row_shape, stacked_alike
from tinsmith.data.text import narrowed, read_text
from tinsmith.errors import InputError
from tinsmith.ir import Array
from tinsmith.ir.structure import Port

MOST_LEVELS = 32

_SPACE = re.compile(r"\s*")


def read(path: Path, ports: Sequence[Port]) -> Any:
    """Returns a list of items with an array for each port or, with no ports, the file's arrays."""
    text = read_text(path)
    try:
        rows = list(_values(text))
        if len(rows) == 1 and isinstance(rows[0][1], list) and _has_records(rows[0][1]):
            rows = [(f"row {number}", row) for number, row in enumerate(rows[0][1], 1)]
        if not rows:
            raise InputError("it holds no numbers")
        if ports:
            return _items(rows, ports)
        value = rows[0][1] if len(rows) == 1 else [value for _, value in rows]
        if isinstance(value, dict):
            return {key: narrowed(_array(item, repr(key))) for key, item in value.items()}
        return narrowed(_array(value, ""))
    except RecursionError:
        raise InputError(f"{path}: it is nested more than {MOST_LEVELS} levels deep") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: row {error.lineno} is no JSON: {error.msg}") from None
    except (InputError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def _values(text: str) -> Iterator[tuple[str, Any]]:
    """Yields each top-level value, with the row that it starts on unless it is the only one."""
    decoder, start, end, line = json.JSONDecoder(), 0, 0, 1
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        is_first, start = not end, space.end()
        value, end = decoder.raw_decode(text, start)
        yield ("" if is_first and not text[end:].strip() else f"row {line}"), value


def _has_records(values: list[Any]) -> bool:
    return any(isinstance(value, dict) for value in values)


def _items(rows: Sequence[tuple[str, Any]], ports: Sequence[Port]) -> list[tuple[Array, ...]]:
    first = rows[0][1]
    if isinstance(first, dict) and not any(isinstance(x, list | dict) for x in first.values()):
        return [_from_flat_records(rows, ports)]
    if isinstance(first, dict):
        return [_from_object(place, record, ports) for place, record in rows]
    if len(rows) == 1:
        return [_fitted(_array(first, rows[0][0]), ports)]
    arrays = [_array(value, place) for place, value in rows]
    _require_alike(arrays, [place for place, _ in rows])
    return [_fitted(np.stack(arrays), ports)]


def _from_flat_records(rows: Sequence[tuple[str, Any]], ports: Sequence[Port]) -> tuple[Array, ...]:
    """Reads records as a table. A key that holds only words, such as a label, is left out."""
    records = [(place, _object(record, place)) for place, record in rows]
    keys = dict.fromkeys(key for _, record in records for key in record)
    names = [key for key in keys if not all(_is_word(record.get(key)) for _, record in records)]
    matrix = [
        [_array(record.get(name), f"{place}, {name!r}") for name in names]
        for place, record in records
    ]
    return as_inputs(np.array(matrix), names, ports)


def _from_object(place: str, record: Any, ports: Sequence[Port]) -> tuple[Array, ...]:
    """Picks each port's list by its key. Without such keys, words and plain numbers are labels."""
    wanted = {port.name for port in ports}
    members = _object(record, place)
    is_named = wanted <= members.keys()
    arrays = {
        key: _array(value, f"{place}, {key!r}")
        for key, value in members.items()
        if (key in wanted if is_named else isinstance(value, list) and not _is_words(value))
    }
    if len(ports) == 1 and ports[0].dtype.is_float:
        arrays = {key: array.astype(np.float64) for key, array in arrays.items()}
    try:
        pairs = zip(by_port(arrays, ports, "input"), ports, strict=True)
        return stacked_alike([_fitted(array, [port])[0] for array, port in pairs], ports)
    except InputError as error:
        raise InputError(f"{place}: {error}".removeprefix(": ")) from None


def _object(record: Any, place: str) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise InputError(f"{place} is no object, unlike the first row")
    return record


def _is_word(value: Any) -> bool:
    """Tells a label from a measurement in quotes, which must not be left out in silence."""
    return isinstance(value, str) and not re.fullmatch(r"[-+]?[0-9]*[.,][0-9]+", value)


def _is_words(values: list[Any]) -> bool:
    return all(isinstance(value, str | dict) for value in values)


def _fitted(array: Array, ports: Sequence[Port]) -> tuple[Array, ...]:
    """Keeps an array whose nesting has the input's shape, and reads a flat one as a table."""
    shape = row_shape(ports[0])
    if len(ports) == 1 and array.shape[max(array.ndim - len(shape), 0) :] == shape:
        return stacked_alike([array], ports)
    if array.ndim > 2:
        wanted = ", ".join(f"{port.name!r} of shape {port.shape}" for port in ports)
        raise InputError(f"its lists have the shape {array.shape}, and the model takes {wanted}")
    return as_inputs(array if array.ndim == 2 else array.reshape(-1, 1), (), ports)


def _array(value: Any, place: str, depth: int = 0) -> Array:
    """Converts nested lists of numbers, or raises `InputError` that says where they are not."""
    place = place.removeprefix(", ")
    if depth > MOST_LEVELS:
        raise RecursionError
    if not isinstance(value, list) or not value:
        if not isinstance(value, int | float) or not abs(value) <= math.inf:
            found = json.dumps(value)[:40]
            raise InputError(f"{place or 'it'} has {found}, which is no number")
        return np.array(value if isinstance(value, bool) or abs(value) < 2**63 else float(value))
    if all(type(item) is float for item in value) and not np.isnan(flat := np.array(value)).any():
        return flat
    word = "item" if "row" in place else "row"
    places = [f"{place}, {word} {number}".removeprefix(", ") for number in range(1, len(value) + 1)]
    parts = [_array(item, own, depth + 1) for item, own in zip(value, places, strict=True)]
    _require_alike(parts, places)
    return np.array(parts)


def _require_alike(parts: Sequence[Array], places: Sequence[str]) -> None:
    for part, place in zip(parts, places, strict=True):
        if part.shape != parts[0].shape:
            raise InputError(f"{place} has the shape {part.shape}, and the first {parts[0].shape}")
