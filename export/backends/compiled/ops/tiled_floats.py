"""Calling the tiled kernels in float."""

import math
from dataclasses import replace

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.fixed_point import activation_range
from export.backends.compiled.machine import Machine
from export.backends.compiled.ops import float_weights
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import as_stored, floats
from export.backends.compiled.ops.tiled import Tiling, Walk
from export.backends.compiled.ops.windows import Axis, Geometry
from export.backends.compiled.program import Argument, Call, Struct
from export.backends.compiled.values import View, allocate, broadcast, require, stored
from export.ir.sizes import broadcast_shapes, largest
from qship.arrays import Array

_HEADER = "tiled_float.h"
_SPREAD = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)  # Winograd's G.
_SQUARE_TILES = 6  # In a block. Their sums stay in the first cache.


def has_tiles(machine: Machine) -> bool:
    return machine.tile_size("QS_FLOAT_PANEL") > 0


def _tiling(machine: Machine, depthwise: bool = False) -> Tiling:
    rows, panel = map(machine.tile_size, ("QS_FLOAT_ROWS", "QS_FLOAT_PANEL"))
    tiling = Tiling(rows, panel, panel // 2, slack=panel // 2)
    # The lines that a depthwise block reads must stay in the first cache from one panel to the next.
    return tiling._replace(panel=tiling.narrow, most_tiles=3) if depthwise else tiling


def _walk(b: Builder, layer: Conv) -> Walk:
    tiling = _tiling(b.machine, layer.depthwise)
    return Walk(b.machine, layer.window, "float32", layer.outputs, tiling, layer.depthwise)


def _may_be_tiled(b: Builder, layer: Conv) -> bool:
    if not has_tiles(b.machine) or layer.repeats:
        return False
    sources = [as_stored(b, x) for x in (layer.weights, layer.bias) if x]
    is_constant = all(x.data is not None and x.dtype in ("float32", "float16", "int8") for x in sources)
    return is_constant and _walk(b, layer).is_affordable


def suits_depthwise(b: Builder, layer: Conv) -> bool:
    return layer.depthwise and _may_be_tiled(b, layer)


def suits_floats(b: Builder, layer: Conv) -> bool:
    return not layer.depthwise and _may_be_tiled(b, layer)


def suits_halves(b: Builder, layer: Conv) -> bool:
    return suits_floats(b, layer) and float_weights.stay_float16(b, layer)


def suits_bytes(b: Builder, layer: Conv) -> bool:
    return suits_floats(b, layer) and float_weights.stay_int8(b, layer)


def suits_winograd(b: Builder, layer: Conv) -> bool:
    """It makes the weights 16/9 as large, so it is not for those that were asked to be small."""
    if not (b.machine.has_spare_memory and suits_floats(b, layer)) or layer.weights.data is None:
        return False
    window, tiling = layer.window, _tiling(b.machine)
    if any((axis.taps, axis.stride, axis.dilation) != (3, 1, 1) for axis in (window.y, window.x)):
        return False
    squares = largest(_squares(window).pixels // window.batch)
    pays = squares >= 2 * tiling.rows and 16 * squares < 0.65 * 9 * largest(window.pixels // window.batch)
    fits = window.channels % tiling.narrow == layer.outputs % tiling.narrow == 0
    return pays and fits and min(window.channels, layer.outputs) >= 16


def _values(view: View) -> Array:
    assert view.array is not None
    return view.array


def _joined(panels: list[Array]) -> View:
    """Each panel's outputs go last."""
    return stored(np.concatenate([np.moveaxis(panel, 0, -1).ravel() for panel in panels]))


def _by_output(b: Builder, values: Array) -> View:
    return _joined(_tiling(b.machine).panels(values))


def _bias(b: Builder, layer: Conv) -> Array:
    return _values(floats(b, layer.bias)).ravel() if layer.bias else np.zeros(layer.outputs, np.float32)


def _panels(b: Builder, layer: Conv, weights: View) -> View:
    arranged = layer.arrange(weights)
    return b.once(("tiled", arranged), lambda: _by_output(b, _values(arranged)))


def panels(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    return [_panels(b, layer, floats(b, layer.weights))]


def small_panels(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    """The weights stay in 16 or 8 bits. Those in 8 bits are followed by the scale of each output."""
    source = as_stored(b, layer.weights)
    result = [_panels(b, layer, b.view(source))]
    if source.dtype == "int8" and source.quantisation:
        scales = np.broadcast_to(source.quantisation.scale.ravel(), layer.outputs)
        result.append(_by_output(b, scales.astype(np.float32)))
    return result


def taps(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    weights = _values(layer.arrange(floats(b, layer.weights))).reshape(-1, layer.outputs)
    return [_joined(_tiling(b.machine, depthwise=True).panels(np.vstack([_bias(b, layer), weights]).T))]


def points(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    arranged = layer.arrange(floats(b, layer.weights))

    def spread() -> View:
        return _by_output(
            b, np.einsum("py,oyxc,qx->opqc", _SPREAD, _values(arranged), _SPREAD, optimize=True)
        )

    return [b.once(("points", arranged), spread)]


def _shape(walk: Walk, activation: str) -> Struct:
    low, high = activation_range(activation)
    return Struct("qs_tiled_float_shape", {"walk": walk.fields(), "low": low, "high": high})


def _operands(b: Builder, layer: Conv) -> tuple[View, View | None, View | None, View]:
    """Returns the input, the bias in whole panels, the residual and the output."""
    x, y = layer.image(b), allocate("float32", *layer.window.output_shape(layer.outputs))
    residual = b.memory(layer.residual) if layer.residual else None
    require(not residual or residual.dtype == "float32", "operands of different types")
    return x, _by_output(b, _bias(b, layer)) if layer.bias else None, residual, y


def conv(b: Builder, layer: Conv, kernel: Kernel) -> View:
    (x, bias, residual, y), walk = _operands(b, layer), _walk(b, layer)
    scratch, weights = walk.scratch(), kernel.pack(b, layer, kernel.tile)
    arguments = [_shape(walk, layer.activation), x, *weights, bias, residual, y, *scratch]
    return kernel.call(b, arguments, y, scratch=scratch, replaces=residual, trail=walk.trail(layer, x))


def depthwise(b: Builder, layer: Conv, kernel: Kernel) -> View:
    (x, _, _, y), walk = _operands(b, layer), _walk(b, layer)
    scratch = walk.scratch()
    arguments = [_shape(walk, layer.activation), x, *kernel.pack(b, layer, kernel.tile), y, *scratch]
    return kernel.call(b, arguments, y, scratch=scratch, trail=walk.trail(layer, x))


def _squares(window: Geometry) -> Geometry:
    y, x = (
        axis._replace(out_size=(axis.out_size + 1) // 2, taps=4, stride=2) for axis in (window.y, window.x)
    )
    return replace(window, y=y, x=x)


def winograd(b: Builder, layer: Conv, kernel: Kernel) -> View:
    (x, bias, residual, y), tiling, window = _operands(b, layer), _tiling(b.machine), layer.window
    roomy = replace(b.machine, band_bytes=2 * b.machine.band_bytes)
    walk = Walk(roomy, _squares(window), "float32", layer.outputs, tiling._replace(most_tiles=_SQUARE_TILES))
    work = allocate("float32", 16 * (walk.block * (tiling.panel + window.channels) + tiling.panel))
    scratch = [allocate("int32", walk.runs + 2 * walk.block), walk.scratch()[1], work]
    sizes = {"height": window.y.out_size, "width": window.x.out_size}
    shape = Struct("qs_tiled_winograd_shape", {**_shape(walk, layer.activation).fields, **sizes})
    arguments = [shape, x, *kernel.pack(b, layer, kernel.tile), bias, residual, y, *scratch]
    return kernel.call(b, arguments, y, scratch=scratch, replaces=residual)


def products(b: Builder, left: View, right: View) -> View:
    """Multiplies (..., rows, depth) by (..., outputs, depth)."""
    (rows, depth), (*batch, outputs, _), tiling = left.shape[-2:], right.shape, _tiling(b.machine)

    def pack() -> View:
        if (array := right.array) is not None:
            matrices = [_values(_by_output(b, x)) for x in array.reshape(-1, outputs, depth)]
            return stored(np.reshape(matrices, (*batch, -1)))
        target = allocate("float32", *batch, tiling.padded(outputs) * depth)
        arguments: list[Argument] = [right, outputs, depth, *right.strides[-2:], target]
        repeats = tuple(batch) if largest(math.prod(batch)) > 1 else ()
        b.steps.append(Call(_HEADER, "qs_tiled_pack", arguments, target, repeats=repeats))
        return target

    packed, both = b.once(("tiled matrices", right), pack), broadcast_shapes(left.shape[:-2], tuple(batch))
    y = allocate("float32", *both, rows, outputs)
    walk = Walk(b.machine, Geometry(rows, Axis(), Axis(), depth), "float32", outputs, tiling)
    factors = broadcast(left, [*both, rows, depth]), broadcast(packed, [*both, packed.shape[-1]])
    scratch = walk.scratch()
    unmoved = [view and broadcast(view, [*both, *view.shape]) for view in scratch]
    arguments: list[Argument] = [_shape(walk, "NONE"), *factors, None, None, y, *unmoved]
    b.steps.append(Call(_HEADER, "qs_tiled_float32", arguments, y, scratch, repeats=both))
    return y
