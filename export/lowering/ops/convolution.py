"""Convolutions"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from export.ir.graph import constant, integers
from export.ir.sizes import largest, maximum
from export.ir.window import Window
from export.lowering.arithmetic import add
from export.lowering.movement import concatenate, pad, split, take
from export.lowering.ops.linear import matmul
from export.lowering.registry import fixed, lowers
from export.lowering.value import CHANNELS_LAST, Builder, UnsupportedError, Value
from export.lowering.volumes import convolve_planes
from export.lowering.windows import Ints, builtin_padding, windows
from qship.arrays import Array


@lowers("Conv", limits="1-D to 3-D")
def conv(
    g: Builder,
    x: Value,
    w: Value | Array,
    b: Value | Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    slides = windows(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    if isinstance(w, np.ndarray) and not isinstance(b, Value):
        return _layer(g, x, _weights(w), np.zeros(len(w)) if b is None else b, group, slides)
    y = (
        _as_product(x, w, group, slides)
        if isinstance(w, Value)
        else _layer(g, x, _weights(w), np.zeros(len(w)), group, slides)
    )
    return y if b is None else add(y, b.reshape([b.size] + [1] * len(slides)))


def _as_product(x: Value, w: Value, groups: int, slides: list[Window]) -> Value:
    """Computed weights are no layer: they can be neither packed nor rounded ahead of time."""
    (batch, channels), outputs, steps = x.shape[:2], w.shape[0], [window.steps for window in slides]
    x = pad(x, [(0, 0), (0, 0), *(window.pads for window in slides)])
    for axis, window in enumerate(slides, 2):
        x = take(x, axis, (window.cells.T + window.before).ravel())
    x = x.reshape([batch * channels, *(size for window in slides for size in (window.kernel, window.steps))])
    patches = x.transpose([0, *range(1, x.ndim, 2), *range(2, x.ndim, 2)])
    product = matmul(
        x.builder,
        w.reshape([groups, outputs // groups, w.size // outputs]),
        patches.reshape([batch, groups, w.size // outputs, math.prod(steps)]),
    )
    return product.reshape([batch, outputs, *steps])


def _layer(g: Builder, x: Value, w: Array, bias: Array, group: int, slides: list[Window]) -> Value:
    if x.ndim == 3:
        return on_rows(x, lambda rows: _conv_2d(g, rows, w[:, :, None], bias, group, [Window(1, 1), *slides]))
    if x.ndim == 5:
        depth, *plane = slides
        return convolve_planes(
            x, depth.cells.T, group,
            lambda images, taps: _conv_2d(
                g, images, np.concatenate([w[:, :, tap] for tap in taps], 1), bias * (0 in taps), group, plane
            ),
        )  # fmt: skip
    return _conv_2d(g, x, w, bias, group, slides)


def on_rows(x: Value, apply: Callable[[Value], Value]) -> Value:
    """Run a 2-D op on a 1-D signal, as an image of one row."""
    result = apply(x.reshape([*x.shape[:2], 1, x.shape[2]]))
    return result.reshape([*result.shape[:2], result.shape[3]])


def channels_last(x: Value) -> Value:
    return x.holding(x.stored(CHANNELS_LAST), CHANNELS_LAST)


def _weights(w: Array) -> Array:
    w = fixed(w, "weights")
    if w.ndim > 5:
        raise UnsupportedError("kernels of over 3 axes", "Fold an axis into the channels.")
    return w


def _conv_2d(g: Builder, x: Value, w: Array, bias: Array, groups: int, slides: list[Window]) -> Value:
    x, (rows, columns) = channels_last(x), slides
    if x.shape[1] != w.shape[1] * groups:
        raise UnsupportedError(
            f"{x.shape[1]} channels for weights that take {w.shape[1] * groups}", "Check the input shape."
        )
    padding = builtin_padding(slides)
    options: dict[str, Any] = {
        "padding": padding or "VALID",
        "strideH": rows.stride,
        "strideW": columns.stride,
        "fusedActivationFunction": "NONE",
        "dilationHFactor": rows.dilation,
        "dilationWFactor": columns.dilation,
    }
    x = x if padding else pad(x, [(0, 0), (0, 0), rows.pads, columns.pads])
    code, axes = "CONV_2D", CHANNELS_LAST
    if groups == len(w) == x.shape[1] > 1:
        code, axes, options["depthMultiplier"] = "DEPTHWISE_CONV_2D", (1, 2, 3, 0), 1
    operands = [x.stored(), constant(w.transpose(axes)), constant(bias)]
    return x.holding(g.emit(code, operands, **options))


def _by_group(
    g: Builder, x: Value, weights: list[Array], bias: Array, convolve: Callable[[Value, Array, Array], Value]
) -> Value:
    groups = len(weights)
    if groups > 1:
        g.notes["grouped conv as split, convolve and concatenate"] += 1
    parts = split(x, 1, [x.shape[1] // groups] * groups)
    return concatenate(g, list(map(convolve, parts, weights, np.split(bias, groups))), 1)


@lowers("ConvTranspose", limits="1-D to 3-D, with constant weights")
def conv_transpose(
    g: Builder,
    x: Value,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    w, rank = _weights(w), x.ndim - 2
    bias = np.zeros(w.shape[1] * group) if b is None else fixed(b, "bias")
    steps, gaps = list(strides or [1] * rank), list(dilations or [1] * rank)
    # TFLite has no dilation here, so the kernel gets its gaps as zeros.
    wide = np.zeros(
        (*w.shape[:2], *((size - 1) * gap + 1 for size, gap in zip(w.shape[2:], gaps, strict=True))), w.dtype
    )
    wide[tuple(slice(None, None, gap) for gap in (1, 1, *gaps))] = w
    margins = []
    for axis, size in enumerate(x.shape[2:]):
        extra = output_padding[axis] if output_padding else 0
        before, after = (pads[axis], pads[axis + rank]) if pads else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else size * steps[axis]
            total = (size - 1) * steps[axis] + wide.shape[axis + 2] + extra - wanted
            before = maximum(0, total // 2 if auto_pad == "SAME_UPPER" else total - total // 2)
            after = total - before
        margins.append((-before, extra - after))
    if rank == 1:
        return on_rows(
            x, lambda rows: _spread(g, rows, wide[:, :, None], bias, group, [1, *steps], [(0, 0), *margins])
        )
    if rank == 3:
        depth = (x.shape[2] - 1) * steps[0] + wide.shape[2] + sum(margins[0])
        reach = np.arange(depth) - margins[0][0] - np.arange(w.shape[2])[:, None] * gaps[0]
        planes = np.where(reach % steps[0], -1, reach // steps[0]).clip(-1, x.shape[2])
        return convolve_planes(
            x, planes, group,
            lambda images, taps: _spread(
                g, images, np.concatenate([wide[:, :, tap * gaps[0]] for tap in taps]), bias * (0 in taps),
                group, steps[1:], margins[1:],
            ),
        )  # fmt: skip
    return _spread(g, x, wide, bias, group, steps, margins)


def _spread(
    g: Builder, x: Value, w: Array, bias: Array, groups: int, steps: list[int], margins: list[tuple[int, int]]
) -> Value:
    """Computes the whole transposed convolution, and then cuts or grows it by the margins."""
    x = channels_last(x)
    sizes = [
        (size - 1) * step + kernel for size, step, kernel in zip(x.shape[2:], steps, w.shape[2:], strict=True)
    ]
    grows = any(largest(margin) > 0 for pair in margins for margin in pair)  # Those cells get the bias too.

    def convolve(part: Value, weights: Array, shift: Array) -> Value:
        shape = (x.shape[0], *sizes, len(shift))
        operands = [
            integers(shape),
            constant(weights.transpose(1, 2, 3, 0)),
            part.stored(),
            constant(shift),
        ]
        return part.holding(
            g.emit("TRANSPOSE_CONV", operands, padding="VALID", strideH=steps[0], strideW=steps[1])
        )

    result = pad(
        _by_group(g, x, np.split(w, groups), bias * (not grows), convolve), [(0, 0), (0, 0), *margins]
    )
    return add(result, bias[:, None, None]) if grows and bias.any() else result
