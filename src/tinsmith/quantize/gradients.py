"""Propagates gradients backwards through a float graph, to tell how errors reach its outputs.

The gradients only rank layers by sensitivity, so they may be approximate. Elementwise operators
are differentiated numerically, and an operator without a rule passes on only a gradient's size.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tinsmith.errors import Error
from tinsmith.ir import Array, Builder, Composite, Graph, Interpreter, Node, Op, Tensor, Value
from tinsmith.ir import evaluate as evaluate_node
from tinsmith.ops.contraction import Conv, Linear, MatMul
from tinsmith.ops.elementwise import Binary, BinaryFunction, Elementwise, Select
from tinsmith.ops.movement import Pad, Reshape, Transpose
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.simulated import FakeQuantize
from tinsmith.ops.reduction import Reduce, Reduction, TopK
from tinsmith.ops.window import Window
from tinsmith.quantize.forms import Curve, carried

Arrays = Mapping[Value, Array]
Visitor = Callable[[Node[Op], Value, Array], None]
"""Is told a node, one of its operands or results, and the gradient that passes there."""

_RELATIVE_STEP = 1e-3
_LEAST_STEP = 1e-4
"""A numerical derivative steps by at least this share of the tensor's typical magnitude."""


def backpropagate(
    graph: Graph, arrays: Arrays, seeds: Arrays, visit: Visitor | None = None
) -> dict[Value, Array]:
    """Returns the gradients of the sources, given every value of one run and some gradients."""
    gradients = dict(seeds)
    for node in reversed(graph.nodes):
        incoming = {value: gradients.pop(value) for value in node.outputs if value in gradients}
        if not incoming:
            continue
        operands = [arrays[value] if value.data is None else value.data for value in node.inputs]
        with np.errstate(all="ignore"):
            found = list(_operand_gradients(node, operands, arrays, incoming))
        passing = dict(incoming)
        for value, gradient in found:
            _accumulate(passing, value, _summed_to(finite(gradient), value))
        for value, gradient in passing.items():
            if visit:
                visit(node, value, gradient)
            if value.data is None and value not in incoming:
                _accumulate(gradients, value, gradient)
    return gradients


def finite(array: Array) -> Array:
    """Returns the array as float32, with zeros in place of NaNs and infinities."""
    array = np.asarray(array, np.float32)
    return array if math.isfinite(array.sum()) else np.where(np.isfinite(array), array, 0)


def random_signs(generator: np.random.Generator, shape: Sequence[int]) -> Array:
    return np.asarray(2 * generator.integers(0, 2, shape, np.int8) - 1, np.float32)


def _accumulate(gradients: dict[Value, Array], value: Value, gradient: Array) -> None:
    gradients[value] = gradients[value] + gradient if value in gradients else gradient


def _summed_to(gradient: Array, value: Value) -> Array:
    """Undoes the broadcasting of an operand."""
    axes = tuple(axis for axis, n in enumerate(value.shape) if n < gradient.shape[axis])
    return np.broadcast_to(gradient.sum(axes, keepdims=True) if axes else gradient, value.shape)


def _operand_gradients(
    node: Node[Op], operands: list[Array], arrays: Arrays, incoming: Arrays
) -> Iterator[tuple[Value, Array]]:
    if not all(value.type.size for value in (*node.inputs, *node.outputs)) or not node.inputs:
        return
    op, x, result = node.op, node.inputs[0], arrays[node.outputs[0]]
    gradient = incoming.get(node.outputs[0], np.zeros((), np.float32))
    match op:
        case Linear():
            yield x, np.tensordot(gradient, operands[1], 1)
        case Conv():
            yield x, _spread(op.window, x, _through_taps(op, gradient, operands[1]))
        case MatMul():
            yield x, gradient @ operands[1].swapaxes(-1, -2)
            yield node.inputs[1], operands[0].swapaxes(-1, -2) @ gradient
        case Binary(BinaryFunction.MUL):
            yield from zip(node.inputs, (gradient * y for y in operands[::-1]), strict=True)
        case Binary(BinaryFunction.ADD | BinaryFunction.SUB):
            yield x, gradient
            yield node.inputs[1], gradient if op.function is BinaryFunction.ADD else -gradient
        case Reshape() | FakeQuantize():
            yield x, gradient.reshape(x.shape)
        case Transpose(permutation):
            yield x, gradient.transpose(np.argsort(permutation))
        case Reduce(Reduction.SUM):
            yield x, gradient
        case Reduce(Reduction.MEAN):
            yield x, gradient * (result.size / x.type.size)
        case Reduce(Reduction.MAX | Reduction.MIN):
            yield x, gradient * (operands[0] == result)
        case MaxPool(window):
            taps = window.taps(operands[0], x.type)
            yield x, _spread(window, x, [gradient * (tap == result) for tap in taps])
        case AveragePool(window):
            yield x, _spread(window, x, [gradient / op.divisors(x.type)] * math.prod(window.size))
        case TopK(axis=axis):
            scattered = np.zeros(x.shape, np.float32)
            np.put_along_axis(scattered, arrays[node.outputs[1]], gradient, axis)
            yield x, scattered
        case Composite():
            yield from _through_expansion(node, op, operands, incoming)
        case Elementwise() | Curve() if not isinstance(op, Select):
            for value, step, (moved,) in _perturbed(node, operands, signed=False):
                yield value, gradient * (moved - result) / step
        case _ if carried(node):
            yield from _through_movement(node, operands, gradient)
        case _:
            yield from _of_equal_energy(node, operands, arrays, incoming)


def _through_taps(op: Conv, gradient: Array, weight: Array) -> list[Array]:
    """Returns, for each tap of a convolution, the gradient of what that tap sees."""
    taps = weight.reshape(op.groups, len(weight) // op.groups, -1, weight.shape[-1])
    if taps.shape[1] == taps.shape[3] == 1:
        return [gradient * tap for tap in taps[:, 0, :, 0].T]
    rows = gradient.reshape(-1, *taps.shape[:2]).transpose(1, 0, 2)
    products = (rows @ np.ascontiguousarray(tap) for tap in np.moveaxis(taps, 2, 0))
    return [part.transpose(1, 0, 2).reshape(*gradient.shape[:-1], -1) for part in products]


def _spread(window: Window, x: Value, taps: Sequence[Array]) -> Array:
    """Adds each tap's gradient to the input positions that the tap reads."""
    padding = ((0, 0), *window.padding, (0, 0))
    padded = np.pad(np.zeros(x.shape, np.float32), padding)
    for index, tap in zip(window.positions(window.output_extents(x.type)), taps, strict=True):
        padded[index] += tap
    inside = (slice(before, before + n) for (before, _), n in zip(padding, x.shape, strict=True))
    return padded[tuple(inside)]


def _through_expansion(
    node: Node[Op], op: Composite, operands: list[Array], incoming: Arrays
) -> Iterator[tuple[Value, Array]]:
    b = Builder()
    inner = [value if value.data is not None else Value(value.type) for value in node.inputs]
    expanded = op.expand(b, *inner)
    varying = [index for index, value in enumerate(inner) if value.data is None]
    results = expanded if isinstance(expanded, tuple) else (expanded,)
    body = b.finish([inner[index] for index in varying], results)
    arrays: dict[Value, Array] = {}
    Interpreter(body).run([operands[index] for index in varying], arrays.__setitem__)
    pairs = zip(node.outputs, results, strict=True)
    seeds = {result: incoming[value] for value, result in pairs if value in incoming}
    gradients = backpropagate(body, arrays, seeds)
    return ((node.inputs[i], gradients[inner[i]]) for i in varying if inner[i] in gradients)


def _through_movement(
    node: Node[Op], operands: list[Array], gradient: Array
) -> Iterator[tuple[Value, Array]]:
    """Moves the elements' own numbers, which tells where each element of the result came from."""
    moving = dict.fromkeys(value for value in carried(node) if value.data is None)
    sizes = [value.type.size for value in moving]
    starts = dict(zip(moving, np.cumsum([1, *sizes]).tolist(), strict=False))
    tensors = []
    for value, array in zip(node.inputs, operands, strict=True):
        if value in starts:
            array = np.arange(starts[value], starts[value] + array.size).reshape(array.shape)
        elif value.dtype.is_float:
            array = np.broadcast_to(0, array.shape)
        tensors.append(Tensor(array, value.type))
    op = replace(node.op, value=0) if isinstance(node.op, Pad) else node.op
    sources = np.ravel(op.evaluate(*tensors))
    totals = np.bincount(sources, gradient.ravel(), minlength=1 + sum(sizes))
    return ((v, totals[at : at + v.type.size].reshape(v.shape)) for v, at in starts.items())


def _of_equal_energy(
    node: Node[Op], operands: list[Array], arrays: Arrays, incoming: Arrays
) -> Iterator[tuple[Value, Array]]:
    """Yields random gradients that weigh a small error as much as the true ones do."""
    for value, step, moved in _perturbed(node, operands, signed=True):
        effect = sum(
            np.square(incoming[result] * finite(array - arrays[result]), dtype=np.float64).sum()
            for result, array in zip(node.outputs, moved, strict=True)
            if result in incoming
        )
        yield value, np.sign(step) * np.sqrt(effect / np.square(step, dtype=np.float64).sum())


def _perturbed(
    node: Node[Op], operands: list[Array], signed: bool
) -> Iterator[tuple[Value, Array, tuple[Array, ...]]]:
    """Yields each float operand that varies, a small step in it, and the results after that."""
    for index, (value, array) in enumerate(zip(node.inputs, operands, strict=True)):
        if value.data is None and value.dtype.is_float:
            size = np.abs(finite(array))
            step = _RELATIVE_STEP * size + _LEAST_STEP * (size.mean() or 1)
            step = step * random_signs(np.random.default_rng(0), value.shape) if signed else step
            stepped = [
                *operands[:index],
                (array + step).astype(array.dtype),
                *operands[index + 1 :],
            ]
            try:
                yield value, step, evaluate_node(node, stepped)
            except Error:
                continue
