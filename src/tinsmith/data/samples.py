"""Turns data into samples: for each run, one array for each input, as the graph lays it out.

Data is a path, one item, or an iterable of items such as a `DataLoader`. An item holds an array for
each input, and perhaps labels. Its arrays may be one sample, a stack of samples, or any number of
rows, which are regrouped into the model's batch.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tinsmith.data import arrays, audio, folders, reading
from tinsmith.data.arrays import as_data, could_be, is_array
from tinsmith.data.images import ImageFolder
from tinsmith.errors import InputError
from tinsmith.ir import Array
from tinsmith.ir.signature import Signature
from tinsmith.ir.structure import Port


def samples(data: Any, signature: Signature) -> Iterator[list[Array]]:
    """Yields each call's inputs as it reads. A short last batch is filled by repeating its rows."""
    return (signature.to_graph(batch, repeats=True) for batch, _ in batches(data, signature))


def batches(data: Any, signature: Signature) -> Iterator[tuple[list[Array], int | None]]:
    """Yields samples in the user's layout, each with its count of real rows if it was filled."""
    ports: Sequence[Port] = signature.tensors
    rows: list[Sequence[Array]] = []
    is_empty = True
    for place, item in _items(data, signature):
        try:
            given = [as_data(leaf) for leaf in _leaves(item, signature)]
            ports = _sized_like(given, signature)
            if rows and [row.shape for row in rows[0]] != [port.shape[1:] for port in ports]:
                raise InputError("the rows of one batch differ in size")
            whole, loose = _split(given, ports)
            for sample in whole:
                is_empty = False
                yield list(map(_converted, sample, ports)), None
            for row in loose:
                is_empty = False
                rows.append(list(map(_converted, row, ports)))
                if len(rows) == ports[0].shape[0]:
                    yield _stacked(rows, ports), None
                    rows = []
            if rows and any(axis.axis == 0 for size in signature.sizes for axis in size.axes):
                yield [np.stack(column) for column in zip(*rows, strict=True)], None
                rows = []
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    if rows:
        yield _stacked(rows, ports), len(rows)
    if is_empty:
        raise InputError("the data is empty: it holds no samples")


def _sized_like(given: Sequence[Array], signature: Signature) -> Sequence[Port]:
    """Returns the ports with the data's extent on each axis that varies.

    Axes are matched from the last. A batch that is too large is cut to its bound.
    """
    ports = list(signature.tensors)
    for place in (axis for size in signature.sizes for axis in size.axes):
        port, shape = ports[place.input], list(ports[place.input].shape)
        extent = ((1,) * len(shape) + given[place.input].shape)[place.axis - len(shape)]
        is_batch = place.axis == 0 and _has_batch_axis(signature.tensors)
        shape[place.axis] = min(extent, shape[0]) if is_batch else extent
        ports[place.input] = replace(port, shape=tuple(shape))
    return ports


def _items(data: Any, signature: Signature) -> Iterator[tuple[str, Any]]:
    if isinstance(data, ImageFolder):
        yield from data.items(signature.tensors)
    elif isinstance(data, str | os.PathLike):
        yield from _items_at(Path(data), signature)
    elif _is_item(data, signature):
        yield "sample 0", data
    elif isinstance(data, Iterable):
        yield from ((f"sample {index}", item) for index, item in enumerate(data))
    elif isinstance(data, Sized) and hasattr(data, "__getitem__"):
        yield from ((f"sample {index}", data[index]) for index in range(len(data)))
    else:
        raise InputError(f"expected a path, tensors or an iterable of them, but got {data!r:.60}")


def _items_at(root: Path, signature: Signature) -> Iterator[tuple[str, Any]]:
    paths = folders.data_files(root)
    if folders.is_image(paths[0]):
        yield from ImageFolder(root).items(signature.tensors)
        return
    audio.require_one_rate([path for path in paths if path.suffix.lower() in folders.AUDIO])
    for path in paths:
        content = reading.read(path, signature.tensors)
        for place, item in _items(content, signature):
            yield (str(path) if item is content else f"{path}, {place}"), item


def _is_item(data: Any, signature: Signature) -> bool:
    """Tells whether this is one item, and not a sequence of them.

    A sequence of bare arrays is one item if the model has several inputs, or if it is rows and
    their labels.
    """
    if is_array(data) or isinstance(data, Mapping):
        return True
    if not isinstance(data, tuple | list) or not data or not all(map(is_array, data)):
        return False
    ports = signature.tensors
    if len(ports) != 1:
        return True
    is_pair = len(data) == 2 and data[0].shape[:1] == data[1].shape[:1]
    return is_pair and len(data[1].shape) < len(data[0].shape) and not could_be(data[1], ports[0])


def _leaves(item: Any, signature: Signature) -> Sequence[Any]:
    ports, names = signature.tensors, signature.arguments.keys
    if isinstance(item, Mapping):
        if all(name in item for name in names):
            return signature.flatten((), {str(name): item[name] for name in names})
        item = arrays.by_port(item, ports, "input")
    values = item if isinstance(item, tuple | list) else (item,)
    if len(values) >= len(ports) and all(map(is_array, values[: len(ports)])):
        return values[: len(ports)]
    if values and _is_uncollated(values[0], signature):
        return [np.stack([as_data(row) for row in values[0]])]
    if names and values and _holds_all_inputs(values[0], signature):
        return _leaves(values[0], signature)
    return signature.flatten(values[: len(names)])


def _is_uncollated(first: Any, signature: Signature) -> bool:
    """Tells whether this is a tuple of rows, as a detector's loader leaves its images."""
    if signature.arguments.children != signature.tensors[:1] or not isinstance(first, tuple | list):
        return False
    return all(map(is_array, first)) and len({tuple(row.shape) for row in first}) == 1


def _holds_all_inputs(first: Any, signature: Signature) -> bool:
    """Tells whether this tuple or mapping is all the inputs, as in `(inputs, labels)`."""
    if isinstance(first, Mapping):
        return signature.arguments.keys[0] in first
    takes_a_tensor = isinstance(signature.arguments.children[0], Port)
    return (
        takes_a_tensor and isinstance(first, tuple | list) and len(first) == len(signature.tensors)
    )


def _split(
    given: Sequence[Array], ports: Sequence[Port]
) -> tuple[Iterable[Sequence[Array]], Iterable[Sequence[Array]]]:
    """Returns an item's whole samples and its loose rows. One of the two is empty."""
    pairs = list(zip(given, ports, strict=True))
    if all(array.shape == port.shape for array, port in pairs):
        return [given], ()
    is_aligned = len({array.shape[:1] for array in given}) == 1 and given[0].ndim > 0
    if is_aligned and all(array.shape[1:] == port.shape for array, port in pairs):
        return zip(*given, strict=True), ()
    if _has_batch_axis(ports):
        if all(array.shape == port.shape[1:] for array, port in pairs):
            return (), [given]
        if is_aligned and all(array.shape[1:] == port.shape[1:] for array, port in pairs):
            return (), zip(*given, strict=True)
    raise _misfit(given, ports)


def _has_batch_axis(ports: Sequence[Port]) -> bool:
    leading = {port.shape[:1] for port in ports}
    return len(leading) == 1 and any(len(port.shape) > 1 for port in ports)


def _misfit(given: Sequence[Array], ports: Sequence[Port]) -> InputError:
    lines = []
    for array, port in zip(given, ports, strict=True):
        lines.append(f"input {port.name}: expected shape {port.shape}, but got {array.shape}")
        if len(port.shape) == 4 and array.shape[-3:] == (*port.shape[2:], port.shape[1]):
            lines.append("That looks channels-last: move the channels before the height.")
    return InputError("\n  ".join(lines))


def _converted(given: Array, port: Port) -> Array:
    """Converts any width and byte order to the port's dtype, provided that the values survive."""
    array = np.asarray(given)
    if array.dtype == port.dtype.numpy:
        return array
    if array.dtype.kind not in ("f" if port.dtype.is_float else "biuf"):
        advice = "\n  Scale it as in training, and save floats." if array.dtype.kind in "iu" else ""
        raise InputError(
            f"input {port.name}: expected {port.dtype.value}, but got {array.dtype.name}{advice}"
        )
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype.numpy)
    kept = (
        np.isfinite(converted) == np.isfinite(array) if port.dtype.is_float else converted == array
    )
    if not np.all(kept):
        raise InputError(f"input {port.name}: {array[~kept].flat[0]} is no {port.dtype.value}")
    return converted


def _stacked(rows: Sequence[Sequence[Array]], ports: Sequence[Port]) -> list[Array]:
    filled = [rows[index % len(rows)] for index in range(ports[0].shape[0])]
    return [np.stack(column) for column in zip(*filled, strict=True)]
