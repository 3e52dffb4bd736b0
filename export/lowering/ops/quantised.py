"""Scales learned in training"""

from weakref import WeakKeyDictionary

import numpy as np
import onnx

from export.ir.graph import Tensor
from export.lowering.arithmetic import add, clip, div, mul, sub, unary
from export.lowering.registry import fixed, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

_LIMITS = "to int8 and uint8; for activations, a scale is kept if it is one for the whole tensor"
# What each result of QuantizeLinear was made from, with its scale, zero point and limits.
_ROUNDED: WeakKeyDictionary[Tensor, tuple[Tensor, float, int, int, int]] = WeakKeyDictionary()


@lowers("QuantizeLinear", limits=_LIMITS)
def quantize(
    g: Builder,
    x: Value,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    usual = onnx.helper.tensor_dtype_to_np_dtype(output_dtype or onnx.TensorProto.UINT8)
    zero = np.zeros((), usual) if zero_point is None else fixed(zero_point, "zero point")
    if zero.dtype.name not in ("int8", "uint8"):
        raise UnsupportedError(f"the type {zero.dtype.name}", "Quantise to 8 bits.")
    limits = np.iinfo(zero.dtype)
    step, offset = (_along(x, each, axis, block_size) for each in (scale, zero))
    whole = clip(add(unary("ROUND", div(x.typed("float32"), step)), offset), limits.min, limits.max)
    if step.size == 1:
        _ROUNDED[whole.tensor] = x.stored(whole.order), step.item(), int(zero.item()), limits.min, limits.max
    return whole.typed(zero.dtype.name)


@lowers("DequantizeLinear", limits="from integers")
def dequantize(
    g: Builder,
    x: Value,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    step, offset = (
        _along(x, each, axis, block_size) for each in (scale, 0 if zero_point is None else zero_point)
    )
    whole, least, most = _before_clamps(g, x.tensor)
    if whole in _ROUNDED and step.size == 1 and _ROUNDED[whole][1:3] == (step.item(), offset.item()):
        real, size, zero, low, high = _ROUNDED[whole]
        low, high = int(max(low, least)), int(min(high, most))
        bits = (high - low).bit_length()
        if high - low + 1 == 2**bits >= 4 and low <= zero <= high:
            bounds = {"min": (low - zero) * size, "max": (high - zero) * size, "numBits": bits}
            return g.value(g.emit("FAKE_QUANT", [real], "float32", **bounds), x.order)
    return mul(sub(x.typed("float32"), offset), step)


def _along(x: Value, amounts: Array | int, axis: int, block_size: int) -> Array:
    if block_size:
        raise UnsupportedError("blocks", "Give activations one scale.")
    array = fixed(amounts, "scale").astype(np.float32)
    return array.reshape([-1] + [1] * (x.ndim - 1 - x.axis(axis)) if array.size > 1 else [])


def _before_clamps(g: Builder, tensor: Tensor) -> tuple[Tensor, float, float]:
    """PyTorch writes a range of 7 bits as one of 8 with a Clip."""
    least, most = -np.inf, np.inf
    while tensor not in _ROUNDED and (op := g.producers.get(tensor)):
        bound = op.inputs[-1].data
        if op.code in ("MINIMUM", "MAXIMUM") and bound is not None and bound.size == 1:
            least, most = (
                (least, min(most, bound.item())) if op.code == "MINIMUM" else (max(least, bound.item()), most)
            )
        elif op.code != "CAST":
            break
        tensor = op.inputs[0]
    return tensor, least, most
