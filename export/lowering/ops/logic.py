"""Comparisons, logic and casts"""

import functools

import numpy as np
import onnx

from export.lowering.arithmetic import add, compare, elementwise, select, sub
from export.lowering.ops.elementwise import truncated, wrapped
from export.lowering.registry import fixed, lowers
from export.lowering.value import Builder, Operand, UnsupportedError, Value
from export.lowering.wide_integers import as_float
from qship.arrays import Array

_COMPARISONS = {
    "Equal": "EQUAL",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
    "Xor": "NOT_EQUAL",
}


def _register_comparison(op_type: str, code: str) -> None:
    @lowers(op_type)
    def lowering(g: Builder, a: Operand, b: Operand) -> Value:
        return compare(code, a, b)


for _name, _code in _COMPARISONS.items():
    _register_comparison(_name, _code)


@lowers("And")
def logical_and(g: Builder, a: Operand, b: Operand) -> Value:
    return elementwise("LOGICAL_AND", a, b)


@lowers("Or")
def logical_or(g: Builder, a: Operand, b: Operand) -> Value:
    return elementwise("LOGICAL_OR", a, b)


@lowers("Not")
def logical_not(g: Builder, x: Value) -> Value:
    return elementwise("LOGICAL_NOT", x)


@lowers("BitwiseAnd", limits="with a constant mask of the low 30 bits")
def bitwise_and(g: Builder, a: Value | Array, b: Value | Array) -> Value:
    """Each run of ones in the mask keeps the difference of two remainders."""
    x, mask = (a, b) if isinstance(a, Value) else (b, a)
    rest = fixed(mask, "mask").astype(np.int64)
    if rest.min() < 0:
        raise UnsupportedError("a negative mask", "Subtract the bits that it clears.")
    assert isinstance(x, Value)
    kept: list[Value] = []
    while rest.any() or not kept:
        low = np.maximum(rest & -rest, 1)
        high = (rest + low) & -(rest + low)
        run = elementwise("FLOOR_MOD", x, high)
        kept.append(sub(run, elementwise("FLOOR_MOD", x, low)) if low.max() > 1 else run)
        rest = rest & -high
    return functools.reduce(add, kept).typed(x.dtype)


@lowers("IsNaN")
def is_nan(g: Builder, x: Value) -> Value:
    return compare("NOT_EQUAL", x, x)


@lowers("IsInf")
def is_inf(g: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    # Nothing equals NaN, which stands for a side that is not to be detected.
    low, high = (-np.inf if detect_negative else np.nan), (np.inf if detect_positive else np.nan)
    return logical_or(g, compare("EQUAL", x, low), compare("EQUAL", x, high))


@lowers("Where")
def where(g: Builder, condition: Operand, a: Value | Array, b: Value | Array) -> Value:
    return select(condition, a, b).typed(str(a.dtype))


def _cast(x: Value, dtype: str) -> Value:
    if dtype == x.dtype:
        return x
    if dtype == "bool":
        return x.holding(x.stored(dtype="bool")).typed(dtype)
    if dtype in ("float32", "float64"):
        return as_float(x).typed(dtype)
    if dtype not in ("int8", "uint8", "int16", "int32", "int64"):
        raise UnsupportedError(
            f"a cast to {dtype}", "Keep the network in float32; --precision makes the file smaller."
        )
    if x.is_float:
        return truncated(x).typed(dtype)
    return x.typed(dtype) if np.can_cast(x.dtype, dtype) else wrapped(x.typed(dtype))


@lowers("Cast", limits="to bool, float32, float64, uint8 and the signed integers")
def cast(g: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(x, onnx.helper.tensor_dtype_to_np_dtype(to).name)


@lowers("CastLike", limits="as Cast")
def cast_like(
    g: Builder, x: Value | Array, like: Value | Array, *, saturate: int = 1, round_mode: str = "up"
) -> Value | Array:
    return _cast(x, str(like.dtype)) if isinstance(x, Value) else x.astype(like.dtype)
