"""The rule by which each op that is not a layer computes in integers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from export.ir.graph import Op, Tensor, integers
from export.ir.ops import OPS, Trait
from export.ir.qparams import QParams
from export.ir.sizes import largest, varies
from export.quantise.builder import Operand
from export.quantise.flow import carries, computed
from export.quantise.functions import function_of
from export.quantise.loops import begin_in_integers, end_in_integers
from export.quantise.plan import learned_params
from export.quantise.resize import bilinear, is_exact_in_ten_bits

if TYPE_CHECKING:
    from export.quantise.assembly import Assembly

Rule = Callable[["Assembly", Op], Tensor | list[Tensor]]
_RULES: dict[str, Rule] = {"SCAN": begin_in_integers, "END_SCAN": end_in_integers}
_MOST_INT16_TERMS, _ROOM_TO_ROUND = 2**16, 1.1
_FIXED_PARAMS = {  # TFLite's specification fixes these for the results.
    "int8": {
        "LOGISTIC": QParams("int8", 2**-8, -128),
        "SOFTMAX": QParams("int8", 2**-8, -128),
        "TANH": QParams("int8", 2**-7),
    },
    "int16": dict.fromkeys(("LOGISTIC", "SOFTMAX", "TANH"), QParams("int16", 2**-15)),
}


def rule_of(op: Op) -> Rule | None:
    return _RULES.get(op.code) or (_carrying if carries(op) else None)


def _rule(*codes: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(codes, rule))
        return rule

    return register


def _operand(a: Assembly, tensor: Tensor) -> Operand:
    return a.integer(tensor) if tensor.data is None else tensor.data.astype(np.float64)


def _same_op(a: Assembly, op: Op, operands: dict[Tensor, Tensor], params: QParams) -> list[Tensor]:
    return a.builder.apply(op, [operands.get(tensor) or a.plain(tensor) for tensor in op.inputs], params)


def _carrying(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    parts, (low, high) = computed(op.carried), a.plan.ranges[op.output]
    if not parts:  # An embedding, whose table is weights.
        table = a.table(op)
        (rows,) = _same_op(a, op, {op.data: table}, QParams.of(table))
        return a.builder.moved(rows, a.params_for(op.output)) if a.plan.dtype == "int16" else rows
    params, *others = {QParams.of(a.integer(part)): None for part in parts}
    has_constants = len(parts) < len(op.carried)
    covers_all = params.low - params.scale <= low <= high <= params.high + params.scale
    if others or (has_constants and not covers_all):
        params = a.params_for(op.output)
    operands = {x: a.integer(x, params) for x in op.carried}
    bound = next((x.data for x in op.carried if x.data is not None and x.size == 1), np.nan)
    if (
        (op.code in ("RELU", "RELU6") and params.low == 0 and (op.code == "RELU" or params.high <= 6.001))
        or (op.code == "MINIMUM" and bound >= params.high - params.scale / 2)
        or (op.code == "MAXIMUM" and bound <= params.low + params.scale / 2)
    ) and parts[0].shape == op.output.shape:
        return operands[parts[0]]  # It saturates there anyway.
    return _same_op(a, op, operands, params)


@_rule("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
def _at_the_same_scale(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    x = a.integer(op.data)
    if (op.code, x.dtype) == ("RESIZE_BILINEAR", "int16") and not is_exact_in_ten_bits(op):
        return bilinear(a.builder, x, op)
    return _same_op(a, op, {op.data: x}, QParams.of(x))


@_rule("SUM", "MEAN")
def _summing(a: Assembly, op: Op) -> list[Tensor]:
    """Runtimes add in int32, so the terms of a sum that could overflow it get coarser steps first."""
    x, axes = a.integer(op.data), set(op.inputs[1].values.ravel().tolist())
    terms = largest(math.prod(x.shape[axis] for axis in axes))
    if x.dtype == "int16" and terms > _MOST_INT16_TERMS:
        own, coarser = QParams.of(x), _ROOM_TO_ROUND * terms / _MOST_INT16_TERMS
        x = a.builder.moved(x, own.with_scale(coarser * own.scale))
    return _same_op(a, op, {op.data: x}, a.params_for(op.output))


@_rule("ABS", "RSQRT", "ELU", "LEAKY_RELU", "PRELU", "BATCH_MATMUL", *_FIXED_PARAMS["int8"])
def _rescaling(a: Assembly, op: Op) -> list[Tensor]:
    operands = {x: a.integer(x) for x in op.inputs if x.dtype == "float32"}
    return _same_op(a, op, operands, _FIXED_PARAMS[a.plan.dtype].get(op.code) or a.params_for(op.output))


@_rule("LOOKUP")
def _lookup(a: Assembly, op: Op) -> Tensor:
    x = a.integer(op.data)
    return a.builder.lookup(x, function_of(op), a.params_for(op.output), a.plan.pieces(op.data))


@_rule("CAST", "CEIL", "FLOOR", "ROUND", "SIGN")
def _to_whole_numbers(a: Assembly, op: Op) -> Tensor:
    """In int8, those that round have become tables."""
    b, x = a.builder, a.integer(op.data)
    if op.data.dtype != "float32":
        return x
    # A scale of 1 takes the nearest whole number, so each other way of rounding first moves by almost 1/2.
    own = QParams.of(x)
    half = (math.ceil(0.5 / own.scale) - 1) * own.scale
    if op.code in ("SIGN", "CAST"):
        sign = b.multiply(x, np.inf, QParams.covering("int16", -1, 1))
        x = sign if op.code == "SIGN" else b.add(x, b.multiply(sign, -half, own), own)
    elif op.code != "ROUND":
        x = b.add(x, half if op.code == "CEIL" else -half, own)
    return b.moved(b.moved(x, QParams("int16", max(1, own.scale))), a.params_for(op.output))


@_rule("CUMSUM")
def _running_sums(a: Assembly, op: Op) -> Tensor:
    """It is a product with a triangle of ones, since no target has the op for 8 or 16 bits."""
    axis = int(op.inputs[1].values.item()) % len(op.data.shape)
    triangle = np.tri(largest(op.data.shape[axis]), k=-op.option("exclusive"))
    ones = triangle.T if op.option("reverse") else triangle
    return a.builder.matrix_times(ones, a.integer(op.data), axis, a.params_for(op.output))


@_rule("FAKE_QUANT")
def _learned(a: Assembly, op: Op) -> Tensor:
    params = learned_params(op)
    x, least = a.integer(op.data, params), op.option("min")
    if least < params.low + params.scale / 2 or a.plan.never_negative(op.data):
        return x
    return a.builder.emit("MAXIMUM", [x, params.constant(least)], params)


@_rule("ADD", "SUB")
def _add(a: Assembly, op: Op) -> Tensor:
    x, y = (_operand(a, each) for each in op.inputs)
    return a.builder.add(x, y, a.params_for(op.output), op.code, op.activation)


@_rule("MUL", "LOGICAL_AND", "NEG", "SQUARE", "ZEROS_LIKE")
def _multiply(a: Assembly, op: Op) -> Tensor:
    x, *others = sorted(op.inputs, key=lambda each: each.data is not None)
    factor = {"NEG": -1.0, "ZEROS_LIKE": 0.0}.get(op.code)
    y = _operand(a, (others or [x])[0]) if factor is None else factor
    return a.builder.multiply(a.integer(x), y, a.params_for(op.output), op.activation)


@_rule("DIV")
def _divide(a: Assembly, op: Op) -> Tensor:
    """It uses a table of reciprocals, since no target has a quantised DIV."""
    x, y = (_operand(a, each) for each in op.inputs)
    if isinstance(y, Tensor):
        low, high = a.plan.ranges[op.inputs[1]]
        most = 1 / max(low, -high, QParams.of(y).scale)
        params = QParams.covering(a.plan.dtype, -most * (low < 0), most * (high > 0))
        tiny, pieces = math.copysign(1e-30, high), a.plan.pieces(op.inputs[1])
        x, y = a.builder.lookup(y, lambda v: 1 / np.where(v, v, tiny), params, pieces), x
    else:
        y = 1 / np.where(y, y, 1e-30)
    assert isinstance(x, Tensor)
    return a.builder.multiply(x, y, a.params_for(op.output), op.activation)


@_rule(*(code for code, op in OPS.items() if Trait.COMPARES in op.traits))
def _compare(a: Assembly, op: Op) -> Tensor:
    code, (x, y) = op.code, op.inputs
    if x.data is not None:
        x, y = y, x
        code = code.replace("LESS", "GREATER") if "LESS" in code else code.replace("GREATER", "LESS")
    return a.builder.compare(code, a.integer(x), _operand(a, y))


@_rule("LOGICAL_NOT")
def _not(a: Assembly, op: Op) -> Tensor:
    return a.builder.opposite(a.integer(op.data))


@_rule("LOGICAL_OR")
def _or(a: Assembly, op: Op) -> Tensor:
    return a.builder.emit("MAXIMUM", [a.integer(x, a.builder.truths) for x in op.inputs], a.builder.truths)


@_rule("SELECT_V2")
def _select(a: Assembly, op: Op) -> Tensor:
    """Each side is multiplied by its share of the condition, which is held as 1 or 0."""
    b, params, condition = a.builder, a.params_for(op.output), op.inputs[0]
    parts: list[Operand] = []
    for side, chosen in zip(op.inputs[1:], (True, False), strict=True):
        value = (
            a.integer(side)
            if side.data is None
            else np.clip(side.data.astype(float), params.low, params.high)
        )
        if not (isinstance(value, Tensor) or value.any()):
            continue
        if condition.data is None:
            truth = a.integer(condition)
            parts.append(b.multiply(truth if chosen else b.opposite(truth), value, params))
        else:
            share = (condition.data == chosen).astype(float)
            parts.append(b.multiply(value, share, params) if isinstance(value, Tensor) else value * share)
    if not parts:
        parts.append(b.multiply(a.integer(condition), 0.0, params))
    first, *others = parts
    if others:
        return b.add(first, others[0], params)
    if isinstance(first, Tensor) and first.shape == op.output.shape:
        return first
    if isinstance(first, Tensor) and varies(op.output.shape):
        return b.emit("BROADCAST_TO", [first, integers(op.output.shape)], QParams.of(first))
    return b.add(first, np.zeros(op.output.shape), params)


@_rule("HARD_SWISH")
def _hard_swish(a: Assembly, op: Op) -> Tensor | list[Tensor]:
    if a.plan.dtype == "int8":
        return _rescaling(a, op)
    b, x, gate = a.builder, a.integer(op.data), QParams.covering("int16", 0, 6)
    share = b.multiply(b.add(x, 3.0, gate, fused="RELU6"), 1 / 6, b.truths)
    return b.multiply(x, share, a.params_for(op.output))


@_rule("ARG_MAX", "ARG_MIN")
def _place_of_extreme(a: Assembly, op: Op) -> Tensor:
    return a.builder.place_of_extreme(op, a.integer(op.data))


@_rule("LOG_SOFTMAX")
def _log_softmax(a: Assembly, op: Op) -> Tensor:
    """Adds the logarithm of the top's share to the distance from the top. TFLite's own op stops at -16."""
    b, x, params = a.builder, a.integer(op.data), a.params_for(op.output)
    last = len(x.shape) - 1, len(x.shape)
    top_share = b.largest(b.emit("SOFTMAX", [x], _FIXED_PARAMS[b.dtype]["SOFTMAX"], beta=1.0), *last)
    least = 1 / largest(x.shape[-1])
    logarithms, shares = QParams.covering(b.dtype, math.log(least), 0), QParams.covering("int8", 0, 1)
    offset = b.lookup(top_share, lambda v: np.log(np.maximum(v, least)), logarithms, shares)
    return b.add(b.add(x, b.largest(x, *last), params, "SUB"), offset, params)
