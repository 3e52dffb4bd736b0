"""Shapes"""

import math

import numpy as np

from export.lowering import movement
from export.lowering.arithmetic import add
from export.lowering.ops.blocks import as_unshuffle
from export.lowering.registry import fixed, fixed_ints, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array


@lowers("Identity")
def identity(g: Builder, x: Value | Array) -> Value | Array:
    return x


@lowers("Shape")
def shape_of(g: Builder, x: Value | Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@lowers("Size")
def size_of(g: Builder, x: Value | Array) -> Array:
    return np.array(x.size, np.int64)


@lowers("Reshape")
def reshape(g: Builder, x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    sizes = [
        x.shape[i] if size == 0 and not allowzero else size
        for i, size in enumerate(fixed_ints(shape, "shape"))
    ]
    known = math.prod(size for size in sizes if size != -1)
    return x.reshape([x.size // max(known, 1) if size == -1 else size for size in sizes])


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
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), fixed_ints(axes, "axes")).shape)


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
    return _split(x, x.axis(axis), fixed_ints(split, "sizes"), -(-x.shape[axis] // g.output_count))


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
    """Adding zeros is the broadcast that every runtime has."""
    wanted = np.broadcast_shapes(x.shape, tuple(fixed_ints(shape, "shape")))
    x = x.reshape((1,) * (len(wanted) - x.ndim) + x.shape)
    return x if x.shape == wanted else add(x, np.broadcast_to(np.int32(0), wanted)).typed(x.dtype)


@lowers("Tile")
def tile(g: Builder, x: Value, repeats: Array) -> Value:
    for axis, count in enumerate(fixed_ints(repeats, "repeats")):
        if x.shape[axis] == 1:
            x = expand(g, x, np.array(movement.with_size(x.shape, axis, count)))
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
    x = movement.pad(x, [(min(0, before), min(0, after)) for before, after in pairs])
    pairs = [(max(0, before), max(0, after)) for before, after in pairs]
    if mode == "reflect" and all(max(pair) < size for pair, size in zip(pairs, x.shape, strict=True)):
        return movement.pad(x, pairs, None)
    for axis, pair in enumerate(pairs):
        x = movement.take(x, axis, np.pad(np.arange(x.shape[axis]), pair, mode))  # type: ignore[call-overload]
    return x
