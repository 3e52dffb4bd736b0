"""Matrix products in float."""

import math

from export.backends.compiled.builder import Builder
from export.backends.compiled.machine import Machine
from export.backends.compiled.moves import reshaped
from export.backends.compiled.ops import tiled_floats
from export.backends.compiled.ops.conv import Kernel, Tile
from export.backends.compiled.ops.float_weights import packed
from export.backends.compiled.ops.windows import Axis, Geometry
from export.backends.compiled.program import Struct
from export.backends.compiled.values import View, allocate, broadcast
from export.ir.sizes import broadcast_shapes, largest


def float_products(b: Builder, kernel: Kernel, left: View, right: View) -> View:
    """Multiplies (..., rows, depth) by (..., outputs, depth)."""
    if tiled_floats.has_own_tiles(b.machine):
        return tiled_floats.products(b, left, right)
    (rows, depth), outputs = left.shape[-2:], right.shape[-2]
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    panels = packed(b, reshaped(right, [*right.shape[:-1], 1, 1, depth]), kernel.tile)
    y = allocate("float32", *batch, rows, outputs)
    fields = {"window": Geometry(rows, Axis(), Axis(), depth).fields(), "low": -math.inf, "high": math.inf}
    block = block_of(b.machine, kernel.tile, depth)
    sizes = {"depth": depth, "outputs": outputs, "output_stride": outputs, "block": block}
    factors = broadcast(left, [*batch, rows, depth]), broadcast(panels, [*batch, panels.shape[-1]])
    arguments = Struct("qs_conv_shape", {**fields, **sizes}), *factors, None, None, y, None
    return kernel.call(b, arguments, y, repeats=batch)


def block_of(machine: Machine, tile: Tile, depth: int) -> int:
    """How many pixels meet one panel of weights before the next panel is read."""
    tiles = (
        min(max(machine.cached_floats // (tile.pixels * largest(depth)), 4), 16)
        if machine.has_spare_memory
        else 1
    )
    return tiles * tile.pixels
