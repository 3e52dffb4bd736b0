"""The fake quantisation of a `prepare_qat` or PT2E network becomes QuantizeLinear and DequantizeLinear."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from export.capture.rewrites.table import REWRITES, methods_replaced, replaces, sizes_of

_BYTES = {torch.int8: (-128, 127), torch.uint8: (0, 255)}
REWRITES["stored_number"] = float  # An exporter whose tensors hold no data has its own way to read one.
REWRITES["rounded_to_bytes"] = torch.fake_quantize_per_tensor_affine


@replaces("fused_moving_avg_obs_fake_quant")
def observed_rounding(
    x: Tensor,
    _observes: Tensor,
    rounds: Tensor,
    _least: Tensor,
    _most: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    _averaging: float,
    low: int,
    high: int,
    axis: int,
    per_channel: bool = False,
    _symmetric: bool = False,
) -> Tensor:
    if not REWRITES["stored_number"](rounds):
        return x
    if per_channel:
        return per_channel_rounding(x, scale, zero_point, axis, low, high)
    return rounding(x, scale, zero_point, low, high)


@replaces("fake_quantize_per_tensor_affine")
def rounding(input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int) -> Tensor:
    number, widest = REWRITES["stored_number"], _whole_range(quant_min, quant_max)
    scale, zero_point = number(scale), int(number(zero_point))
    if (quant_min, quant_max) != widest:
        input = input.clamp((quant_min - zero_point) * scale, (quant_max - zero_point) * scale)
    return REWRITES["rounded_to_bytes"](input, scale, zero_point, *widest)


@replaces("fake_quantize_per_channel_affine")
def per_channel_rounding(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    widest = _whole_range(quant_min, quant_max)
    if (quant_min, quant_max) != widest:
        shape = [size if index == axis else 1 for index, size in enumerate(sizes_of(input))]
        low, high = (((limit - zero_point) * scale).reshape(shape) for limit in (quant_min, quant_max))
        input = torch.minimum(torch.maximum(input, low), high)
    return torch.fake_quantize_per_channel_affine(input, scale, zero_point, axis, *widest)


@replaces("quantize_per_tensor", "quantize_per_channel")
def converted_rounding(x: Tensor, scale: Any, zero_point: Any, *rest: Any, **options: Any) -> Tensor | None:
    """PT2E's ops take limits, unlike their namesakes. The result stays real, for the op after it."""
    if len(rest) < 3:
        return None
    if len(rest) == 4:
        return per_channel_rounding(x, scale.float(), zero_point.int(), *rest[:3])
    # A scale that is a tensor was found at run time. The file's layer will round its input itself.
    return x if isinstance(scale, Tensor) else rounding(x, scale, zero_point, *rest[:2])


@replaces("choose_qparams", "choose_qparams_symmetric")
def unused_scale(*arguments: Any) -> tuple[Tensor, Tensor]:
    return torch.ones(1), torch.zeros(1)


@replaces("dequantize_per_tensor")
def real_values(x: Tensor, scale: Any, zero_point: Any, *limits: Any, **options: Any) -> Tensor:
    """Weights are rounded again, which changes no value, so that the graph shows their scale."""
    if x.is_floating_point():
        return x
    real = (x.float() - zero_point) * scale
    return rounding(real, scale, zero_point, *_BYTES[x.dtype]) if x.dtype in _BYTES else real


@replaces("dequantize_per_channel")
def real_channels(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int, *limits: Any, **options: Any
) -> Tensor:
    if x.is_floating_point():
        return x
    shape = [-1 if index == axis else 1 for index in range(x.ndim)]
    zeros = torch.zeros_like(scale) if zero_point is None else zero_point
    real = (x.float() - zeros.float().reshape(shape)) * scale.float().reshape(shape)
    return (
        per_channel_rounding(real, scale.float(), zeros.int(), axis, *_BYTES[x.dtype])
        if x.dtype in _BYTES
        else real
    )


def _whole_range(low: int, high: int) -> tuple[int, int]:
    """ONNX rounds to all of a byte, so a narrower range is clamped first."""
    if low < -128 or high > (127 if low < 0 else 255):
        raise ValueError(f"fake quantisation from {low} to {high} does not fit 8 bits")
    return (-128, 127) if low < 0 else (0, 255)


def batch_norms_folded(network: nn.Module) -> AbstractContextManager[None]:
    """A fused conv scales its weights by its batch norm, rounds, and undoes that. In eval it is one conv."""
    fused = [
        x
        for x in network.modules()
        if type(x).__name__.startswith("ConvBn") and hasattr(x, "weight_fake_quant")
    ]
    return methods_replaced("_forward", {x: partial(_folded, x, *_factor_and_bias(x)) for x in fused})


def _factor_and_bias(conv: Any) -> tuple[Tensor, Tensor]:
    norm = conv.bn
    factor = norm.weight / torch.sqrt(norm.running_var + norm.eps)
    bias = ((0 if conv.bias is None else conv.bias) - norm.running_mean) * factor + norm.bias
    return factor.reshape(-1, *[1] * (conv.weight.ndim - 1)), bias


def _folded(conv: Any, factor: Tensor, bias: Tensor, x: Tensor) -> Tensor:
    """The product is traced. Of a constant, the tracer would keep the rounded values and lose the scale."""
    return conv._conv_forward(x, conv.weight_fake_quant(conv.weight * factor), bias)
