"""Layers between floats that round their input to int8 on each call, and multiply in integers."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.machine import defined
from export.backends.compiled.ops import winograd, winograd_lines
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import operands, rounded
from export.backends.compiled.ops.row_major import is_plain_product
from export.backends.compiled.program import Struct
from export.backends.compiled.values import View, allocate, stored
from export.ir.sizes import largest

TILE = Tile(*(defined("dynamic_dot.h", f"QS_DYNAMIC_{name}") for name in ("ROWS", "PANEL", "STEP")))
_HEAD = defined("dynamic.h", "QS_DYNAMIC_HEAD")
_FEWEST_THAT_PAY = 48  # With fewer inputs or outputs, rounding and scaling take what the product saves.
_DEEPEST = 2**17  # A longer row could overflow its sum.


def suits(b: Builder, layer: Conv) -> bool:
    """The layer reads int8 weights with no DEQUANTIZE between. Borrowed ones cannot be laid out for this."""
    weights, found = layer.weights, layer.weights.quantisation
    if weights.data is None or weights.dtype != "int8" or not found or b.borrows_weights:
        return False
    if b.machine.unpacks_on_loading and _is_quicker_in_float(b, layer):
        return False
    is_by_output = found.scale.ndim == 1 and not found.axis and not found.zero_point
    return is_by_output and is_plain_product(layer) and layer.window.depth < _DEEPEST


def _is_quicker_in_float(b: Builder, layer: Conv) -> bool:
    is_small = min(layer.outputs, layer.window.depth) < _FEWEST_THAT_PAY
    return is_small or winograd.suits(b, layer) or winograd_lines.suits_line(b, layer)


def panels(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    """Gives the weights as dynamic_dot.h lays them out, and for each output their scale and their sum."""
    weights, outputs, depth = layer.weights, rounded(layer.outputs, tile.outputs), layer.window.depth
    assert weights.quantisation
    rows, scales = weights.values.reshape(layer.outputs, depth), weights.quantisation.scale

    def quads() -> View:
        padded = np.pad(rows, [(0, outputs - len(rows)), (0, -depth % tile.depth)])
        return stored(
            padded.reshape(outputs // tile.outputs, tile.outputs, -1, 4).swapaxes(1, 2)[..., [0, 2, 1, 3]]
        )

    return [
        b.once(("quads", weights), quads),
        b.once(("output scales", weights), lambda: stored(np.resize(scales, outputs), "float32")),
        b.once(("totals", weights), lambda: stored(np.resize(rows.sum(axis=1), outputs), "float32")),
    ]


def shape_of(layer: Conv, block: int) -> Struct:
    sizes = {"depth": layer.window.depth, "outputs": layer.outputs, "output_stride": layer.outputs}
    return Struct("qs_conv_shape", {**layer.float_fields(), **sizes, "block": block})


def conv(b: Builder, layer: Conv, kernel: Kernel) -> View:
    (x, bias, residual, y), window, tile = operands(b, layer), layer.window, kernel.tile
    words = _HEAD + rounded(window.depth, tile.depth) // 2
    tiles = (
        min(max(b.machine.cached_floats // (tile.pixels * words), 4), 16) if b.machine.has_spare_memory else 1
    )
    block = min(tiles * tile.pixels, largest(window.pixels))
    scratch = [
        None if window.is_pointwise else allocate("float32", window.depth),
        allocate("int32", block * words),
    ]
    bias = bias or stored(np.zeros(layer.outputs), "float32")
    arguments = [shape_of(layer, block), x, *kernel.pack(b, layer, tile), bias, residual, y, *scratch]
    return kernel.call(b, arguments, y, scratch=scratch, replaces=residual)
