"""Softmax along the last axis."""

import math
from collections.abc import Callable

import numpy as np

from export.backends.compiled import fixed_point as fixed
from export.backends.compiled.builder import QUANTISED_RULES, Builder, compiles
from export.backends.compiled.fixed_point import params_of, stored_range
from export.backends.compiled.ops.quantised import rescaled
from export.backends.compiled.ops.reductions import reduced
from export.backends.compiled.program import Argument, Call
from export.backends.compiled.syntax import literal
from export.backends.compiled.values import Value, View, allocate, apply, look_up, require, stored
from export.ir.graph import Op
from export.ir.qparams import QParams
from export.ir.sizes import largest
from qship.arrays import Array

_MOST_INT8_CLASSES = 4095  # Beyond, the sum of their exponentials could overflow.
_FEWEST_FOR_VECTORS = 32  # Shorter rows are quicker in loops, which take several of them at once.


def _below_largest(b: Builder, op: Op, dtype: str) -> Value:
    x = b.view(op.data)
    return apply(
        "{0} - {1}" if dtype == "float32" else "(int32_t){0} - {1}", dtype, x, reduced(b, "MAXIMUM", x, [-1])
    )


@compiles("SOFTMAX LOG_SOFTMAX")
def softmax(b: Builder, op: Op) -> Value:
    require(op.data.dtype == "float32", f"{op.data.dtype} values")
    if op.code == "SOFTMAX" and op.option("beta") == 1 and largest(op.data.shape[-1]) >= _FEWEST_FOR_VECTORS:
        x, y = b.memory(op.data), allocate("float32", *op.data.shape)
        arguments: list[Argument] = [x, math.prod(x.shape[:-1]), x.shape[-1], y]
        b.steps.append(Call("softmax.h", "qs_softmax", arguments, y, replaces=x))
        return y
    shifted = _below_largest(b, op, "float32")
    powers: Value = apply(f"qs_exp({{0}} * {literal(float(op.options.get('beta', 1)))})", "float32", shifted)
    if op.code == "LOG_SOFTMAX":
        logarithm = b.contiguous(apply("logf({0})", "float32", reduced(b, "ADD", powers, [-1])))
        return apply("{0} - {1}", "float32", shifted, logarithm)
    powers = b.contiguous(powers)
    return apply("{0} / {1}", "float32", powers, reduced(b, "ADD", powers, [-1]))


@compiles("SOFTMAX", QUANTISED_RULES)
def softmax_quantised(b: Builder, op: Op) -> Value | None:
    factor, y = float(params_of(op.data).scale) * float(np.float32(op.option("beta"))), params_of(op.output)
    low, high = stored_range(y)
    whole_range = y.zero_point == low and math.isclose(y.scale * (high + 1 - low), 1, rel_tol=1e-3)
    if (
        op.data.dtype == "int8"
        and whole_range
        and factor > 2**-26
        and largest(op.data.shape[-1]) <= _MOST_INT8_CLASSES
    ):
        return _from_int8(b, op, factor, y)
    if op.data.dtype == op.output.dtype == "int16" and math.isclose(y.scale, 2**-15, rel_tol=1e-3):
        return _from_int16(b, op, factor) if factor > 0 and largest(op.data.shape[-1]) < 2**16 else None
    return None


def _from_int8(b: Builder, op: Op, factor: float, y: QParams) -> Value:
    fraction, shift = math.frexp(min(factor * 2**26, 2**31 - 1))
    multiplier = min(math.floor(fraction * 2**31 + 0.5), 2**31 - 1)
    reach = math.floor(31 * 2.0 ** (26 - shift))
    table = [
        fixed.exp_of_negative(fixed.rescale(-n, multiplier, shift), 5) for n in range(min(reach, 255) + 1)
    ]
    lookup = f"{{0}}[qs_min(-{{1}}, {len(table)})]"
    powers = look_up(lookup, "int32", stored([*table, 0], "int32"), _below_largest(b, op, "int32"))
    total = reduced(b, "ADD", apply("qs_shift_right({0}, 12)", "int32", powers), [-1])
    inverse = b.contiguous(apply("qs_reciprocal({0})", "int32", total))
    low, high = stored_range(y)
    bits = 43 - (high - low).bit_length()
    places = b.contiguous(apply(f"{bits} - qs_leading_zeros({{0}})", "int32", total))
    share = "{2} > 31 ? 0 : qs_shift_right(qs_multiply_high({0}, {1}), {2})"
    return apply(f"qs_min(({share}) + {low}, {high})", op.output.dtype, powers, inverse, places)


def _from_int16(b: Builder, op: Op, factor: float) -> Value:
    def table(function: Callable[[Array], Array], span: int, zero: int) -> View:
        x, y = (QParams("int16", size / 65535, at) for size, at in ((span, zero), (2, 0)))
        return stored(fixed.interpolation_table(function, x, y))

    scaled = apply(rescaled("{0}", factor / (10 / 65535)), "int32", _below_largest(b, op, "int32"))
    powers = b.contiguous(
        look_up("qs_interpolate({0}, qs_min({1}, 0) + 32767)", "int16", table(np.exp, 10, 32767), scaled)
    )
    total = reduced(b, "ADD", apply("{0}", "int32", powers), [-1])
    zeros = b.contiguous(apply("qs_leading_zeros({0})", "int32", total))
    fraction = apply("((((int64_t){0} << {1} >> 1) + 8192) >> 14) - 98304", "int32", total, zeros)
    inverses = table(lambda x: 1 / (1 + x), 1, -32768)
    inverse = b.contiguous(look_up("qs_interpolate({0}, {1})", "int32", inverses, fraction))
    return apply(
        "qs_clamp(((({0} * {1} * 2) >> (31 - {2})) + 1) >> 1, 0, 32767)", "int16", powers, inverse, zeros
    )
