"""Trigonometry"""

import math

from export.lowering.arithmetic import add, compare, div, minimum, mul, select, sub, unary
from export.lowering.functions import angle, log1p, with_sign_of
from export.lowering.registry import lowers
from export.lowering.value import Builder, Value

_HUGE = 1e9  # Beyond this, sqrt(x^2 + 1) is x, and further on x^2 overflows.


@lowers("Sin")
def sin(g: Builder, x: Value) -> Value:
    return unary("SIN", x)


@lowers("Cos")
def cos(g: Builder, x: Value) -> Value:
    return unary("COS", x)


@lowers("Tan")
def tan(g: Builder, x: Value) -> Value:
    return div(unary("SIN", x), unary("COS", x))


@lowers("Cosh")
def cosh(g: Builder, x: Value) -> Value:
    return mul(add(unary("EXP", x), unary("EXP", unary("NEG", x))), 0.5)


@lowers("Sinh")
def sinh(g: Builder, x: Value) -> Value:
    return mul(unary("TANH", x), cosh(g, x))


@lowers("Atan")
def atan(g: Builder, x: Value) -> Value:
    return with_sign_of(x, angle(unary("ABS", x), 1.0))


def _other_side(x: Value) -> Value:
    """Gives the other leg of a right triangle whose hypotenuse is 1."""
    return unary("SQRT", mul(sub(1.0, x), add(x, 1.0)))


@lowers("Asin")
def asin(g: Builder, x: Value) -> Value:
    return with_sign_of(x, angle(unary("ABS", x), _other_side(x)))


@lowers("Acos")
def acos(g: Builder, x: Value) -> Value:
    acute = angle(_other_side(x), unary("ABS", x))
    return select(compare("LESS", x, 0.0), sub(math.pi, acute), acute)


@lowers("Asinh")
def asinh(g: Builder, x: Value) -> Value:
    size = unary("ABS", x)
    held = minimum(size, _HUGE)
    share = div(held, add(unary("SQRT", add(mul(held, held), 1.0)), 1.0))
    return with_sign_of(x, log1p(mul(size, add(share, 1.0))))


@lowers("Acosh")
def acosh(g: Builder, x: Value) -> Value:
    excess = sub(x, 1.0)
    return log1p(add(excess, mul(unary("SQRT", excess), unary("SQRT", add(x, 1.0)))))


@lowers("Atanh")
def atanh(g: Builder, x: Value) -> Value:
    return mul(sub(log1p(x), log1p(unary("NEG", x))), 0.5)
