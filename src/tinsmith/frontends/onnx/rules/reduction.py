"""Imports reductions, running sums and searches for the largest elements."""

from tinsmith.frontends.layers import functions
from tinsmith.frontends.layers import reduction as layers
from tinsmith.frontends.layers.movement import flip
from tinsmith.frontends.onnx.rule import Ints, NodeSite, axis_of, in_float32, onnx
from tinsmith.ir import DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.reduction import ArgReduce, Reduction, Scan, TopK


@onnx("ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin")
@onnx("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp")
@in_float32
def reduce(
    b: NodeSite,
    x: Value,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    along = sorted({axis_of(axis, x.rank) for axis in ([] if axes is None else b.ints(axes))})
    if not along and not noop_with_empty_axes:
        along = list(range(x.rank))
    result = c.cast(b, _reduced(b, b.operator.removeprefix("Reduce"), x, along), x.dtype)
    kept = [extent for axis, extent in enumerate(result.shape) if keepdims or axis not in along]
    return c.reshape(b, result, kept)


def _reduced(b: NodeSite, kind: str, x: Value, axes: list[int]) -> Value:
    if not x.dtype.is_float and kind in ("Mean", "L2", "LogSum", "LogSumExp"):
        x = c.cast(b, x, DType.FLOAT64)
    match kind:
        case "L1" | "L2":
            return layers.vector_norm(b, x, int(kind[1]), axes)
        case "SumSquare":
            return layers.reduced(b, Reduction.SUM, c.mul(b, x, x), axes)
        case "LogSum":
            return c.unary(b, UnaryFunction.LOG, layers.reduced(b, Reduction.SUM, x, axes))
        case "LogSumExp":
            peak = layers.reduced(b, Reduction.MAX, x, axes)
            peak = c.select(b, functions.is_infinite(b, peak), 0, peak)
            powers = c.unary(b, UnaryFunction.EXP, c.sub(b, x, peak))
            return c.add(b, _reduced(b, "LogSum", powers, axes), peak)
    return layers.reduced(b, Reduction(kind.lower()), x, axes)


@onnx("ArgMax ArgMin")
def arg_extreme(
    b: NodeSite, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = axis_of(axis, x.rank)
    op = ArgReduce(axis, largest=b.operator == "ArgMax")
    if select_last_index:
        index = c.sub(b, x.shape[axis] - 1, b.add(op, flip(b, x, axis)))
    else:
        index = b.add(op, x)
    return index if keepdims else c.reshape(b, index, replace_extent(x.shape, axis))


@onnx("TopK")
def top_k(
    b: NodeSite, x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    return list(b.add_multiple(TopK(b.integer(k), axis_of(axis, x.rank), bool(largest)), x))


@onnx("CumSum CumProd")
def cumulative(
    b: NodeSite, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    op = Scan(Reduction(b.operator.removeprefix("Cum").lower()), axis_of(b.integer(axis), x.rank))
    return layers.cumulative(b, op, x, bool(exclusive), bool(reverse)) if x.type.size else x


@onnx("LogCumSumExp")
@in_float32
def running_log_sum_exp(b: NodeSite, x: Value, *, axis: int = 0) -> Value:
    return layers.running_log_sum_exp(b, x, axis_of(axis, x.rank)) if x.type.size else x


@onnx("GlobalAveragePool GlobalMaxPool GlobalLpPool")
@in_float32
def global_pool(b: NodeSite, x: Value, *, p: float = 2) -> Value:
    axes = range(2, x.rank)
    if b.operator == "GlobalLpPool":
        return layers.vector_norm(b, x, p, axes)
    return layers.reduced(b, Reduction.MAX if "Max" in b.operator else Reduction.MEAN, x, axes)
