"""Elementwise arithmetic on quantised tensors, with the roundings of TFLite Micro's reference kernels."""

from typing import Any

import numpy as np

from export.backends.compiled.builder import QUANTISED_RULES, Builder, compiles
from export.backends.compiled.fixed_point import multiplier_of, params_of, stored_range
from export.backends.compiled.ops.elementwise import converted, template_of
from export.backends.compiled.ops.nibbles import widened
from export.backends.compiled.program import Argument, Call, Struct
from export.backends.compiled.syntax import literal
from export.backends.compiled.values import Value, allocate, apply, require, stored
from export.ir.graph import Op, Tensor
from export.ir.ops import CLAMPS
from export.ir.qparams import QParams
from export.ir.sizes import largest

_FEWEST_FOR_TILES = 64


def rescaled(text: str, real: Any) -> str:
    return "qs_rescale({}, {}, {})".format(text, *map(literal, multiplier_of(real)))


def placed(text: str, params: QParams, activation: str = "NONE") -> str:
    """Adds the zero point, and saturates."""
    low, high = stored_range(params, activation)
    return f"qs_place({text}, {params.zero_point}, {low}, {high})"


def centred(place: int, params: QParams) -> str:
    """Gives operand number `place`, less its zero point."""
    return f"((int32_t){{{place}}} {'-' if params.zero_point > 0 else '+'} {abs(params.zero_point)})"


def dequantised(value: Value, tensor: Tensor) -> Value:
    if tensor.dtype == "int4":
        return widened(tensor)
    if (params := tensor.quantisation) is None:
        require(tensor.dtype == "float16", f"{tensor.dtype} values without a scale")
        return converted(value, "float32")
    shape = [params.scale.size if axis == params.axis else 1 for axis in range(len(tensor.shape))]
    scale = stored(params.scale.reshape(shape), "float32")
    real = "qs_small_to_float({0})" if np.dtype(tensor.dtype).itemsize <= 2 else "(float){0}"
    return apply(f"({real} - {literal(float(params.zero_point))}) * {{1}}", "float32", value, scale)


def quantised(value: Value, tensor: Tensor) -> Value:
    params = params_of(tensor)
    require(tensor.dtype in ("int8", "uint8", "int16"), f"{tensor.dtype} values")
    low, high = (literal(float(end - params.zero_point)) for end in stored_range(params))
    return apply(
        f"qs_round_within({{0}} / {literal(params.scale)}, {low}, {high}) + {params.zero_point}",
        tensor.dtype,
        value,
    )


@compiles("DEQUANTIZE")
def dequantise(b: Builder, op: Op) -> Value:
    return dequantised(b.read(op.data), op.data)


@compiles("QUANTIZE")
def quantise(b: Builder, op: Op) -> Value:
    if op.data.dtype == "float32":
        return quantised(b.read(op.data), op.output)
    x, y = params_of(op.data), params_of(op.output)
    text = centred(0, x) if x.scale == y.scale else rescaled(centred(0, x), float(x.scale) / float(y.scale))
    return apply(placed(text, y), op.output.dtype, b.read(op.data))


def sum_factors(op: Op) -> tuple[int, list[float]]:
    """Gives the bits by which an ADD or SUB raises its operands, and their factors and the result's."""
    bits = 15 if op.output.dtype == "int16" else 20
    x, y, result = (float(params_of(tensor).scale) for tensor in (*op.inputs, op.output))
    common = 2 * max(x, y)
    return bits, [x / common, y / common, common / (2**bits * result)]


def add_shape(op: Op, own: int) -> Struct:
    """Describes an int8 ADD to a kernel, which takes operand number `own` first."""
    require(all(x.dtype == "int8" for x in op.inputs), "operands of different types")
    pairs = zip(map(params_of, (*op.inputs, op.output)), sum_factors(op)[1], strict=True)
    parts = [(each.zero_point, *multiplier_of(factor)) for each, factor in pairs]
    require(parts[2][2] <= 0, "scales too far apart")
    low, high = stored_range(params_of(op.output), op.activation)
    fields = {"own": parts[own], "other": parts[1 - own], "sum": parts[2]}
    return Struct("qs_add_shape", {**fields, "low": low, "high": high})


def suits_tiled_add(op: Op) -> bool:
    """Its result must be shifted, and an operand whose factor rounds to zero would be mistaken."""
    *operands, (_, shift) = map(multiplier_of, sum_factors(op)[1])
    return shift < 0 and all(x[1] < 0 or x == (2**30, 0) for x in operands)


def _adds_in_tiles(b: Builder, op: Op) -> bool:
    """No C compiler vectorises the rescaling, but the tiles have instructions for it."""
    is_plain = all((x.dtype, x.shape) == ("int8", op.output.shape) for x in (*op.inputs, op.output))
    is_long = largest(op.output.size) >= _FEWEST_FOR_TILES
    return op.code == "ADD" and b.machine.has_int_vectors and is_plain and is_long and suits_tiled_add(op)


def _operand_params(op: Op) -> list[QParams]:
    for tensor in op.inputs:
        require(tensor.dtype in ("int8", "uint8", "int16"), f"quantised {tensor.dtype} values")
    return list(map(params_of, op.inputs))


def _result(b: Builder, op: Op, text: str, activation: str = "NONE") -> Value:
    activation = op.options.get("fusedActivationFunction", activation)
    return apply(placed(text, params_of(op.output), activation), op.output.dtype, *b.operands(op))


@compiles("ADD SUB", QUANTISED_RULES)
def add(b: Builder, op: Op) -> Value:
    if _adds_in_tiles(b, op):
        (own, other), total = map(b.memory, op.inputs), allocate("int8", *op.output.shape)
        arguments: list[Argument] = [add_shape(op, 0), own, other, op.output.size, total]
        b.steps.append(Call("tiled_int8.h", "qs_tiled_add", arguments, total, replaces=other))
        return total
    bits, factors = sum_factors(op)
    x, y = (
        rescaled(f"{centred(n, params)} * {2**bits}", factors[n])
        for n, params in enumerate(_operand_params(op))
    )
    return _result(b, op, rescaled(f"{x} {'+' if op.code == 'ADD' else '-'} {y}", factors[2]))


@compiles("MUL", QUANTISED_RULES)
def multiply(b: Builder, op: Op) -> Value:
    x, y = _operand_params(op)
    factor = float(x.scale) * float(y.scale) / float(params_of(op.output).scale)
    return _result(b, op, rescaled(f"{centred(0, x)} * {centred(1, y)}", factor))


@compiles("SQUARED_DIFFERENCE", QUANTISED_RULES)
def squared_difference(b: Builder, op: Op) -> Value:
    both, bits = _operand_params(op), 0 if op.output.dtype == "int16" else 7
    common = 2 * max(float(params.scale) for params in both)
    x, y = (rescaled(f"{centred(n, g)} * {2**bits}", float(g.scale) / common) for n, g in enumerate(both))
    difference = apply(f"{x} - {y}", "int32", *b.operands(op))
    result = params_of(op.output)
    square = rescaled("{0} * {0}", common * common / float(4**bits * result.scale))
    return apply(placed(square, result), op.output.dtype, difference)


@compiles("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", QUANTISED_RULES)
def compare(b: Builder, op: Op) -> Value | None:
    both = _operand_params(op)
    if op.data.dtype == "int16" or any(params.scale >= 1 for params in both):
        return None
    sides = [rescaled(f"{centred(n, params)} * 256", float(params.scale)) for n, params in enumerate(both)]
    return apply(template_of(op.code, "int32").format(*sides), "bool", *b.operands(op))


@compiles(" ".join(CLAMPS.keys() - {"NONE"}) + " ABS", QUANTISED_RULES)
def relu_or_abs(b: Builder, op: Op) -> Value:
    (x,), y = _operand_params(op), params_of(op.output)
    text = f"qs_max({centred(0, x)}, -{centred(0, x)})" if op.code == "ABS" else centred(0, x)
    factor = x.scale / y.scale if op.code == "ABS" else float(x.scale) / float(y.scale)
    text = text if x.scale == y.scale else rescaled(text, factor)
    return _result(b, op, text, "NONE" if op.code == "ABS" else op.code)


@compiles("LEAKY_RELU PRELU", QUANTISED_RULES)
def leaky_relu(b: Builder, op: Op) -> Value:
    (x, *slopes), y = _operand_params(op), params_of(op.output)
    text = centred(0, x)
    if slopes:
        above = rescaled(text, float(x.scale) / float(y.scale))
        factor = float(x.scale) * float(slopes[0].scale) / float(y.scale)
        below = rescaled(f"{text} * {centred(1, slopes[0])}", factor)
    else:
        above = rescaled(text, x.scale / y.scale)
        below = rescaled(text, x.scale * np.float32(op.option("alpha")) / y.scale)
    return _result(b, op, f"{text} >= 0 ? {above} : {below}")


@compiles("RSQRT", QUANTISED_RULES)
def inverse_root(b: Builder, op: Op) -> Value:
    (x,), y = _operand_params(op), params_of(op.output)
    root = rescaled(f"qs_over_root(1, {centred(0, x)}, 20)", 2**-20 / float(np.sqrt(x.scale) * y.scale))
    return _result(b, op, f"{centred(0, x)} > 0 ? {root} : INT32_MAX")


@compiles("FAKE_QUANT")
def fake_quantise(b: Builder, op: Op) -> Value:
    """As in LiteRT, the range moves a little, so that it holds an exact zero."""
    require(op.data.dtype == "float32" and 1 < op.option("numBits") <= 16, "an absurd range")
    low, high, top = map(np.float32, (op.option("min"), op.option("max"), 2 ** op.option("numBits") - 1))
    require(0 < (scale := (high - low) / top) < np.inf, "an absurd range")
    zero = np.floor(np.clip(-low / scale, 0, top) + np.float32(0.5))
    first, last = literal(-zero * scale), literal((top - zero) * scale)
    steps = f"(qs_clampf({{0}}, {first}, {last}) - {first}) * {literal(1 / scale)}"
    text = f"(float)qs_round_within({steps}, 0.0f, {literal(top)}) * {literal(scale)} + {first}"
    return apply(text, "float32", b.read(op.data))
