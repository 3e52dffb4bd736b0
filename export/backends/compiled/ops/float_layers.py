"""Calling the kernels of a layer in float."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.machine import Machine
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import operands
from export.backends.compiled.ops.products import block_of
from export.backends.compiled.ops.tiled_floats import has_tiles, tiling_of
from export.backends.compiled.program import Struct
from export.backends.compiled.values import View, allocate, stored
from export.ir.sizes import largest

_UNROLLED = {(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)}  # The taps and strides of tiled_depthwise.h.


def _depthwise(b: Builder, layer: Conv, kernel: Kernel, block: int) -> View:
    x, bias, _, y = operands(b, layer)
    shape = Struct("qs_depthwise_shape", layer.float_fields())
    bias = bias or stored(np.zeros(layer.outputs), "float32")
    arguments: list[View | Struct | None] = [shape, x, *kernel.pack(b, layer, kernel.tile), bias, y]
    return kernel.call(b, arguments, y, trail=layer.trail(x, block, copies_first=False))


def depthwise(b: Builder, layer: Conv, kernel: Kernel) -> View:
    return _depthwise(b, layer, kernel, 1)


def suits_lines(b: Builder, layer: Conv) -> bool:
    """Without tiles it may be for a microcontroller, which would miss the line of memory that this costs."""
    return layer.depthwise and has_tiles(b.machine) and layer.outputs >= tiling_of(b.machine).narrow


def depthwise_lines(b: Builder, layer: Conv, kernel: Kernel) -> View:
    x = layer.window.x
    if x.dilation == 1 and (x.taps, x.stride) in _UNROLLED:
        kernel = kernel._replace(function=f"qs_tiled_depthwise_{x.taps}_by_{x.stride}_float")
    return _depthwise(b, layer, kernel, x.out_size)


def _block(machine: Machine, layer: Conv, tile: Tile) -> int:
    return min(block_of(machine, tile, layer.window.depth), largest(layer.window.pixels))


def patches(machine: Machine, layer: Conv, tile: Tile) -> list[View | None]:
    size = _block(machine, layer, tile) * layer.window.depth
    return [None if layer.window.is_pointwise else allocate("float32", size)]


def conv(b: Builder, layer: Conv, kernel: Kernel) -> View:
    (x, bias, residual, y), window, outputs = operands(b, layer), layer.window, layer.group_outputs
    panels, *scales = kernel.pack(b, layer, kernel.tile)
    block, scratch = _block(b.machine, layer, kernel.tile), kernel.scratch(b.machine, layer, kernel.tile)
    sizes = {"depth": window.depth, "outputs": outputs, "output_stride": layer.outputs, "block": block}
    arguments = [
        Struct("qs_conv_shape", {**layer.float_fields(), **sizes}),
        layer.by_group(x, window.channels),
        panels,
        *(layer.by_group(view, outputs) for view in (*scales, bias, residual, y)),
        *(layer.by_group(view, 0) for view in scratch),
    ]
    trail = layer.trail(x, block, copies_first=any(scratch))
    # The last panel may overlap the one before, and outputs that are written twice cannot be in place.
    replaces = None if outputs % kernel.tile.outputs else residual
    return kernel.call(
        b, arguments, y, scratch=scratch, repeats=layer.repeats, replaces=replaces, trail=trail
    )
