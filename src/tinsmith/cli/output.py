"""Prints a result for people, or as JSON."""

import dataclasses
import json
import math
import sys
from contextlib import AbstractContextManager, redirect_stdout
from enum import Enum
from typing import Any

from tinsmith.report.terminal import printable

EXACT_DB = 999.0
"""JSON has no infinity, and a script must be able to compare an SQNR as a number."""


def show(text: object, data: Any = None, as_json: bool = False) -> None:
    print(json.dumps(_plain(data, ""), indent=2) if as_json else printable(str(text)))


def user_output_to_stderr() -> AbstractContextManager[object]:
    """Sends what the user's own code prints to standard error, so that results can be parsed."""
    return redirect_stdout(sys.stderr)


def _plain(value: Any, key: str) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {name: _plain(item, name) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item, key) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return math.copysign(EXACT_DB, value) if key.endswith("_db") else str(value)
    return value.value if isinstance(value, Enum) else value
