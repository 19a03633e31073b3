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
from tinsmith.frontends.torch.fitting import fit_operand, fit_sizes
from tinsmith.frontends.torch.origin import origin_of
from tinsmith.frontends.torch.rule import Complex, ImportRule, Site, find_rule, operator_of
from tinsmith.frontends.torch.rules import bounded, complex_numbers
from tinsmith.frontends.torch.rules.numbers import TAKES_RUN_TIME_NUMBERS, item
from tinsmith.frontends.torch.symbols import Symbols, expression_of
from tinsmith.frontends.torch.tensors import dtype_of, require_dense
from tinsmith.ir import DType, InvalidGraphError, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import BoundedBuilder

# Keywords that only say how a result is stored. Rules read its type off the site.
_STORAGE_KEYWORDS = frozenset(
    {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
)
_NUMBERS = {torch.SymInt: DType.INT64, torch.SymFloat: DType.FLOAT64, torch.SymBool: DType.BOOL}


class Unknown:
    """Stands for a result that was refused, and has no type of ours."""


def import_call(b: BoundedBuilder, symbols: Symbols, node: fx.Node, args: Any, kwargs: Any) -> Any:
    """Returns the node's value, or a list of them. A run-time number is a tensor of rank 0."""
    target, examples = operator_of(node), _examples(node)
    if isinstance(number := node.meta.get("val"), torch.SymInt) and _is_computed(symbols, node):
        b.origin = origin_of(node)
        return symbols.value(b, expression_of(number))
    rule = find_rule(target)
    operands = pytree.tree_leaves((args, kwargs))
    if any(isinstance(operand, Unknown) for operand in operands):
        if rule is None and all(isinstance(example, torch.Tensor) for example in examples):
            raise refusals.no_rule(target)
        return stand_in(node)
    if any(map(_is_complex, examples)) or any(isinstance(x, Complex | complex) for x in operands):
        rule = complex_numbers.find_rule(target)
    if rule is None and not _are_empty(examples):
        raise refusals.no_rule(target)
    site = Site(node, [_type(example, symbols) for example in examples], b, symbols)
    if rule is None or _are_empty(examples):
        values: Sequence[Value | Complex] = [empty(type_) for type_ in site.results]
    else:
        values = _apply(_rule_for_sizes(rule, site, operands), site, args, kwargs)
    results = [_fit(site, value, example) for value, example in zip(values, examples, strict=True)]
    if isinstance(number, torch.SymInt) and isinstance(results[0], Value):
        symbols.bind_number(number, results[0], target, site.origin)
    b.nodes += site.nodes
    return _nested_as(node, results)


def _is_computed(symbols: Symbols, node: fx.Node) -> bool:
    """Returns whether a number follows from known symbols, and is not read out of a tensor."""
    reads_data = find_rule(node.target) is item
    return not reads_data and symbols.knows(expression_of(node.meta["val"]))


def _rule_for_sizes(rule: ImportRule, site: Site, operands: Sequence[Any]) -> ImportRule:
    """Returns the rule that is right for the call's run-time sizes and numbers, or refuses it."""
    given = [operand.meta.get("val") for operand in site.node.all_input_nodes]
    has_numbers = any(type(example) in _NUMBERS for example in given)
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    has_sizes = any(map(site.is_bounded, tensors)) or not all(map(_is_static, _examples(site.node)))
    if not has_numbers and not has_sizes:
        return rule
    if has_sizes and any(map(_is_complex, (*given, *_examples(site.node)))):
        raise refusals.needs_fixed_shapes(site.target)
    if not any(map(_is_complex, given)) and (own := bounded.own_rule(site.target)):
        return own
    if has_numbers and rule not in TAKES_RUN_TIME_NUMBERS:
        raise refusals.run_time_number(site.target)
    if has_sizes and not bounded.keeps_its_rule(site, tensors):
        raise refusals.needs_fixed_shapes(site.target)
    return rule


def stand_in(node: fx.Node) -> Any:
    """Returns placeholders for a refused node, so that the import can go on to find the others."""

    def one(example: Any) -> Value | Unknown:
        try:
            known = _is_static(example) and not _is_complex(example)
            return Value(_type(example, Symbols())) if known else Unknown()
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
    if isinstance(example := site.node.meta["val"], torch.Tensor) and bounded.is_elementwise(site):
        args = [fit_operand(site, x, example) if isinstance(x, Value) else x for x in args]
    try:
        given = rule(site, *args, **kwargs)
    except InvalidGraphError as error:
        name = refusals.operator_name(site.target)
        raise UnsupportedError(f"{name} is not supported on these operands: {error}.") from error
    return [given] if isinstance(given, Value | Complex) else given


def _fit(b: Site, value: Value | Complex, example: Any) -> Value | Complex:
    type_ = _type(example, b.symbols)

    def fit(x: Value) -> Value:
        if not type_.size:
            return empty(type_)
        x = c.cast(b, x, type_.dtype)
        if isinstance(example, torch.Tensor) and (b.is_bounded(x) or not _is_static(example)):
            return fit_sizes(b, x, example)
        return c.reshape(b, x, type_.shape)

    if not _is_complex(example):
        return fit(value.real if isinstance(value, Complex) else value)
    parts = complex_numbers.as_complex(b, value)
    return Complex(fit(parts.real), fit(parts.imaginary))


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
    return all(isinstance(x, torch.Tensor) and 0 in map(expression_of, x.shape) for x in examples)


def _is_complex(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.is_complex()


def _type(example: Any, symbols: Symbols) -> TensorType:
    """Returns the type of one of PyTorch's examples. A complex tensor has the type of its parts."""
    if not isinstance(example, torch.Tensor):
        return TensorType(_NUMBERS[type(example)], ())
    require_dense(example)
    shape = tuple(symbols.bound(expression_of(extent)) for extent in example.shape)
    return TensorType(dtype_of(example.dtype.to_real()), shape)
