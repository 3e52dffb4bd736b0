"""Activations"""

import math
from typing import Any

import numpy as np

from export.lowering import functions
from export.lowering.arithmetic import add, clip, compare, div, elementwise, minimum, mul, select, sub, unary
from export.lowering.registry import lowers
from export.lowering.value import Builder, Value
from qship.arrays import Array


@lowers("Relu")
def relu(g: Builder, x: Value) -> Value:
    return clip(x, 0, math.inf)


@lowers("Sigmoid")
def sigmoid(g: Builder, x: Value) -> Value:
    return unary("LOGISTIC", x)


@lowers("Tanh")
def tanh(g: Builder, x: Value) -> Value:
    return unary("TANH", x)


@lowers("LeakyRelu")
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return unary("LEAKY_RELU", x, alpha=alpha)


@lowers("PRelu")
def prelu(g: Builder, x: Value, slope: Value | Array) -> Value:
    if isinstance(slope, np.ndarray) and slope.size == 1:
        return unary("LEAKY_RELU", x, alpha=slope.item())
    if isinstance(slope, np.ndarray) and x.ndim == 4 and np.squeeze(slope).ndim == 1:
        return elementwise("PRELU", x, slope)
    return add(unary("RELU", x), mul(minimum(x, 0.0), slope))


@lowers("Elu")
def elu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return unary("ELU", x) if alpha == 1 else unary("LEAKY_RELU", unary("ELU", x), alpha=alpha)


@lowers("Selu")
def selu(
    g: Builder, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Value:
    return mul(elu(g, x, alpha=alpha), gamma)


@lowers("Celu")
def celu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha > 0:
        return mul(unary("ELU", mul(x, 1 / alpha)), alpha)
    return add(unary("RELU", x), minimum(mul(sub(unary("EXP", mul(x, 1 / alpha)), 1.0), alpha), 0.0))


@lowers("HardSigmoid")
def hard_sigmoid(g: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip(add(mul(x, alpha), beta), 0, 1)


@lowers("HardSwish")
def hard_swish(g: Builder, x: Value) -> Value:
    return unary("HARD_SWISH", x)


@lowers("Swish")
def swish(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return mul(x, unary("LOGISTIC", x if alpha == 1 else mul(x, alpha)))


@lowers("Softplus")
def softplus(g: Builder, x: Value) -> Value:
    return functions.softplus(x)


@lowers("Softsign")
def softsign(g: Builder, x: Value) -> Value:
    return div(x, add(unary("ABS", x), 1.0))


@lowers("Mish")
def mish(g: Builder, x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2), which stays precise where e is tiny."""
    e = unary("EXP", minimum(x, 20.0))
    n = mul(e, add(e, 2.0))
    return mul(x, div(n, add(n, 2.0)))


@lowers("Gelu")
def gelu(g: Builder, x: Value, *, approximate: str = "none") -> Value:
    return unary("GELU", x, approximate=approximate == "tanh")


@lowers("ThresholdedRelu")
def thresholded_relu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return select(compare("GREATER", x, alpha), x, 0.0)


def _softmax(g: Builder, x: Value, axis: int | None, log: bool) -> Value:
    axis = x.axis((-1 if g.opset >= 13 else 1) if axis is None else axis)
    shape = x.shape
    if g.opset < 13 and axis < x.ndim - 1:  # Then it spans all the axes from this one on.
        x = x.reshape([*shape[:axis], math.prod(shape[axis:])])
    order = x.order_ending_in(axis)
    options: dict[str, Any] = {} if log else {"beta": 1.0}
    result = g.emit("LOG_SOFTMAX" if log else "SOFTMAX", [x.stored(order)], **options)
    return x.holding(result, order).reshape(shape)


@lowers("Softmax")
def softmax(g: Builder, x: Value, *, axis: int | None = None) -> Value:
    return _softmax(g, x, axis, log=False)


@lowers("LogSoftmax")
def log_softmax(g: Builder, x: Value, *, axis: int | None = None) -> Value:
    return _softmax(g, x, axis, log=True)
