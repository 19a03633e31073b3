"""Folds the normalization of a model's inputs into the layers that read them.

Cast(bytes) -> Div(255) -> Sub(mean) -> Div(std) -> Conv   becomes   Pixels(bytes) -> Conv

A chain of sums and products with constants is tracked as one affine map, through any movement,
until a convolution or a linear layer takes it into its weights and its bias.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.ir import Array, Builder, DType, Graph, Node, Op, Tensor, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Binary, BinaryFunction, Cast
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Concat, Pad, Reshape, Slice, Transpose, replace_extent
from tinsmith.quantize.channels import grouped_weight
from tinsmith.quantize.forms import InputScales, Pixels, has_parameters, refusal


@dataclass(frozen=True, eq=False)
class Affine:
    """The map `x * gains + offsets`. Both arrays have the rank of `x`, and broadcast against it."""

    gains: Array
    offsets: Array

    @staticmethod
    def identity(rank: int) -> "Affine":
        return Affine(np.ones((1,) * rank), np.zeros((1,) * rank))

    @property
    def axes(self) -> list[int]:
        """The axes along which the map varies."""
        shape = np.broadcast_shapes(self.gains.shape, self.offsets.shape)
        return [axis for axis, extent in enumerate(shape) if extent > 1]

    @property
    def roots(self) -> Array:
        """The values of `x` that map to 0."""
        return np.asarray(-self.offsets / self.gains)

    def then(self, node: Node[Op], x: Value) -> "Affine | None":
        """Returns this map followed by a node that reads its result `x`, if that is affine too."""
        others = [value.data for value in node.inputs if value is not x]
        if len(others) != len(node.inputs) - 1 or any(other is None for other in others):
            return None
        gains, offsets = self.gains, self.offsets
        if isinstance(node.op, Transpose | Reshape | Slice | Take) and node.inputs[0] is x:
            gains, offsets = moved(node, gains), moved(node, offsets)
        elif isinstance(node.op, Binary) and node.output.shape == x.shape:
            other, is_first = compacted(np.asarray(others[0], np.float64)), node.inputs[0] is x
            with np.errstate(all="ignore"):
                match node.op.function:
                    case BinaryFunction.ADD:
                        offsets = offsets + other
                    case BinaryFunction.SUB if is_first:
                        offsets = offsets - other
                    case BinaryFunction.SUB:
                        gains, offsets = -gains, other - offsets
                    case BinaryFunction.MUL:
                        gains, offsets = gains * other, offsets * other
                    case BinaryFunction.DIV if is_first:
                        gains, offsets = gains / other, offsets / other
                    case _:
                        return None
        else:
            return None
        result = Affine(compacted(gains), compacted(offsets))
        is_invertible = np.isfinite(gains).all() and gains.all() and np.isfinite(offsets).all()
        return result if is_invertible and len(result.axes) <= 1 else None


def compacted(array: Array) -> Array:
    """Returns the array with an extent of 1 along each axis where it is constant, to rounding."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        array = first if np.allclose(array, first, rtol=1e-6, atol=0) else array
    return array


def moved(node: Node[Op], array: Array) -> Array:
    """Moves an array that broadcasts against the node's first operand, as the node moves that."""
    x, *others = node.inputs
    if array.size == 1:
        return array.reshape((1,) * node.output.rank)
    constants = (Tensor(np.asarray(value.data), value.type) for value in others)
    whole = node.op.evaluate(Tensor(np.broadcast_to(array, x.shape), x.type), *constants)
    return compacted(np.asarray(whole))


@dataclass(frozen=True)
class Folded:
    """The new graph. `is_complete` is false if part of a per-channel map is still computed."""

    graph: Graph
    is_complete: bool


def fold_normalization(graph: Graph, scalings: Mapping[Value, Affine]) -> Folded:
    """Folds what follows each input. `scalings` are maps that the caller applies to some first."""
    b = _Folding(graph, scalings)
    for node in graph.nodes:
        b.origin = node.origin
        if not b.track(node):
            results = b.absorb(node) or b.add_multiple(node.op, *map(b.computed, node.inputs))
            b.new.update(zip(node.outputs, results, strict=True))
    new = {value: b.computed(value) for value in graph.results}
    return Folded(b.finish_like(graph, new), b.is_complete)


@dataclass(frozen=True)
class _Pending:
    """A value of the old graph, as a map of `base` in the new one that is not yet applied."""

    base: Value
    affine: Affine
    is_pixels: bool = False
    is_scaled: bool = False


class _Folding(Builder):
    def __init__(self, graph: Graph, scalings: Mapping[Value, Affine]) -> None:
        super().__init__()
        self.graph = graph
        self.new: dict[Value, Value] = {}
        self.is_complete = True
        self._pending = {
            x: self._scaled(x, scalings[x])
            if x in scalings
            else _Pending(x, Affine.identity(x.rank))
            for x in graph.inputs
            if x.dtype is DType.FLOAT32 and x.type.size
        }

    def _scaled(self, x: Value, scaling: Affine) -> _Pending:
        gains, roots = (constant(array, x.dtype) for array in (scaling.gains, scaling.roots))
        undoing = Affine(1 / scaling.gains, np.asarray(roots.data, np.float64))
        return _Pending(self.add(InputScales(), x, gains, roots), undoing, is_scaled=True)

    def track(self, node: Node[Op]) -> bool:
        """Notes the node's result as pending, if it is an affine map of pending values."""
        x = next((value for value in node.inputs if value in self._pending), None)
        if x is None:
            found = self._pixels(node)
        elif isinstance(node.op, Pad):
            found = self._padded(node.op, self._pending[x])
        elif isinstance(node.op, Concat):
            found = self._joined(node, node.op.axis)
        elif affine := self._pending[x].affine.then(node, x):
            found = replace(self._pending[x], affine=affine)
            if not isinstance(node.op, Binary):
                found = replace(found, base=self.add(node.op, found.base, *node.inputs[1:]))
        else:
            found = None
        if found and node.output.type.size:
            self._pending[node.output] = found
        return node.outputs[0] in self._pending

    def _pixels(self, node: Node[Op]) -> _Pending | None:
        is_cast = node.op == Cast(DType.FLOAT32) and node.inputs[0].dtype is DType.UINT8
        if not is_cast or not _feeds_a_layer(self.graph, node.output):
            return None
        pixels = self.add(Pixels(), self.computed(node.inputs[0]))
        return _Pending(pixels, Affine.identity(pixels.rank), is_pixels=True)

    def _padded(self, pad: Pad, x: _Pending) -> _Pending | None:
        fill = compacted((pad.value - x.affine.offsets) / x.affine.gains)
        if fill.size > 1 or any(any(pad.padding[axis]) for axis in x.affine.axes):
            return None
        return replace(x, base=self.add(Pad(pad.padding, fill.item()), x.base))

    def _joined(self, node: Node[Op], axis: int) -> _Pending | None:
        parts = [self._pending[value] for value in node.inputs if value in self._pending]
        if len(parts) < len(node.inputs) or any(set(p.affine.axes) - {axis} for p in parts):
            return None
        if not all(part.is_scaled for part in parts):
            return None
        lines = [replace_extent((1,) * p.base.rank, axis, p.base.shape[axis]) for p in parts]
        gains, offsets = (
            compacted(np.concatenate(list(map(np.broadcast_to, arrays, lines)), axis))
            for arrays in ([p.affine.gains for p in parts], [p.affine.offsets for p in parts])
        )
        base = c.concat(self, [part.base for part in parts], axis)
        return _Pending(base, Affine(gains, offsets), is_scaled=True)

    def computed(self, value: Value) -> Value:
        """Returns the value's counterpart, applying its pending map if no layer has taken that."""
        if value in self._pending and value not in self.new:
            x, origin = self._pending[value], self.origin
            self.origin = value.producer.origin if value.producer else origin
            self.new[value] = self._applied(x, x.affine.roots, x.affine.gains)
            self.origin = origin
        return self.new.get(value, value)

    def _applied(self, x: _Pending, roots: Array, gains: Array) -> Value:
        """Builds `(x - roots) * gains`, less any step that would only add rounding."""
        result = x.base
        for function, numbers, neutral in (c.sub, roots, 0), (c.mul, gains, 1):
            if not np.allclose(numbers, neutral, rtol=0, atol=1e-4 if x.is_scaled else 0):
                result = function(self, result, constant(numbers, result.dtype))
                self.is_complete &= not x.is_scaled or numbers.size == 1
        return result

    def absorb(self, node: Node[Op]) -> tuple[Value] | None:
        """Builds a layer that reads a pending value, with the map folded into its parameters."""
        op, x = node.op, self._pending.get(node.inputs[0]) if node.inputs else None
        if not isinstance(op, Conv | Linear) or x is None or refusal(node):
            return None
        gains, roots, base = x.affine.gains, compacted(x.affine.roots), x.base
        if set(x.affine.axes) - {base.rank - 1}:
            return None
        if (gains == 1).all() and not roots.any():
            return (self.add(op, base, *node.inputs[1:]),)
        if isinstance(op, Conv) and op.window.is_padded and roots.any():
            # The padding must read as the root, and a convolution pads with 0.
            if x.is_pixels and roots.size > 1:
                base = self._bordered(base, op, roots)
                op = replace(op, window=replace(op.window, padding=((0, 0),) * op.window.rank))
            else:
                shift = np.rint(roots) if x.is_pixels else roots
                base, roots = self._applied(x, shift, np.ones(1)), roots - shift
        weight = grouped_weight(node).astype(np.float64)
        line = (weight.shape[0], 1, 1, weight.shape[-1])
        gains, roots = (
            np.broadcast_to(a.ravel(), base.shape[-1:]).reshape(line) for a in (gains, roots)
        )
        bias = node.inputs[2].data - (weight * gains * roots).sum((2, 3)).ravel()
        folded = (weight * gains).reshape(node.inputs[1].shape)
        return (self.add(op, base, constant(folded, base.dtype), constant(bias, base.dtype)),)

    def _bordered(self, x: Value, op: Conv, fill: Array) -> Value:
        """Pads an image as the convolution would, but with its own value in each channel.

        Width and channels are one axis meanwhile, since an NPU would store 3 channels as 16.
        """
        shape, rows = x.shape, c.reshape(self, x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))
        for axis in reversed(range(1, x.rank - 1)):
            borders = [replace_extent(shape, axis, n) for n in op.window.padding[axis - 1]]
            before, after = (
                [constant(np.broadcast_to(fill, s).reshape(*s[:-2], -1), x.dtype)] if all(s) else []
                for s in borders
            )
            rows = c.concat(self, [*before, rows, *after], axis)
            shape = replace_extent(shape, axis, shape[axis] + sum(op.window.padding[axis - 1]))
        return c.reshape(self, rows, shape)


def _feeds_a_layer(graph: Graph, value: Value) -> bool:
    """Tells whether a layer with weights reads the value, or something made from it alone."""
    made = {value}
    for node in graph.nodes:
        varying = [operand for operand in node.inputs if operand.data is None]
        if varying and made.issuperset(varying):
            if has_parameters(node):
                return True
            made.update(node.outputs)
    return False
