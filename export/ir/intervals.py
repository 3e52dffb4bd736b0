"""Interval arithmetic, from which the ops' definitions build their bounds."""

import math
from typing import TypeAlias

import numpy as np

from qship.arrays import Array

Bounds: TypeAlias = tuple[float, float]
LARGEST_FLOAT = float(np.finfo(np.float32).max)
LARGEST_EXACT = 2**24  # Up to here, float32 holds every whole number.
LARGEST_INT32 = 2**31 - 1
FINITE: Bounds = (-LARGEST_FLOAT, LARGEST_FLOAT)


def extent(values: Array) -> Bounds:
    """fmin and fmax pass over NaN, and give it only if there is nothing else."""
    low, high = (float(pick.reduce(values, None)) if values.size else 0 for pick in (np.fmin, np.fmax))
    return (0, 0) if math.isnan(low) else (low, high)


def magnitude(x: Bounds) -> float:
    return max(-x[0], x[1])


def hull(*parts: Bounds) -> Bounds:
    return min(low for low, _ in parts), max(high for _, high in parts)


def clipped(x: Bounds, low: float, high: float) -> Bounds:
    return min(max(x[0], low), high), min(max(x[1], low), high)


def absolute(x: Bounds) -> Bounds:
    return max(x[0], -x[1], 0), magnitude(x)


def total(x: Bounds, y: Bounds) -> Bounds:
    return x[0] + y[0], x[1] + y[1]


def product(x: Bounds, y: Bounds) -> Bounds:
    corners = [a * b if a and b else 0 for a in x for b in y]
    return min(corners), max(corners)


def quotient(x: Bounds, y: Bounds) -> Bounds:
    low, high = (1 / end if end else LARGEST_FLOAT * side for end, side in ((y[1], -1), (y[0], 1)))
    return product(x, FINITE if y[0] < 0 < y[1] else (low, high))


def whole_quotient(x: Bounds, y: Bounds) -> Bounds:
    least = max(absolute(y)[0], 1)
    low, high = product(x, (-1 if y[0] < 0 else 0, 1))
    return -(-low // least), high // least


def logarithm(x: Bounds) -> Bounds:
    low, high = (math.log(end) if end > 0 else -math.inf for end in x)
    return low, high


def power(x: Bounds, y: Bounds) -> Bounds:
    largest = math.exp(min(product(logarithm(absolute(x)), y)[1], 89))
    return 0 if x[0] >= 0 else -largest, largest
