"""Imports dropout, and activations with parameters. Those without are in `arithmetic`."""

from tinsmith.frontends.layers import functions
from tinsmith.frontends.torch.refusals import training_mode
from tinsmith.frontends.torch.rule import Site, aten
from tinsmith.frontends.torch.rules.arithmetic import clamp
from tinsmith.ir import Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import UnaryFunction


@aten("relu")
def relu(b: Site, x: Value) -> Value:
    return clamp(b, x, 0, None)


@aten("relu6")
def relu6(b: Site, x: Value) -> Value:
    return clamp(b, x, 0, 6)


@aten("gelu")
def gelu(b: Site, x: Value, *, approximate: str = "none") -> Value:
    return c.unary(b, UnaryFunction.GELU_TANH if approximate == "tanh" else UnaryFunction.GELU, x)


@aten("leaky_relu")
def leaky_relu(b: Site, x: Value, slope: float) -> Value:
    return functions.leaky_relu(b, b.wide(x), slope)


@aten("prelu")
def prelu(b: Site, x: Value, slopes: Value) -> Value:
    slopes = c.reshape(b, slopes, (slopes.type.size, *(1,) * (x.rank - 2)))
    return functions.leaky_relu(b, x, slopes)


@aten("elu")
def elu(b: Site, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return functions.elu(b, b.wide(x), alpha, scale, input_scale)


@aten("softplus")
def softplus(b: Site, x: Value, beta: float, threshold: float) -> Value:
    return functions.softplus(b, b.wide(x), beta, threshold)


@aten("glu")
def glu(b: Site, x: Value, dim: int) -> Value:
    axis = dim % x.rank
    half = x.shape[axis] // 2
    gate = c.unary(b, UnaryFunction.SIGMOID, c.narrow(b, x, axis, half, half))
    return c.mul(b, c.narrow(b, x, axis, 0, half), gate)


@aten("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(b: Site, x: Value, probability: float, train: bool | None) -> Value:
    if probability > 0 and train is not False:
        raise training_mode("dropout")
    return x


@aten("native_dropout")
def native_dropout(b: Site, x: Value, probability: float, train: bool | None) -> list[Value]:
    return [dropout(b, x, probability, train), b.full(x.shape, True)]
