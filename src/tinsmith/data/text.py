"""Loads a text file of data, and types the numbers that were parsed from it."""

import json
from pathlib import Path

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array

LARGEST_TEXT_BYTES = 256 << 20


def read_text(path: Path) -> str:
    """Returns the text. A byte that is no UTF-8, as in a header's `°C`, becomes a placeholder."""
    if (size := path.stat().st_size) > LARGEST_TEXT_BYTES:
        raise InputError(
            f"{path} has {size:,} bytes, and a text file may have {LARGEST_TEXT_BYTES:,}.\n"
            "  Split it into a folder of files, or save it as a .npy."
        )
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), "replace")


def narrowed(array: Array) -> Array:
    """Returns floats as float32, which is what a model's example is expected to hold."""
    return array.astype(np.float32) if array.dtype.kind == "f" else array
