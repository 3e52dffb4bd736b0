"""Calling the tiled kernels in float."""

import math

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import activation_range
from export.backends.compiled.machine import Machine
from export.backends.compiled.moves import reshaped
from export.backends.compiled.ops import float_weights
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import as_stored, floats
from export.backends.compiled.ops.tiled import Tiling, Walk
from export.backends.compiled.ops.windows import Axis, Geometry
from export.backends.compiled.program import Argument, Call, Struct
from export.backends.compiled.values import View, allocate, broadcast, stored
from export.ir.sizes import broadcast_shapes, largest
from qship.arrays import Array

_HEADER = "tiled_float.h"


def has_tiles(machine: Machine) -> bool:
    return machine.tile_size("QS_FLOAT_PANEL") > 0


def tiling_of(machine: Machine) -> Tiling:
    rows, panel = map(machine.tile_size, ("QS_FLOAT_ROWS", "QS_FLOAT_PANEL"))
    return Tiling(rows, panel, panel // 2)


def has_own_tiles(machine: Machine) -> bool:
    """At its own size of tile, conv_float.h is quicker on plain matrices, as it needs no table of places."""
    tile = float_weights.FLOAT_TILE
    return has_tiles(machine) and tiling_of(machine)[:2] != (tile.pixels, tile.outputs)


def _walk(b: Builder, layer: Conv) -> Walk:
    return Walk(b.machine, layer.window, "float32", layer.group_outputs, tiling_of(b.machine))


def suits_floats(b: Builder, layer: Conv) -> bool:
    gains = has_own_tiles(b.machine) if layer.window.is_pointwise else has_tiles(b.machine)
    return gains and not (layer.depthwise or layer.repeats) and _walk(b, layer).is_affordable


def suits_groups(b: Builder, layer: Conv) -> bool:
    """Weights that stay in 16 or 8 bits are left to conv_float.h."""
    if not (layer.repeats and has_tiles(b.machine) and b.machine.has_spare_memory):
        return False
    is_small = float_weights.stay_float16(b, layer) or float_weights.stay_int8(b, layer)
    return not is_small and _walk(b, layer).is_affordable


def suits_halves(b: Builder, layer: Conv) -> bool:
    return suits_floats(b, layer) and float_weights.stay_float16(b, layer)


def suits_bytes(b: Builder, layer: Conv) -> bool:
    return suits_floats(b, layer) and float_weights.stay_int8(b, layer)


def in_panels(b: Builder, matrices: View) -> View:
    """Turns (..., outputs, depth) into (..., panels), in which the outputs go last."""
    (*batch, outputs, depth), tiling = matrices.shape, tiling_of(b.machine)
    padded = tiling.padded(outputs)

    def joined(matrix: Array) -> Array:
        return np.concatenate([panel.T.ravel() for panel in tiling.panels(matrix)])

    def pack() -> View:
        if (array := matrices.array) is not None and float_weights.may_be_packed_now(b, outputs, padded):
            return stored(np.reshape([joined(x) for x in array.reshape(-1, outputs, depth)], (*batch, -1)))
        target = allocate("float32", *batch, padded * depth)
        arguments: list[Argument] = [matrices, outputs, depth, *matrices.strides[-2:], target]
        repeats = tuple(batch) if largest(math.prod(batch)) > 1 else ()
        b.steps.append(Call(_HEADER, "qs_tiled_pack", arguments, target, repeats=repeats))
        return target

    return b.once(("tiled", matrices), pack)


def _weights_in_panels(b: Builder, layer: Conv, weights: View) -> View:
    arranged, shape = layer.arrange(weights), [*layer.repeats, layer.group_outputs, layer.window.depth]

    def pack() -> View:
        if (array := arranged.array) is not None and not b.borrows_weights:
            return in_panels(b, stored(array.reshape(shape)))
        matrix = b.reshape(arranged, shape)
        assert isinstance(matrix, View)
        return in_panels(b, matrix)

    return b.once(("tiled layer", arranged), pack)


def _by_output(b: Builder, layer: Conv, values: View) -> View:
    """Gives one value for each output of whole panels."""
    count, values = layer.group_outputs, b.contiguous(values)
    if tiling_of(b.machine).padded(count) == count:
        return values
    return in_panels(b, reshaped(values, [*layer.repeats, count, 1]))


def panels(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    return [_weights_in_panels(b, layer, floats(b, layer.weights))]


def small_panels(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    """The weights stay in 16 or 8 bits. Those in 8 bits are followed by the scale of each output."""
    weights = b.view(as_stored(b, layer.weights))
    return [
        _weights_in_panels(b, layer, weights),
        *(_by_output(b, layer, x) for x in float_weights.scales(b, layer)),
    ]


def _shape(walk: Walk, activation: str) -> Struct:
    low, high = activation_range(activation)
    return Struct("qs_tiled_float_shape", {"walk": walk.fields(), "low": low, "high": high})


def operands(b: Builder, layer: Conv) -> tuple[View, View | None, View | None, View]:
    """Returns the input, the bias in whole panels, the residual and the output."""
    x, bias, residual, y = float_weights.operands(b, layer)
    return x, bias and _by_output(b, layer, bias), residual, y


def conv(b: Builder, layer: Conv, kernel: Kernel) -> View:
    (x, bias, residual, y), walk = operands(b, layer), _walk(b, layer)
    scratch, weights = walk.scratch(), kernel.pack(b, layer, kernel.tile)
    arguments = [_shape(walk, layer.activation), x, *weights, bias, residual, y, *scratch]
    return kernel.call(b, arguments, y, scratch=scratch, replaces=residual, trail=walk.trail(layer, x))


def products(b: Builder, left: View, right: View) -> View:
    """Multiplies (..., rows, depth) by (..., outputs, depth)."""
    (rows, depth), (*batch, outputs, _) = left.shape[-2:], right.shape
    packed, both = in_panels(b, right), broadcast_shapes(left.shape[:-2], tuple(batch))
    y = allocate("float32", *both, rows, outputs)
    walk = Walk(b.machine, Geometry(rows, Axis(), Axis(), depth), "float32", outputs, tiling_of(b.machine))
    factors = broadcast(left, [*both, rows, depth]), broadcast(packed, [*both, packed.shape[-1]])
    scratch = walk.scratch()
    unmoved = [view and broadcast(view, [*both, *view.shape]) for view in scratch]
    arguments: list[Argument] = [_shape(walk, "NONE"), *factors, None, None, y, *unmoved]
    b.steps.append(Call(_HEADER, "qs_tiled_float32", arguments, y, scratch, repeats=both))
    return y
