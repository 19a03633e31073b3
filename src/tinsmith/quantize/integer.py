"""Builds the integer graph, given decisions on each layer's precision and each tensor's type.

It holds the form that each float operator takes on codes. Calibrated models and models that came
quantized both use it.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from tinsmith.arithmetic.rescale import (
    CHEAP_BOUND,
    LEAST_CHEAP_SCALE,
    largest_scale,
    sum_bounds,
)
from tinsmith.ir import Array, DType, Graph, Node, Op, Quantization, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul, Weighted, sum_type
from tinsmith.ops.elementwise import Binary, BinaryFunction, Clamp
from tinsmith.ops.movement import Pad
from tinsmith.ops.normalization import LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, Resize
from tinsmith.ops.quantized.binary import QuantizedMultiply, add_from_scales
from tinsmith.ops.quantized.fixed_point import ONE
from tinsmith.ops.quantized.normalization import (
    NORM_PARAMETER_BOUND,
    QuantizedLayerNorm,
    QuantizedRmsNorm,
    QuantizedSoftmax,
    standard_scale,
)
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedResize, QuantizedSum
from tinsmith.ops.quantized.primitives import (
    Dequantize,
    Quantize,
    Reinterpret,
    Rescale,
    scale_of,
    step_bound,
    step_limits,
)
from tinsmith.ops.quantized.simulated import FakeQuantize
from tinsmith.ops.recurrent import Recurrent
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.quantize import curves, recurrent
from tinsmith.quantize.conversion import Conversion, Converted
from tinsmith.quantize.forms import (
    Curve,
    Floor,
    Gains,
    InputScales,
    Marker,
    OutputScales,
    Pixels,
    carried,
    is_layer,
)
from tinsmith.quantize.overflow import LARGEST_BIAS
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.rounding import RoundedWeight
from tinsmith.quantize.tabulate import tabulated


class Decisions(Protocol):
    """Answers what an integer graph is built from. The types here are element types."""

    def precision(self, node: Node[Op]) -> Precision:
        """Returns the node's precision, which is `FLOAT32` if it stays as it is."""

    def note(self, node: Node[Op]) -> str: ...

    def result_type(self, value: Value) -> TensorType:
        """Returns the type that the value's producer should give it."""

    def operand_type(self, node: Node[Op], value: Value, stored: TensorType) -> TensorType:
        """Returns the type in which a layer reads a value that is held as `stored`."""

    def port_type(self, value: Value) -> TensorType:
        """Returns the type of a source or an output of the graph."""

    def weight(self, node: Node[Op], least_scales: Array) -> RoundedWeight:
        """Returns a layer's weight as codes, with scales no smaller than these."""


def build(graph: Graph, plan: Decisions) -> Converted:
    b = IntegerConversion(graph, plan)
    for node in graph.nodes:
        b.origin = node.origin
        b.convert_node(node)
    return b.finished()


class IntegerConversion(Conversion):
    """Builds each node of a float graph on codes, unless the decisions leave it in float."""

    def __init__(self, graph: Graph, plan: Decisions) -> None:
        super().__init__(graph, {value: plan.port_type(value) for value in graph.sources})
        self._plan = plan

    def convert_node(self, node: Node[Op]) -> None:
        precision = self._plan.precision(node)
        on_codes = precision.is_static and self._takes_codes(node)
        results = self._on_codes(node) if on_codes else self.unchanged(node)
        self.record(node, results, precision, self._plan.note(node))

    def finished(self) -> Converted:
        return self.result({value: self._output_type(value) for value in self.graph.outputs})

    def _output_type(self, value: Value) -> TensorType:
        stored = self.stored(value).type
        return stored if stored.quantization else self._plan.port_type(value)

    def _takes_codes(self, node: Node[Op]) -> bool:
        """A node that is no layer works on codes only if its operand is held as codes anyway."""
        if isinstance(node.op, OutputScales):
            return self._plan.port_type(node.output).quantization is not None
        passed = node.inputs[:1] if isinstance(node.op, Gains | InputScales) else carried(node)
        held = any(self.stored(value).type.quantization for value in passed)
        return held or is_layer(node) or isinstance(node.op, FakeQuantize | Quantize | Dequantize)

    def _on_codes(self, node: Node[Op]) -> tuple[Value, ...]:
        if carried(node):
            return (self._carry(node),)
        if isinstance(node.op, Marker):
            return (self._marker(node),)
        if isinstance(node.op, Dequantize):
            return (self.stored(node.inputs[0]),)
        if isinstance(node.op, Quantize):
            return (self.operand(node.inputs[0], node.output.type),)
        x = self._codes(node, 0)
        match node.op:
            case Weighted():
                result = self._weighted(node, x)
            case Recurrent():
                firsts = map(recurrent.folded, node.inputs[3:])
                pairs = zip(firsts, map(self._plan.result_type, node.outputs), strict=True)
                states = [self.operand(*pair) for pair in pairs]
                return recurrent.on_codes(self, node, x, states, partial(self._plan.weight, node))
            case MatMul():
                result = self._matmul(node, x, self._codes(node, 1))
            case Binary(BinaryFunction.MUL):
                result = self._multiply(node, x, self._codes(node, 1))
            case Binary(function):
                sign = -1 if function is BinaryFunction.SUB else 1
                result = self._add(node, x, self._codes(node, 1), sign)
            case Curve():
                result = self._curve(node, node.op, x)
            case Reduce():
                result = self._sum(node, node.op, x)
            case AveragePool():
                result = self._average_pool(node, node.op, x)
            case Resize(_, extents, step, centered):
                result = self.add(QuantizedResize(extents, step, centered), x)
            case Softmax(axis):
                out, quantization = self._target(node, 1 / ONE**2, 2 * ONE**2)
                result = self.add(QuantizedSoftmax(axis, out.dtype, quantization), x)
            case LayerNorm(epsilon) | RmsNorm(epsilon):
                result = self._norm(node, x, epsilon)
            case _:
                # Ordering codes orders the numbers that they stand for.
                return self.add_multiple(node.op, x)
        return (result,)

    def _codes(self, node: Node[Op], index: int) -> Value:
        value = node.inputs[index]
        return self.operand(value, self._plan.operand_type(node, value, self.stored(value).type))

    def _target(self, node: Node[Op], unit: float, bound: float) -> tuple[TensorType, Quantization]:
        """Returns the planned type, made coarser if `bound` steps of `unit` could overflow."""
        planned = self._plan.result_type(node.output)
        scale = max(scale_of(planned), float(np.float32(unit / largest_scale(bound))))
        quantization = Quantization((scale,), planned.zero_point)
        return replace(planned, quantization=quantization), quantization

    def _rescale(
        self, node: Node[Op], unit: float, bound: int, source: DType = DType.INT32
    ) -> Rescale:
        """Builds the rescale from sums of up to `bound` steps of `unit` to the node's result."""
        out, quantization = self._target(node, unit, bound)
        return Rescale.by([unit / quantization.scale], out, source, bound)

    def _marker(self, node: Node[Op]) -> Value:
        operand, out = node.inputs[0], self._plan.result_type
        x = self.stored(operand)
        match node.op:
            case InputScales():
                return self.add(Reinterpret(out(node.output).quantization), x)
            case OutputScales():
                port = self._plan.port_type(node.output)
                return self.add(Reinterpret(port.quantization), self.operand(operand, out(operand)))
            case Pixels():
                signed = c.binary(self, BinaryFunction.XOR, c.cast(self, x, DType.INT8), -128)
                codes = self.add(Reinterpret(Quantization((1.0,), -128)), signed)
                return self.changed(codes, out(node.output).with_shape(x.shape))
        ratios = np.asarray(node.inputs[1].data).ravel() * (
            scale_of(x.type) / scale_of(out(node.output))
        )
        bound = step_bound(x.type)
        scales = np.minimum(ratios, largest_scale(bound)).tolist()
        return self.add(Rescale.by(scales, out(node.output), x.dtype, bound), x)

    def _carry(self, node: Node[Op]) -> Value:
        values = carried(node)
        out = self.stored(values[0]).type
        if len(values) > 1 or out.quantization is None or isinstance(node.op, Floor | FakeQuantize):
            out = self._plan.result_type(node.output)
        inputs = [self.operand(v, out if v in values else v.type) for v in node.inputs]
        match node.op:
            case Clamp(low, high):
                return self._clamp(inputs[0], low, high)
            case Floor(low):
                return self._clamp(inputs[0], low, None)
            case FakeQuantize():
                return node.op.limited(self, inputs[0])
            case Pad(padding, value):
                code = out.with_shape(()).encode(np.array(value)).item()
                return self.add(Pad(padding, code), *inputs)
            case Binary():
                plain = [self.add(Reinterpret(), value) for value in inputs]
                return self.add(Reinterpret(out.quantization), self.add(node.op, *plain))
        return self.add(node.op, *inputs)

    def _clamp(self, x: Value, low: float | None, high: float | None) -> Value:
        bounds = [-math.inf if low is None else low, math.inf if high is None else high]
        least, greatest = x.type.with_shape((2,)).encode(np.array(bounds)).tolist()
        return x if (least, greatest) == x.dtype.limits else self.add(Clamp(least, greatest), x)

    def _weighted(self, node: Node[Op], x: Value) -> Value:
        bias = node.inputs[2].data
        assert bias is not None
        planned, step = self._plan.result_type(node.output), scale_of(x.type)
        # A nearly dead channel gets a coarser scale, so its bias fits and its rescale is cheap.
        least = np.abs(bias.astype(np.float64)) / (LARGEST_BIAS[x.dtype] * step)
        finest = LEAST_CHEAP_SCALE * (1.001 if planned.dtype is x.dtype is DType.INT8 else 2.0**-16)
        weight = self._plan.weight(node, np.maximum(least, finest * scale_of(planned) / step))
        sums = sum_type(x.type, weight.codes.type, bias.shape)
        assert sums.quantization is not None and weight.codes.data is not None
        units = np.array(sums.quantization.scales)
        offsets = np.rint((bias + weight.correction) / units).astype(np.int64)
        bounds = np.abs(sum_bounds(weight.codes.data, offsets, *step_limits(x.type))).max(0)
        worst = np.argmax(units * np.maximum(bounds, 2**16))
        out, quantization = self._target(node, units[worst], bounds[worst])
        total = self.add(node.op, x, weight.codes, constant(offsets, sums.dtype, sums.quantization))
        scales = (units / quantization.scale).tolist()
        return self.add(Rescale.by(scales, out, sums.dtype, int(bounds.max())), total)

    def _matmul(self, node: Node[Op], x: Value, y: Value) -> Value:
        total = self.add(MatMul(), x, y)
        bound = x.shape[-1] * step_bound(x.type) * step_bound(y.type)
        return self.add(self._rescale(node, scale_of(total.type), bound, total.dtype), total)

    def _multiply(self, node: Node[Op], x: Value, y: Value) -> Value:
        unit, bound = scale_of(x.type) * scale_of(y.type), step_bound(x.type) * step_bound(y.type)
        return self.add(QuantizedMultiply(self._rescale(node, unit, bound)), x, y)

    def _add(self, node: Node[Op], x: Value, y: Value, sign: int) -> Value:
        first, second = scale_of(x.type), scale_of(y.type)
        bound = max(step_bound(x.type), step_bound(y.type))
        out, quantization = self._target(node, max(first, second), bound)
        ratios = first / quantization.scale, sign * second / quantization.scale
        return self.add(add_from_scales(*ratios, x.type, y.type, out), x, y)

    def _curve(self, node: Node[Op], curve: Curve, x: Value) -> Value:
        if gain := curves.gain(curve):
            scale = float(np.float32(scale_of(x.type) * gain))
            return self.add(Reinterpret(Quantization((scale,), x.type.zero_point)), x)
        steps = curves.shift(curve) / scale_of(x.type)
        if x.dtype is DType.INT8 and steps % 1 == 0 and -128 <= x.type.zero_point - steps <= 127:
            moved = Quantization((scale_of(x.type),), x.type.zero_point - int(steps))
            return self.add(Reinterpret(moved), x)
        return tabulated(self, curve, x, self._plan.result_type(node.output))

    def _sum(self, node: Node[Op], op: Reduce, x: Value) -> Value:
        count = math.prod(x.shape[axis] for axis in op.axes)
        bound = step_bound(x.type)
        if count * bound >= 2**31:
            # So many 16-bit codes give up low bits to fit int32. Their errors average out.
            divisor = count * bound // 2**30 | 1
            coarser = Quantization((scale_of(x.type) * divisor,))
            x = self.changed(x, replace(x.type, quantization=coarser))
            bound = bound // divisor + 1
        unit = scale_of(x.type) / (count if op.reduction is Reduction.MEAN else 1)
        return self.add(QuantizedSum(op.axes, self._rescale(node, unit, count * bound)), x)

    def _average_pool(self, node: Node[Op], op: AveragePool, x: Value) -> Value:
        divisors = op.divisors(x.type)
        bound = math.prod(op.window.size) * step_bound(x.type)
        common = math.lcm(*np.unique(divisors).tolist())
        common = min(common, max(CHEAP_BOUND // bound, 1) * int(np.abs(divisors).min()))
        factors = np.rint(common / divisors).astype(np.int32)
        rescale = self._rescale(node, scale_of(x.type) / common, bound * int(np.abs(factors).max()))
        varying = [] if (factors == 1).all() else [constant(factors)]
        return self.add(QuantizedAveragePool(op.window, rescale), x, *varying)

    def _norm(self, node: Node[Op], x: Value, epsilon: float) -> Value:
        weight, *bias = (np.asarray(value.data, np.float64) for value in node.inputs[1:])
        parameters = [weight * standard_scale(x.shape[-1]), *bias]
        largest = max([np.abs(parameters[0]).max() * 2 * ONE, *(np.abs(b).max() for b in bias)])
        unit = float(largest) / NORM_PARAMETER_BOUND or 1.0
        kind = QuantizedLayerNorm if bias else QuantizedRmsNorm
        op = kind(epsilon, self._rescale(node, unit, 3 * NORM_PARAMETER_BOUND))
        return self.add(op, x, *(constant(np.rint(p / unit), DType.INT32) for p in parameters))
