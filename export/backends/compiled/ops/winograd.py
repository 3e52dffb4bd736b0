"""3x3 convolutions in float by Winograd's method, which trades multiplications for additions."""

import math
from typing import NamedTuple

import numpy as np

from export.backends.compiled.builder import Builder
from export.backends.compiled.ops import tiled_floats
from export.backends.compiled.ops.conv import Conv, Kernel, Tile
from export.backends.compiled.ops.float_weights import floats, rounded
from export.backends.compiled.ops.windows import Geometry
from export.backends.compiled.program import Call, Struct
from export.backends.compiled.values import View, allocate, stored
from export.ir.sizes import largest
from qship.arrays import Array

HEADER = "tiled_winograd.h"
_FEWEST_CHANNELS = 16  # With fewer, beginning and ending each tile takes what the method saves.
_MOST_TILES = 6  # In a block. Their sums stay in the first cache.
# What a point costs beside its products, in multiply-adds for each input channel and each output.
_SPREADING, _GATHERING = 5, 4
_READING = 12  # Reading weights from memory takes as long as using them so many times.


class Method(NamedTuple):
    function: str
    stride: int
    side: int  # Of a square of outputs.
    points: int  # Along each axis.
    factors: Array  # Winograd's G, from three taps to the points whose weights differ.

    def squares(self, window: Geometry) -> int:
        return window.batch * -(-window.y.out_size // self.side) * -(-window.x.out_size // self.side)

    def cost(self, layer: Conv) -> int:
        """Estimates one image's time, in multiply-adds."""
        window, channels = layer.window, layer.window.channels
        each = channels * layer.outputs + _SPREADING * channels + _GATHERING * layer.outputs
        weights = len(self.factors) ** 2 * channels * layer.outputs
        return largest(self.squares(window) // window.batch) * self.points**2 * each + _READING * weights


def _factors_at(*points: float) -> Array:
    """The last point is infinity."""
    scales = [math.prod(x - other for other in points if other != x) for x in points]
    return np.vstack([np.vander(points, 3, increasing=True) / np.c_[scales], [0, 0, 1]])


_METHODS = (
    Method("qs_winograd_2x2", 1, 2, 4, np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])),
    Method("qs_winograd_4x4", 1, 4, 6, _factors_at(0, 0.625, -0.625, 1.5, -1.5)),  # QS_NEAR and QS_FAR.
    Method("qs_winograd_strided", 2, 2, 5, np.array([[1, 0, 0], [1, 0, 1], [0, 0, 1], [0, 1, 0]])),
)


def _method(layer: Conv) -> Method | None:
    """Gives the quickest one, if it is quicker than plain products."""
    window = layer.window
    axes = {(axis.taps, axis.stride, axis.dilation) for axis in (window.y, window.x)}
    plain = window.depth * layer.outputs * (largest(window.pixels // window.batch) + _READING)
    quicker = [x for x in _METHODS if axes == {(3, x.stride, 1)} and x.cost(layer) < plain]
    return min(quicker, key=lambda x: x.cost(layer), default=None)


def suits(b: Builder, layer: Conv) -> bool:
    """It enlarges the weights, so it is not for those that were asked to be small in the code."""
    if not (b.machine.has_spare_memory and tiled_floats.suits_floats(b, layer)):
        return False
    if layer.weights.data is None and not b.machine.unpacks_on_loading:
        return False
    narrow, widths = tiled_floats.tiling_of(b.machine).narrow, (layer.window.channels, layer.outputs)
    return all(x >= _FEWEST_CHANNELS and x % narrow == 0 for x in widths) and _method(layer) is not None


def points(b: Builder, layer: Conv, tile: Tile) -> list[View]:
    method, arranged = _method(layer), layer.arrange(floats(b, layer.weights))
    assert method
    factors, outputs, channels = method.factors, layer.outputs, layer.window.channels

    def now() -> View:
        spread = np.einsum("py,oyxc,qx->opqc", factors, np.asarray(arranged.array), factors, optimize=True)
        return tiled_floats.in_panels(b, stored(spread.reshape(outputs, -1), "float32"))

    def on_loading() -> View:
        (panels,), count = tiled_floats.panels(b, layer, tile), len(factors)
        target = allocate("float32", count**2, channels, outputs)
        arguments = panels, outputs, channels, stored(factors, "float32"), count, target
        b.steps.append(Call(HEADER, "qs_spread_weights", arguments, target))
        return target

    return [b.once((method.function, arranged), on_loading if b.machine.unpacks_on_loading else now)]


def emit(b: Builder, layer: Conv, kernel: Kernel) -> View:
    method, tiling = _method(layer), tiled_floats.tiling_of(b.machine)
    assert method
    (x, bias, residual, y), squares = tiled_floats.operands(b, layer), method.squares(layer.window)
    blocks = -(-largest(squares) // (_MOST_TILES * tiling.rows))
    block = rounded(-(-largest(squares) // blocks), tiling.rows)  # All blocks are about equal.
    work = method.points**2 * (block + 1) * (tiling.panel + layer.window.channels)
    scratch = [allocate("int32", block), allocate("float32", work)]
    sizes = {"outputs": layer.outputs, "squares": squares, "block": block}
    shape = Struct("qs_winograd_shape", {**layer.float_fields(), **sizes})
    arguments = [shape, x, *kernel.pack(b, layer, kernel.tile), bias, residual, y, *scratch]
    return kernel._replace(function=method.function).call(b, arguments, y, scratch=scratch, replaces=residual)
