"""Multipliers and tables, rounded exactly as TFLite Micro's reference kernels round them.

Numbers named like `q26` are integers with that many bits of fraction.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from export.backends.compiled.values import require
from export.ir.graph import Tensor
from export.ir.ops import CLAMPS
from export.ir.qparams import QParams
from qship.arrays import Array

_ONE = 2**31 - 1


def params_of(tensor: Tensor) -> QParams:
    """The scale is a float32, so that arithmetic on it stays in float32, as it mostly does in Micro."""
    quantisation = tensor.quantisation
    require(quantisation and quantisation.scale.size == 1, f"{tensor.dtype} values without one scale")
    params = QParams.of(tensor)
    return params._replace(scale=cast(float, np.float32(params.scale)), zero_point=int(params.zero_point))


def stored_range(params: QParams, activation: str = "NONE") -> tuple[int, int]:
    """Gives the least and the greatest integer that a result may be after that activation."""
    limits = np.iinfo(params.dtype)
    with np.errstate(over="ignore"):
        steps = round_away(np.array(activation_range(activation), np.float32) / params.scale)
    low, high = np.clip(steps + params.zero_point, limits.min, limits.max)
    return int(low), int(high)


def activation_range(name: str) -> tuple[float, float]:
    require(name in CLAMPS, f"the fused activation {name}")
    return CLAMPS[name]


def round_away(x: Any) -> Array:
    return np.trunc(np.asarray(x, np.float64) + np.copysign(0.5, x))


def multiplier_of(real: Any) -> tuple[int, int]:
    """Gives the multiplier and the shift for which real = multiplier * 2 ** (shift - 31)."""
    require(math.isfinite(real), "scales too far apart")
    fraction, shift = math.frexp(real)
    multiplier = int(math.copysign(math.floor(abs(fraction) * 2**31 + 0.5), fraction))
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (0, 0) if shift < -31 else (multiplier, min(shift, 30))


def multiply_high(a: int, b: int, bits: int = 31) -> int:
    return (a * b + (1 << bits - 1)) >> bits


def shift_right(x: int, shift: int) -> int:
    return (x + (1 << shift - 1) - (x < 0)) >> shift if shift else x


def shift_left(x: int, shift: int, bits: int = 31) -> int:
    return max(-(1 << bits), min(x << shift, (1 << bits) - 1))


def rescale(x: int, multiplier: int, shift: int) -> int:
    return shift_right(multiply_high(x << max(shift, 0), multiplier), max(-shift, 0))


def exp_of_negative(x: int, whole_bits: int) -> int:
    """The q31 result is a series within one quarter, times a factor for each higher bit."""
    quarter = 1 << 29 - whole_bits
    within = (x & quarter - 1) - quarter
    u = shift_left(within, whole_bits) + (1 << 28)
    u2 = multiply_high(u, u)
    u3_and_u4 = shift_right(multiply_high(u2, u2), 2) + multiply_high(u2, u)
    series = u + shift_right(multiply_high(u3_and_u4, _q31(1 / 3)) + u2, 1)
    result = _q31(math.exp(-1 / 8)) + multiply_high(_q31(math.exp(-1 / 8)), series)
    for bit in range(7):
        if (within - x) & quarter << bit:
            result = multiply_high(result, _q31(math.exp(-(2.0 ** (bit - 2)))))
    return _ONE if x == 0 else result


def two_over_one_plus(x_q31: int) -> int:
    """The result is q29."""
    half = (x_q31 + _ONE + 1) // 2
    guess = _q31(48 / 17 / 4) + multiply_high(half, _q31(-32 / 17 / 4))
    for _ in range(3):
        guess += shift_left(multiply_high(guess, (1 << 29) - multiply_high(half, guess)), 2)
    return guess


def logistic(x_q27: int) -> int:
    upper = shift_left(two_over_one_plus(exp_of_negative(-abs(x_q27), 4)), 1)
    return 1 << 30 if x_q27 == 0 else upper if x_q27 > 0 else _ONE - upper


def tanh(x_q27: int) -> int:
    size = shift_left(two_over_one_plus(exp_of_negative(-abs(x_q27), 5)) - (1 << 29), 2)
    return size * ((x_q27 > 0) - (x_q27 < 0))


def interpolation_table(function: Callable[[Array], Array], x: QParams, y: QParams) -> Array:
    """Makes a table for qs_interpolate. Each entry is moved so as to halve the error midway to the next."""
    (first, last), (bottom, top) = (
        [np.float32(each.scale) * np.float32(end - each.zero_point) for end in (-32768, 32767)]
        for each in (x, y)
    )
    step, gain = (last - first) / np.float32(512), np.float32(65536) / (top - bottom)
    points = first + np.arange(513, dtype=np.float32) * step

    def scaled(at: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.nan_to_num(function(at.astype(np.float64)).astype(np.float32) * gain).clip(-1e9, 1e9)

    entries = round_away(scaled(points[:-1]))
    midway = round_away((scaled(points[1:]) + entries.astype(np.float32)) / 2)
    entries -= round_away((midway - round_away(scaled(points[:-1] + step / 2))) / 2)
    return np.append(entries, round_away(scaled(np.array([last])))).clip(-32768, 32767).astype(np.int16)


def logistic_table() -> Array:
    """Makes the table for qs_logistic_of_size, with entries moved likewise."""
    here, midway, following = (65536 / (1 + np.exp(-(np.arange(255) + d) / 24)) for d in (0, 0.5, 1))
    return np.append(np.rint(here + (midway - (here + following) / 2) / 2), 65535).astype(np.uint16)


def _q31(real: float) -> int:
    return round(real * 2**31)
