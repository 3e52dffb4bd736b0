"""Choosing a kernel for a layer in float, and packing its weights."""

import math

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import activation_range
from export.backends.compiled.moves import reshaped
from export.backends.compiled.ops.float_weights import PANEL, floats, packed, rounded, small_weights
from export.backends.compiled.ops.layer import Layer
from export.backends.compiled.ops.windows import Axis, Window
from export.backends.compiled.program import Call, Struct
from export.backends.compiled.values import View, allocate, broadcast, require, stored

_TILE = 4  # As in product.h.
_CACHED_VALUES = 4096  # How much of a block's inputs should stay in the first cache, beside a panel.
_KERNELS = {"float32": "qs_conv_float32", "float16": "qs_conv_float16", "int8": "qs_conv_scaled"}


def float_layer(b: Builder, layer: Layer) -> View:
    y = allocate("float32", *layer.window.output_shape(layer.outputs))
    low, high = activation_range((layer.add or layer.op).options.get("fusedActivationFunction", "NONE"))
    fields = {"window": layer.window.fields(), "low": low, "high": high}
    bias = b.contiguous(floats(b, layer.bias)) if layer.bias else None
    residual = b.memory(layer.residual) if layer.residual else None
    require(not residual or residual.dtype == "float32", "operands of different types")
    if layer.depthwise:
        weights = b.contiguous(layer.arrange(floats(b, layer.weights)))
        bias = bias or stored(np.zeros(layer.outputs), "float32")
        arguments = Struct("qs_depthwise_shape", fields), layer.x, weights, bias, y
        b.steps.append(
            Call("depthwise_float.h", "qs_depthwise_float", arguments, y, trails=layer.trails(1, False))
        )
    elif b.has_setup and _suits_winograd(layer):
        _winograd(b, layer, fields, bias, residual, y)
    else:
        _conv(b, layer, fields, bias, residual, y)
    return y


def _conv(
    b: Builder, layer: Layer, fields: dict[str, object], bias: View | None, residual: View | None, y: View
) -> None:
    window, outputs = layer.window, layer.outputs // layer.window.groups
    weights, scales = small_weights(b, layer) or (floats(b, layer.weights), None)
    arranged = layer.arrange(weights)
    panels = packed(b, reshaped(arranged, [window.groups, outputs, *arranged.shape[1:]]))
    block = min(_block(b, window.depth), window.pixels)
    patches = None if window.is_pointwise else allocate("float32", block * window.depth)
    sizes = {"depth": window.depth, "outputs": outputs, "output_stride": layer.outputs, "block": block}
    arguments = [
        Struct("qs_conv_shape", {**fields, **sizes}),
        layer.by_group(layer.x, window.channels),
        panels,
        *([layer.by_group(scales, outputs)] if scales else []),
        *(layer.by_group(view, outputs) for view in (bias, residual, y)),
        layer.by_group(patches, 0),
    ]
    trails = layer.trails(block, copies_first=bool(patches))
    residual = None if outputs % PANEL else residual  # Outputs that are written twice cannot be in place.
    b.steps.append(
        Call("conv_float.h", _KERNELS[panels.dtype], arguments, y, [patches], layer.repeats, residual, trails)
    )


def float_products(b: Builder, left: View, right: View) -> View:
    """(..., rows, depth) times (..., outputs, depth)."""
    (rows, depth), outputs = left.shape[-2:], right.shape[-2]
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    panels = packed(b, reshaped(right, [*right.shape[:-1], 1, 1, depth]))
    y = allocate("float32", *batch, rows, outputs)
    fields = {"window": Window(rows, Axis(), Axis(), depth).fields(), "low": -math.inf, "high": math.inf}
    sizes = {"depth": depth, "outputs": outputs, "output_stride": outputs, "block": _block(b, depth)}
    factors = broadcast(left, [*batch, rows, depth]), broadcast(panels, [*batch, panels.shape[-1]])
    arguments = Struct("qs_conv_shape", {**fields, **sizes}), *factors, None, None, y, None
    b.steps.append(Call("conv_float.h", "qs_conv_float32", arguments, y, repeats=batch))
    return y


def _block(b: Builder, depth: int) -> int:
    return _TILE * (min(max(_CACHED_VALUES // (_TILE * depth), 4), 16) if b.has_setup else 1)


def _suits_winograd(layer: Layer) -> bool:
    window = layer.window
    if layer.repeats or any(
        (axis.taps, axis.stride, axis.dilation) != (3, 1, 1) for axis in (window.y, window.x)
    ):
        return False
    products = 16 * rounded(_tiles(window), _TILE)
    return (
        window.channels % 4 == 0
        and layer.outputs % 4 == 0
        and layer.outputs >= PANEL
        and products < 0.8 * 9 * window.pixels
    )


def _winograd(
    b: Builder, layer: Layer, fields: dict[str, object], bias: View | None, residual: View | None, y: View
) -> None:
    depth, outputs, tiles = layer.window.channels, rounded(layer.outputs, PANEL), _tiles(layer.window)
    block = min(rounded(tiles, _TILE), 4 * _TILE)
    sizes = {"outputs": layer.outputs, "padded_outputs": outputs, "tiles": tiles, "block": block}
    shape, panels = (
        Struct("qs_winograd_shape", {**fields, **sizes}),
        packed(b, layer.arrange(floats(b, layer.weights))),
    )

    def transform() -> View:
        matrices = allocate("float32", 16, depth, outputs)
        b.steps.append(Call("winograd.h", "qs_winograd_weights", [shape, panels, matrices], matrices))
        return matrices

    work = allocate("float32", depth + 16 * block * (depth + outputs))
    arguments = shape, layer.x, b.once(("winograd", panels), transform), bias, residual, y, work
    b.steps.append(Call("winograd.h", "qs_winograd", arguments, y, [work], replaces=residual))


def _tiles(window: Window) -> int:
    return window.batch * -(-window.y.out_size // 2) * -(-window.x.out_size // 2)
