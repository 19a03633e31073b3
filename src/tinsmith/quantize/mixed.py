"""Converts a graph whose modules ask for precisions of different schemes, such as int8 and float16.

Each node goes to the scheme of its own precision. They all build into one graph, which converts a
value wherever it crosses from one to another.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from tinsmith.ir import Graph, Node, Op
from tinsmith.quantize.conversion import Conversion, Converted, Widened
from tinsmith.quantize.integer import IntegerConversion
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.request import PINNED, Request
from tinsmith.quantize.static import StaticScheme


class FloatScheme(Protocol):
    """A scheme whose layers take and give floats, so that each can be converted by itself."""

    def convert_node(self, b: Conversion, node: Node[Op], widened: Widened) -> None: ...


@dataclass(frozen=True)
class MixedScheme:
    graph: Graph
    request: Request
    static: StaticScheme | None
    others: Mapping[Precision, FloatScheme]

    def convert(self, widened: Widened) -> Converted:
        graph, request = self.graph, self.request
        integers = self.static and IntegerConversion(graph, self.static.decide(widened))
        b = integers or Conversion(graph, {})
        for node in graph.nodes:
            b.origin = node.origin
            if scheme := self.others.get(request.of(node)):
                scheme.convert_node(b, node, widened)
            elif integers:
                integers.convert_node(node)
            else:
                b.record(
                    node, b.unchanged(node), Precision.FLOAT32, PINNED * request.is_pinned(node)
                )
        # Inputs and outputs are codes only if the model as a whole is static.
        return integers.finished() if integers and request.precision.is_static else b.result({})
