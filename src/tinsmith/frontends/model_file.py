"""What the front ends for model files share: reading the file, its examples and its signature.

A file has a flat list of named inputs and outputs. Its program takes arrays by position, in the
file's order, and gives one array or a tuple.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tinsmith.errors import InputError
from tinsmith.frontends.interface import Example
from tinsmith.ir import Array, Graph, TensorType, Value
from tinsmith.ir.signature import Signature
from tinsmith.ir.structure import Container, Group, Port

LARGEST_FILE = 2**31 - 1
"""In bytes. Neither a flatbuffer nor a protocol buffer can be larger."""
_LONGEST_NAME = 200


def read_file(path: Path) -> bytes:
    """Returns the file's content, and refuses one that is too large before reading it."""
    try:
        if (size := path.stat().st_size) > LARGEST_FILE:
            raise InputError(f"{path} is too large: it has {size:,} bytes, and the limit is 2 GiB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def printable(name: str) -> str:
    """Returns a name from a file as one short line, with control characters replaced."""
    line = "".join(char if char.isprintable() else "?" for char in name[:_LONGEST_NAME])
    return f"{line}..." if len(name) > _LONGEST_NAME else line


def port_names(names: Sequence[str], kind: str) -> list[str]:
    """Returns the file's names, or `kind` and a position for each that is empty or repeated."""
    distinct: dict[str, None] = {}
    for index, given in enumerate(map(printable, names)):
        name = given if given and given not in distinct else f"{kind}_{index}"
        while name in distinct:
            name += "_"
        distinct[name] = None
    return list(distinct)


def given_example(example: Example, names: Sequence[str]) -> list[Array] | None:
    """Returns the user's example for each of the named inputs, or None if they gave no example.

    The example is one array, a sequence in the file's order, or a mapping from the names.
    """
    inputs, keywords = example
    if inputs is None and not keywords:
        return None
    if isinstance(inputs, Mapping):
        keywords = {**inputs, **(keywords or {})}
        inputs = ()
    alone = [] if inputs is None else [inputs]
    positional = list(inputs) if isinstance(inputs, tuple | list) else alone
    named = dict(keywords or {})
    if len(positional) > len(names) or set(named) != set(names[len(positional) :]):
        came = f"{len(positional)} by position" + "".join(f", {name}=" for name in named)
        raise InputError(f"The model's inputs are {', '.join(names)}, but the example has {came}.")
    named |= dict(zip(names, positional, strict=False))
    return [_as_array(name, named[name]) for name in names]


def _as_array(name: str, value: Any) -> Array:
    if not hasattr(value, "shape") or not hasattr(value, "dtype"):
        raise InputError(f"input {name}: expected an array, but got {type(value).__name__}")
    return np.array(value.detach().numpy() if hasattr(value, "detach") else value)


def placeholder_example(types: Sequence[TensorType]) -> list[Array]:
    """Makes up inputs, the same on every run, for a file that was given no example.

    Floats are normal noise, and codes are noise around the middle of their range. Other integers
    may be indices, counts or divisors, so they are ones.
    """
    random = np.random.default_rng(0)

    def placeholder(type_: TensorType) -> Array:
        if type_.dtype.is_float:
            return np.asarray(random.standard_normal(type_.shape))
        if type_.quantization is None:
            return np.ones(type_.shape)
        low, high = type_.dtype.limits
        noise = random.normal((low + high) / 2, (high - low) / 8, type_.shape)
        return np.asarray(np.rint(noise).clip(low, high))

    return [np.asarray(placeholder(type_), type_.dtype.numpy) for type_ in types]


def file_signature(
    graph: Graph, inputs: Sequence[str], outputs: Sequence[str], notes: Sequence[str] = ()
) -> Signature:
    """Returns the signature of a graph whose inputs and outputs have these `port_names`."""

    def ports(names: Sequence[str], values: Sequence[Value]) -> tuple[Port, ...]:
        return tuple(Port(name, v.dtype, v.shape) for name, v in zip(names, values, strict=True))

    arguments = Group(Container.MAPPING, tuple(inputs), ports(inputs, graph.inputs))
    results = ports(outputs, graph.outputs)
    several = Group(Container.TUPLE, tuple(range(len(results))), results)
    result = results[0] if len(results) == 1 else several
    return Signature(arguments, len(inputs), result, notes=tuple(notes))
