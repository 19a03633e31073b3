"""Imports activations with parameters, softmax and dropout."""

import math

import numpy as np

from tinsmith.frontends.layers import functions
from tinsmith.frontends.layers.indexing import one_hot
from tinsmith.frontends.layers.movement import full
from tinsmith.frontends.onnx.rule import NodeSite, axis_of, in_float32, onnx
from tinsmith.ir import DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.normalization import Softmax
from tinsmith.ops.reduction import ArgReduce


@onnx("Relu")
def relu(b: NodeSite, x: Value) -> Value:
    return b.add(Clamp(0.0 if x.dtype.is_float else 0), x)


@onnx("LeakyRelu")
@in_float32
def leaky_relu(b: NodeSite, x: Value, *, alpha: float = 0.01) -> Value:
    return functions.leaky_relu(b, x, alpha)


@onnx("PRelu")
def prelu(b: NodeSite, x: Value, slope: Value) -> Value:
    return functions.leaky_relu(b, x, slope)


@onnx("Elu")
@in_float32
def elu(b: NodeSite, x: Value, *, alpha: float = 1) -> Value:
    return functions.elu(b, x, alpha)


@onnx("Selu")
@in_float32
def selu(b: NodeSite, x: Value, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return functions.elu(b, x, alpha, gamma)


@onnx("Celu")
@in_float32
def celu(b: NodeSite, x: Value, *, alpha: float = 1) -> Value:
    return functions.elu(b, x, alpha, input_scale=1 / alpha)


@onnx("Softplus")
@in_float32
def softplus(b: NodeSite, x: Value) -> Value:
    # Above the threshold, the result rounds to x itself.
    return functions.softplus(b, x, threshold=40 if x.dtype is DType.FLOAT64 else 20)


@onnx("HardSigmoid")
@in_float32
def hard_sigmoid(b: NodeSite, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
        return c.unary(b, UnaryFunction.HARDSIGMOID, x)
    return b.add(Clamp(0.0, 1.0), c.add(b, c.mul(b, x, alpha), beta))


@onnx("Gelu")
def gelu(b: NodeSite, x: Value, *, approximate: str = "none") -> Value:
    function = {"none": UnaryFunction.GELU, "tanh": UnaryFunction.GELU_TANH}[approximate]
    return c.unary(b, function, x)


@onnx("Softmax LogSoftmax Hardmax")
def softmax(b: NodeSite, x: Value, *, axis: int | None = None) -> Value:
    """Imports these three. Before opset 13 they work on all the axes from `axis` on, as one."""
    shape = x.shape
    axis = axis_of((1 if b.opset < 13 else -1) if axis is None else axis, x.rank)
    if not x.type.size:
        return x
    if b.opset < 13 and math.prod(shape[axis:]) != shape[axis]:
        x = c.reshape(b, x, (*shape[:axis], math.prod(shape[axis:])))
    if b.operator != "Hardmax":
        return c.reshape(b, b.add(Softmax(axis, log=b.operator == "LogSoftmax"), x), shape)
    best = c.reshape(b, b.add(ArgReduce(axis), x), replace_extent(x.shape, axis))
    on, off = constant(1, x.dtype), constant(0, x.dtype)
    return c.reshape(b, one_hot(b, best, x.shape[axis], axis, on, off), shape)


@onnx("Dropout")
def dropout(
    b: NodeSite,
    x: Value,
    ratio: Value | float | None = None,
    training_mode: Value | None = None,
    *,
    seed: int = 0,
) -> list[Value]:
    if training_mode is not None and b.steering(training_mode).any():
        share = b.steering(ratio) if isinstance(ratio, Value) else np.array(0.5)
        require(share.size == 1, "the ratio is not one number")
        if share.any():
            raise b.refusal("in training mode", "Export the model for inference.")
    return [x, full(b, x.shape, 1, DType.BOOL if b.opset >= 10 else x.dtype)]
