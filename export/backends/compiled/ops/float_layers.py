"""Calling the kernels of a layer in float."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.machine import Machine
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import LANES, floats
from export.backends.compiled.ops.products import block_of
from export.backends.compiled.program import Struct
from export.backends.compiled.values import View, allocate, require, stored
from export.ir.sizes import largest


def operands(b: Builder, layer: Conv) -> tuple[View, View | None, View | None, View]:
    """Returns the input, the bias, the residual and the output, all in memory."""
    x, y = layer.image(b), allocate("float32", *layer.window.output_shape(layer.outputs))
    bias = b.contiguous(floats(b, layer.bias)) if layer.bias else None
    residual = b.memory(layer.residual) if layer.residual else None
    require(not residual or residual.dtype == "float32", "operands of different types")
    return x, bias, residual, y


def suits_runs(b: Builder, layer: Conv) -> bool:
    """Computing a run of pixels at once costs a line of memory more, which a microcontroller would miss."""
    window = layer.window
    is_usual = all((axis.taps, axis.dilation) == (3, 1) and axis.stride <= 2 for axis in (window.y, window.x))
    return b.machine.has_spare_memory and layer.depthwise and is_usual and window.channels % LANES == 0


def depthwise(b: Builder, layer: Conv, kernel: Kernel) -> View:
    (x, bias, _, y), run = operands(b, layer), kernel.tile.pixels
    shape = Struct("qs_depthwise_shape", {**layer.float_fields(), "run": run})
    bias = bias or stored(np.zeros(layer.outputs), "float32")
    trail = layer.trail(x, layer.window.x.out_size if run > 1 else 1, copies_first=False)
    return kernel.call(b, [shape, x, *kernel.pack(b, layer, kernel.tile), bias, y], y, trail=trail)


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
