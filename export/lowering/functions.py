"""Functions of one value, built from the graph's simpler ops so that they stay precise at every magnitude."""

import math
from collections.abc import Sequence

from export.lowering.arithmetic import (
    add,
    compare,
    div,
    elementwise,
    maximum,
    minimum,
    mul,
    select,
    sub,
    unary,
)
from export.lowering.value import Value

# Least-squares fits, highest power first. erf(x) = tanh(x P(x^2)) to within 6e-8 on [-4, 4].
_ERF = (
    1.58963842e-07,
    -5.98574809e-06,
    8.97129065e-05,
    -6.25720342e-04,
    -1.8438289e-04,
    0.102765481,
    1.12837971,
)
# atan(x) = x P(x^2) to a relative 2e-8 on [-1, 1].
_ATAN = (
    0.00278126893,
    -0.0157920491,
    0.0422380462,
    -0.0746551383,
    0.1062252,
    -0.141988817,
    0.199920117,
    -0.333330436,
    1.0,
)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = mul(x, coefficients[0])
    for coefficient in coefficients[1:-1]:
        total = mul(add(total, coefficient), x)
    return add(total, coefficients[-1])


def cubic_pieces(a: float) -> tuple[list[float], list[float]]:
    """Gives the cubic resampling kernel's polynomials, for a distance up to 1 and for one from 1 to 2."""
    return [a + 2, -a - 3, 0, 1], [a, -5 * a, 8 * a, -4 * a]


def erf(x: Value) -> Value:
    return unary("TANH", mul(polynomial(minimum(mul(x, x), 16.0), _ERF), x))


def gelu(x: Value, approximate: bool) -> Value:
    """(1 + tanh(y)) / 2 is logistic(2 y), which does not cancel for negative y."""
    if approximate:
        factors = [each * math.sqrt(8 / math.pi) for each in (0.044715, 1)]
    else:
        factors = [each * math.sqrt(2) / 2**power for power, each in enumerate(_ERF[::-1])][::-1]
    slope = polynomial(minimum(mul(x, x), 32.0), factors)
    return mul(x, unary("LOGISTIC", mul(slope, x)))


def log1p(x: Value, is_finite: bool = False) -> Value:
    """Near 0, LOG is precise only to 1e-7. A Newton step on tanh(y / 2) = x / (x + 2) mends that."""
    rough, held = unary("LOG", add(x, 1.0)), x if is_finite else minimum(x, 1e30)
    return add(rough, mul(sub(div(held, add(held, 2.0)), unary("TANH", mul(rough, 0.5))), 2.0))


def softplus(x: Value) -> Value:
    return add(unary("RELU", x), log1p(unary("EXP", unary("NEG", unary("ABS", x))), is_finite=True))


def with_sign_of(x: Value, magnitude: Value) -> Value:
    return select(compare("LESS", x, 0.0), unary("NEG", magnitude), magnitude)


def angle(rise: Value, run: Value | float) -> Value:
    """Computes atan(rise / run), where neither is negative and not both are 0."""
    ratio = div(minimum(rise, run), maximum(rise, run))
    small = mul(polynomial(mul(ratio, ratio), _ATAN), ratio)
    return select(compare("GREATER", rise, run), sub(math.pi / 2, small), small)


def power(x: Value, exponent: float) -> Value:
    """It uses no POW. Whole and half powers are exact where the result is a small whole number."""
    if exponent == 1:
        return x
    if exponent == 0:
        return add(unary("ZEROS_LIKE", x), 1.0)
    if exponent % 0.5:
        return unary("EXP", mul(unary("LOG", x), exponent))
    if exponent < 0:
        return div(1.0, power(x, -exponent))  # Not RSQRT, which XNNPACK makes NaN at 0.
    if exponent % 1:
        return mul(power(x, exponent // 1), unary("SQRT", x)) if exponent > 1 else unary("SQRT", x)
    half = power(x, exponent // 2)
    return mul(mul(half, half), x) if exponent % 2 else mul(half, half)


def raised(x: Value, exponent: float) -> Value:
    """Products and square roots are quicker than POW on every target."""
    return elementwise("POW", x, exponent) if exponent % 0.5 else power(x, exponent)
