"""Curved functions of a quantised tensor. In 8 bits each is a table of all its results."""

import math

import numpy as np

from export.backends.compiled import fixed_point as fixed
from export.backends.compiled.builder import QUANTISED_RULES, Builder, compiles
from export.backends.compiled.fixed_point import params_of, stored_range
from export.backends.compiled.values import Value, apply, look_up, stored
from export.ir.graph import Op
from export.ir.qparams import QParams
from qship.arrays import Array

_USUAL_SCALES = {"LOGISTIC": 2**-8, "TANH": 2**-7}


@compiles("COS ELU EXP GELU HARD_SWISH LOG LOGISTIC SIN SQRT TANH", QUANTISED_RULES)
def by_table(b: Builder, op: Op) -> Value | None:
    x, y, value = params_of(op.data), params_of(op.output), b.read(op.data)
    if op.data.dtype == op.output.dtype == "int16":
        return _in_16_bits(op, value, x, y)
    if op.data.dtype not in ("int8", "uint8"):
        return None
    low, high = stored_range(x)
    steps = _steps(op, range(low - x.zero_point, high + 1 - x.zero_point), x, y)
    table = stored(np.clip(np.add(steps, y.zero_point), *stored_range(y)), op.output.dtype)
    return look_up(f"{{0}}[{{1}} + {-low}]", op.output.dtype, table, value)


def _steps(op: Op, inputs: range, x: QParams, y: QParams) -> Array | list[int]:
    """Inputs and results count steps from their zero points."""
    if op.code == "HARD_SWISH":
        return [_hard_swish(n, x, y) for n in inputs]
    if y.scale == _USUAL_SCALES.get(op.code) and x.scale < 8:
        return [_squashed(op.code, n, x) for n in inputs]
    with np.errstate(all="ignore"):
        real = op.evaluate((np.array(inputs, np.float32) * x.scale).astype(np.float64)).astype(np.float32)
        return fixed.round_away(np.nan_to_num(real * (1 / y.scale)))


def _squashed(code: str, n: int, x: QParams) -> int:
    multiplier, shift = fixed.multiplier_of(float(x.scale) * 2**27)
    if abs(n) >= math.floor(15 * 2.0 ** (27 - shift)):
        return 256 if n > 0 else -256
    q27 = fixed.rescale(n, multiplier, shift)
    return fixed.shift_right(*((fixed.logistic(q27), 23) if code == "LOGISTIC" else (fixed.tanh(q27), 24)))


def _hard_swish(n: int, x: QParams, y: QParams) -> int:
    """Multiplies the input, on the output's scale, by a gate from 0 to 1. It keeps to 16 bits throughout."""
    fine = x.scale / 128
    (to_output, output_shift), (to_gate, gate_shift) = (
        (min((multiplier + 2**15) >> 16, 2**15 - 1), shift)
        for multiplier, shift in map(fixed.multiplier_of, (fine / y.scale, fine / np.float32(3 / 32768)))
    )
    gate = fixed.multiply_high(fixed.shift_left(n * 128, max(gate_shift - 1, 0), 15), to_gate, 15)
    gate = fixed.shift_left(gate, 1, 15) if gate_shift > 0 else fixed.shift_right(gate, -gate_shift)
    product = int(((gate + 2**15) >> 1) * fixed.multiply_high(n * 128, to_output, 15) / 2**15)
    return fixed.shift_right(product, max(-output_shift, 0)) << max(output_shift, 0)


def _in_16_bits(op: Op, value: Value, x: QParams, y: QParams) -> Value | None:
    if op.code == "EXP":
        return look_up(
            "qs_interpolate({0}, {1})", "int16", stored(fixed.interpolation_table(np.exp, x, y)), value
        )
    if op.code not in _USUAL_SCALES or abs(math.log2(y.scale) + 15) > 1e-3 or x.scale > 1:
        return None
    bits = math.log2(x.scale) + 12
    if abs(bits - round(bits)) < 1e-3 and round(bits) in ((0, 1) if op.code == "TANH" else (0,)):
        text = f"(int32_t){{0}} * {3 << round(bits)}"
    else:
        factor, shift = float(x.scale) * 4096 * 3, 0
        while factor <= 32767 / 2 and shift <= 30:
            factor, shift = factor * 2, shift + 1
        text = f"((int32_t){{0}} * {int(factor)} + {1 << shift >> 1}) >> {shift}"
    function = f"qs_{op.code.lower()}_int16({{0}}, {{1}})"
    return look_up(function, "int16", stored(fixed.logistic_table()), apply(text, "int32", value))
