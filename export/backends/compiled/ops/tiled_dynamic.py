"""Dynamic layers on the int8 tiles of a processor that is known."""

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.machine import WASM
from export.backends.compiled.ops import dynamic
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import operands, rounded
from export.backends.compiled.ops.tiled_integers import in_groups, tiling_of
from export.backends.compiled.values import View, allocate, stored
from export.ir.sizes import largest

_DEEPEST = 2**16  # A longer row of unsigned inputs could overflow its sum.
_MOST_TILES = 16  # In a block of rows.


def suits(b: Builder, layer: Conv) -> bool:
    """In wasm, the relaxed product of bytes is several times quicker than the tiles on Arm."""
    if not b.machine.tile_size("QS_FLOAT_PANEL") or b.machine.tiles == WASM.tiles:
        return False
    has_constant_bias = layer.bias is None or layer.bias.data is not None
    return has_constant_bias and dynamic.suits(b, layer) and layer.window.depth < _DEEPEST


def panels(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    """Gives the weights, the first sums, and each panel's scales, sums of weights and biases."""
    assert layer.weights.quantisation
    tiling, rows = tiling_of(b.machine), layer.weights.values.reshape(layer.outputs, -1)
    tiling, totals = tiling._replace(narrow=tiling.panel), rows.sum(axis=1, dtype=np.int32)
    bias = layer.bias.values.ravel() if layer.bias else 0
    factors = np.stack(np.broadcast_arrays(layer.weights.quantisation.scale, totals, bias), axis=1)
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % tiling.group)])
    return [
        b.once(("dynamic panels", layer.weights), lambda: in_groups(b.machine, tiling.panels(padded))),
        stored(tiling.panels(-b.machine.tile_size("QS_PATCH_OFFSET") * totals), "int32"),
        stored([panel.T for panel in tiling.panels(factors)], "float32"),
    ]


def conv(b: Builder, layer: Conv, kernel: Kernel) -> View:
    (x, _, residual, y), window, tiling = operands(b, layer), layer.window, tiling_of(b.machine)
    depth = rounded(window.depth, tiling.group)
    fitting = b.machine.band_bytes // (tiling.rows * depth * np.dtype(tiling.band).itemsize)
    block = min(min(max(fitting, 1), _MOST_TILES) * tiling.rows, largest(window.pixels))
    scratch = [
        None if window.is_pointwise else allocate("float32", window.depth),
        allocate(tiling.band, block * depth),
        allocate("float32", 2 * block),
    ]
    weights = kernel.pack(b, layer, kernel.tile)
    arguments = [dynamic.shape_of(layer, block), x, *weights, residual, y, *scratch]
    return kernel.call(b, arguments, y, scratch=scratch, replaces=residual)
