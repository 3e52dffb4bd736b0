"""Choosing a kernel for a layer in float, and packing its weights."""

import math

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import activation_range
from export.backends.compiled.moves import reshaped
from export.backends.compiled.ops.layer import Layer
from export.backends.compiled.ops.quantised import dequantised
from export.backends.compiled.ops.windows import Axis, Window
from export.backends.compiled.program import Call, Struct
from export.backends.compiled.values import View, allocate, broadcast, require, stored
from export.ir.graph import Tensor

_PANEL, _TILE = 8, 4  # As in product.h.
_CACHED_VALUES = 4096  # How much of a block's inputs should stay in the first cache, beside a panel.
_KERNELS = {"float32": "qs_conv_float32", "float16": "qs_conv_float16", "int8": "qs_conv_scaled"}


def float_layer(b: Builder, layer: Layer) -> View:
    y = allocate("float32", *layer.window.output_shape(layer.outputs))
    low, high = activation_range((layer.add or layer.op).options.get("fusedActivationFunction", "NONE"))
    fields = {"window": layer.window.fields(), "low": low, "high": high}
    bias = layer.bias and b.contiguous(_floats(b, layer.bias))
    residual = layer.residual and b.memory(layer.residual)
    require(not residual or residual.dtype == "float32", "operands of different types")
    if layer.depthwise:
        weights = b.contiguous(layer.arrange(_floats(b, layer.weights)))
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
    weights, scales = _small_weights(b, layer) or (_floats(b, layer.weights), None)
    arranged = layer.arrange(weights)
    panels = _packed(b, reshaped(arranged, [window.groups, outputs, *arranged.shape[1:]]))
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
    b.steps.append(
        Call("conv_float.h", _KERNELS[panels.dtype], arguments, y, [patches], layer.repeats, residual, trails)
    )


def float_products(b: Builder, left: View, right: View) -> View:
    """(..., rows, depth) times (..., outputs, depth)."""
    (rows, depth), outputs = left.shape[-2:], right.shape[-2]
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    panels = _packed(b, reshaped(right, [*right.shape[:-1], 1, 1, depth]))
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
    products = 16 * _rounded(_tiles(window), _TILE)
    return window.channels % 4 == 0 and layer.outputs % 4 == 0 and products < 0.8 * 9 * window.pixels


def _winograd(
    b: Builder, layer: Layer, fields: dict[str, object], bias: View | None, residual: View | None, y: View
) -> None:
    depth, outputs, tiles = layer.window.channels, _rounded(layer.outputs, _PANEL), _tiles(layer.window)
    block = min(_rounded(tiles, _TILE), 4 * _TILE)
    sizes = {"outputs": layer.outputs, "padded_outputs": outputs, "tiles": tiles, "block": block}
    shape, panels = (
        Struct("qs_winograd_shape", {**fields, **sizes}),
        _packed(b, layer.arrange(_floats(b, layer.weights))),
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


def _rounded(count: int, step: int) -> int:
    return -(-count // step) * step


def _as_stored(b: Builder, tensor: Tensor) -> Tensor:
    """The constant that a DEQUANTIZE unpacks, or else the tensor itself."""
    producer = b.producers.get(tensor)
    return (
        producer.data
        if producer and producer.code == "DEQUANTIZE" and producer.data.data is not None
        else tensor
    )


def _floats(b: Builder, tensor: Tensor) -> View:
    source = _as_stored(b, tensor)
    if source.dtype == "float32":
        return b.view(tensor)

    def unpack() -> View:
        grid = source.quantisation
        if b.has_setup or source.data is None or not (grid or source.dtype == "float16"):
            return b.contiguous(dequantised(b.read(source), source))
        values = source.data.astype(np.float32)
        if grid:
            values = (values - grid.zero_point) * grid.scale.reshape(-1, *[1] * (values.ndim - 1 - grid.axis))
        return stored(values, "float32")

    return b.once(("floats", source), unpack)


def _small_weights(b: Builder, layer: Layer) -> tuple[View, View | None] | None:
    """Weights that stay in 16 or 8 bits in flash, with the scale of each output."""
    source = _as_stored(b, layer.weights)
    if b.has_setup or source.data is None:
        return None
    if source.dtype == "float16" and np.isfinite(source.data).all():
        return b.view(source), None
    grid = source.quantisation
    if source.dtype != "int8" or not grid or grid.zero_point:
        return None
    if grid.scale.size > 1 and grid.axis != layer.op.definition.channel_axis:
        return None
    return b.view(source), stored(np.broadcast_to(grid.scale.ravel(), layer.outputs), "float32")


def _packed(b: Builder, weights: View) -> View:
    """(..., outputs, height, width, channels) as (..., panels)."""
    *batch, outputs, height, width, channels = weights.shape
    depth, padded = height * width * channels, _rounded(outputs, _PANEL)

    def pack() -> View:
        if (array := weights.array) is not None and not b.has_setup:
            rows = np.pad(array.reshape(-1, outputs, depth), [(0, 0), (0, padded - outputs), (0, 0)])
            return stored(rows.reshape(-1, _PANEL, depth).swapaxes(1, 2).reshape(*batch, padded * depth))
        panels = allocate("float32", *batch, padded * depth)
        names = (
            "outputs",
            "height",
            "width",
            "channels",
            "output_stride",
            "y_stride",
            "x_stride",
            "channel_stride",
        )
        shape = Struct(
            "qs_pack_shape", dict(zip(names, (*weights.shape[-4:], *weights.strides[-4:]), strict=True))
        )
        repeats = tuple(batch) if math.prod(batch) > 1 else ()
        b.steps.append(Call("pack.h", "qs_pack", [shape, weights, panels], panels, repeats=repeats))
        return panels

    return b.once(("panels", weights), pack)
