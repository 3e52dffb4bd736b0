"""Functions of one value, built from the graph's simpler ops."""

import math

from export.lowering.arithmetic import add, clip, div, elementwise, mul, unary
from export.lowering.value import Value

# erf(x) = tanh(x * P(x^2)) to within 6e-8 on [-4, 4]: a weighted least-squares fit, highest power first.
_ERF_POLYNOMIAL = (
    1.58963842e-07,
    -5.98574809e-06,
    8.97129065e-05,
    -6.25720342e-04,
    -1.8438289e-04,
    0.102765481,
    1.12837971,
)


def erf(x: Value) -> Value:
    x = clip(x, -4, 4)
    square = mul(x, x)
    total = mul(square, _ERF_POLYNOMIAL[0])
    for coefficient in _ERF_POLYNOMIAL[1:-1]:
        total = mul(add(total, coefficient), square)
    return unary("TANH", mul(add(total, _ERF_POLYNOMIAL[-1]), x))


def gelu(x: Value, approximate: bool) -> Value:
    if approximate:
        curve = unary("TANH", mul(mul(add(mul(mul(x, x), 0.044715), 1.0), x), math.sqrt(2 / math.pi)))
    else:
        curve = erf(mul(x, math.sqrt(0.5)))
    return mul(x, add(mul(curve, 0.5), 0.5))


def power(x: Value, exponent: float) -> Value:
    if exponent == 1:
        return x
    if exponent in (0.5, -0.5):
        return unary("SQRT" if exponent > 0 else "RSQRT", x)
    if exponent == 0:
        return add(unary("ZEROS_LIKE", x), 1.0)
    if exponent % 1:
        return unary("EXP", mul(unary("LOG", x), exponent))
    if exponent < 0:
        return div(1.0, power(x, -exponent))
    half = power(x, exponent // 2)
    return mul(mul(half, half), x) if exponent % 2 else mul(half, half)


def raised(x: Value, exponent: float) -> Value:
    """Products and square roots are quicker than POW on every target."""
    return elementwise("POW", x, exponent) if exponent % 1 and abs(exponent) != 0.5 else power(x, exponent)
