"""Choosing a kernel for a layer in float, and packing its weights."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.moves import reshaped
from export.backends.compiled.ops import winograd
from export.backends.compiled.ops.float_weights import PANEL, floats, packed, small_weights
from export.backends.compiled.ops.layer import Layer
from export.backends.compiled.ops.products import block_of
from export.backends.compiled.program import Call, Struct
from export.backends.compiled.values import View, allocate, require, stored

_DEPTHWISE_RUN = 14  # Their three lines stay in the first cache.
_KERNELS = {"float32": "qs_conv_float32", "float16": "qs_conv_float16", "int8": "qs_conv_scaled"}


def float_layer(b: Builder, layer: Layer) -> View:
    y = allocate("float32", *layer.window.output_shape(layer.outputs))
    bias = b.contiguous(floats(b, layer.bias)) if layer.bias else None
    residual = b.memory(layer.residual) if layer.residual else None
    require(not residual or residual.dtype == "float32", "operands of different types")
    if layer.depthwise:
        _depthwise(b, layer, bias or stored(np.zeros(layer.outputs), "float32"), y)
    elif b.has_setup and winograd.suits_square(layer):
        winograd.square(b, layer, bias, residual, y)
    elif b.has_setup and winograd.suits_line(layer):
        winograd.line(b, layer, bias, residual, y)
    else:
        _conv(b, layer, bias, residual, y)
    return y


def _depthwise(b: Builder, layer: Layer, bias: View, y: View) -> None:
    window, weights = layer.window, b.contiguous(layer.arrange(floats(b, layer.weights)))
    is_usual = all((axis.taps, axis.dilation) == (3, 1) and axis.stride <= 2 for axis in (window.y, window.x))
    # Runs cost a line of memory more, which a microcontroller would miss.
    run = _DEPTHWISE_RUN if b.has_setup and is_usual and window.channels % 4 == 0 else 1
    arguments = Struct("qs_depthwise_shape", {**layer.float_fields(), "run": run}), layer.x, weights, bias, y
    trails = layer.trails(window.x.out_size if run > 1 else 1, copies_first=False)
    b.steps.append(Call("depthwise_float.h", "qs_depthwise_float", arguments, y, trails=trails))


def _conv(b: Builder, layer: Layer, bias: View | None, residual: View | None, y: View) -> None:
    window, outputs = layer.window, layer.outputs // layer.window.groups
    weights, scales = small_weights(b, layer) or (floats(b, layer.weights), None)
    arranged = layer.arrange(weights)
    panels = packed(b, reshaped(arranged, [window.groups, outputs, *arranged.shape[1:]]))
    block = min(block_of(b, window.depth), window.pixels)
    patches = None if window.is_pointwise else allocate("float32", block * window.depth)
    sizes = {"depth": window.depth, "outputs": outputs, "output_stride": layer.outputs, "block": block}
    arguments = [
        Struct("qs_conv_shape", {**layer.float_fields(), **sizes}),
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
