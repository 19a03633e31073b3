"""Imports activations and the other functions of one number.

On codes, the quantizer turns each of these into one table, however many nodes it is built from.
"""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinsmith.frontends.codes import rounded
from tinsmith.frontends.layers import functions
from tinsmith.frontends.layers.reduction import vector_norm
from tinsmith.frontends.tflite.rule import OperatorCall, clamped, imports, in_16_bits, magnitude
from tinsmith.frontends.tflite.tensors import as_value
from tinsmith.ir import Builder, DType, Quantization, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Clamp, UnaryFunction
from tinsmith.ops.normalization import RmsNorm, Softmax

_FUNCTIONS = {
    "ABS": UnaryFunction.ABS,
    "CEIL": UnaryFunction.CEIL,
    "COS": UnaryFunction.COS,
    "EXP": UnaryFunction.EXP,
    "FLOOR": UnaryFunction.FLOOR,
    "HARD_SWISH": UnaryFunction.HARDSWISH,
    "LOG": UnaryFunction.LOG,
    "LOGICAL_NOT": UnaryFunction.NOT,
    "LOGISTIC": UnaryFunction.SIGMOID,
    "NEG": UnaryFunction.NEG,
    "ROUND": UnaryFunction.ROUND,
    "RSQRT": UnaryFunction.RSQRT,
    "SIGN": UnaryFunction.SIGN,
    "SIN": UnaryFunction.SIN,
    "SQRT": UnaryFunction.SQRT,
    "TANH": UnaryFunction.TANH,
}
_BOUNDS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_LEAST_NORM = 1e-6


@imports(*_FUNCTIONS)
def _function(b: Builder, op: OperatorCall, x: Value) -> Value:
    return c.unary(b, _FUNCTIONS[op.name], x)


@imports(*_BOUNDS)
def _relu(b: Builder, op: OperatorCall, x: Value) -> Value:
    return clamped(b, x, *_BOUNDS[op.name])


@imports("SQUARE")
def _square(b: Builder, op: OperatorCall, x: Value) -> Value:
    return c.mul(b, x, x)


@imports("ELU")
def _elu(b: Builder, op: OperatorCall, x: Value) -> Value:
    return functions.elu(b, x)


@imports("GELU")
def _gelu(b: Builder, op: OperatorCall, x: Value) -> Value:
    is_approximate = op.options(schema.GeluOptionsT).approximate
    return c.unary(b, UnaryFunction.GELU_TANH if is_approximate else UnaryFunction.GELU, x)


@imports("LEAKY_RELU")
def _leaky_relu(b: Builder, op: OperatorCall, x: Value) -> Value:
    """On 16-bit codes it takes the larger of two rescales, since a table would blur its corners."""
    alpha = op.options(schema.LeakyReluOptionsT).alpha
    if op.output.dtype is not DType.INT16 or not 0 < alpha < 1:
        return functions.leaky_relu(b, x, alpha)
    sides = (as_value(b, op.output, side) for side in (x, c.mul(b, x, alpha)))
    return c.binary(b, BinaryFunction.MAX, *sides)


@imports("PRELU")
def _prelu(b: Builder, op: OperatorCall, x: Value, slopes: Value) -> Value:
    """On codes it is a sum of the two sides, since a choice by sign has no integer form."""
    if not op.output.holds_codes:
        return functions.leaky_relu(b, x, slopes)
    negative = c.mul(b, clamped(b, x, None, 0), slopes)
    return c.add(b, clamped(b, x, 0, None), in_16_bits(b, negative, magnitude(op.output)))


@imports("SOFTMAX")
def _softmax(b: Builder, op: OperatorCall, x: Value) -> Value:
    beta, tensor = op.options(schema.SoftmaxOptionsT).beta, op.input(0)
    x = functions.times(b, x, beta)
    if tensor.holds_codes and beta > 0:
        scale = float(np.float32(tensor.quantization.scale * beta))
        x = rounded(b, x, tensor.dtype, Quantization((scale,), tensor.quantization.zero_point))
    return b.add(Softmax(x.rank - 1), x)


@imports("LOG_SOFTMAX")
def _log_softmax(b: Builder, op: OperatorCall, x: Value) -> Value:
    return b.add(Softmax(x.rank - 1, log=True), x)


@imports("L2_NORMALIZATION")
def _l2_normalization(b: Builder, op: OperatorCall, x: Value) -> Value:
    """On codes it is an RMS norm, which has an integer form. No norm of codes is nearly zero."""
    if not op.output.holds_codes:
        return c.div(b, x, b.add(Clamp(_LEAST_NORM), vector_norm(b, x, 2, [x.rank - 1])))
    length = x.shape[-1]
    weight = constant(np.full(length, 1 / math.sqrt(length)), x.dtype)
    return b.add(RmsNorm(_LEAST_NORM**2 / length), x, weight)
