"""Translates one call of a PyTorch operator by its import rule.

The rule gets the arguments in the order of the operator's schema. Its results are then cast and
reshaped to the types that PyTorch gives.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.torch import refusals
from tinsmith.frontends.torch.origin import origin_of
from tinsmith.frontends.torch.rule import Complex, ImportRule, Site, find_rule, operator_of
from tinsmith.frontends.torch.rules import complex_numbers
from tinsmith.frontends.torch.rules.numbers import TAKES_RUN_TIME_NUMBERS
from tinsmith.frontends.torch.tensors import dtype_of, type_of
from tinsmith.ir import Builder, DType, InvalidGraphError, TensorType, Value, constant
from tinsmith.ops import compose as c

# Keywords that only say how a result is stored. Rules read its type off the site.
_STORAGE_KEYWORDS = frozenset(
    {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
)
_NUMBERS = {torch.SymInt: DType.INT64, torch.SymFloat: DType.FLOAT64, torch.SymBool: DType.BOOL}


class Unknown:
    """Stands for a result that was refused, and has no type of ours."""


def import_call(b: Builder, node: fx.Node, args: Any, kwargs: Any) -> Any:
    """Returns the node's value, or a list of them. A run-time number is a tensor of rank 0."""
    target, examples = operator_of(node), _examples(node)
    rule = find_rule(target)
    operands = pytree.tree_leaves((args, kwargs))
    if any(isinstance(operand, Unknown) for operand in operands):
        if rule is None and all(isinstance(example, torch.Tensor) for example in examples):
            raise refusals.no_rule(target)
        return stand_in(node)
    if not all(map(_is_static, examples)):
        raise refusals.data_dependent_shape(target)
    if any(map(_is_complex, examples)) or any(isinstance(x, Complex | complex) for x in operands):
        rule = complex_numbers.find_rule(target)
    if rule is None and not _are_empty(examples):
        raise refusals.no_rule(target)
    site = Site(node, [_type(example) for example in examples], origin_of(node))
    if rule is None or _are_empty(examples):
        values: Sequence[Value | Complex] = [empty(type_) for type_ in site.results]
    else:
        _check_numbers(rule, site)
        values = _apply(rule, site, args, kwargs)
    results = [_fit(site, value, example) for value, example in zip(values, examples, strict=True)]
    b.nodes += site.nodes
    return _nested_as(node, results)


def stand_in(node: fx.Node) -> Any:
    """Returns placeholders for a refused node, so that the import can go on to find the others."""

    def one(example: Any) -> Value | Unknown:
        try:
            known = _is_static(example) and not _is_complex(example)
            return Value(_type(example)) if known else Unknown()
        except UnsupportedError:
            return Unknown()

    return _nested_as(node, [one(example) for example in _examples(node)])


def empty(type_: TensorType) -> Value:
    """Returns a tensor with no elements. Each is a constant, so that no back end meets one."""
    return constant(np.zeros(type_.shape, type_.dtype.numpy))


def _apply(rule: ImportRule, site: Site, args: Any, kwargs: Any) -> Sequence[Value | Complex]:
    args, kwargs = list(args), {k: v for k, v in kwargs.items() if k not in _STORAGE_KEYWORDS}
    for parameter in site.target._schema.arguments[len(args) :]:
        if not parameter.kwarg_only:
            args.append(kwargs.pop(parameter.name, parameter.default_value))
    try:
        given = rule(site, *args, **kwargs)
    except InvalidGraphError as error:
        name = refusals.operator_name(site.target)
        raise UnsupportedError(f"{name} is not supported on these operands: {error}.") from error
    return [given] if isinstance(given, Value | Complex) else given


def _fit(b: Site, value: Value | Complex, example: Any) -> Value | Complex:
    type_ = _type(example)

    def fit(x: Value) -> Value:
        return c.reshape(b, c.cast(b, x, type_.dtype), type_.shape) if type_.size else empty(type_)

    if not _is_complex(example):
        return fit(value.real if isinstance(value, Complex) else value)
    parts = complex_numbers.as_complex(b, value)
    return Complex(fit(parts.real), fit(parts.imaginary))


def _check_numbers(rule: ImportRule, site: Site) -> None:
    numbers = (type(operand.meta.get("val")) in _NUMBERS for operand in site.node.all_input_nodes)
    if any(numbers) and rule not in TAKES_RUN_TIME_NUMBERS:
        raise UnsupportedError(
            f"{refusals.operator_name(site.target)} takes a number that depends on the data.\n"
            "Keep the number a tensor, and index with index_select or index_copy."
        )


def _examples(node: fx.Node) -> list[Any]:
    example = node.meta.get("val")
    return [x for x in example if x is not None] if isinstance(example, tuple | list) else [example]


def _nested_as(node: fx.Node, results: Sequence[Any]) -> Any:
    example, remaining = node.meta.get("val"), iter(results)
    if isinstance(example, tuple | list):
        return [None if x is None else next(remaining) for x in example]
    return results[0]


def _is_static(example: Any) -> bool:
    if isinstance(example, torch.Tensor):
        return all(isinstance(extent, int) for extent in example.shape)
    return type(example) in _NUMBERS


def _are_empty(examples: Sequence[Any]) -> bool:
    return all(isinstance(x, torch.Tensor) and not x.numel() for x in examples)


def _is_complex(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.is_complex()


def _type(example: Any) -> TensorType:
    """Returns the type of one of PyTorch's examples. A complex tensor has the type of its parts."""
    if not isinstance(example, torch.Tensor):
        return TensorType(_NUMBERS[type(example)], ())
    if example.is_complex():
        return TensorType(dtype_of(example.dtype.to_real()), tuple(example.shape))
    return type_of(example)
