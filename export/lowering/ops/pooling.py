"""Pooling"""

import functools
import math
from dataclasses import replace

import numpy as np

from export.ir.sizes import varies
from export.ir.window import Window
from export.lowering.arithmetic import (
    add,
    broadcast,
    compare,
    div,
    maximum,
    mul,
    positions,
    reduce,
    select,
    unary,
)
from export.lowering.functions import raised
from export.lowering.movement import pad, take, take_ranges, with_size
from export.lowering.ops.convolution import channels_last, on_rows
from export.lowering.registry import lowers
from export.lowering.value import Builder, UnsupportedError, Value
from export.lowering.volumes import along_depth, on_planes
from export.lowering.windows import Ints, builtin_padding, windows
from qship.arrays import Array


@lowers("MaxPool")
def max_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> list[Value]:
    slides = windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, bool(ceil_mode))
    return [
        _largest(g, x, slides),
        *([_places_of_largest(x, slides, bool(storage_order))] if g.output_count > 1 else ()),
    ]


def _places_of_largest(x: Value, slides: list[Window], column_major: bool) -> Value:
    """Gives indices into x flattened, the first among equals. Each index travels with its value."""
    planes, sizes = math.prod(x.shape[:2]), x.shape[2:]
    shape = [*x.shape[:2], *(window.steps for window in slides)]
    places = unary("ZEROS_LIKE", compare("EQUAL", x, x).typed("int64"))
    for axis, size in enumerate(sizes):
        step = math.prod(sizes[:axis] if column_major else sizes[axis + 1 :])
        places = add(places, np.arange(size).reshape(with_size([1] * len(sizes), axis, size)) * step)
    for axis, window in reversed(list(enumerate(slides))):
        inside = (window.cells >= 0) & (window.cells < window.size)
        cells = np.where(inside, window.cells, window.cells[np.arange(window.steps), inside.argmax(1), None])
        outer, inner = planes * math.prod(sizes[:axis]), math.prod(shape[axis + 3 :])
        met, origins = (
            take(each.reshape([outer, window.size, inner]), 1, cells.ravel()).reshape(
                [outer, *cells.shape, inner]
            )
            for each in (x, places)
        )
        x = reduce("REDUCE_MAX", met, [2])
        places = reduce("REDUCE_MIN", select(compare("EQUAL", met, x), origins, math.prod(sizes)), [2])
    places = places.reshape([planes, math.prod(shape[2:])])
    return (
        add(places, positions(x.builder, planes, math.prod(sizes)).reshape([planes, 1]))
        .reshape(shape)
        .typed("int64")
    )


def _largest(g: Builder, x: Value, slides: list[Window]) -> Value:
    if _is_builtin(slides) and (padding := builtin_padding(slides)):
        return _pool("MAX_POOL_2D", x, slides, padding)
    # After a ReLU zeros will do, and XNNPACK has only that kind of padding.
    after_relu = (op := g.producers.get(x.tensor)) and op.code in ("RELU", "RELU6")
    return _padded_pool("MAX_POOL_2D", x, slides, 0.0 if after_relu else float(np.finfo(np.float32).min))


@lowers("AveragePool")
def average_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    slides = windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, bool(ceil_mode))
    if count_include_pad and any(w.dilation > 1 and w.pads[1] > w.after for w in slides):
        raise UnsupportedError("dilation, ceil_mode and count_include_pad, on which implementations disagree")
    padding = builtin_padding(slides)
    if _is_builtin(slides) and padding and (padding == "VALID" or not count_include_pad):
        return _pool("AVERAGE_POOL_2D", x, slides, padding)  # TFLite never counts its own padding.
    mean = _padded_pool("AVERAGE_POOL_2D", x, slides, 0.0)
    if varies(x.shape[2:]):
        return _by_counted_share(mean, slides, bool(count_include_pad))
    factors = [window.kernel / _counted_cells(window, bool(count_include_pad)) for window in slides]
    correction = functools.reduce(np.multiply.outer, factors)
    return mean if (correction == 1).all() else mul(mean, correction)


def _by_counted_share(mean: Value, slides: list[Window], with_padding: bool) -> Value:
    """The same pool over ones gives the share of each window that counts."""
    if with_padding:
        slides = [replace(w, size=w.before + w.size + w.after, before=0, after=0) for w in slides]
    if not any(any(window.pads) for window in slides):
        return mean
    ones = broadcast(mean.builder.lift(1.0), [1, 1, *(window.size for window in slides)])
    return div(mean, _padded_pool("AVERAGE_POOL_2D", ones, slides, 0.0))


@lowers("LpPool")
def lp_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    slides = windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, bool(ceil_mode))
    mean = _padded_pool("AVERAGE_POOL_2D", raised(unary("ABS", x), p), slides, 0.0)
    return raised(mul(mean, math.prod(kernel_shape)), 1 / p)


@lowers("GlobalAveragePool")
def global_average_pool(g: Builder, x: Value) -> Value:
    return reduce("MEAN", x, range(2, x.ndim))


@lowers("GlobalMaxPool")
def global_max_pool(g: Builder, x: Value) -> Value:
    return reduce("REDUCE_MAX", x, range(2, x.ndim))


def _is_builtin(slides: list[Window]) -> bool:
    return len(slides) <= 3 and all(window.dilation == 1 for window in slides)


def _counted_cells(window: Window, with_padding: bool) -> Array:
    cells = window.cells
    low, high = (-window.before, window.size + window.after) if with_padding else (0, window.size)
    return np.maximum(((cells >= low) & (cells < high)).sum(axis=1), 1)


def _pool(code: str, x: Value, slides: list[Window], padding: str) -> Value:
    if all(window.kernel == 1 for window in slides):  # XNNPACK refuses these.
        return take_ranges(x, {axis: slice(0, None, w.stride) for axis, w in enumerate(slides, 2)})
    if x.ndim == 3:
        return on_rows(x, lambda rows: _pool(code, rows, [Window(1, 1), *slides], padding))
    if x.ndim == 5:
        x = on_planes(x, lambda images: _pool(code, images, slides[1:], padding))
        return along_depth(x, lambda rows: _pool(code, rows, [slides[0], Window(rows.shape[3], 1)], padding))
    x, (rows, columns) = channels_last(x), slides
    output = x.builder.emit(
        code, [x.stored()], padding=padding,
        strideH=rows.stride, strideW=columns.stride, filterHeight=rows.kernel, filterWidth=columns.kernel,
    )  # fmt: skip
    return x.holding(output)


def _padded_pool(code: str, x: Value, slides: list[Window], fill: float) -> Value:
    x = pad(
        channels_last(x) if x.ndim == 4 else x, [(0, 0), (0, 0), *(window.pads for window in slides)], fill
    )
    slides = [replace(w, size=w.size + sum(w.pads), before=0, after=0, overhang=0) for w in slides]
    if _is_builtin(slides):
        return _pool(code, x, slides, "VALID")
    # Dilated pools are separable: along each axis, combine one slice per kernel cell.
    for axis, window in enumerate(slides, 2):
        starts = range(0, window.span, window.dilation)
        cells = [
            take_ranges(
                x, {axis: slice(start, start + (window.steps - 1) * window.stride + 1, window.stride)}
            )
            for start in starts
        ]
        x = functools.reduce(maximum if code == "MAX_POOL_2D" else add, cells)
    return x if code == "MAX_POOL_2D" else mul(x, 1 / math.prod(window.kernel for window in slides))
