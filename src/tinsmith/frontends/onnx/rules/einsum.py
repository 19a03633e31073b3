"""Imports `Einsum` as sums and matrix products, taking its operands from left to right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tinsmith.frontends.layers.indexing import AdvancedIndex
from tinsmith.frontends.layers.products import matmul
from tinsmith.frontends.layers.reduction import reduced
from tinsmith.frontends.onnx.rule import NodeSite, onnx
from tinsmith.ir import Builder, DType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.reduction import Reduction


@dataclass(frozen=True)
class _Term:
    """A tensor with a label for each axis. The axes of an ellipsis have negative numbers."""

    value: Value
    labels: list[int]

    def extents(self, labels: Sequence[int]) -> list[int]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def arranged(self, b: Builder, labels: Sequence[int]) -> Value:
        return c.transpose(b, self.value, [self.labels.index(label) for label in labels])


@onnx("Einsum")
def einsum(b: NodeSite, *operands: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    spelled = zip(operands, left.split(","), strict=True)
    terms = [_Term(x, _labels(text, x.rank - len(text) + 3)) for x, text in spelled]
    require(all(len(t.labels) == t.value.rank for t in terms), "the equation has other ranks")
    used = [label for term in terms for label in term.labels]
    if arrow:
        wanted = _labels(right, -min([0, *used]))
    else:
        wanted = sorted({label for label in used if label < 0 or used.count(label) == 1})
    result, *others = (_diagonal(b, term) for term in terms)
    while others:
        other = others.pop(0)
        result = _product(b, result, other, {*wanted, *(n for t in others for n in t.labels)})
    return _summed(b, result, set(wanted)).arranged(b, wanted)


def _labels(text: str, ellipsis_rank: int) -> list[int]:
    head, dots, tail = text.partition("...")
    return [*map(ord, head), *range(-ellipsis_rank if dots else 0, 0), *map(ord, tail)]


def _diagonal(b: Builder, term: _Term) -> _Term:
    """Keeps one axis for each label that is repeated."""
    labels = list(dict.fromkeys(term.labels))
    if labels == term.labels:
        return term
    extents = term.extents(labels)
    places = [iota(n, axis, len(labels), DType.INT32) for axis, n in enumerate(extents)]
    indices = [places[labels.index(label)] for label in term.labels]
    return _Term(AdvancedIndex.of(b, term.value, indices).read(b), labels)


def _summed(b: Builder, term: _Term, kept: set[int]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    labels = [label for label in term.labels if label in kept]
    total = reduced(b, Reduction.SUM, term.value, axes)
    return _Term(c.reshape(b, total, term.extents(labels)), labels)


def _product(b: Builder, x: _Term, y: _Term, kept: set[int]) -> _Term:
    """Multiplies two terms, and sums over every label that is not needed afterwards."""
    x = _summed(b, x, kept | {label for label in y.labels if y.extents([label]) != [1]})
    y = _summed(b, y, kept | set(x.labels))
    x = _summed(b, x, kept | set(y.labels))
    batch = [label for label in x.labels if label in y.labels and label in kept]
    inner = [label for label in x.labels if label not in kept]
    rows = [label for label in x.labels if label not in y.labels]
    columns = [label for label in y.labels if label not in x.labels]

    def matrices(term: _Term, first: list[int], second: list[int], shape: list[int]) -> Value:
        whole = c.broadcast(b, term.arranged(b, [*batch, *first, *second]), shape)
        split = len(batch) + len(first)
        sides = math.prod(shape[len(batch) : split]), math.prod(shape[split:])
        return c.reshape(b, whole, (*shape[: len(batch)], *sides))

    depth = y.extents(inner)
    product = matmul(
        b,
        matrices(x, rows, inner, [*x.extents([*batch, *rows]), *depth]),
        matrices(y, inner, columns, [*y.extents(batch), *depth, *y.extents(columns)]),
    )
    shape = (*product.shape[: len(batch)], *x.extents(rows), *y.extents(columns))
    return _Term(c.reshape(b, product, shape), [*batch, *rows, *columns])
