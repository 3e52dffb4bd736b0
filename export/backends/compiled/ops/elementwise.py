"""Elementwise ops on floats, plain integers and booleans: one line of C for each."""

import functools
import math

from export.backends.compiled.builder import Builder, compiles
from export.backends.compiled.fixed_point import activation_range, params_of, stored_range
from export.backends.compiled.moves import reshaped
from export.backends.compiled.program import Block, Condition, Loop
from export.backends.compiled.syntax import literal
from export.backends.compiled.values import Value, allocate, apply, broadcast, require, stored
from export.ir.graph import Op, Tensor
from export.ir.ops import CLAMPS

_ANY = {
    "EQUAL": "{0} == {1}",
    "NOT_EQUAL": "{0} != {1}",
    "GREATER": "{0} > {1}",
    "GREATER_EQUAL": "{0} >= {1}",
    "LESS": "{0} < {1}",
    "LESS_EQUAL": "{0} <= {1}",
    "SIGN": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
}
_FLOATS = {
    **_ANY,
    "ADD": "{0} + {1}",
    "SUB": "{0} - {1}",
    "MUL": "{0} * {1}",
    "DIV": "{0} / {1}",
    "FLOOR_DIV": "floorf({0} / {1})",
    "FLOOR_MOD": "qs_floor_modf({0}, {1})",
    "MAXIMUM": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",  # NaN wins, as in PyTorch.
    "MINIMUM": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
    "POW": "powf({0}, {1})",
    "PRELU": "{0} * ({0} < 0.0f ? {1} : 1.0f)",
    "SQUARED_DIFFERENCE": "({0} - {1}) * ({0} - {1})",
    "ABS": "fabsf({0})",
    "NEG": "-{0}",
    "SQUARE": "{0} * {0}",
    "SQRT": "sqrtf({0})",
    "RSQRT": "1.0f / sqrtf({0})",
    "CEIL": "ceilf({0})",
    "FLOOR": "floorf({0})",
    "ROUND": "qs_round_even({0})",
    "SIN": "sinf({0})",
    "COS": "cosf({0})",
    "LOG": "logf({0})",
    "EXP": "qs_exp({0})",
    "LOGISTIC": "qs_logistic({0})",
    "TANH": "qs_tanh({0})",
    "ELU": "{0} < 0.0f ? qs_exp_plus({0}, -1.0f) : {0}",
    "HARD_SWISH": "{0} * qs_clampf({0} + 3.0f, 0.0f, 6.0f) * (1.0f / 6)",
}
# U is the unsigned type of the same width, in which overflow wraps.
_INTEGERS = {
    **_ANY,
    "ADD": "(U){0} + (U){1}",
    "SUB": "(U){0} - (U){1}",
    "MUL": "(U){0} * (U){1}",
    "DIV": "qs_divide({0}, {1})",
    "FLOOR_DIV": "qs_floor_divide({0}, {1})",
    "FLOOR_MOD": "qs_floor_mod({0}, {1})",
    "MAXIMUM": "{0} > {1} ? {0} : {1}",
    "MINIMUM": "{0} < {1} ? {0} : {1}",
    "POW": "qs_power({0}, {1})",
    "SQUARED_DIFFERENCE": "((U){0} - (U){1}) * ((U){0} - (U){1})",
    "ABS": "{0} > 0 ? (U){0} : 0 - (U){0}",
    "NEG": "0 - (U){0}",
    "SQUARE": "(U){0} * (U){0}",
    "LOGICAL_AND": "{0} && {1}",
    "LOGICAL_OR": "{0} || {1}",
    "LOGICAL_NOT": "!{0}",
}


def template_of(code: str, dtype: str) -> str:
    table = _FLOATS if dtype == "float32" else _INTEGERS
    require(code in table and dtype != "float16", f"{dtype} values")
    return table[code].replace("(U)", "(uint64_t)" if dtype == "int64" else "(uint32_t)")


def activated(value: Value, activation: str, tensor: Tensor | None = None) -> Value:
    """`tensor` has the value's scale and zero point, if it is quantised."""
    if activation == "NONE":
        return value
    low, high = activation_range(activation)
    if value.dtype == "float32":
        return apply(f"qs_clampf({{0}}, {literal(low)}, {literal(high)})", "float32", value)
    if tensor and tensor.quantisation:
        low, high = stored_range(params_of(tensor), activation)
        return apply(f"qs_clamp({{0}}, {low}, {high})", value.dtype, value)
    upper = "{0}" if math.isinf(high) else f"{{0}} < {int(high)} ? {{0}} : {int(high)}"
    return apply(f"{{0}} > {int(low)} ? ({upper}) : {int(low)}", value.dtype, value)


@compiles(" ".join({**_FLOATS, **_INTEGERS}))
def by_table(b: Builder, op: Op) -> Value:
    value = apply(template_of(op.code, op.data.dtype), op.output.dtype, *b.operands(op))
    return activated(value, op.activation)


@compiles(" ".join(CLAMPS.keys() - {"NONE"}))
def relu(b: Builder, op: Op) -> Value:
    return activated(b.read(op.data), op.code)


@compiles("LEAKY_RELU")
def leaky_relu(b: Builder, op: Op) -> Value:
    return apply(
        f"{{0}} * ({{0}} < 0 ? {literal(float(op.option('alpha')))} : 1.0f)", "float32", b.read(op.data)
    )


@compiles("GELU")
def gelu(b: Builder, op: Op) -> Value:
    roughly = "{0} * qs_logistic({0} * (1.59576912f + 0.0713548163f * {0} * {0}))"
    return apply(roughly if op.option("approximate") else "qs_gelu({0})", "float32", b.read(op.data))


@compiles("ZEROS_LIKE")
def zeros_like(b: Builder, op: Op) -> Value:
    return broadcast(stored(0, op.output.dtype), op.data.shape)


@compiles("ADD_N")
def add_many(b: Builder, op: Op) -> Value:
    template = template_of("ADD", op.output.dtype)
    return functools.reduce(lambda x, y: b.contiguous(apply(template, op.output.dtype, x, y)), b.operands(op))


@compiles("SELECT SELECT_V2")
def select(b: Builder, op: Op) -> Value:
    """A single condition is a branch. A SELECT's condition of one axis picks whole rows."""
    require(op.output.dtype != "float16", "float16 values")
    condition, x, y = b.operands(op)
    if op.inputs[0].size == 1 and op.inputs[0].dtype == "bool":
        flag, result = reshaped(b.memory(op.inputs[0]), ()), allocate(op.output.dtype, *op.output.shape)
        for side, wanted in ((x, True), (y, False)):
            require(side.dtype == result.dtype, "operands of different types")
            b.steps.append(Block(1, [Loop(result, broadcast(side, result.shape))], Condition(flag, wanted)))
        return result
    if op.code == "SELECT":
        condition = b.reshape(condition, condition.shape + (1,) * (len(x.shape) - len(condition.shape)))
    return apply("{0} ? {1} : {2}", op.output.dtype, condition, x, y)


@compiles("CAST")
def cast(b: Builder, op: Op) -> Value:
    return converted(b.read(op.data), op.output.dtype)


def converted(value: Value, dtype: str) -> Value:
    if value.dtype == dtype:
        return value
    require(dtype != "float16", "float16 values")
    if value.dtype == "float16":
        return converted(apply("qs_from_half({0})", "float32", value), dtype)
    if "bool" in (dtype, value.dtype):
        return apply("{0} != 0 ? 1 : 0", dtype, value)
    if value.dtype == "float32":
        return apply("qs_to_int64({0})" if dtype == "int64" else "qs_to_int32({0})", dtype, value)
    return apply("(float){0}" if dtype == "float32" else "{0}", dtype, value)
