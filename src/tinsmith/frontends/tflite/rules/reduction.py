"""Imports reductions, running sums and searches for the largest elements."""

from ai_edge_litert import schema_py_generated as schema

from tinsmith.frontends.layers.reduction import cumulative, reduced
from tinsmith.frontends.tflite.rule import OperatorCall, imports
from tinsmith.ir import Builder, DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.reduction import ArgReduce, Reduction, Scan, TopK

_REDUCTIONS = {
    "MEAN": Reduction.MEAN,
    "REDUCE_ALL": Reduction.MIN,
    "REDUCE_ANY": Reduction.MAX,
    "REDUCE_MAX": Reduction.MAX,
    "REDUCE_MIN": Reduction.MIN,
    "REDUCE_PROD": Reduction.PROD,
    "SUM": Reduction.SUM,
}


@imports(*_REDUCTIONS)
def _reduce(b: Builder, op: OperatorCall, x: Value, axis: Value) -> Value:
    axes = sorted(set(op.axes(axis, x.rank))) if x.rank else []
    if op.name == "MEAN" and x.dtype.is_integer:
        total = reduced(b, Reduction.SUM, c.cast(b, x, DType.INT64), axes)
        result = c.cast(b, c.div(b, total, x.type.size // total.type.size), x.dtype)
    else:
        result = reduced(b, _REDUCTIONS[op.name], x, axes)
    if op.options(schema.ReducerOptionsT).keepDims:
        return result
    return c.reshape(b, result, [n for place, n in enumerate(x.shape) if place not in axes])


@imports("CUMSUM")
def _cumsum(b: Builder, op: OperatorCall, x: Value, axis: Value) -> Value:
    options, (along,) = op.options(schema.CumsumOptionsT), op.axes(axis, x.rank)
    return cumulative(b, Scan(Reduction.SUM, along), x, options.exclusive, options.reverse)


@imports("ARG_MAX", "ARG_MIN")
def _arg_extreme(b: Builder, op: OperatorCall, x: Value, axis: Value) -> Value:
    (along,) = op.axes(axis, x.rank)
    indices = b.add(ArgReduce(along, op.name == "ARG_MAX", op.output.dtype), x)
    return c.reshape(b, indices, replace_extent(x.shape, along))


@imports("TOPK_V2", copies_codes=True)
def _top_k(b: Builder, op: OperatorCall, x: Value, count: Value) -> tuple[Value, Value]:
    (k,) = op.integers(count, "count")
    values, indices = b.add_multiple(TopK(k, x.rank - 1, True, DType.INT32), x)
    return values, c.cast(b, indices, op.operator.outputs[1].dtype)
