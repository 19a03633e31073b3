"""Reads `dynamic_shapes` for an ONNX file, whose inputs name their symbolic axes themselves.

Axes that the file gives one name vary together, so it is enough to state one of them.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tinsmith.errors import InputError
from tinsmith.frontends.sizes import StatedAxis, is_settled, named_sizes, stated_axes
from tinsmith.ir.sizes import NamedSize


def read_sizes(spec: Any, shapes: Mapping[str, Sequence[int | str]]) -> tuple[NamedSize, ...]:
    """Returns the sizes that vary. `shapes` has each input's extents, as numbers or as names.

    `spec` has an entry for each input, as for `torch.export`, or maps the file's names to sizes.
    """
    if spec is None or is_settled(spec):
        return spec or ()
    names, declared = list(shapes), list(shapes.values())
    if isinstance(spec, tuple | list) and len(spec) == len(names):
        spec = dict(zip(names, spec, strict=True))
    places = [(i, axis, n) for i, shape in enumerate(declared) for axis, n in enumerate(shape)]
    symbols = {n: (i, axis) for i, axis, n in places if isinstance(n, str) and n != "?"}
    if not isinstance(spec, Mapping) or not spec.keys() <= {*names, *symbols}:
        raise InputError(
            f"dynamic_shapes should have entries for the inputs {names} or for the sizes"
            f" {list(symbols)}, but is {spec!r:.80}"
        )
    stated: dict[tuple[int, int], StatedAxis] = {}
    for key, entry in spec.items():
        index = names.index(key) if key in shapes else symbols[key][0]
        entry = entry if key in shapes else {symbols[key][1]: entry}
        for axis in stated_axes(entry, index, len(declared[index]), names[index]):
            symbol = declared[index][axis.place.axis]
            if isinstance(symbol, int):
                raise InputError(f"it fixes axis {axis.place.axis} of {names[index]} at {symbol}.")
            own = re.sub(r"\W+", "_", symbol, flags=re.ASCII).strip("_0123456789")[:64]
            is_named = symbol in symbols and own
            name = axis.name or (own if is_named else f"size_{index}_{axis.place.axis}")
            stated[index, axis.place.axis] = replace(axis, name=name)
    for (index, number), axis in list(stated.items()):
        for other, along, symbol in places:
            if symbol == declared[index][number] and symbol in symbols:
                place = replace(axis.place, input=other, axis=along)
                stated.setdefault((other, along), replace(axis, place=place))
    return named_sizes(stated.values())
