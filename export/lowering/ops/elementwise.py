"""Arithmetic"""

import functools
import math
from collections.abc import Callable

import numpy as np

from export.ir.intervals import LARGEST_INT32
from export.ir.sizes import broadcast_shapes
from export.lowering import functions
from export.lowering.arithmetic import (
    add,
    clip,
    compare,
    div,
    elementwise,
    maximum,
    minimum,
    mul,
    sub,
    unary,
)
from export.lowering.registry import lowers
from export.lowering.value import Builder, Operand, UnsupportedError, Value
from export.lowering.wide_integers import with_same_remainder
from qship.arrays import Array


def _register_unary(op_type: str, code: str) -> None:
    @lowers(op_type)
    def lowering(g: Builder, x: Value) -> Value:
        return wrapped(unary(code, x))


def _register_folding(op_type: str, combine: Callable[[Operand, Operand], Value]) -> None:
    @lowers(op_type)
    def lowering(g: Builder, *operands: Operand) -> Value:
        result = _fold(combine, operands)
        return result if combine in (maximum, minimum) else wrapped(result)


for _name in ("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Round", "Sqrt"):
    _register_unary(_name, _name.upper())
for _name, _combine in {
    "Add": add,
    "Sub": sub,
    "Mul": mul,
    "Sum": add,
    "Max": maximum,
    "Min": minimum,
}.items():
    _register_folding(_name, _combine)


def _fold(combine: Callable[[Operand, Operand], Value], operands: tuple[Operand, ...]) -> Value:
    if len(operands) > 2:  # Only ops in which order does not matter take more than two.
        operands = tuple(sorted(operands, key=lambda x: not isinstance(x, Value)))
    result = functools.reduce(combine, operands)
    assert isinstance(result, Value)
    return result


def wrapped(x: Value) -> Value:
    """Small types are computed in int32, so their overflow has to be spelled out."""
    if x.dtype in ("int8", "uint8", "int16"):
        low, count = np.iinfo(x.dtype).min, 2 ** np.iinfo(x.dtype).bits
        return (
            add(elementwise("FLOOR_MOD", sub(x, low), count), low)
            if low
            else elementwise("FLOOR_MOD", x, count)
        )
    if x.dtype in ("uint16", "uint32", "uint64"):
        raise UnsupportedError(f"arithmetic on {x.dtype}", "Cast to int32 or float first.")
    return x


def truncated(x: Value) -> Value:
    return x.holding(x.stored(dtype="int32"))


@lowers("Div")
def divide(g: Builder, a: Operand, b: Operand) -> Value:
    return div(a, b)


@lowers("Mod")
def modulo(g: Builder, a: Value, b: Value | Array, *, fmod: int = 0) -> Value:
    if not fmod:
        if a.dtype == "int64" and isinstance(b, np.ndarray) and b.size == 1:
            a = with_same_remainder(a, b.item())
        return elementwise("FLOOR_MOD", a, b)
    size = unary("ABS", b) if isinstance(b, Value) else np.abs(b)
    return functions.with_sign_of(a, elementwise("FLOOR_MOD", unary("ABS", a), size))


@lowers("Mean")
def mean(g: Builder, *operands: Operand) -> Value:
    return mul(_fold(add, operands), 1 / len(operands))


@lowers("Reciprocal")
def reciprocal(g: Builder, x: Value) -> Value:
    return div(1.0, x)


@lowers("Sign")
def sign(g: Builder, x: Value) -> Value:
    return sub(compare("GREATER", x, 0.0), compare("LESS", x, 0.0)).typed(x.dtype)


@lowers("Pow", limits="Micro needs a constant exponent or base")
def raise_to(g: Builder, x: Value | Array, exponent: Value | Array) -> Value:
    dtype = str(x.dtype)
    if isinstance(x, Value) and isinstance(exponent, np.ndarray) and exponent.size == 1:
        stays_whole = exponent.item() >= 0 and not exponent.item() % 1
        result = functions.raised(x if x.is_float or stays_whole else x.typed("float32"), exponent.item())
        result = result.reshape(broadcast_shapes(x.shape, exponent.shape))
    else:
        result = elementwise("POW", x, exponent)
    if not dtype.startswith("float") and result.is_float:
        g.whole_types[result.tensor] = dtype
        if not str(exponent.dtype).startswith("float"):  # So that 99.99999 is 100, and 1/2 is still 0.
            result = unary("ROUND", result)
        result = truncated(result)
    return wrapped(result.typed(dtype))


@lowers("Erf")
def erf(g: Builder, x: Value) -> Value:
    return functions.erf(x)


@lowers("Clip")
def clamp(g: Builder, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    if isinstance(min, Value) or isinstance(max, Value):
        x = x if min is None else maximum(x, min)
        return x if max is None else minimum(x, max)
    low, high = (
        default if bound is None else np.asarray(bound).item()
        for bound, default in ((min, -math.inf), (max, math.inf))
    )
    if not x.is_float:  # Exporters write the type's limits where there is no bound.
        low, high = -math.inf if low < -LARGEST_INT32 else low, math.inf if high >= LARGEST_INT32 else high
    return clip(x, low, high)
