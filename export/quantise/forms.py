"""The integer form of each op that is not a layer."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from export.ir.graph import Op, Tensor, constant
from export.ir.ops import OPS, Trait
from export.ir.qparams import QParams
from export.quantise.builder import IntegerBuilder, Operand
from export.quantise.flow import carries, computed
from export.quantise.functions import function_of
from export.quantise.plan import GridPlan, learned_grid
from export.quantise.sixteen import bilinear, by_bytes, extreme, rounded


class Assembly(Protocol):
    builder: IntegerBuilder
    plan: GridPlan

    def integer(self, tensor: Tensor, grid: QParams | None = None) -> Tensor: ...
    def plain(self, tensor: Tensor) -> Tensor: ...
    def grid_for(self, tensor: Tensor) -> QParams: ...


Form = Callable[[Assembly, Op], Tensor | list[Tensor]]
_FORMS: dict[str, Form] = {}
_FIXED_GRIDS = {  # By TFLite's specification.
    "int8": {
        "LOGISTIC": QParams("int8", 2**-8, -128),
        "SOFTMAX": QParams("int8", 2**-8, -128),
        "TANH": QParams("int8", 2**-7),
    },
    "int16": dict.fromkeys(("LOGISTIC", "SOFTMAX", "TANH"), QParams("int16", 2**-15)),
}


def form_of(op: Op) -> Form | None:
    return _FORMS.get(op.code) or (_carrying if carries(op) else None)


def _form(*codes: str) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        _FORMS.update(dict.fromkeys(codes, form))
        return form

    return register


def _operand(a: Assembly, tensor: Tensor) -> Operand:
    return a.integer(tensor) if tensor.data is None else tensor.data.astype(np.float64)


def _same_op(a: Assembly, op: Op, operands: dict[Tensor, Tensor], grid: QParams) -> list[Tensor]:
    inputs = [operands.get(tensor) or a.plain(tensor) for tensor in op.inputs]
    outputs = [grid.tensor(x.shape, x.source, x.open_axes) for x in op.outputs]
    a.builder.ops.append(replace(op, inputs=inputs, outputs=outputs))
    return outputs


def _carrying(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    parts, (low, high) = computed(op.carried), a.plan.ranges[op.output]
    if not parts:  # An embedding, whose table is weights.
        table = QParams.holding("int8", op.data.values).constant(op.data.values)
        (rows,) = _same_op(a, op, {op.data: table}, QParams.of(table))
        return a.builder.moved(rows, a.grid_for(op.output)) if a.plan.dtype == "int16" else rows
    grid, *others = {QParams.of(a.integer(part)): None for part in parts}
    has_constants = len(parts) < len(op.carried)
    if others or (has_constants and not grid.low - grid.scale <= low <= high <= grid.high + grid.scale):
        grid = a.grid_for(op.output)
    operands = {x: a.integer(x, grid) for x in op.carried}
    bound = next((x.data for x in op.carried if x.data is not None and x.size == 1), np.nan)
    if (
        (op.code in ("RELU", "RELU6") and grid.low == 0 and (op.code == "RELU" or grid.high <= 6.001))
        or (op.code == "MINIMUM" and bound >= grid.high - grid.scale / 2)
        or (op.code == "MAXIMUM" and bound <= grid.low + grid.scale / 2)
    ) and parts[0].shape == op.output.shape:
        return operands[parts[0]]  # The grid ends there anyway.
    return _same_op(a, op, operands, grid)


@_form("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
def _on_the_same_grid(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    x = a.integer(op.data)
    if (op.code, x.dtype) == ("RESIZE_BILINEAR", "int16"):
        return bilinear(a.builder, x, op)
    return _same_op(a, op, {op.data: x}, QParams.of(x))


@_form("GATHER", "GATHER_ND", "MIRROR_PAD")
def _gather(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    if a.plan.dtype == "int8" or op.data.data is not None:
        return _carrying(a, op)
    return by_bytes(a.builder, a.integer(op.data), lambda x: _same_op(a, op, {op.data: x}, QParams.of(x))[0])


@_form("SUM", "ABS", "RSQRT", "ELU", "LEAKY_RELU", "BATCH_MATMUL", "LOGISTIC", "TANH", "SOFTMAX")
def _rescaling(a: Assembly, op: Op) -> list[Tensor]:
    operands = {x: a.integer(x) for x in op.inputs if x.dtype == "float32"}
    return _same_op(a, op, operands, _FIXED_GRIDS[a.plan.dtype].get(op.code) or a.grid_for(op.output))


@_form("MEAN")
def _mean(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    """An NPU averages over the last axis only in a matrix."""
    shape, axes = op.data.shape, sorted(op.inputs[1].values.ravel().tolist())
    if len(shape) < 3 or 1 in shape[-3:] or axes != list(range(axes[0], len(shape))) or not axes[0]:
        return _rescaling(a, op)
    b, size = a.builder, math.prod(shape[axes[0] :])
    rows = b.reshaped(a.integer(op.data), (op.output.size, size), (0,) * bool(op.data.open_axes))
    like, last = replace(rows, shape=(op.output.size, 1)), constant([1], "int32")
    means = b.emit("MEAN", [rows, last], a.grid_for(op.output), like, keepDims=True)
    return b.reshaped(means, op.output.shape, op.output.open_axes)


@_form("LOOKUP")
def _lookup(a: Assembly, op: Op) -> Tensor:
    return a.builder.lookup(
        a.integer(op.data), function_of(op), a.grid_for(op.output), a.plan.pieces(op.data)
    )


@_form("CAST", "CEIL", "FLOOR", "ROUND", "SIGN")
def _to_whole_numbers(a: Assembly, op: Op) -> Tensor:
    """In int8, those that round have become tables."""
    x = a.integer(op.data)
    if op.data.dtype != "float32":
        return x
    return a.builder.moved(rounded(a.builder, x, op.code), a.grid_for(op.output))


@_form("CUMSUM")
def _running_sums(a: Assembly, op: Op) -> Tensor:
    """As a product with a triangle of ones: LiteRT has no such op for 8 or 16 bits."""
    axis = int(op.inputs[1].values.item()) % len(op.data.shape)
    triangle = np.tri(op.data.shape[axis], k=-op.option("exclusive"))
    ones = triangle.T if op.option("reverse") else triangle
    return a.builder.matrix_times(ones, a.integer(op.data), axis, a.grid_for(op.output))


@_form("FAKE_QUANT")
def _learned(a: Assembly, op: Op) -> Tensor:
    grid = learned_grid(op)
    x, least = a.integer(op.data, grid), op.option("min")
    if least < grid.low + grid.scale / 2 or a.plan.never_negative(op.data):
        return x
    return a.builder.emit("MAXIMUM", [x, grid.constant(least)], grid)


@_form("ADD", "SUB")
def _add(a: Assembly, op: Op) -> Tensor:
    x, y = (_operand(a, each) for each in op.inputs)
    return a.builder.add(x, y, a.grid_for(op.output), op.code, op.activation)


@_form("MUL", "LOGICAL_AND", "NEG", "SQUARE", "ZEROS_LIKE")
def _multiply(a: Assembly, op: Op) -> Tensor:
    x, *others = sorted(op.inputs, key=lambda each: each.data is not None)
    factor = {"NEG": -1.0, "ZEROS_LIKE": 0.0}.get(op.code)
    y = _operand(a, (others or [x])[0]) if factor is None else factor
    return a.builder.multiply(a.integer(x), y, a.grid_for(op.output), op.activation)


@_form("DIV")
def _divide(a: Assembly, op: Op) -> Tensor:
    """By a table of reciprocals. TFLite's specification has no integer DIV."""
    x, y = (_operand(a, each) for each in op.inputs)
    if isinstance(y, Tensor):
        low, high = a.plan.ranges[op.inputs[1]]
        most = 1 / max(low, -high, QParams.of(y).scale)
        grid = QParams.covering(a.plan.dtype, -most * (low < 0), most * (high > 0))
        tiny, pieces = math.copysign(1e-30, high), a.plan.pieces(op.inputs[1])
        x, y = a.builder.lookup(y, lambda v: 1 / np.where(v, v, tiny), grid, pieces), x
    else:
        y = 1 / np.where(y, y, 1e-30)
    assert isinstance(x, Tensor)
    return a.builder.multiply(x, y, a.grid_for(op.output), op.activation)


@_form(*(code for code, op in OPS.items() if Trait.COMPARES in op.traits))
def _compare(a: Assembly, op: Op) -> Tensor:
    code, (x, y) = op.code, op.inputs
    if x.data is not None:
        x, y = y, x
        code = code.replace("LESS", "GREATER") if "LESS" in code else code.replace("GREATER", "LESS")
    return a.builder.compare(code, a.integer(x), _operand(a, y))


@_form("LOGICAL_NOT")
def _not(a: Assembly, op: Op) -> Tensor:
    return a.builder.opposite(a.integer(op.data))


@_form("LOGICAL_OR")
def _or(a: Assembly, op: Op) -> Tensor:
    return a.builder.emit("MAXIMUM", [a.integer(x, a.builder.truths) for x in op.inputs], a.builder.truths)


@_form("SELECT_V2")
def _select(a: Assembly, op: Op) -> Tensor:
    """Each side times its share of the condition: an NPU has no booleans."""
    b, grid, condition = a.builder, a.grid_for(op.output), op.inputs[0]
    parts: list[Operand] = []
    for side, chosen in zip(op.inputs[1:], (True, False), strict=True):
        value = (
            a.integer(side) if side.data is None else np.clip(side.data.astype(float), grid.low, grid.high)
        )
        if not (isinstance(value, Tensor) or value.any()):
            continue
        if condition.data is None:
            truth = a.integer(condition)
            parts.append(b.multiply(truth if chosen else b.opposite(truth), value, grid))
        else:
            share = (condition.data == chosen).astype(float)
            parts.append(b.multiply(value, share, grid) if isinstance(value, Tensor) else value * share)
    if not parts:
        parts.append(b.multiply(a.integer(condition), 0.0, grid))
    first, second, *_ = *parts, np.zeros(op.output.shape)
    if len(parts) == 1 and isinstance(first, Tensor) and first.shape == op.output.shape:
        return first
    return b.add(first, second, grid)


@_form("HARD_SWISH")
def _hard_swish(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    if a.plan.dtype == "int8":
        return _rescaling(a, op)
    b, x, gate = a.builder, a.integer(op.data), QParams.covering("int16", 0, 6)
    share = b.multiply(b.add(x, 3.0, gate, fused="RELU6"), 1 / 6, b.truths)
    return b.multiply(x, share, a.grid_for(op.output))


@_form("PRELU")
def _prelu(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    if a.plan.dtype == "int8":
        return _rescaling(a, op)
    b, x, grid = a.builder, a.integer(op.data), a.grid_for(op.output)
    below = b.emit("MINIMUM", [x, QParams.of(x).constant(0)], QParams.of(x))
    return b.add(b.emit("RELU", [x], QParams.of(x)), b.multiply(below, _operand(a, op.inputs[1]), grid), grid)


@_form("REDUCE_MAX", "REDUCE_MIN")
def _reduce(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    if a.plan.dtype == "int8":
        return _carrying(a, op)
    axes = sorted(op.inputs[1].values.ravel().tolist())
    top = extreme(a.builder, a.integer(op.data), axes, 1 if op.code == "REDUCE_MAX" else -1)
    return a.builder.reshaped(top, op.output.shape, op.output.open_axes)


@_form("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _blocks(a: Assembly, op: Op) -> Tensor:
    """As a transpose: an NPU has neither, and no runtime has them for int16."""
    b, x, size, spreads = a.builder, a.integer(op.data), op.option("blockSize"), op.code == "DEPTH_TO_SPACE"
    batch, height, width, depth = (x if spreads else op.output).shape
    before, after = (width, size)[:: 1 if spreads else -1]
    rows = b.reshaped(x, (batch * height, before, after, depth // size), x.open_axes)
    like = replace(rows, shape=(batch * height, after, before, depth // size))
    swapped = b.emit("TRANSPOSE", [rows, constant([0, 2, 1, 3], "int32")], QParams.of(x), like)
    return b.reshaped(swapped, op.output.shape, op.output.open_axes)


@_form("ARG_MAX", "ARG_MIN")
def _place_of_extreme(a: Assembly, op: Op) -> Tensor:
    """These take no int16. But 8 bits hold the distance from the top, as far as it matters."""
    b, x, code, axis = a.builder, a.integer(op.data), op.code, int(op.inputs[1].values.item())
    if b.dtype == "int16":
        x, code = x if code == "ARG_MAX" else b.multiply(x, -1.0, QParams.of(x)), "ARG_MAX"
        behind = b.add(x, b.largest(x, axis, axis + 1), QParams.of(x), "SUB")
        x = b.moved(behind, QParams("int8", QParams.of(x).scale))
    return b.emit(code, [x, op.inputs[1]], "int32", op.output, **op.options)


@_form("LOG_SOFTMAX")
def _log_softmax(a: Assembly, op: Op) -> Tensor:
    """The distance from the top, plus the logarithm of the top's share. TFLite's own stops at -16."""
    b, x, grid = a.builder, a.integer(op.data), a.grid_for(op.output)
    last = len(x.shape) - 1, len(x.shape)
    top_share = b.largest(b.emit("SOFTMAX", [x], _FIXED_GRIDS[b.dtype]["SOFTMAX"], beta=1.0), *last)
    least = 1 / x.shape[-1]
    logarithms, shares = QParams.covering(b.dtype, math.log(least), 0), QParams.covering("int8", 0, 1)
    offset = b.lookup(top_share, lambda v: np.log(np.maximum(v, least)), logarithms, shares)
    return b.add(b.add(x, b.largest(x, *last), grid, "SUB"), offset, grid)
