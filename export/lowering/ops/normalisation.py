"""Normalisation"""

import math
from collections.abc import Sequence

import numpy as np

from export.lowering.arithmetic import add, div, maximum, mul, reduce, sub, unary
from export.lowering.functions import raised
from export.lowering.ops.linear import times_matrix
from export.lowering.registry import fixed, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array


def _per_channel(parameter: Value | Array, x: Value) -> Value | Array:
    return parameter.reshape([parameter.size] + [1] * (x.ndim - 2))


def _affine(x: Value, scale: Value | Array, shift: Value | Array | None) -> Value:
    if isinstance(scale, Value) or (scale != 1).any():
        x = mul(x, scale)
    return add(x, shift) if shift is not None and (isinstance(shift, Value) or shift.any()) else x


def _inverse_rms(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return unary("RSQRT", add(reduce("MEAN", mul(x, x), axes), epsilon))


def _standardised(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centred = sub(x, reduce("MEAN", x, axes))
    return mul(centred, _inverse_rms(centred, axes, epsilon))


@lowers("BatchNormalization", limits="without updating the statistics")
def batch_norm(
    g: Builder,
    x: Value,
    scale: Array,
    shift: Array,
    mean: Value | Array,
    variance: Value | Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Value:
    if training_mode or g.output_count > 1:
        standardised = _standardised(x, [0, *range(2, x.ndim)], epsilon)
        return _affine(standardised, _per_channel(scale, x), _per_channel(shift, x))
    if isinstance(variance, Value):  # As the dynamo exporter writes the same.
        inverse = unary("RSQRT", add(variance, epsilon))
        standardised = mul(sub(x, _per_channel(mean, x)), _per_channel(inverse, x))
        return _affine(standardised, _per_channel(scale, x), _per_channel(shift, x))
    scale, shift, mean, variance = (
        fixed(each, "statistics").astype(np.float64) for each in (scale, shift, mean, variance)
    )
    factor = scale / np.sqrt(variance + epsilon)
    return _affine(x, _per_channel(factor, x), _per_channel(shift - mean * factor, x))


@lowers("InstanceNormalization")
def instance_norm(
    g: Builder, x: Value, scale: Value | Array, shift: Value | Array, *, epsilon: float = 1e-5
) -> Value:
    return _affine(
        _standardised(x, range(2, x.ndim), epsilon), _per_channel(scale, x), _per_channel(shift, x)
    )


@lowers("GroupNormalization")
def group_norm(
    g: Builder,
    x: Value,
    scale: Array,
    shift: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    batch, channels = x.shape[:2]
    grouped = x.reshape([batch, num_groups, channels // num_groups, math.prod(x.shape[2:])])
    # Before opset 21 there is one scale per group.
    scale, shift = (np.repeat(fixed(each, "scale"), channels // each.size) for each in (scale, shift))
    return _affine(
        _standardised(grouped, [2, 3], epsilon).reshape(x.shape),
        _per_channel(scale, x),
        _per_channel(shift, x),
    )


@lowers("LayerNormalization")
def layer_norm(
    g: Builder,
    x: Value,
    scale: Value | Array,
    shift: Value | Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes = range(x.axis(axis), x.ndim)
    mean = reduce("MEAN", x, axes)
    inverse = _inverse_rms(centred := sub(x, mean), axes, epsilon)
    return [_affine(mul(centred, inverse), scale, shift), mean, inverse]


@lowers("RMSNormalization")
def rms_norm(
    g: Builder, x: Value, scale: Value | Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return _affine(mul(x, _inverse_rms(x, range(x.axis(axis), x.ndim), epsilon)), scale, None)


@lowers("LpNormalization")
def lp_norm(g: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = raised(reduce("SUM", raised(unary("ABS", x), p), [axis]), 1 / p)
    return div(x, maximum(norm, 1e-30))


@lowers("LRN")
def local_response_norm(
    g: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    offset = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    neighbours = (offset >= -((size - 1) // 2)) & (offset <= size // 2)
    return mul(x, raised(add(times_matrix(mul(x, x), 1, neighbours * (alpha / size)), bias), -beta))


@lowers("Dropout", limits="inference mode, without the mask")
def dropout(
    g: Builder, x: Value, ratio: Array | None = None, training_mode: Array | None = None, *, seed: int = 0
) -> Value:
    if (
        training_mode is not None
        and fixed(training_mode, "mode")
        and (ratio is None or fixed(ratio, "ratio"))
    ):
        raise UnsupportedError(
            "training mode, which is random",
            "Make the layer follow model.eval(). Pass training=self.training to F.dropout.",
        )
    return x
