"""Calling the attention kernel: its operands are read where they lie, and its masks become one bias."""

import math
from typing import NamedTuple, TypeVar

from export.backends.compiled.builder import Builder, compiles
from export.backends.compiled.composites import Attention, scalar_in
from export.backends.compiled.machine import defined
from export.backends.compiled.moves import sliced, transposed
from export.backends.compiled.ops.elementwise import template_of
from export.backends.compiled.program import Argument, Call, Struct
from export.backends.compiled.values import (
    Address,
    Buffer,
    Expression,
    Value,
    View,
    allocate,
    apply,
    broadcast,
    stored,
    views,
    whole,
)
from export.ir.graph import Op, Tensor
from export.ir.sizes import largest

_KEYS_AT_ONCE = 48  # Every tile's rows divide it.
_QUERIES_AT_ONCE = 128  # Where memory is ample, so many share each block of keys while it is in the cache.

V = TypeVar("V", bound=View | Expression)


class _Masking(NamedTuple):
    """A score becomes `scale * score + bias` where it is open, and the bias alone elsewhere."""

    scale: float = 1.0
    bias: Value | None = None
    is_open: Value | None = None


@compiles("ATTENTION")
def attention(b: Builder, op: Op) -> Value:
    assert isinstance(op, Attention)
    (*batch, count, value_depth), scoring = op.output.shape, op.scoring

    def scored(x: View) -> View:
        """The scores may be reshaped before they meet the values, and their factors then are too."""
        spread = broadcast(x, (*scoring.output.shape[:-2], *x.shape[-2:]))
        return _rows(b, b.reshape(spread, (*op.mixing.inputs[0].shape[:-2], *x.shape[-2:])))

    queries, query_scale = _unscaled(b, scoring.inputs[0], is_swapped=scoring.option("adjX"))
    keys, key_scale = _unscaled(b, scoring.inputs[1], is_swapped=not scoring.option("adjY"))
    values = b.read(op.mixing.inputs[1])
    values = _rows(b, _swapped(values) if op.mixing.option("adjY") else values)
    factors = [broadcast(x, (*batch, *x.shape[-2:])) for x in (scored(queries), scored(keys), values)]
    (key_count, depth), masking = keys.shape[-2:], _masking(b, op)
    masks = _laid_out(b, op, masking)

    panel = b.machine.tile_size("QS_FLOAT_PANEL") or 2 * defined("primitives.h", "QS_MOST_LANES")
    block = min(_KEYS_AT_ONCE, largest(key_count))
    is_shared = b.machine.has_spare_memory and largest(key_count) > 4 * block
    panels = math.ceil(min(_QUERIES_AT_ONCE, largest(count)) / panel) if is_shared else 1
    scratch = allocate("float32", panel * (2 + block + panels * (2 + depth + value_depth)))
    y = _result(op.output.shape, [b.read(x) for x in op.inputs[:3]])
    strides = zip(("query", "key", "value", "output"), (*factors, y), strict=True)
    fields = {
        **{"queries": count, "keys": key_count, "depth": depth, "value_depth": value_depth},
        **{f"{name}_stride": x.strides[-2] for name, x in strides},
        "mask_stride": masks[0].shape[-1] if masks[0] else 0,
        **{"block": block, "panels": panels, "nan_becomes_zero": int(op.nan_becomes_zero)},
        "scale": query_scale * key_scale * masking.scale,
    }
    arguments: list[Argument] = [
        Struct("qs_attention_shape", fields),
        *factors,
        *(x and broadcast(x, (*batch, *x.shape[-2:])) for x in masks),
        y,
        broadcast(scratch, (*batch, *scratch.shape)),
    ]
    b.steps.append(Call("attention.h", "qs_attention", arguments, y, [scratch], repeats=tuple(batch)))
    return y


def _swapped(value: V) -> V:
    rank = len(value.shape)
    return transposed(value, [*range(rank - 2), rank - 1, rank - 2])


def _rows(b: Builder, value: Value) -> View:
    """Puts matrices in memory so that each row is contiguous."""
    if isinstance(value, View) and value.buffer.role != "index" and value.strides[-1] == 1:
        return value
    return b.contiguous(value)


def _unscaled(b: Builder, tensor: Tensor, is_swapped: bool) -> tuple[View, float]:
    """Takes off a constant factor that is yet to be applied, since the kernel applies one for nothing."""
    value, scale = b.read(tensor), 1.0
    while isinstance(value, Expression) and value.template == template_of("MUL", "float32"):
        x, factor = value.operands if _mild_factor(value.operands[1]) else value.operands[::-1]
        if isinstance(x, Address) or not (number := _mild_factor(factor)):
            break
        value, scale = x, scale * number
    return _rows(b, _swapped(value) if is_swapped else value), scale


def _mild_factor(value: Value | Address) -> float | None:
    """Gives the value of a single constant, unless applying it elsewhere might overflow."""
    if not isinstance(value, View) or value.buffer.data is None or value.buffer.count != 1:
        return None
    number = float(value.buffer.data[0])
    return number if 2**-20 < abs(number) < 2**20 else None


def _masking(b: Builder, op: Attention) -> _Masking:
    """The bias is what the changes make of a score of 0."""
    scale, bias, is_open = _Masking()
    zero = stored(0, "float32")
    for change, place in op.changes:
        if change.code == "RESHAPE":
            bias, is_open = (x and _reshaped(b, x, change.data, change.output) for x in (bias, is_open))
            continue
        if change.code in ("MUL", "DIV"):
            factor = scalar_in(change.inputs[1 - place]) or 1.0
            scale *= factor if change.code == "MUL" else 1 / factor
            if bias is None:
                continue
        operands = [(bias or zero) if n == place else b.read(x) for n, x in enumerate(change.inputs)]
        if change.code == "SELECT_V2":
            passes = apply("{0} ? -1 : 0" if place == 1 else "{0} ? 0 : -1", "int32", operands[0])
            is_open = apply("{0} & {1}", "int32", is_open, passes) if is_open else passes
            bias = apply("{0} ? {1} : {2}", "float32", *operands)
        else:
            bias = apply(template_of(change.code, "float32"), "float32", *operands)
    return _Masking(scale, bias, is_open)


def _reshaped(b: Builder, mask: Value, before: Tensor, after: Tensor) -> Value:
    """Gives a mask of one tensor of scores the batch axes of another."""
    rows = _shrunk(broadcast(mask, before.shape)).shape[-2]
    mask = sliced(broadcast(mask, before.shape), len(before.shape) - 2, slice(rows))
    return b.reshape(mask, (*after.shape[:-2], *mask.shape[-2:]))


def _shrunk(value: Value) -> Value:
    """Leaves one place of each axis along which nothing changes, but for the last."""
    for axis in range(len(value.shape) - 1):
        if not any(view.strides[axis] for view in views(value)):
            value = sliced(value, axis, slice(1))
    return value


def _laid_out(b: Builder, op: Attention, masking: _Masking) -> list[View | None]:
    """Stores the masks as (..., keys, queries or 1). Layers with the same masks share that."""
    weights, scores = op.mixing.inputs[0], op.changes[-1][0].output if op.changes else op.scoring.output
    masks = [x and broadcast(x, scores.shape) for x in (masking.bias, masking.is_open)]
    if scores.shape != weights.shape:
        masks = [x and broadcast(_reshaped(b, x, scores, weights), weights.shape) for x in masks]
    rows = _shrunk(masks[0]).shape[-2] if masks[0] else 1
    slack = b.machine.tile_size("QS_FLOAT_PANEL") or defined("primitives.h", "QS_MOST_LANES")

    def lay_out(mask: Value) -> View:
        mask = _shrunk(mask)
        mask = _swapped(broadcast(mask, (*mask.shape[:-2], rows, mask.shape[-1])))

        def store() -> View:
            target = whole(Buffer(mask.dtype, math.prod(mask.shape) + slack), mask.shape)
            b.store(target, mask)
            return target

        return b.once(("mask", _outline(mask)), store)

    return [lay_out(x) if x else None for x in masks]


def _outline(value: object) -> object:
    """Values with the same outline are equal."""
    if isinstance(value, Expression):
        return value.template, *map(_outline, value.operands)
    if isinstance(value, View) and value.buffer.data is not None and value.buffer.count == 1:
        return value.shape, value.dtype, value.buffer.data.tobytes()
    return value


def _result(shape: tuple[int, ...], factors: list[Value]) -> View:
    """If the heads were cut from rows, they will be joined to rows again, so they are stored that way."""
    rank = len(shape)
    strides = [x.strides[-3:] for factor in factors for x in views(factor) if len(x.shape) >= 3]
    if not any(0 < largest(head) < max(map(largest, within)) for head, *within in strides):
        return allocate("float32", *shape)
    order = [*range(rank - 3), rank - 2, rank - 3, rank - 1]
    return transposed(allocate("float32", *(shape[axis] for axis in order)), order)
