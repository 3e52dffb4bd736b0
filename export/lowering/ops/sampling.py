"""Sampling at computed places"""

import math
from typing import TypeAlias

import numpy as np

from export.ir.sizes import Size
from export.ir.sizes import maximum as sizes_maximum
from export.lowering.arithmetic import (
    add,
    clamped_cells,
    compare,
    div,
    elementwise,
    minimum,
    mul,
    positions,
    reduce,
    select,
    sub,
    unary,
)
from export.lowering.functions import cubic_pieces, polynomial
from export.lowering.movement import split, take_by_row, with_size
from export.lowering.ops.convolution import conv
from export.lowering.registry import fixed_ints, lowers
from export.lowering.value import Builder, UnsupportedError, Value
from export.lowering.windows import Ints
from qship.arrays import Array

# The cells around each place along one axis, and their weights unless all are 1.
Taps: TypeAlias = tuple[Value, Value | None]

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
        _taps(
            _in_pixels(coordinate, size, bool(align_corners)), size, mode, padding_mode, bool(align_corners)
        )
        for coordinate, size in zip(coordinates[::-1], sizes, strict=True)
    ]
    result = _blended(x, taps).reshape([batch, *grid.shape[1:-1], channels])
    return result.transpose([0, x.ndim - 1, *range(1, x.ndim - 1)]).typed(x.dtype)


def _blended(x: Value, taps: list[Taps]) -> Value:
    """Gives (places, channels). Each image of x has an equal share of the places, in order."""
    batch, channels, *sizes = x.shape
    cells, weights = taps[0]
    for (more_cells, more_weights), size in zip(taps[1:], sizes[1:], strict=True):
        shape = [cells.shape[0], cells.shape[1] * more_cells.shape[1]]
        cells = add(*_crossed(mul(cells, size), more_cells)).reshape(shape)
        if weights and more_weights:
            weights = mul(*_crossed(weights, more_weights)).reshape(shape)
    pixels = x.transpose([0, *range(2, x.ndim), 1]).reshape([batch, math.prod(sizes), channels])
    found = take_by_row(pixels, cells.reshape([batch, cells.size // batch])).reshape([*cells.shape, channels])
    return reduce("SUM", mul(found, weights.reshape([*cells.shape, 1])), [1]) if weights else found


@lowers("AffineGrid")
def affine_grid(g: Builder, theta: Value, size: Array, *, align_corners: int = 0) -> Value:
    """Each axis adds its own term, so the file holds no number for each point."""
    (batch, rank, _), sizes = theta.shape, fixed_ints(size, "size")[2:]
    *slopes, grid = (x.reshape([batch, *[1] * rank, rank]) for x in split(theta, 2, [1] * (rank + 1)))
    for axis, (slope, n) in enumerate(zip(slopes[::-1], sizes, strict=True), 1):
        span = sizes_maximum(n - 1, 1) if align_corners else n
        if isinstance(n, Size):
            centres = div(sub(mul(_real(g.lift(positions(g, n))), 2), n - 1), span)
        else:
            centres = g.lift((2 * np.arange(n) - (n - 1)) / span)
        grid = add(grid, mul(slope, centres.reshape(with_size([1] * (rank + 2), axis, n))))
    return grid


@lowers("DeformConv", limits="2-D and 3-D")
def deform_conv(
    g: Builder,
    x: Value,
    w: Value | Array,
    offset: Value,
    b: Value | Array | None = None,
    mask: Value | Array | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    """Each tap is sampled into channels of its own, and a 1x1 layer weighs them."""
    (batch, channels, *sizes), kernel, steps = x.shape, w.shape[2:], offset.shape[2:]
    rank, count, images = len(sizes), math.prod(kernel), batch * offset_group
    shifts = offset.reshape([images, count, rank, math.prod(steps)]).transpose([0, 3, 1, 2])
    taps = []
    for axis, shift in enumerate(split(shifts, 3, [1] * rank)):
        first = np.indices(kernel)[axis].ravel() * (dilations[axis] if dilations else 1)
        along = positions(g, steps[axis], strides[axis] if strides else 1)
        outer, inner = images * math.prod(steps[:axis]), math.prod(steps[axis + 1 :])
        place = add(shift.reshape([outer, steps[axis], inner, count]), first - (pads[axis] if pads else 0))
        place = add(place, along.reshape([steps[axis], 1, 1]))
        taps.append(_taps(place.reshape([place.size, 1]), sizes[axis], "linear", "zeros"))
    share, cells = channels // offset_group, math.prod(steps)
    found = _blended(x.reshape([images, share, *sizes]), taps).reshape([images, cells, count, share])
    if mask is not None:
        found = mul(found, mask.reshape([images, count, cells, 1]).transpose([0, 2, 1, 3]))
    patches = found.reshape([batch, offset_group, cells, count * share]).transpose([0, 1, 3, 2])
    if group > 1:  # The channels of a group must be neighbours.
        patches = patches.reshape([images, count, share, cells]).transpose([0, 2, 1, 3])
    else:
        w = w.reshape([w.shape[0] * offset_group, share, count]).transpose([0, 2, 1]).reshape(w.shape)
    weights = w.reshape([w.shape[0], w.size // w.shape[0], *[1] * rank])
    return conv(g, patches.reshape([batch, channels * count, *steps]), weights, b, group=group)


def _real(x: Value) -> Value:
    return x.holding(x.stored()).typed("float32")


def _crossed(a: Value, b: Value) -> tuple[Value, Value]:
    return a.reshape([*a.shape, 1]), b.reshape([b.shape[0], 1, b.shape[1]])


def _in_pixels(coordinate: Value, size: int, corners: bool) -> Value:
    span, shifted = size - 1 if corners else size, add(coordinate, 1.0)
    place = mul(mul(shifted, span), 0.5) if isinstance(span, Size) else mul(shifted, span / 2)
    return place if corners else sub(place, 0.5)


def _taps(place: Value, size: int, mode: str, padding: str, corners: bool = False) -> Taps:
    if mode == "nearest":
        cells = unary("ROUND", _reflected(place, size, corners) if padding == "reflection" else place)
        weights = None
    else:
        start = unary("FLOOR", place)
        cells = add(start, np.array(_TAPS[mode]))
        weights = _kernel(unary("ABS", sub(sub(place, start), np.array(_TAPS[mode]))), mode)
        cells = _reflected(cells, size, corners) if padding == "reflection" else cells
    whole, inside = clamped_cells(cells, size)
    if padding == "zeros":
        weights = select(compare("EQUAL", inside, whole), weights or np.ones((), np.float32), 0.0)
    return inside, weights


def _reflected(place: Value, size: int, corners: bool) -> Value:
    """Reflects in the centres of the outer cells, or else in their edges."""
    edge, span = (0.0, size - 1) if corners else (0.5, size)
    period = 2 * sizes_maximum(span, 1)
    folded = elementwise("FLOOR_MOD", add(place, edge), period)
    return sub(minimum(folded, sub(period, folded)), edge)


def _kernel(distance: Value, mode: str) -> Value:
    if mode == "linear":
        return sub(1.0, distance)
    near, far = (polynomial(distance, piece) for piece in cubic_pieces(_A))
    return select(np.array([False, True, True, False]), near, far)
