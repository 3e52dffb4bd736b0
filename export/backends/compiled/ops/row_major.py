"""Layers that read their weights as they are stored: in int4, or as the table that they are tied to."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import as_stored, operands
from export.backends.compiled.ops.nibbles import stored_nibbles
from export.backends.compiled.program import Struct
from export.backends.compiled.values import View, allocate, stored
from export.ir.graph import Tensor
from export.ir.nibbles import block_size
from export.ir.sizes import largest

_BITS = {"float32": 32, "float16": 16, "int8": 8, "int4": 4}
_PATCH_FLOATS, _CACHED_FLOATS = 2048, 65536  # A block of pixels may take so many, copied or in place.


def is_plain_product(layer: Conv) -> bool:
    """Whether the layer's weights are one matrix, with a row for each output."""
    return layer.op.code in ("FULLY_CONNECTED", "CONV_2D") and layer.window.groups == 1


def suits(b: Builder, layer: Conv) -> bool:
    weights = as_stored(b, layer.weights)
    if weights.data is None or weights.dtype not in _BITS or not is_plain_product(layer):
        return False
    if found := weights.quantisation:
        if (
            found.zero_point
            or found.axis
            or (weights.dtype == "int4" and (block_size(weights) or layer.window.depth) % 2)
        ):
            return False
    elif weights.dtype == "int8" or (weights.dtype == "float16" and not np.isfinite(weights.data).all()):
        return False
    return is_a_table(b, weights) or (weights.dtype == "int4" and not b.machine.unpacks_on_loading)


def is_a_table(b: Builder, weights: Tensor) -> bool:
    forms = [weights, *(op.output for op in b.readers[weights] if op and op.code == "DEQUANTIZE")]
    return any(op and op.code in ("GATHER", "EMBEDDING_LOOKUP") for x in forms for op in b.readers[x])


def rows(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    """Gives the weights, followed by any scales."""
    weights = as_stored(b, layer.weights)
    if block_size(weights):
        return list(stored_nibbles(b, weights))
    values = stored_nibbles(b, weights)[0] if weights.dtype == "int4" else b.view(weights)
    found = weights.quantisation
    return [values, stored(np.broadcast_to(found.scale, layer.outputs), "float32")] if found else [values]


def conv(b: Builder, layer: Conv, kernel: Kernel) -> View:
    (x, bias, residual, y), window, weights = operands(b, layer), layer.window, as_stored(b, layer.weights)
    (values, *scales), size = kernel.pack(b, layer, kernel.tile), block_size(weights)
    tiles = (_CACHED_FLOATS if window.is_pointwise else _PATCH_FLOATS) // (kernel.tile.pixels * window.depth)
    block = min(max(tiles, 1) * kernel.tile.pixels, largest(window.pixels))
    scratch = [
        None if window.is_pointwise else allocate("float32", block * window.depth),
        allocate("float32", kernel.tile.outputs * window.depth),
    ]
    sizes = {"depth": window.depth, "outputs": layer.outputs, "output_stride": layer.outputs, "block": block}
    shape = Struct("qs_conv_shape", {**layer.float_fields(), **sizes})
    form = Struct("qs_row_format", {"bits": _BITS[weights.dtype], "block": size or window.depth})
    scale = scales[0] if scales else None
    by_block, by_output = (scale, None) if size else (None, scale)
    arguments = [shape, form, x, values, by_block, by_output, bias, residual, y, *scratch]
    return kernel.call(b, arguments, y, scratch=scratch, replaces=residual)
