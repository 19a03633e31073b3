"""Decides, by trying every size, whether a trace holds wherever `dynamic_shapes` allows.

A trace records each assumption about a size as a *guard*. `torch.export` refuses a range if it
cannot prove the guards by algebra, which fails for as little as two strided convolutions.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from tinsmith.frontends.torch.symbols import expression_of
from tinsmith.frontends.torch.tensors import tensors_in
from tinsmith.ir.sizes import NamedSize

_MOST_TRIED = 1 << 22
_FUNCTIONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Pow": np.power,
    "Min": np.minimum,
    "Max": np.maximum,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Equality": np.equal,
    "Unequality": np.not_equal,
    "LessThan": np.less_equal,
    "StrictLessThan": np.less,
    "GreaterThan": np.greater_equal,
    "StrictGreaterThan": np.greater,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), np.floor_divide),
    **dict.fromkeys(("Mod", "PythonMod"), np.remainder),
}


def input_tensors(program: ExportedProgram) -> list[torch.Tensor]:
    """Returns PyTorch's stand-in for each input tensor, whose shape may be symbolic."""
    names = program.graph_signature.user_inputs
    return tensors_in([node.meta.get("val") for node in program.graph.nodes if node.name in names])


def holds_for_all(program: ExportedProgram, sizes: Sequence[NamedSize]) -> bool:
    """Says whether the inputs' shapes and the guards are right at every combination of sizes.

    Like `torch.export`, it leaves out an axis of one element, which the compile's check tries.
    """
    ranges = [
        [n for n in range(size.least, size.most + 1) if all(x.extent(n) > 1 for x in size.axes)]
        for size in sizes
    ]
    if math.prod(map(len, ranges)) > _MOST_TRIED:
        return False
    tensors = input_tensors(program)
    axes: list[tuple[Any, Any]] = [
        (tensors[axis.input].shape[axis.axis], grid * axis.scale + axis.offset)
        for size, grid in zip(sizes, np.ix_(*ranges), strict=True)
        for axis in size.axes
    ]
    if not all(isinstance(extent, torch.SymInt) for extent, _ in axes):
        return False
    values, traced = {expression_of(n): grid for n, grid in axes}, axes[0][0].node.shape_env
    deferred = (claim for claims in traced.deferred_runtime_asserts.values() for claim in claims)
    guards = [traced.replace(claim.expr) for claim in (*traced.guards, *deferred)]
    # What depends on the data too is checked at run time, where it matters.
    guards = [g for g in guards if not any(map(traced.is_unbacked_symint, g.free_symbols))]
    try:
        with np.errstate(all="ignore"):
            fit = all(np.all(_value(expression_of(n), values) == grid) for n, grid in axes)
            return fit and all(np.all(_value(guard, values)) for guard in guards)
    except (KeyError, ValueError):  # It has a function, a symbol or a power that is not known here.
        return False


def _value(expression: Any, symbols: Mapping[Any, Any]) -> Any:
    kind = type(expression).__name__
    if isinstance(expression, int) or getattr(expression, "is_Integer", False):
        return int(expression)
    if kind in ("BooleanTrue", "BooleanFalse"):
        return bool(expression)
    if expression.is_Symbol:
        return symbols[expression]
    function = _FUNCTIONS[kind]
    return functools.reduce(function, (_value(part, symbols) for part in expression.args))
