"""Sampling at computed places"""

import math

import numpy as np

from export.lowering.arithmetic import (
    add,
    clip,
    compare,
    elementwise,
    minimum,
    mul,
    reduce,
    select,
    sub,
    unary,
)
from export.lowering.functions import polynomial
from export.lowering.movement import split, take_by_row
from export.lowering.ops.linear import matmul
from export.lowering.registry import fixed_ints, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from qship.arrays import Array

_TAPS = {"nearest": [0.0], "linear": [0.0, 1.0], "cubic": [-1.0, 0.0, 1.0, 2.0]}
_A = -0.75  # Of the cubic kernel.


@lowers("GridSample")
def grid_sample(
    g: Builder,
    x: Value,
    grid: Value | Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    """One GATHER fetches every neighbour of every place, and a weighted sum blends them."""
    mode, (batch, channels, *sizes) = mode.removeprefix("bi"), x.shape
    if mode not in _TAPS or padding_mode not in ("zeros", "border", "reflection"):
        raise UnsupportedError(f"the modes {mode} and {padding_mode}")
    count = math.prod(grid.shape[1:-1])
    points = grid.reshape([batch * count, len(sizes)])
    if isinstance(points, Value):
        coordinates = split(points, 1, [1] * len(sizes))
    else:
        parts = np.split(points.reshape(batch, count, -1), len(sizes), axis=2)
        coordinates = [g.lift(part).reshape([batch * count, 1]) for part in parts]
    taps = [
        _taps(coordinate, size, mode, padding_mode, bool(align_corners))
        for coordinate, size in zip(coordinates[::-1], sizes, strict=True)
    ]
    cells, weights = taps[0]
    for (more_cells, more_weights), size in zip(taps[1:], sizes[1:], strict=True):
        shape = [batch * count, cells.shape[1] * more_cells.shape[1]]
        cells = add(*_crossed(mul(cells, size), more_cells)).reshape(shape)
        if weights and more_weights:
            weights = mul(*_crossed(weights, more_weights)).reshape(shape)
    pixels = x.transpose([0, *range(2, x.ndim), 1]).reshape([batch, math.prod(sizes), channels])
    found = take_by_row(pixels, cells.reshape([batch, cells.size // batch])).reshape([*cells.shape, channels])
    if weights:
        found = reduce("SUM", mul(found, weights.reshape([*cells.shape, 1])), [1])
    result = found.reshape([batch, *grid.shape[1:-1], channels])
    return result.transpose([0, x.ndim - 1, *range(1, x.ndim - 1)]).typed(x.dtype)


@lowers("AffineGrid")
def affine_grid(g: Builder, theta: Value, size: Array, *, align_corners: int = 0) -> Value:
    sizes = fixed_ints(size, "size")[2:]
    centres = [np.linspace(-1, 1, n) * (n > 1 if align_corners else (n - 1) / n) for n in sizes]
    points = np.stack([*np.meshgrid(*centres, indexing="ij")[::-1], np.ones(sizes)]).reshape(
        len(sizes) + 1, -1
    )
    return matmul(g, theta, points[None]).transpose([0, 2, 1]).reshape([theta.shape[0], *sizes, len(sizes)])


def _crossed(a: Value, b: Value) -> tuple[Value, Value]:
    return a.reshape([*a.shape, 1]), b.reshape([b.shape[0], 1, b.shape[1]])


def _taps(coordinate: Value, size: int, mode: str, padding: str, corners: bool) -> tuple[Value, Value | None]:
    """Gives the cells around each place along one axis, and their weights unless all are 1."""
    shifted = add(coordinate, 1.0)
    place = mul(shifted, (size - 1) / 2) if corners else sub(mul(shifted, size / 2), 0.5)
    if mode == "nearest":
        cells = unary("ROUND", _reflected(place, size, corners) if padding == "reflection" else place)
        weights = None
    else:
        start = unary("FLOOR", place)
        cells = add(start, np.array(_TAPS[mode]))
        weights = _kernel(unary("ABS", sub(sub(place, start), np.array(_TAPS[mode]))), mode)
        cells = _reflected(cells, size, corners) if padding == "reflection" else cells
    # Clamped as integers, since a NaN would pass the clamp as a float.
    whole = cells.holding(cells.stored(dtype="int32")).typed("int32")
    inside = clip(whole, 0, size - 1)
    if padding == "zeros":
        weights = select(compare("EQUAL", inside, whole), weights or np.ones((), np.float32), 0.0)
    return inside, weights


def _reflected(place: Value, size: int, corners: bool) -> Value:
    """Reflects in the centres of the outer cells, or else in their edges."""
    edge, span = (0.0, size - 1) if corners else (0.5, size)
    folded = elementwise("FLOOR_MOD", add(place, edge), 2.0 * max(span, 1))
    return sub(minimum(folded, sub(2.0 * max(span, 1), folded)), edge)


def _kernel(distance: Value, mode: str) -> Value:
    if mode == "linear":
        return sub(1.0, distance)
    near = polynomial(distance, [_A + 2, -_A - 3, 0, 1])
    far = polynomial(distance, [_A, -5 * _A, 8 * _A, -4 * _A])
    return select(np.array([False, True, True, False]), near, far)
