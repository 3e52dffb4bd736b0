"""Elementwise arithmetic on quantised tensors, with the roundings of TFLite Micro's reference kernels."""

from typing import Any

import numpy as np

from export.backends.compiled.builder import QUANTISED_RULES, Builder, compiles
from export.backends.compiled.fixed_point import Grid, multiplier_of
from export.backends.compiled.ops.elementwise import converted, template_of
from export.backends.compiled.syntax import literal
from export.backends.compiled.values import Value, apply, require, stored
from export.ir.graph import Op, Tensor
from export.ir.ops import CLAMPS


def rescaled(text: str, real: Any) -> str:
    return "qs_rescale({}, {}, {})".format(text, *map(literal, multiplier_of(real)))


def placed(text: str, grid: Grid) -> str:
    return f"qs_place({text}, {grid.zero}, {grid.low}, {grid.high})"


def centred(place: int, grid: Grid) -> str:
    """Operand number `place`, less its zero point."""
    return f"((int32_t){{{place}}} {'-' if grid.zero > 0 else '+'} {abs(grid.zero)})"


def dequantised(value: Value, tensor: Tensor) -> Value:
    if (grid := tensor.quantisation) is None:
        require(tensor.dtype == "float16", f"{tensor.dtype} values without a scale")
        return converted(value, "float32")
    shape = [grid.scale.size if axis == grid.axis else 1 for axis in range(len(tensor.shape))]
    scale = stored(grid.scale.reshape(shape), "float32")
    return apply(f"((float){{0}} - {literal(float(grid.zero_point))}) * {{1}}", "float32", value, scale)


def quantised(value: Value, tensor: Tensor) -> Value:
    grid = Grid.of(tensor)
    require(tensor.dtype in ("int8", "uint8", "int16"), f"{tensor.dtype} values")
    low, high = (literal(float(end - grid.zero)) for end in (grid.low, grid.high))
    return apply(
        f"qs_round_within({{0}} / {literal(grid.scale)}, {low}, {high}) + {grid.zero}", tensor.dtype, value
    )


@compiles("DEQUANTIZE")
def dequantise(b: Builder, op: Op) -> Value:
    return dequantised(b.read(op.data), op.data)


@compiles("QUANTIZE")
def quantise(b: Builder, op: Op) -> Value:
    if op.data.dtype == "float32":
        return quantised(b.read(op.data), op.output)
    x, y = Grid.of(op.data), Grid.of(op.output)
    text = centred(0, x) if x.scale == y.scale else rescaled(centred(0, x), float(x.scale) / float(y.scale))
    return apply(placed(text, y), op.output.dtype, b.read(op.data))


def sum_factors(op: Op) -> tuple[int, list[float]]:
    """The bits by which an ADD or SUB raises its operands, and the factors of those and of the result."""
    bits = 15 if op.output.dtype == "int16" else 20
    number = float if op.code == "ADD" else np.float32
    x, y, result = (number(Grid.of(tensor).scale) for tensor in (*op.inputs, op.output))
    common = 2 * max(x, y)
    return bits, [float(x / common), float(y / common), float(common / (2**bits * result))]


def _grids(op: Op) -> list[Grid]:
    for tensor in op.inputs:
        require(tensor.dtype in ("int8", "uint8", "int16"), f"quantised {tensor.dtype} values")
    return list(map(Grid.of, op.inputs))


def _result(b: Builder, op: Op, text: str, activation: str = "NONE") -> Value:
    grid = Grid.of(op.output, op.options.get("fusedActivationFunction", activation))
    return apply(placed(text, grid), op.output.dtype, *b.operands(op))


@compiles("ADD SUB", QUANTISED_RULES)
def add(b: Builder, op: Op) -> Value:
    bits, factors = sum_factors(op)
    x, y = (rescaled(f"{centred(n, grid)} * {2**bits}", factors[n]) for n, grid in enumerate(_grids(op)))
    return _result(b, op, rescaled(f"{x} {'+' if op.code == 'ADD' else '-'} {y}", factors[2]))


@compiles("MUL", QUANTISED_RULES)
def multiply(b: Builder, op: Op) -> Value:
    x, y = _grids(op)
    factor = float(x.scale) * float(y.scale) / float(Grid.of(op.output).scale)
    return _result(b, op, rescaled(f"{centred(0, x)} * {centred(1, y)}", factor))


@compiles("SQUARED_DIFFERENCE", QUANTISED_RULES)
def squared_difference(b: Builder, op: Op) -> Value:
    grids, bits = _grids(op), 0 if op.output.dtype == "int16" else 7
    common = 2 * max(float(grid.scale) for grid in grids)
    x, y = (rescaled(f"{centred(n, g)} * {2**bits}", float(g.scale) / common) for n, g in enumerate(grids))
    difference = apply(f"{x} - {y}", "int32", *b.operands(op))
    result = Grid.of(op.output)
    square = rescaled("{0} * {0}", common * common / float(4**bits * result.scale))
    return apply(placed(square, result), op.output.dtype, difference)


@compiles("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", QUANTISED_RULES)
def compare(b: Builder, op: Op) -> Value | None:
    grids = _grids(op)
    if op.data.dtype == "int16" or any(grid.scale >= 1 for grid in grids):
        return None
    sides = [rescaled(f"{centred(n, grid)} * 256", float(grid.scale)) for n, grid in enumerate(grids)]
    return apply(template_of(op.code, "int32").format(*sides), "bool", *b.operands(op))


@compiles(" ".join(CLAMPS.keys() - {"NONE"}) + " ABS", QUANTISED_RULES)
def relu_or_abs(b: Builder, op: Op) -> Value:
    (x,), y = _grids(op), Grid.of(op.output)
    text = f"qs_max({centred(0, x)}, -{centred(0, x)})" if op.code == "ABS" else centred(0, x)
    factor = x.scale / y.scale if op.code == "ABS" else float(x.scale) / float(y.scale)
    text = text if x.scale == y.scale else rescaled(text, factor)
    return _result(b, op, text, "NONE" if op.code == "ABS" else op.code)


@compiles("LEAKY_RELU PRELU", QUANTISED_RULES)
def leaky_relu(b: Builder, op: Op) -> Value:
    (x, *slopes), y = _grids(op), Grid.of(op.output)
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
    (x,), y = _grids(op), Grid.of(op.output)
    root = rescaled(f"qs_over_root(1, {centred(0, x)}, 20)", 2**-20 / float(np.sqrt(x.scale) * y.scale))
    return _result(b, op, f"{centred(0, x)} > 0 ? {root} : INT32_MAX")


@compiles("FAKE_QUANT")
def through_grid(b: Builder, op: Op) -> Value:
    """As in LiteRT, the range moves a little, so that it holds an exact zero."""
    require(op.data.dtype == "float32" and 1 < op.option("numBits") <= 16, "an absurd grid")
    low, high, top = map(np.float32, (op.option("min"), op.option("max"), 2 ** op.option("numBits") - 1))
    require(0 < (scale := (high - low) / top) < np.inf, "an absurd grid")
    zero = np.floor(np.clip(-low / scale, 0, top) + np.float32(0.5))
    first, last = literal(-zero * scale), literal((top - zero) * scale)
    steps = f"(qs_clampf({{0}}, {first}, {last}) - {first}) * {literal(1 / scale)}"
    text = f"(float)qs_round_within({steps}, 0.0f, {literal(top)}) * {literal(scale)} + {first}"
    return apply(text, "float32", b.read(op.data))
