"""Sums, means and extremes along axes."""

import math
from collections.abc import Sequence

import numpy as np

from export.backends.compiled.builder import QUANTISED_RULES, Builder, axis_of, compiles
from export.backends.compiled.fixed_point import multiplier_of, params_of
from export.backends.compiled.moves import sliced, transposed
from export.backends.compiled.ops.elementwise import activated, converted, template_of
from export.backends.compiled.ops.quantised import centred, placed
from export.backends.compiled.program import Loop, Reduction
from export.backends.compiled.syntax import literal
from export.backends.compiled.values import Value, View, allocate, apply, number, positions, require, stored
from export.ir.graph import Op
from export.ir.sizes import Size, largest

_COMBINED_BY = {
    "SUM": "ADD",
    "MEAN": "ADD",
    "REDUCE_PROD": "MUL",
    "REDUCE_MAX": "MAXIMUM",
    "REDUCE_MIN": "MINIMUM",
    "REDUCE_ANY": "LOGICAL_OR",
    "REDUCE_ALL": "LOGICAL_AND",
}


def reduced(b: Builder, code: str, value: Value, axes: Sequence[int]) -> View:
    """Reduces by the elementwise op `code`. The axes stay, with size 1."""
    return b.reduce(value, [axis % len(value.shape) for axis in axes], _reduction(code, value.dtype))


def _reduction(code: str, dtype: str, running: bool = False) -> Reduction:
    template = template_of(code, dtype)
    if dtype in ("float32", "bool"):
        low, high = (-math.inf, math.inf) if dtype == "float32" else (0, 1)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    start = {"MAXIMUM": low, "MINIMUM": high, "MUL": 1, "LOGICAL_AND": 1}.get(code, 0)
    return Reduction(start, template, running, rounds=(code, dtype) == ("ADD", "float32"))


def _axes(b: Builder, op: Op) -> list[int]:
    return sorted({axis_of(axis, len(op.data.shape)) for axis in np.ravel(b.numbers(op.inputs[1])).tolist()})


@compiles(" ".join(_COMBINED_BY))
def reduce(b: Builder, op: Op) -> Value:
    axes = _axes(b, op)
    result: Value = reduced(b, _COMBINED_BY[op.code], b.read(op.data), axes)
    if op.code == "MEAN":
        count = number(math.prod(op.data.shape[axis] for axis in axes), result.dtype)
        result = apply(template_of("DIV", result.dtype), result.dtype, result, count)
    return b.reshape(result, op.output.shape)


@compiles("SUM MEAN", QUANTISED_RULES)
def sum_quantised(b: Builder, op: Op) -> Value:
    x, y, axes = params_of(op.data), params_of(op.output), _axes(b, op)
    multiplier, shift = multiplier_of(float(x.scale) / float(y.scale))
    total = reduced(b, "ADD", apply(centred(0, x), "int32", b.read(op.data)), axes)
    count = math.prod(op.data.shape[axis] for axis in axes) if op.code == "MEAN" else 1
    if isinstance(count, Size):
        places = b.contiguous(
            apply(f"qs_min(31 - qs_leading_zeros({{0}}), {31 + shift})", "int32", number(count))
        )
        share = apply(f"((int64_t){multiplier} << {{0}}) / qs_max({{1}}, 1)", "int32", places, number(count))
        text, operands = f"qs_rescale({{0}}, {{1}}, {shift} - {{2}})", [total, b.contiguous(share), places]
    else:
        bits = min(count.bit_length() - 1, 32, 31 + shift)
        text, operands = f"qs_rescale({{0}}, {(multiplier << bits) // count}, {shift - bits})", [total]
    return b.reshape(apply(placed(text, y), op.output.dtype, *operands), op.output.shape)


@compiles("ARG_MAX ARG_MIN")
def place_of_extreme(b: Builder, op: Op) -> Value:
    """The first among equals wins. NaN counts as the extreme, as in PyTorch."""
    x, (axis,) = b.view(op.data), _axes(b, op)
    extreme = reduced(b, "MAXIMUM" if op.code == "ARG_MAX" else "MINIMUM", x, [axis])
    test = "(({0} == {1}) | ({0} != {0}))" if x.dtype == "float32" else "{0} == {1}"
    places = apply(f"{test} ? {{2}} : INT32_MAX", "int32", x, extreme, positions(x.shape, axis))
    return b.reshape(converted(reduced(b, "MINIMUM", places, [axis]), op.output.dtype), op.output.shape)


@compiles("CUMSUM")
def running_sum(b: Builder, op: Op) -> Value:
    x, (axis,) = b.read(op.data), _axes(b, op)
    result = allocate(x.dtype, *x.shape)
    order, last = [*(each for each in range(len(x.shape)) if each != axis), axis], len(x.shape) - 1
    direction = slice(None, None, -1 if op.option("reverse") else 1)
    x = sliced(transposed(x, order), last, direction)
    target = sliced(transposed(result, order), last, direction)
    if op.option("exclusive"):
        b.store(sliced(target, last, slice(1)), stored(0, x.dtype))
        x, target = sliced(x, last, slice(-1)), sliced(target, last, slice(1, None))
    if target.shape[-1]:
        b.steps.append(Loop(target, x, _reduction("ADD", x.dtype, running=True)))
    return result


@compiles("L2_NORMALIZATION")
def normalise(b: Builder, op: Op) -> Value:
    x = b.view(op.data)
    require(x.dtype == "float32", f"{x.dtype} values")
    squares = reduced(b, "ADD", apply("{0} * {0}", "float32", x), [-1])
    length = b.contiguous(apply(f"qs_clampf(sqrtf({{0}}), {literal(1e-6)}, QS_INFINITY)", "float32", squares))
    return activated(apply("{0} / {1}", "float32", x, length), op.activation)


@compiles("L2_NORMALIZATION", QUANTISED_RULES)
def normalise_quantised(b: Builder, op: Op) -> Value | None:
    y = params_of(op.output)
    if op.data.dtype != "int8" or y.scale != 2**-7 or y.zero_point or largest(op.data.shape[-1]) >= 2**15:
        return None
    x, text = b.view(op.data), centred(0, params_of(op.data))
    squares = reduced(b, "ADD", apply(f"{text} * {text}", "int32", x), [-1])
    return apply(placed(f"qs_over_root({text}, {{1}}, 7)", y), op.output.dtype, x, squares)
