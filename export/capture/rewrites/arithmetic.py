"""The usual ONNX translations of these elementwise functions round the wrong way, cancel or overflow."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.capture.rewrites.table import REWRITES, replaces


def _promoted(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    kind = torch.result_type(a, b)
    first, second = (x if isinstance(x, Tensor) else torch.tensor(x, dtype=kind) for x in (a, b))
    return first if first.dtype == kind else first.to(kind), second if second.dtype == kind else second.to(
        kind
    )


def as_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.float()


@replaces("remainder", "__mod__")
def remainder(input: Any, other: Any) -> Tensor:
    """The exporters take a - floor(a / b) * b, which loses the digits of a large quotient."""
    a, b = _promoted(input, other)
    if not a.is_floating_point():
        return torch.remainder(a, b)
    rest = torch.fmod(a, b)
    if isinstance(other, Tensor):
        return torch.where(rest * b.sign() < 0, rest + b, rest)
    return torch.where(rest < 0 if other > 0 else rest > 0, rest + b, rest)


@replaces("floor_divide", "__floordiv__")
def floor_divide(input: Any, other: Any) -> Tensor:
    """ONNX's Div rounds integers towards zero, and floor(a / b) can be off by one for floats."""
    a, b = _promoted(input, other)
    if a.is_floating_point():
        return ((a - remainder(a, other)) / b).round()
    towards_zero = REWRITES["integer_quotient"](a, b)
    if a.dtype == torch.uint8:
        return towards_zero
    return towards_zero - (a - towards_zero * b != torch.remainder(a, b)).to(a.dtype)


@replaces("integer_quotient")
def _integer_quotient(a: Tensor, b: Tensor) -> Tensor:
    """The exporters divide integers as floats. This is no torch call, but each exporter has its own way."""
    shape = torch.broadcast_shapes(a.shape, b.shape)
    return torch.onnx.ops.symbolic("Div", (a, b), dtype=a.dtype, shape=shape, version=18)


@replaces("div", "divide")
def divide(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor | None:
    if rounding_mode == "trunc" and not torch.result_type(input, other).is_floating_point:
        return REWRITES["integer_quotient"](*_promoted(input, other))
    return floor_divide(input, other) if rounding_mode == "floor" else None


@replaces("__rshift__", "bitwise_right_shift")
def right_shift(input: Tensor, other: Any) -> Tensor:
    return floor_divide(input, 2**other)


@replaces("__lshift__", "bitwise_left_shift")
def left_shift(input: Tensor, other: Any) -> Tensor:
    return input * 2**other


REWRITES["__rlshift__"] = lambda b, a: left_shift(a, b)
REWRITES["__rmod__"] = lambda b, a: remainder(a, b)
REWRITES["__rfloordiv__"] = lambda b, a: floor_divide(a, b)


@replaces("log1p", "special_log1p")
def log1p(input: Tensor) -> Tensor:
    """One Newton step on tanh(y / 2) = x / (x + 2) restores what 1 + x rounded away."""
    x = as_float(input)
    rough = torch.log(x + 1)
    finite = x.clamp(max=2.0**30)  # The quotient has reached 2 by then, and that of infinities is NaN.
    return (rough - 2 * torch.tanh(rough * 0.5)) + finite / (finite * 0.5 + 1)


@replaces("expm1", "special_expm1")
def expm1(input: Tensor) -> Tensor:
    x = as_float(input)
    return torch.tanh(x * 0.5) * (torch.exp(x) + 1)


@replaces("log_sigmoid")
def log_sigmoid(input: Tensor) -> Tensor:
    return -functional.softplus(-input)


@replaces("binary_cross_entropy_with_logits")
def cross_entropy(input: Tensor, target: Tensor, **options: Any) -> Tensor | None:
    reduce = {"none": None, "mean": torch.mean, "sum": torch.sum}[options.pop("reduction", "mean")]
    if any(value is not None for value in options.values()):
        return None
    losses = (1 - target) * input - log_sigmoid(input)
    return reduce(losses) if reduce else losses


@replaces("logaddexp")
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    # Two equal infinities have no difference.
    gap = torch.where(input == other, 0.0, input - other).abs()
    return torch.maximum(input, other) + functional.softplus(-gap)


@replaces("logaddexp2")
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    return logaddexp(input * math.log(2), other * math.log(2)) / math.log(2)


@replaces("atan2", "arctan2")
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The exporters are wrong on the axes."""
    y, x = as_float(input), as_float(other)
    slope = torch.atan(y / torch.where(x == 0, 1.0, x))
    turned = torch.where(_has_minus(x), slope + torch.where(_has_minus(y), -math.pi, math.pi), slope)
    return torch.where((x == 0) & (y != 0), y.sign() * (math.pi / 2), turned)


@replaces("signbit")
def _has_minus(input: Tensor) -> Tensor:
    """The reciprocal tells -0 from 0."""
    return (input < 0) | (input.reciprocal() < 0)


@replaces("copysign")
def copysign(input: Tensor, other: Any) -> Tensor:
    size, sign = _promoted(as_float(input).abs(), other)
    return torch.where(_has_minus(sign), -size, size)


@replaces("fmax")
def fmax(input: Tensor, other: Tensor) -> Tensor:
    a, b = _promoted(input, other)
    return torch.where((a >= b) | (b != b), a, b)


@replaces("fmin")
def fmin(input: Tensor, other: Tensor) -> Tensor:
    a, b = _promoted(input, other)
    return torch.where((a <= b) | (b != b), a, b)


@replaces("hypot")
def hypot(input: Tensor, other: Tensor) -> Tensor:
    scale = torch.maximum(input.abs(), other.abs()).clamp(1e-37, 1e37)
    return scale * ((input / scale).square() + (other / scale).square()).sqrt()
