"""Shapes"""

import math

import numpy as np

from export.ir.sizes import Size, VaryingSizeError, maximum, minimum, varies
from export.lowering import movement
from export.lowering.arithmetic import add, broadcast, elementwise, positions, sub
from export.lowering.ops.blocks import as_unshuffle
from export.lowering.registry import fixed, fixed_ints, lowers
from export.lowering.size_arithmetic import as_operand
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array


@lowers("Identity")
def identity(g: Builder, x: Value | Array) -> Value | Array:
    return x


@lowers("Shape")
def shape_of(g: Builder, x: Value | Array, *, start: int = 0, end: int | None = None) -> Value | Array:
    return as_operand(g, x.shape[start:end])


@lowers("Size")
def size_of(g: Builder, x: Value | Array) -> Value | Array:
    return as_operand(g, x.size)


@lowers("ConstantOfShape", limits="of sizes, and not of an input's values")
def filled(g: Builder, shape: Array, *, value: Array | None = None) -> Value | Array:
    fill, sizes = np.float32(0) if value is None else value.ravel()[0], fixed_ints(shape, "sizes")
    if 0 in sizes:
        return np.zeros([0] * len(sizes), fill.dtype)
    return broadcast(g.lift(np.asarray(fill)), sizes)


@lowers("Range", limits="of sizes, and not of an input's values")
def arange(g: Builder, start: Value | Array, limit: Value | Array, delta: Array) -> Value | Array:
    (first,), (last,), step = fixed_ints(start, "bounds"), fixed_ints(limit, "bounds"), fixed(delta, "step")
    if step % 1 or any(isinstance(x, np.ndarray) and x % 1 for x in (start, limit)):
        raise VaryingSizeError(first if isinstance(first, Size) else last)
    counted = g.lift(positions(g, maximum(-((first - last) // int(step)), 0), int(step)))
    return (add(counted, first) if first else counted).typed(step.dtype.name)


@lowers("Reshape")
def reshape(g: Builder, x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    sizes = [
        x.shape[i] if size == 0 and not allowzero else size
        for i, size in enumerate(fixed_ints(shape, "shape"))
    ]
    known = math.prod(size for size in sizes if size != -1)
    return x.reshape([x.size // maximum(known, 1) if size == -1 else size for size in sizes])


@lowers("Flatten")
def flatten(g: Builder, x: Value, *, axis: int = 1) -> Value:
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@lowers("Squeeze")
def squeeze(g: Builder, x: Value, axes: Array | None = None) -> Value:
    dropped = {x.axis(axis) for axis in fixed_ints(axes, "axes")}
    return x.reshape(
        [size for axis, size in enumerate(x.shape) if (axis not in dropped if dropped else size != 1)]
    )


@lowers("Unsqueeze")
def unsqueeze(g: Builder, x: Value, axes: Array) -> Value:
    # The old axes are marked by a size of 0.
    marks = np.expand_dims(np.empty((0,) * x.ndim), fixed_ints(axes, "axes")).shape
    sizes = iter(x.shape)
    return x.reshape([size or next(sizes) for size in marks])


@lowers("Transpose")
def transpose(g: Builder, x: Value, *, perm: list[int] | None = None) -> Value:
    return as_unshuffle(x, perm or []) or x.transpose(perm or range(x.ndim)[::-1])


@lowers("Concat")
def concat(g: Builder, *parts: Value | Array, axis: int) -> Value:
    return movement.concatenate(g, parts, axis)


def _split(x: Value, axis: int, sizes: list[int], step: int) -> list[Value]:
    total = x.shape[axis]
    return movement.split(x, axis, sizes or [min(step, total - start) for start in range(0, total, step)])


@lowers("Split")
def split(
    g: Builder, x: Value, split: Array | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    total, step = x.shape[axis], -(-x.shape[axis] // g.output_count)
    even = [minimum(step, total - part * step) for part in range(g.output_count)]
    return movement.split(x, x.axis(axis), fixed_ints(split, "sizes") or [size for size in even if size > 0])


@lowers("SplitToSequence")
def split_to_sequence(
    g: Builder, x: Value, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[list[Value]]:
    axis = x.axis(axis)
    if split is None:
        parts = _split(x, axis, [], 1)
        return [parts if keepdims else [squeeze(g, part, np.array(axis)) for part in parts]]
    sizes = fixed_ints(split, "sizes")
    return [_split(x, axis, sizes if split.ndim else [], sizes[0])]


@lowers("SequenceAt")
def sequence_at(g: Builder, sequence: list[Value], position: Array) -> Value:
    return sequence[fixed(position, "position").item()]


@lowers("Expand")
def expand(g: Builder, x: Value, shape: Array) -> Value:
    return broadcast(x, fixed_ints(shape, "shape"))


@lowers("Tile")
def tile(g: Builder, x: Value, repeats: Array) -> Value:
    for axis, count in enumerate(fixed_ints(repeats, "repeats")):
        if x.shape[axis] == 1:
            x = broadcast(x, movement.with_size(x.shape, axis, count))
        elif isinstance(count, Size):
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = broadcast(x.reshape([*before, 1, size, *after]), [*before, count, size, *after])
            x = copies.reshape([*before, count * size, *after])
        else:
            x = movement.concatenate(g, [x] * count, axis)
    return x


@lowers("Pad")
def pad(
    g: Builder,
    x: Value,
    pads: Array,
    value: Value | Array | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
) -> Value:
    amounts = fixed_ints(pads, "pads")
    padded = [x.axis(axis) for axis in fixed_ints(axes, "axes") or range(x.ndim)]
    by_axis = {axis: (amounts[index], amounts[index + len(padded)]) for index, axis in enumerate(padded)}
    pairs = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode == "constant":
        return movement.pad(
            x,
            pairs,
            value if isinstance(value, Value) else 0.0 if value is None or not value.size else value.item(),
        )
    if mode not in ("reflect", "edge", "wrap"):
        raise UnsupportedError(f"the mode {mode}")
    x = movement.pad(x, [(minimum(0, before), minimum(0, after)) for before, after in pairs])
    pairs = [(maximum(0, before), maximum(0, after)) for before, after in pairs]
    if mode == "reflect" and all(maximum(*pair) < size for pair, size in zip(pairs, x.shape, strict=True)):
        return movement.pad(x, pairs, None)
    for axis, pair in enumerate(pairs):
        if any(pair):
            x = movement.take(x, axis, _padded_places(g, x.shape[axis], *pair, mode))
    return x


def _padded_places(g: Builder, size: int, before: int, after: int, mode: str) -> Value | Array:
    if not varies((size, before, after)):
        return np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
    places = sub(g.lift(positions(g, before + size + after)), before)
    if mode == "edge":
        return elementwise("MINIMUM", elementwise("MAXIMUM", places, 0), size - 1)
    return elementwise("FLOOR_MOD", places, size)
