"""Arithmetic"""

import functools
import math
from collections.abc import Callable

import numpy as np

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


def _register_unary(op_type: str, code: str) -> None:
    @lowers(op_type)
    def lowering(g: Builder, x: Value) -> Value:
        return wrapped(unary(code, x))


def _register_folding(op_type: str, combine: Callable[[Operand, Operand], Value]) -> None:
    @lowers(op_type)
    def lowering(g: Builder, *operands: Operand) -> Value:
        result = _fold(combine, operands)
        return result if combine in (maximum, minimum) else wrapped(result)


for _name in ("Abs", "Ceil", "Cos", "Exp", "Floor", "Log", "Neg", "Round", "Sin", "Sqrt"):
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
    """Integers are computed as floats, so the overflow of small types has to be spelled out."""
    if x.dtype in ("int8", "uint8"):
        low = float(np.iinfo(x.dtype).min)
        return add(elementwise("FLOOR_MOD", sub(x, low), 256.0), low)
    if x.dtype in ("int16", "uint16", "uint32", "uint64"):
        raise UnsupportedError(f"arithmetic on {x.dtype}", "Cast to int32 or float first.")
    return x


def truncated(x: Value) -> Value:
    return x.holding(x.stored(dtype="int32"))


@lowers("Div")
def divide(g: Builder, a: Operand, b: Operand) -> Value:
    quotient = div(a, b)
    return quotient if quotient.dtype.startswith("float") else truncated(quotient)


@lowers("Mod")
def modulo(g: Builder, a: Value, b: Value, *, fmod: int = 0) -> Value:
    if fmod:
        return mul(sign(g, a), elementwise("FLOOR_MOD", unary("ABS", a), unary("ABS", b)))
    return elementwise("FLOOR_MOD", a, b)


@lowers("Mean")
def mean(g: Builder, *operands: Operand) -> Value:
    return mul(_fold(add, operands), 1 / len(operands))


@lowers("Reciprocal")
def reciprocal(g: Builder, x: Value) -> Value:
    return div(1.0, x)


@lowers("Tan")
def tan(g: Builder, x: Value) -> Value:
    return div(unary("SIN", x), unary("COS", x))


@lowers("Cosh")
def cosh(g: Builder, x: Value) -> Value:
    return mul(add(unary("EXP", x), unary("EXP", unary("NEG", x))), 0.5)


@lowers("Sinh")
def sinh(g: Builder, x: Value) -> Value:
    return mul(unary("TANH", x), cosh(g, x))


@lowers("Sign")
def sign(g: Builder, x: Value) -> Value:
    return sub(compare("GREATER", x, 0.0), compare("LESS", x, 0.0)).typed(x.dtype)


@lowers("Pow", limits="Micro needs a constant exponent or base")
def raise_to(g: Builder, x: Operand, exponent: Operand) -> Value:
    if (
        isinstance(x, Value)
        and isinstance(exponent, np.ndarray)
        and exponent.size == 1
        and exponent.ndim <= x.ndim
    ):
        result = functions.raised(x, exponent.item())
    elif isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.size == 1 and x.item() > 0:
        result = unary("EXP", mul(exponent, np.full(x.shape, math.log(x.item()))))
    else:
        result = elementwise("POW", x, exponent)
    result = result.typed(x.dtype if isinstance(x, Value) else np.asarray(x).dtype.name)
    return result if result.dtype.startswith("float") else truncated(result)


@lowers("Erf")
def erf(g: Builder, x: Value) -> Value:
    return functions.erf(x)


@lowers("Clip")
def clamp(g: Builder, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    if isinstance(min, Value) or isinstance(max, Value):
        x = x if min is None else maximum(x, min)
        return x if max is None else minimum(x, max)
    # Exporters write the type's limits where there is no bound.
    low, high = (
        default if bound is None else np.asarray(bound).item()
        for bound, default in ((min, -math.inf), (max, math.inf))
    )
    return clip(x, -math.inf if low < -1e18 else float(low), math.inf if high > 1e18 else float(high))
