"""Stores an embedding once if it is also the weights of a linear layer.

The look-up reads the table as that layer's kernel packs it. The two constants then have equal
bytes, so the blob of weights holds only one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinsmith.backends.c import describe
from tinsmith.backends.c.layer import Layer, Selector, selects
from tinsmith.backends.c.products import dynamic_product
from tinsmith.backends.c.tensors import anything, dense_rows
from tinsmith.ir import Array, DType, Graph, Node, Op
from tinsmith.kernels import simd
from tinsmith.kernels.general import indexing
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import FLOAT32, INT8, Operation
from tinsmith.kernels.simd import gemm
from tinsmith.kernels.simd.dot import Dot, stored_element
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.indexing import Take
from tinsmith.ops.nested import lead_node
from tinsmith.ops.quantized.dynamic import DynamicLinear


def selectors(graph: Graph) -> tuple[Selector, ...]:
    """Returns the selectors of this graph's tied look-ups, and of their linear layers."""
    nodes = list(map(lead_node, graph.nodes))
    products = list(filter(_packs_for_gemm, nodes))
    tables = [node.inputs[0].data for node in nodes if _is_look_up(node)]

    def is_tied(weights: Array) -> bool:
        return any(table is not None and np.array_equal(table, weights) for table in tables)

    @selects(DynamicLinear, when=_packs_for_gemm, epilogue=True)
    def dynamic_linear(layer: Layer[DynamicLinear]) -> Sequence[Kernel] | None:
        """Keeps the layer from a dot that saturates, for which some weights are halved."""
        if not is_tied(layer.constant(1)):
            return None
        lanes = layer.machine.lanes_for(layer.epilogue())
        return dynamic_product(layer, Dot.exact(layer.machine, lanes, Operation.DENSE, INT8))

    @selects(Linear, when=_packs_for_gemm, epilogue=True)
    def linear(layer: Layer[Conv | Linear]) -> Sequence[Kernel] | None:
        """Keeps the layer from a microcontroller's routines, which pack in other ways."""
        if not is_tied(layer.constant(1)):
            return None
        description = replace(describe.weighted(layer), x=layer.input(0, dense_rows))
        return simd.by_multiply_adds(layer.machine, description)

    @selects(Take, when=_is_look_up)
    def look_up(layer: Layer[Take]) -> Sequence[Kernel] | None:
        table, lanes = layer.constant(0), layer.machine.lanes
        product = next((p for p in products if np.array_equal(table, _weights(p))), None)
        if product is None or (table.dtype.kind == "f") != isinstance(product.op, Linear):
            return None
        weights = _weights(product)
        if isinstance(product.op, Linear):
            dot = Dot.of(lanes, replace(FLOAT32, weights=stored_element(lanes, weights)), None)
        else:
            dot = Dot.exact(layer.machine, lanes, Operation.DENSE, INT8)
        tile = gemm.tile_for(
            layer.machine, dot, product.output.type.size // len(table), *table.shape
        )
        panel = tile.packed_columns
        packed = dot.pack(np.pad(weights, [(0, 0), (0, -table.shape[1] % dot.depth)]), panel)
        panels = indexing.Panels(packed, len(table), panel, dot.depth)
        indices, output = layer.input(1, anything), layer.output()
        return [indexing.take_packed(panels, indices, output, layer.op.wrap)]

    return look_up, linear, dynamic_linear


def _is_look_up(node: Node[Op]) -> bool:
    return isinstance(node.op, Take) and node.op.axis == 0 and node.inputs[0].data is not None


def _packs_for_gemm(node: Node[Op]) -> bool:
    is_float = isinstance(node.op, Linear) and node.inputs[0].dtype in (
        DType.FLOAT32,
        DType.FLOAT16,
    )
    is_product = is_float or isinstance(node.op, DynamicLinear)
    return is_product and node.inputs[1].data is not None and node.output.type.size > 0


def _weights(product: Node[Op]) -> Array:
    assert product.inputs[1].data is not None
    return product.inputs[1].data
