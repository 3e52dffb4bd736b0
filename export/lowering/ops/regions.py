"""Regions of interest"""

import numpy as np

from export.lowering.arithmetic import (
    add,
    clamped_cells,
    compare,
    div,
    maximum,
    minimum,
    mul,
    positions,
    reduce,
    select,
    sub,
    unary,
)
from export.lowering.movement import split, take
from export.lowering.ops.linear import matmul
from export.lowering.registry import lowers
from export.lowering.value import Builder, UnsupportedError, Value

_NEAR = 5  # Samples lie over half a cell apart, so four touch a cell. One more allows for rounding.


@lowers("RoiAlign", limits="mode max needs a sampling_ratio")
def roi_align(
    g: Builder,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    if mode != "avg" and sampling_ratio <= 0:
        raise UnsupportedError("mode max and no sampling_ratio", "Give it a sampling_ratio.")
    is_aligned = g.opset >= 16 and coordinate_transformation_mode != "output_half_pixel"
    corners = sub(mul(rois, spatial_scale), 0.5 * is_aligned).reshape([rois.shape[0], 4, 1])
    left, top, right, bottom = split(corners, 1, [1] * 4)
    bins = []
    for start, end, count in ((top, bottom, output_height), (left, right, output_width)):
        length = div(sub(end, start) if is_aligned else maximum(sub(end, start), 1.0), float(count))
        bins.append((add(start, mul(length, np.arange(count)[:, None])), length))
    images = clamped_cells(batch_indices, x.shape[0])[1].reshape([rois.shape[0], 1, 1])
    if sampling_ratio > 0:
        pooled = _by_gathering(x, images, bins, sampling_ratio, mode)
    else:
        pooled = _by_products(x, images, bins)
    return pooled.transpose([0, 3, 1, 2]).typed(x.dtype)


def _is_inside(places: Value, size: int) -> Value:
    """A sample up to a cell outside counts as on the edge, and one beyond that as zero."""
    return compare("EQUAL", places, minimum(maximum(places, -1.0), size))


def _on_axis(places: Value, size: int) -> Value:
    return minimum(maximum(places, 0.0), size - 1)


def _by_gathering(x: Value, images: Value, bins: list[tuple[Value, Value]], ratio: int, mode: str) -> Value:
    """Each bin has a fixed number of samples, and each of those blends two cells along each axis."""
    batch, channels, height, width = x.shape
    taps = []
    for (starts, length), size in zip(bins, (height, width), strict=True):
        places = add(starts, mul(length, (np.arange(ratio).repeat(2) + 0.5) / ratio))
        near = _on_axis(places, size)
        cells = add(unary("FLOOR", near), np.tile([0.0, 1.0], ratio))
        weights = select(_is_inside(places, size), sub(1.0, unary("ABS", sub(near, cells))), 0.0)
        taps.append((clamped_cells(cells, size)[1], weights))
    (rows, row_weights), (columns, column_weights) = taps
    (count, down, each), across = rows.shape, columns.shape[1]

    def crossed(a: Value, b: Value) -> tuple[Value, Value]:
        return a.reshape([count, down * each, 1]), b.reshape([count, 1, across * each])

    cells = add(*crossed(mul(add(rows, mul(images, height)), width), columns))
    pixels = x.transpose([0, 2, 3, 1]).reshape([batch * height * width, channels])
    weights = mul(*crossed(row_weights, column_weights)).reshape([cells.size, 1])
    found = mul(take(pixels, 0, cells.reshape([cells.size])), weights)
    code = "SUM" if mode == "avg" else "REDUCE_MAX"
    found = reduce(code, found.reshape([count * down, each, across * each * channels]), [1])
    found = reduce(code, found.reshape([count * down * across, each, channels]), [1])
    return (mul(found, ratio**-2.0) if mode == "avg" else found).reshape([count, down, across, channels])


def _by_products(x: Value, images: Value, bins: list[tuple[Value, Value]]) -> Value:
    """A bin has as many samples as it is cells long, so each cell gets a weight in a matrix product."""
    g, (batch, channels, height, width) = x.builder, x.shape
    rows, columns = (_cell_weights(*each, size) for each, size in zip(bins, (height, width), strict=True))
    count, down, _ = rows.shape
    if batch != 1:
        is_own = compare("EQUAL", images.reshape([count, 1, 1, 1]), positions(g, batch).reshape([batch, 1]))
        rows = select(is_own, rows.reshape([count, down, 1, height]), 0.0)
    pixels = x.transpose([0, 2, 3, 1]).reshape([batch * height, width * channels])
    lines = matmul(g, rows.reshape([count * down, batch * height]), pixels)
    lines = lines.reshape([count, down, width, channels]).transpose([0, 2, 1, 3])
    pooled = matmul(g, columns, lines.reshape([count, width, down * channels]))
    return pooled.reshape([count, columns.shape[1], down, channels]).transpose([0, 2, 1, 3])


def _cell_weights(starts: Value, length: Value, size: int) -> Value:
    """Gives (regions, bins, cells), from the few samples of each bin that can touch each cell."""
    starts, length = (x.reshape([*x.shape, 1]) for x in (starts, length))
    cells, samples = positions(starts.builder, size).reshape([size, 1]), unary("CEIL", length)
    step = div(length, maximum(samples, 1.0))
    before = div(sub(sub(cells, starts), 1.0), maximum(step, 1e-20))
    numbers = add(maximum(unary("FLOOR", sub(before, 0.5)), 0.0), np.arange(_NEAR))
    places = add(starts, mul(add(numbers, 0.5), step))
    weights = maximum(sub(1.0, unary("ABS", sub(_on_axis(places, size), cells))), 0.0)
    weights = select(compare("LESS", numbers, samples), select(_is_inside(places, size), weights, 0.0), 0.0)
    return div(reduce("SUM", weights, [3]), maximum(samples, 1.0)).reshape(weights.shape[:3])
